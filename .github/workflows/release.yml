# Builds the sdist, and the macOS wheels from it. They are kept with the run; nothing is published.
name: Release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  sdist:
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: |
          pip install build twine
          python -m build --sdist
          twine check --strict dist/*
      - name: Check that the tag, the package and the changelog name one version
        if: github.ref_type == 'tag'
        run: |
          version=${GITHUB_REF_NAME#v}
          ls "dist/mlx_cholesky-$version.tar.gz"
          grep --fixed-strings --line-regexp "## $version" CHANGELOG.md
      - uses: actions/upload-artifact@v6
        with:
          name: sdist
          path: dist/*.tar.gz

  wheel:
    needs: sdist
    strategy:
      fail-fast: false
      matrix:
        python: ["3.10", "3.11", "3.12", "3.13", "3.14", "3.14t"]
    runs-on: macos-15
    timeout-minutes: 30
    env:
      MACOSX_DEPLOYMENT_TARGET: "14.0"
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v7
        with:
          name: sdist
          path: dist
      # With no MLX installed, this takes the newest tested release and pins the wheel to it.
      - name: Build
        run: pip wheel --verbose --no-deps --wheel-dir dist dist/*.tar.gz
      - name: Install
        run: pip install "$(echo dist/*.whl)[test]"
      - name: Tests on the CPU stream
        run: pytest tests/cpu
      - uses: ./.github/actions/find-gpu
        id: gpu
      - name: Self-check
        if: steps.gpu.outputs.usable
        run: python -m mlx_cholesky
      - uses: actions/upload-artifact@v6
        with:
          name: wheel-${{ matrix.python }}
          path: dist/*.whl
