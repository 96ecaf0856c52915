# shellcheck shell=bash
# `cargo install`, in debug mode and on the dependencies that the tests have already built.

# install_and_run CARGO_INSTALL_ARGUMENT...
install_and_run() {
  local target
  target=$(cargo metadata --no-deps --format-version=1 | jq --raw-output .target_directory)
  # Each source folder is a new crate to cargo, so keep what it leaves in the target folder small.
  CARGO_INCREMENTAL=0 cargo install --locked --debug --target-dir "$target" --root "$SCRATCH/installed" "$@"

  mkdir "$SCRATCH/elsewhere"
  cd "$SCRATCH/elsewhere" || return
  # With the sources gone, the binary can only be relying on itself.
  rm -rf "$SCRATCH/source"
  local janitor=$SCRATCH/installed/bin/ebs-janitor output
  output=$("$janitor" demo 2>&1)
  contains simulat "${output,,}"
  refuses no-such-kubeconfig "$janitor" audit --kubeconfig no-such-kubeconfig
}

# What is committed, not the working tree.
test_installs_from_a_git_url() {
  install_and_run --git "file://$PWD" ebs-janitor
}

test_installs_from_a_package_archive() {
  cargo package --locked --no-verify --allow-dirty --target-dir "$SCRATCH/target"
  mkdir "$SCRATCH/source"
  # --touch, or the archive's fixed dates would make cargo reuse an earlier build.
  tar --extract --touch --strip-components=1 --directory "$SCRATCH/source" --file "$SCRATCH"/target/package/*.crate
  install_and_run --path "$SCRATCH/source"
}
