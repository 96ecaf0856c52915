# Loaded before every test. A test runs from the repository's root, fails at its first failing
# command, and has an empty folder of its own in $SCRATCH. What it leaves in $SHARED lasts the run.

set -o errtrace
trap 'echo "${BASH_SOURCE[0]:-}:$LINENO: failed: $BASH_COMMAND" >&2' ERR

# same EXPECTED ACTUAL
same() {
  diff --unified --label expected --label actual <(echo "$1") <(echo "$2")
}

# contains PART TEXT
contains() {
  if [[ $2 != *"$1"* ]]; then
    printf 'expected to find "%s" in:\n%s\n' "$1" "$2" >&2
    return 1
  fi
}

# refuses MESSAGE COMMAND...: the command fails, and says why.
refuses() {
  local output
  if output=$("${@:2}" 2>&1); then
    echo "expected this to fail: ${*:2}" >&2
    return 1
  fi
  contains "$1" "$output"
}

crate_version() {
  yq --input-format=toml --output-format=yaml .package.version Cargo.toml
}

# The debug binary, or $EBS_JANITOR. --tests picks the features that `cargo test` built with.
janitor_binary() {
  if [[ -n ${EBS_JANITOR:-} ]]; then
    realpath --canonicalize-existing "$EBS_JANITOR"
    return
  fi
  cargo build --locked --quiet --tests --message-format=json-render-diagnostics |
    jq --raw-output --exit-status 'select(.target.kind == ["bin"] and (.profile.test | not)) | .executable'
}
