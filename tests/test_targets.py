"""Choosing a target, and seeing that its plan is what runs."""

import ctypes
from collections import Counter
from dataclasses import replace

import mlx.core as mx
import pytest

import mlx_cholesky as mc
from cpu_cases import run_python
from matrices import BACKEND, gaussian, positive_definite, to_mlx
from mlx_cholesky import _checks, _ext, _plans
from mlx_cholesky._cases import Case, cases

needs_kernels = pytest.mark.skipif(BACKEND == "cpu", reason="the CPU backend has no kernels")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in ("TARGET", "PORTABLE", "TUNING"):
        monkeypatch.delenv(f"MLX_CHOLESKY_{name}", raising=False)


def lazy_result(case):
    a = to_mlx(positive_definite(case.n, (case.batch,)))
    return _plans.CALLS[case.operation](a, to_mlx(gaussian(case.batch, case.n, case.columns)))


def planned(result, target):
    return [d for step in _plans.steps_of([result], target) for d in step.dispatches]


@needs_kernels
@pytest.mark.parametrize("case", cases("3x20 300 solve_triangular:600/300"), ids=str)
def test_what_runs_is_the_targets_plan(kernels, monkeypatch, case):
    monkeypatch.setenv("MLX_CHOLESKY_TARGET", kernels)
    result = lazy_result(case)
    expected = Counter(dispatch.kernel for dispatch in planned(result, kernels))
    before = Counter(_ext.launches())
    mx.eval(result)
    assert Counter(_ext.launches()) - before == expected


@pytest.mark.skipif(BACKEND != "cuda", reason="needs an NVIDIA GPU")
def test_a_hopper_card_runs_hoppers_kernels_unasked():
    is_hopper = mx.device_info()["architecture"] == "sm_90"
    with _plans.launches() as launched:
        mx.eval(lazy_result(Case("cholesky", 1000)))
    assert bool(launched & set(_ext.kernels("hopper"))) == is_hopper


@needs_kernels
@pytest.mark.parametrize("value", ["1", "true", "yes", "0", ""])
def test_portable_is_the_metal_target(monkeypatch, value):
    monkeypatch.setenv("MLX_CHOLESKY_PORTABLE", value)
    fastest = _ext.offered_targets()[-1]
    assert _ext.chosen_target() == (fastest if value in ("0", "") else "metal")
    monkeypatch.setenv("MLX_CHOLESKY_TARGET", fastest)
    assert _ext.chosen_target() == fastest


@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("TARGET", "volta", "The targets are metal, "),
        ("TUNING", "stripe=64", "is not NAME=VALUE"),
        ("TUNING", "strip", "is not NAME=VALUE"),
        ("TUNING", "strip=100", "needs a multiple of 64"),
        ("TUNING", "strip=0", "needs a multiple of 64"),
        ("TUNING", "strip=64k", "needs a multiple of 64"),
    ],
)
def test_a_bad_setting_is_refused_by_the_call(monkeypatch, name, value, words):
    monkeypatch.setenv(f"MLX_CHOLESKY_{name}", value)
    with pytest.raises(ValueError, match=f"{words}.*MLX_CHOLESKY_{name}"):
        mc.cholesky(mx.eye(2))


@pytest.mark.skipif(BACKEND not in ("metal", "emulator"), reason="needs a device without it")
def test_a_target_that_the_device_lacks_is_refused(monkeypatch):
    monkeypatch.setenv("MLX_CHOLESKY_TARGET", "hopper")
    with pytest.raises(ValueError, match="cannot run"):
        mx.eval(mc.cholesky(mx.eye(2)))


@needs_kernels
@pytest.mark.parametrize("strip", [64, 192])
@pytest.mark.parametrize("groups", [0, 2**31 - 1], ids=["left-looking", "right-looking"])
def test_any_tuning_gives_the_right_answer(monkeypatch, strip, groups):
    monkeypatch.setenv("MLX_CHOLESKY_TARGET", "metal")
    monkeypatch.setenv("MLX_CHOLESKY_TUNING", f"strip={strip},left_looking_groups={groups}")
    assert dict(_ext.tuning("metal"))["strip"] == strip
    for case in cases("397 solve_triangular:270/40"):
        assert _checks.ERRORS[case.operation][0](case, False) <= _checks.TOLERANCE


@pytest.mark.skipif(BACKEND != "emulator", reason="only the emulator counts multiply-adds")
@pytest.mark.parametrize("case", _checks.covering_cases("metal"), ids=str)
def test_the_records_count_the_multiply_adds_that_run(case):
    count = ctypes.CDLL(_ext.__file__).emulator_multiply_adds
    count.restype = ctypes.c_uint64
    result = lazy_result(case)
    # A plan lists every retry, but a matrix that has factored is not factored again.
    run = replace(case, operation="cholesky") if case.operation == "cholesky_jitter" else case
    expected = sum(dispatch.multiply_adds for dispatch in _plans.dispatches(run))
    mx.synchronize()
    before = count()
    mx.eval(result)
    assert count() - before == pytest.approx(expected, rel=0.02)


def test_a_bad_setting_does_not_stop_the_import():
    assert run_python("print(mc.backend())", MLX_CHOLESKY_TARGET="metl").split() == [BACKEND]


@needs_kernels
def test_a_node_and_its_derivative_keep_the_tuning_of_their_call(monkeypatch):
    def tuned(a):
        with monkeypatch.context() as environment:
            environment.setenv("MLX_CHOLESKY_TARGET", "metal")
            environment.setenv("MLX_CHOLESKY_TUNING", "strip=64")
            factor = mc.cholesky(a)
        mc.cholesky(a)
        return factor

    a = to_mlx(positive_definite(130, (1,)))
    for transform in (lambda f: f, mx.vmap, lambda f: lambda a: mx.jvp(f, [a], [a])[1][0]):
        with _plans.launches() as launched:
            mx.eval(transform(tuned)(a))
        assert "cholesky_trailing" in launched


def test_the_factorizations_tuning_does_not_steer_the_update(monkeypatch):
    def grids(tuning):
        monkeypatch.setenv("MLX_CHOLESKY_TUNING", tuning)
        return _plans.dispatches(Case.parse("cholesky_update:2048/16"))

    assert grids("left_looking_groups=0") == grids("") != grids("update_groups=0")
