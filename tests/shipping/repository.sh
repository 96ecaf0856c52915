# shellcheck shell=bash
# Workflows and dependencies. Advisories need the network, so the CI workflow checks those.

test_workflows_pass_actionlint() {
  actionlint
}

test_dependencies_have_allowed_licences_and_sources() {
  cargo deny --locked check --config .ci/deny.toml licenses bans sources
}

test_image_and_workflow_use_the_oldest_supported_rust() {
  same "$(yq --input-format=toml --output-format=yaml .package.rust-version Cargo.toml)" \
    "$(grep -ohP '\brust:\K[0-9.]+' deploy/Containerfile .github/workflows/* | sort -u)"
}
