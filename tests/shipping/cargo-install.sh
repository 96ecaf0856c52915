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

# One feature more, anywhere below the AWS SDK, and the tests cannot share its build with `cargo install`.
test_the_dev_dependencies_change_no_feature_of_the_others() {
  features() { cargo tree --locked --edges "$1" --prefix none --format '{p} {f}' | sed 's/ (\*)//' | sort -u; }
  same '' "$(comm -23 <(features normal,build) <(features normal,build,dev))"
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

test_the_offline_build_plays_the_demo_without_the_sdk_and_says_what_it_lacks() {
  local light=(--locked --no-default-features --features offline)
  same '' "$(cargo tree "${light[@]}" --edges normal --prefix none | grep -E '^(aws-|kube|k8s-)' || true)"
  # A folder of its own, so that it never takes the place of the full binary.
  CARGO_TARGET_DIR=$EBS_JANITOR_TOOLS/offline cargo build "${light[@]}"
  local janitor=$EBS_JANITOR_TOOLS/offline/debug/ebs-janitor
  contains 'Would delete 54 volumes' "$("$janitor" demo)"
  refuses 'cargo install' "$janitor" audit
  local command commands
  commands=$("$(janitor_binary)" --help | sed -En '/^Commands:/,/^$/s/^  ([a-z-]+) .*/\1/p' | grep -vxE 'demo|audit|stuck|history|check-config|help')
  for command in $commands; do
    refuses 'cargo install' "$janitor" "$command" --for 1h
  done
  refuses 'the files hold no' "$janitor" audit --from - <<<'{"Volumes": []}'
}
