# Builds wheels and binaries. It passes actionlint, and has not yet run on GitHub.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-22.04, target: x86_64-unknown-linux-gnu }
          - { os: ubuntu-22.04-arm, target: aarch64-unknown-linux-gnu }
          - { os: macos-latest, target: aarch64-apple-darwin }
          - { os: macos-15-intel, target: x86_64-apple-darwin }
          - { os: windows-latest, target: x86_64-pc-windows-msvc, suffix: .exe }
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - name: Build the binary
        run: cargo build --release --locked --target-dir binary
      - name: Build the wheel
        uses: PyO3/maturin-action@v1
        with:
          target: ${{ matrix.target }}
          manylinux: "2_28"
          args: --release --locked --out dist
      - name: Convert a model with each
        run: |
          binary/release/unmoor convert examples/tiny_cnn -o binary.onnx
          pip install dist/*.whl
          unmoor convert examples/tiny_cnn -o wheel.onnx
          cmp binary.onnx wheel.onnx
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.target }}
          path: dist/*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: unmoor-${{ matrix.target }}
          path: binary/release/unmoor${{ matrix.suffix }}
