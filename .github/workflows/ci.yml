name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      - run: .ci/run

  # It compiles and links the CUDA backend, and runs none of it.
  cuda:
    runs-on: ubuntu-24.04
    container: nvidia/cuda:13.0.1-devel-ubuntu24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
      - run: |
          apt-get update -qq
          apt-get install -qq --no-install-recommends python3-dev python3-venv
          python3 -m venv /opt/venv
          /opt/venv/bin/pip install "mlx[cuda13]==0.32.5"
          /opt/venv/bin/pip install --verbose . -Ccmake.define.MLX_CHOLESKY_WERROR=ON
        env:
          CUDAARCHS: 80-real;90-real

  install:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, macos-15]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 90
    # It builds the module for every way to install.
    if: github.event_name == 'workflow_dispatch'
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: |
            3.14t
            3.12
      - run: pip install build hypothesis pytest uv
      - run: pytest -m install tests/install/test_installs.py

  apple-silicon:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: macos-15, python: "3.10", mlx: 0.32.3, metal: 3.1 3.2 }
          - { runner: macos-15, python: "3.12", mlx: 0.32.4, metal: 3.1 3.2 }
          - { runner: macos-26, python: "3.13", mlx: 0.32.5, metal: 3.1 3.2 4.0 }
          - { runner: xcode-27, python: "3.14t", mlx: 0.32.5, metal: 3.1 3.2 4.0 4.1 }
    runs-on: ${{ matrix.runner }}
    # That image, of macOS 27, is a preview.
    continue-on-error: ${{ matrix.runner == 'xcode-27' }}
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}

      - name: Build
        run: |
          pip install "mlx==${{ matrix.mlx }}"
          pip install --verbose ".[test]" -Ccmake.define.MLX_CHOLESKY_WERROR=ON

      - name: Compile the kernels with Apple's compiler
        run: |
          xcrun -sdk macosx metal --version || xcodebuild -downloadComponent MetalToolchain
          cd "$RUNNER_TEMP"
          python -c 'from mlx_cholesky import _ext; print(_ext.metal_source())' > kernels.metal
          for version in ${{ matrix.metal }}; do
            xcrun -sdk macosx metal "-std=metal$version" -fno-fast-math -Wall \
              kernels.metal -o kernels.metallib
          done

      - uses: ./.github/actions/find-gpu
        id: gpu

      - name: Self-check
        if: steps.gpu.outputs.usable
        run: python -m mlx_cholesky

      # Advisory: validation changes a kernel's resource use, and may refuse a correct one.
      - name: Self-check, under Metal's validation
        if: ${{ !cancelled() && steps.gpu.outputs.usable }}
        continue-on-error: true
        run: python -m mlx_cholesky
        env:
          MTL_DEBUG_LAYER: 1
          MTL_SHADER_VALIDATION: 1
          MTL_SHADER_VALIDATION_THREADGROUP_MEMORY: 0
          MTL_SHADER_VALIDATION_REPORT_TO_STDERR: 1
          MTL_SHADER_VALIDATION_ABORT_ON_FAULT: 1

      - name: Tests on the GPU
        if: ${{ !cancelled() && steps.gpu.outputs.usable }}
        run: pytest --ignore=tests/apple

      - name: Tests on the CPU stream alone
        if: ${{ !steps.gpu.outputs.usable }}
        run: pytest tests/cpu

      # A virtual machine's times are a lead to follow, and no measure of a real Mac.
      - name: Benchmark
        if: ${{ !cancelled() && steps.gpu.outputs.usable }}
        timeout-minutes: 15
        run: |
          mkdir report
          python benchmarks/run.py --limit 2 --json report/results.json --markdown report/results.md
          cat report/results.md >> "$GITHUB_STEP_SUMMARY"

      - name: Keep the benchmark's report
        if: ${{ !cancelled() && steps.gpu.outputs.usable }}
        uses: actions/upload-artifact@v6
        with:
          name: benchmark-${{ matrix.runner }}-python-${{ matrix.python }}
          path: report
