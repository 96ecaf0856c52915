# Loaded before every test. A test runs from the repository's root, fails at its first failing
# command, and has an empty folder of its own in $SCRATCH.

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
