"""Updates that begin with a solve: as accurate as reflections, or else left to them."""

import numpy as np
import pytest

import mlx_cholesky as mc
from matrices import (
    ANY_CONDITION,
    BACKEND,
    either_triangle,
    embedded,
    factor_residual,
    same_bits,
    smooth_covariance,
)
from mlx_cholesky._tools.inputs import (
    gaussian,
    gram,
    only_triangle,
    reference_factor,
    to_mlx,
    triangular,
)

pytestmark = [
    pytest.mark.usefixtures("kernels"),
    pytest.mark.skipif(BACKEND == "cpu", reason="the CPU stream has one method"),
]
FAST = "most_rotated=3,least_product_rank=4,update_strip=64,update_groups=999"
REFLECTIONS = "most_rotated=0,least_product_rank=9999,update_groups=999"
each_method = pytest.mark.parametrize("k", [1, 3, 9], ids=["a rotation", "rotations", "products"])


@pytest.fixture
def update(monkeypatch):
    def run(lower, v, sign=1, tuning=FAST):
        monkeypatch.setenv("MLX_CHOLESKY_TUNING", tuning)
        given = to_mlx(only_triangle(np.float32(lower), False)), to_mlx(np.float32(v))
        return np.array(mc.cholesky_update(*given, downdate=sign < 0))

    return run


def whitened_error(got, lower, v, sign):
    """|M^-1 (got got^T) M^-T - I| for the true M, which weighs its small singular values too."""
    lower, v = np.float64(np.float32(lower)), np.float64(np.float32(v))
    p, c = np.linalg.solve(lower, v), np.linalg.solve(lower, np.float64(got))
    white = np.linalg.solve(np.linalg.cholesky(np.eye(len(p)) + sign * gram(p)), c)
    return np.linalg.norm(gram(white) - np.eye(len(p)))


@pytest.mark.parametrize(
    "n, k", [(129, 1), (257, 3), (1100, 1), (129, 9), (192, 64), (200, 70), (650, 5)]
)
@pytest.mark.parametrize("sign", [1, -1])
def test_a_regular_factor_takes_the_faster_method(update, n, k, sign):
    lower, v = triangular(n), gaussian(n, k) / (3 * n**0.5)
    got = update(lower, v, sign)
    assert factor_residual(got, gram(lower) + sign * gram(v)) < ANY_CONDITION
    assert not same_bits(got, update(lower, v, sign, REFLECTIONS))


@pytest.mark.parametrize("sign", [1, -1])
def test_a_small_gpu_solves_a_strip_at_a_time(update, sign):
    lower, v = triangular(520), gaussian(520, 100) / 70
    got = update(lower, v, sign, "update_groups=32")
    assert factor_residual(got, gram(lower) + sign * gram(v)) < ANY_CONDITION
    for other in FAST, REFLECTIONS:
        assert not same_bits(got, update(lower, v, sign, other))


@each_method
@pytest.mark.parametrize(
    "sign, size", [(1, 1e-3), (1, 3.8), (1, 1e3), (1, 1e5), (-1, 0.5), (-1, 0.96), (-1, 0.9999)]
)
def test_an_ill_conditioned_factor_loses_no_more_than_to_reflections(update, k, sign, size):
    lower, p = reference_factor(smooth_covariance(150, 0.1, 1e-4)), gaussian(150, k)
    v = lower @ (p * size / np.linalg.norm(p, 2))
    got, reflected = update(lower, v, sign), update(lower, v, sign, REFLECTIONS)
    assert factor_residual(got, gram(lower) + sign * gram(v)) < ANY_CONDITION
    assert whitened_error(got, lower, v, sign) < 4 * whitened_error(reflected, lower, v, sign)


@each_method
@pytest.mark.parametrize("sign", [1, -1])
def test_the_choice_is_made_for_each_matrix(update, k, sign):
    n = 140
    lower, v = triangular(n, (7,)), gaussian(7, n, k) / (3 * n**0.5)
    clean = update(lower, v, sign)
    lower[1, 70, 70] = 0
    lower[2, :, 5] *= 1e-9
    lower[3, -1, -1] = np.inf
    lower[4, -1, 0] = np.nan
    v[5, 9, -1] = 1e9
    got, reflected = update(lower, v, sign), update(lower, v, sign, REFLECTIONS)
    assert same_bits(got[::6], clean[::6])
    np.testing.assert_array_equal(got[1:6], reflected[1:6])


@each_method
@pytest.mark.parametrize("sign", [1, -1])
def test_a_long_run_of_small_updates_does_not_drift(update, k, sign):
    """Roots near 1 that all round down would take 2e-8 to 7e-8 off the trace at each step."""
    got = lower = triangular(130)
    steps = gaussian(60, 130, k) / (100 * k**0.5)
    for v in steps:
        got = update(got, v, sign)
    want = gram(lower) + sign * gram(steps).sum(0)
    assert abs(gram(got).trace() / want.trace() - 1) < 5e-9 * len(steps)


@each_method
def test_negative_columns_turn_and_no_change_keeps_the_bits(update, k):
    lower, v = triangular(140), gaussian(140, k) / 30
    turned = lower * np.where(np.arange(140) % 3 == 1, -1, 1)
    assert factor_residual(update(turned, v), gram(lower) + gram(v)) < ANY_CONDITION
    for given in lower, turned:
        np.testing.assert_array_equal(update(given, 0 * v), lower)


@each_method
@pytest.mark.parametrize("sign", [1, -1])
def test_rows_in_their_own_units(update, k, sign):
    scales = np.resize(np.float32([1e-28, 1e35, 1, 1e-12, 1e17]), (140, 1))
    lower, v = triangular(140), gaussian(140, k) / 40
    got = update(lower * scales, v * scales, sign)
    assert factor_residual(got / scales, gram(lower) + sign * gram(v)) < ANY_CONDITION


@each_method
@either_triangle
def test_odd_strides_and_a_shared_factor(monkeypatch, k, upper):
    monkeypatch.setenv("MLX_CHOLESKY_TUNING", FAST)
    factor, v = triangular(131, upper=upper), gaussian(2, 131, k) / 30
    odd = embedded(only_triangle(factor, upper), steps=(-1, 2)), embedded(v, (2, 1, 0), (1, 3, -1))
    got = mc.cholesky_update(*odd, upper=upper)
    assert factor_residual(got, gram(factor, upper) + gram(v), upper) < ANY_CONDITION
