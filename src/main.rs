fn main() -> std::process::ExitCode {
    ebs_janitor::run()
}
