"""Choosing a target, and seeing that its plan is what runs."""

import ctypes
from collections import Counter
from dataclasses import replace

import mlx.core as mx
import pytest

import mlx_cholesky as mc
from cpu_stream import run_python
from matrices import BACKEND
from mlx_cholesky import _ext
from mlx_cholesky._tools import checks, plans
from mlx_cholesky._tools.cases import Case, cases
from mlx_cholesky._tools.inputs import positive_definite, to_mlx

needs_kernels = pytest.mark.skipif(BACKEND == "cpu", reason="the CPU backend has no kernels")


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in ("TARGET", "TUNING"):
        monkeypatch.delenv(f"MLX_CHOLESKY_{name}", raising=False)


def lazy_result(case):
    return case.form()(*map(to_mlx, case.form().inputs(case.n, case.batch_shape)))


def planned(result, target):
    return [d for step in plans.steps_of([result], target) for d in step.dispatches]


@needs_kernels
@pytest.mark.parametrize("case", cases("3x20 300 solve_triangular:600/300"), ids=str)
def test_what_runs_is_the_targets_plan(kernels, monkeypatch, case):
    # A card has its own defaults.
    tuning = ",".join(f"{name}={value}" for name, value in _ext.tuning(kernels))
    monkeypatch.setenv("MLX_CHOLESKY_TUNING", tuning)
    result = lazy_result(case)
    expected = Counter(dispatch.kernel for dispatch in planned(result, kernels))
    before = Counter(_ext.launches())
    mx.eval(result)
    assert Counter(_ext.launches()) - before == expected


@pytest.mark.skipif(BACKEND != "cuda", reason="needs an NVIDIA GPU")
def test_a_hopper_card_runs_hoppers_kernels_unasked():
    is_hopper = mx.device_info()["architecture"] == "sm_90"
    with plans.launches() as launched:
        mx.eval(lazy_result(Case("cholesky", 1000)))
    assert bool(launched & set(_ext.kernels("hopper"))) == is_hopper


@needs_kernels
def test_a_target_that_is_named_replaces_the_fastest(monkeypatch):
    assert _ext.chosen_target() == _ext.offered_targets()[-1]
    for target in _ext.offered_targets():
        monkeypatch.setenv("MLX_CHOLESKY_TARGET", target)
        assert _ext.chosen_target() == target


def test_the_variable_chooses_the_plan_that_is_printed(monkeypatch, capsys):
    for target in _ext.offered_targets() if BACKEND == "cuda" else _ext.all_targets():
        monkeypatch.setenv("MLX_CHOLESKY_TARGET", target)
        plans.main(["cholesky", "1000"])
        printed = capsys.readouterr().out
        assert {t for t in ("ampere", "hopper") if f" {t}_" in printed} == {target} - {"metal"}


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
        assert checks.Check(case, False).error() <= checks.TOLERANCE["float32"]


EXACT = [
    Case(operation, n, batch, k)
    for operation in ("cholesky_update", "pivoted_cholesky")
    for batch, n, k in [
        (33, 3, 2),
        (5, 20, 17),
        (2, 50, 50),
        (2, 170, 20),
        (1, 130, 1),
        (1, 270, 90),
    ]
]


@pytest.mark.skipif(BACKEND != "emulator", reason="only the emulator counts multiply-adds")
@pytest.mark.parametrize("case", [c.case for c in checks.dense_checks("metal")] + EXACT, ids=str)
def test_the_records_count_the_multiply_adds_that_run(case):
    count = ctypes.CDLL(_ext.__file__).emulator_multiply_adds
    count.restype = ctypes.c_uint64
    result = lazy_result(case)
    # A plan lists every retry, but a matrix that has factored is not factored again.
    run = replace(case, operation="cholesky") if case.operation == "cholesky_jitter" else case
    expected = sum(dispatch.multiply_adds for dispatch in plans.dispatches(run))
    mx.synchronize()
    before = count()
    mx.eval(result)
    assert count() - before == pytest.approx(expected, rel=0 if case in EXACT else 0.02)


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
        with plans.launches() as launched:
            mx.eval(transform(tuned)(a))
        assert "cholesky_trailing_rows" in launched


def test_the_factorizations_tuning_does_not_steer_the_update(monkeypatch):
    def grids(tuning):
        monkeypatch.setenv("MLX_CHOLESKY_TUNING", tuning)
        return plans.dispatches(Case.parse("cholesky_update:2048/16"))

    assert grids("left_looking_groups=0") == grids("") != grids("update_groups=0")
