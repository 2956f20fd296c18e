# MLX releases about once a month. When this passes beside a new release, add that release to
# TESTED in build_support/check_mlx.py.
name: Newest MLX

on:
  schedule:
    - cron: "17 5 * * 1"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: sudo apt-get update && sudo apt-get install --yes clang-19 libboost-context-dev
      - name: Tests, in the CPU build and in the emulator
        run: scripts/test
        env:
          MLX: mlx[cpu]
      - name: mlx-lm and PyTensor, under the patch
        run: |
          build/venv/bin/pip install mlx-lm pytensor
          build/venv/bin/pytest -m real_programs tests/tools/real_programs

  apple-silicon:
    strategy:
      fail-fast: false
      matrix:
        source: [PyPI, Homebrew]
    runs-on: macos-26
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        if: matrix.source == 'PyPI'
        with:
          python-version: "3.13"
      - name: Install MLX from PyPI
        if: matrix.source == 'PyPI'
        run: python -m venv .venv && .venv/bin/pip install mlx
      - name: Install MLX from Homebrew
        if: matrix.source == 'Homebrew'
        run: |
          brew install mlx
          formula=$(brew deps --direct mlx | grep '^python@')
          "$(brew --prefix "$formula")/libexec/bin/python" -m venv --system-site-packages .venv
      - name: Build
        run: |
          echo "$PWD/.venv/bin" >> "$GITHUB_PATH"
          .venv/bin/pip install --verbose ".[test]"
      - uses: ./.github/actions/find-gpu
        id: gpu
      - name: Self-check
        if: steps.gpu.outputs.usable
        run: python -m mlx_cholesky
      - name: Tests on the CPU stream
        run: pytest tests/cpu
