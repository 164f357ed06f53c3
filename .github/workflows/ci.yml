# Tests each push and pull request, and packs each platform. A tag such as v0.1.0 also drafts a
# release of the packages.
name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: ${{ github.event_name == 'pull_request' }}

env:
  CARGO_INCREMENTAL: "0"
  RUSTUP_TOOLCHAIN: "1.95.0"

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy,rustfmt
      - name: Let the tests' ordinary users make user namespaces
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: tests/run

  package:
    strategy:
      fail-fast: false
      matrix:
        # The oldest Ubuntu, since a binary needs the C library that it was built with, or a later one.
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-15, macos-15-intel, windows-2022]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    env:
      PITCHIN_BIN: target/release/pitchin${{ startsWith(matrix.os, 'windows') && '.exe' || '' }}
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component clippy
      # The oldest that the wheel supports.
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      - name: Need no Visual C++ runtime
        if: runner.os == 'Windows'
        run: echo 'RUSTFLAGS=-C target-feature=+crt-static' >>"$GITHUB_ENV"
      - run: cargo clippy --locked -- -D warnings
      - run: cargo build --release --locked
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: test "$("$PITCHIN_BIN" --version)" = "pitchin ${GITHUB_REF_NAME#v}"
      - name: Start a node, and stop it
        run: for command in up status down; do "$PITCHIN_BIN" "$command"; done
      - if: runner.os == 'Linux'
        run: tests/packages 'tarball|deb|wheel|uvx'
      - run: packaging/build
      - name: Install the wheel, and reach a node from Python
        run: |
          python -m venv "$RUNNER_TEMP/venv"
          python=$RUNNER_TEMP/venv/${{ runner.os == 'Windows' && 'Scripts' || 'bin' }}/python
          "$python" -m pip install target/dist/*.whl
          "$python" -c 'import pitchin; print(pitchin.Client().status(), pitchin.environment.current())'
          "$python" -m pitchin down
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}
          path: target/dist/pitchin*
          if-no-files-found: error

  release:
    if: github.ref_type == 'tag'
    needs: [test, package]
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          merge-multiple: true
      - run: sha256sum pitchin* >SHA256SUMS
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes pitchin* SHA256SUMS
        env:
          GH_REPO: ${{ github.repository }}
          GH_TOKEN: ${{ github.token }}
