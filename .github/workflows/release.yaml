# A tag vX.Y.Z drafts a release of static binaries and packages, for a person to publish.
name: Release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read

jobs:
  test:
    uses: ./.github/workflows/ci.yaml

  build:
    strategy:
      matrix:
        # Each builds natively, so the binary can be run. Compiling the AWS SDK needs about 10 GB.
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build the static binary
        run: |
          docker build --file deploy/Containerfile --tag ebs-janitor .
          docker cp "$(docker create ebs-janitor):/usr/local/bin/ebs-janitor" .
      - name: Check it
        run: |
          file ebs-janitor | grep -E 'statically linked|static-pie linked'
          test "$(./ebs-janitor --version)" = "ebs-janitor ${GITHUB_REF_NAME#v}"
          docker run --rm --read-only --network none ebs-janitor demo
      - name: Package it
        run: |
          sudo apt-get update
          sudo apt-get install --yes rpm
          deploy/packages/build ebs-janitor dist
          tar --create --gzip --file "dist/ebs-janitor-${GITHUB_REF_NAME#v}-$(uname -m)-linux.tar.gz" \
            ebs-janitor LICENSE config systemd
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: dist
          if-no-files-found: error

  draft:
    needs: [test, build]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: |
          sha256sum ebs-janitor* >SHA256SUMS
          gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes ebs-janitor* SHA256SUMS
