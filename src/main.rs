fn main() -> std::process::ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    keep_the_heap_small();
    ebs_janitor::run()
}

/// Stops glibc's allocator from holding on to the buffers of past listings, which are a fifth of a service's heap.
///
/// By default each thread has a heap of its own. And after glibc frees a large buffer it raises its mmap threshold, so
/// later large buffers come from those heaps, and stay there when they are freed.
#[cfg(all(target_os = "linux", target_env = "gnu"))]
fn keep_the_heap_small() {
    const SMALLEST_BUFFER_OUTSIDE_THE_HEAP: libc::c_int = 128 * 1024;
    // SAFETY: `mallopt` takes no pointers, and no other thread exists yet. If it fails, the defaults stay in place.
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 1);
        libc::mallopt(libc::M_MMAP_THRESHOLD, SMALLEST_BUFFER_OUTSIDE_THE_HEAP);
    }
}
