"""`python -m mlx_cholesky`, on the installed build, with planted faults."""

import subprocess
import sys

import mlx.core as mx
import pytest

import mlx_cholesky
from mlx_cholesky import _build
from mlx_cholesky._tools import self_check

SELF_CHECK = "import runpy; runpy.run_module('mlx_cholesky', run_name='__main__')"

# The faults are planted in a few quick checks, since only their report is in question.
PLANT = """
import mlx.core as mx
from mlx_cholesky._tools import checks, operations

def compile_error(*args, **kwargs):
    raise RuntimeError("program_source:12:3: error")

chosen = [check for check in checks.listed_checks() if "x13" in check.name]
checks.all_checks = checks.listed_checks = lambda *target: chosen
call = operations.Form.__call__
"""


def python(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, timeout=600)


def test_the_self_check_passes():
    result = python(SELF_CHECK)
    assert result.returncode == 0, result.stdout + result.stderr
    assert f"backend   {mlx_cholesky.backend()}" in result.stdout
    assert f"for MLX {_build.MLX_VERSION}" in result.stdout
    assert "CPU stream, float64" in result.stdout
    assert ("CPU stream, float32" in result.stdout) == (_build.BACKEND != "emulator")
    assert "speed-up" in result.stdout
    assert ("beats the CPU stream" in result.stdout) == (_build.BACKEND in ("metal", "cuda"))


@pytest.mark.parametrize(
    ("fault", "failed", "evidence"),
    [
        ("operations.Form.__call__ = lambda *a: call(*a) * 1.00001", "cholesky", "error 1.0e-05"),
        (
            "operations.Form.__call__ = lambda *a: call(*a).at[7, 2, 1].add(mx.nan)",
            "cholesky",
            "nan",
        ),
        ("mx.eval = compile_error", "cholesky", "program_source:12:3"),
    ],
)
def test_the_self_check_reports_a_fault(fault, failed, evidence):
    result = python(f"{PLANT}\n{fault}\n{SELF_CHECK}")
    assert result.returncode == 1
    assert evidence in result.stdout.partition(f"FAILED: {failed}")[2]
    assert "All checks passed" not in result.stdout


@pytest.mark.skipif(mlx_cholesky.backend() == "cpu", reason="the CPU backend has no kernels")
def test_the_self_check_reports_a_kernel_that_it_did_not_reach():
    result = python(PLANT + SELF_CHECK)
    assert result.returncode == 1
    assert "cholesky_trailing" in result.stdout.partition("FAILED: kernel coverage")[2]


@pytest.mark.skipif(mlx_cholesky.backend() == "cpu", reason="the CPU backend has no kernels")
def test_the_self_check_names_each_kernel_that_does_not_compile_and_goes_on():
    fault = "checks._ext.compile = lambda kernel: 'fixup' in kernel and compile_error()"
    result = python(f"{PLANT}\n{fault}\n{SELF_CHECK}")
    assert result.returncode == 1
    assert (
        "FAILED: compiling cholesky_fixup_whole_rows; compiling cholesky_fixup_rows"
        in result.stdout
    )
    assert "CPU stream, float64" in result.stdout


@pytest.mark.parametrize(("wins", "size"), [((), None), ((64, 2048, 3072, 4096), 2048)])
def test_the_crossover_is_where_the_gpu_stays_ahead(wins, size):
    assert self_check.crossover(lambda n, device: 1 - (device == mx.gpu and n in wins)) == size
