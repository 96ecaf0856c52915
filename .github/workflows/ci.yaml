name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    # Advisories appear without a commit.
    - cron: "17 5 * * 1"
  workflow_call:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    # Debian, for its Chromium; and a container's root, so that the .deb is installed for real.
    container:
      image: rust:1.95-bookworm
      # Two tests run in namespaces of their own, which the default seccomp profile refuses.
      options: --security-opt seccomp=unconfined --security-opt apparmor=unconfined
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Prepare the container
        run: |
          git config --global --add safe.directory '*'
          rustup component add clippy rustfmt
          apt-get update
          apt-get install --yes python3-venv
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/ebs-janitor/target
            /usr/local/cargo/registry
          key: cargo-1.95-${{ hashFiles('Cargo.lock') }}
          restore-keys: cargo-1.95-
      - run: .ci/run

  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: cargo install --locked cargo-deny@0.19.0
      - run: cargo deny --locked check --config .ci/deny.toml advisories
