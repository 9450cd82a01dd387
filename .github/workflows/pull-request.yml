# Runs the tests on a pull request, also on the oldest Kubernetes, and looks for security advisories.
name: pull request

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          # The upgrade tier builds the released commit, and would skip in a shallow clone.
          fetch-depth: 0
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt && rustup default 1.95
      # The tier with real nodes needs root, and so does installing its packages.
      - run: sudo env "PATH=$PATH" "HOME=$HOME" .ci/run

  oldest-kubernetes:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      # Installing the packages needs root.
      - run: sudo env "PATH=$PATH" "HOME=$HOME" CI=true cargo xtask test oldest-kubernetes

  # The lint tier runs cargo-deny's other checks. This one needs the advisory database from the internet.
  advisories:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: EmbarkStudios/cargo-deny-action@v2
        with:
          rust-version: "1.95"
          command: check advisories
