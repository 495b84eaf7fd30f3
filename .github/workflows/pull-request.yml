# Checks a pull request. It passes actionlint, and has not yet run on GitHub.
name: Pull request

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: pull-request-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    name: ${{ matrix.script }}
    strategy:
      fail-fast: false
      matrix:
        script: [scripts/lint, scripts/test]
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: ${{ matrix.script }}

  rust:
    name: cargo test on ${{ matrix.os }}
    strategy:
      fail-fast: false
      matrix:
        os: [macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - run: cargo test --locked
