"""What docs/accuracy.md states, and its recipe as printed."""

import re

import mlx.core as mx
import numpy as np
import pytest

from matrices import BACKEND, ROOT, either_triangle, factor_residual, relative_error
from mlx_cholesky import cholesky, cholesky_ex, solve_triangular, tri_inv
from mlx_cholesky._tools.inputs import gaussian, positive_definite, to_mlx

PAGE = ROOT / "docs" / "accuracy.md"

on_kernels = pytest.mark.skipif(BACKEND == "cpu", reason="LAPACK has its own range")


def covariance(n, noise):
    x = np.sort(np.random.default_rng(0).uniform(0, 10, n))
    return np.exp(-(np.subtract.outer(x, x) ** 2) / 2) + noise * np.eye(n)


def test_a_brownian_covariance_is_pinned(kernels):
    index = np.arange(1, 1001)
    a = (np.minimum.outer(index, index) / 1000).astype(np.float32)
    assert factor_residual(cholesky(to_mlx(a)), a) < 4e-6


@either_triangle
def test_a_nearly_diagonal_matrix_of_equal_entries_is_pinned(kernels, upper):
    a = (np.eye(32) + 2.4e-4).astype(np.float32)
    assert factor_residual(cholesky(to_mlx(a), upper), a, upper) < 3e-7


def test_success_does_not_mean_an_accurate_solution(kernels):
    a = np.array([[3, 1], [1, np.nextafter(np.float32(1 / 3), 1)]], np.float32)
    factor, info = cholesky_ex(to_mlx(a))
    factor = np.array(factor, float)
    assert info.item() == 0 and 1e7 < np.linalg.cond(a.astype(float)) < 1e9
    assert factor_residual(factor, a) < 3e-7
    assert relative_error(np.linalg.inv(factor @ factor.T), np.linalg.inv(a.astype(float))) > 0.01


@pytest.mark.parametrize("n", [5, 70])
@pytest.mark.parametrize("exponent", [-20, 20])
def test_a_power_of_four_rounds_nothing(kernels, n, exponent):
    a = to_mlx(positive_definite(n))
    assert mx.array_equal(cholesky(a * 4.0**exponent), cholesky(a) * 2.0**exponent)


@on_kernels
@pytest.mark.parametrize("n", [1, 40, 70])
def test_the_range_of_a_pivot(kernels, n):
    a = np.stack([np.eye(n, dtype=np.float32)] * 2)
    a[:, n // 2, n // 2] = 2.0**-100, 2.0**-101
    factor, info = cholesky_ex(to_mlx(a))
    assert info.tolist() == [0, n // 2 + 1]
    assert factor[0, n // 2, n // 2].item() == pytest.approx(2.0**-50, abs=0)
    assert np.isnan(np.array(factor[1]).diagonal()).all()


@on_kernels
@pytest.mark.parametrize("n", [1, 70])
@pytest.mark.parametrize("inside, outside", [(2.0**-100, 2.0**-101), (2.0**125, -(2.0**127))])
def test_the_range_of_a_triangular_diagonal(kernels, n, inside, outside):
    a = np.stack([np.eye(n, dtype=np.float32)] * 2)
    a[:, -1, -1] = inside, outside
    for result in (solve_triangular(to_mlx(a), mx.ones((n, 1))), tri_inv(to_mlx(a))):
        assert result[0, -1, -1].item() == pytest.approx(1 / inside, rel=1e-6, abs=0)
        assert np.isnan(result[1, -1, -1].item())


@pytest.fixture(scope="module")
def solve64():
    (block,) = re.findall(r"^```python\n(.*?)^```", PAGE.read_text(encoding="utf-8"), re.M | re.S)
    names = {}
    exec(compile(block, PAGE.name, "exec"), names)
    return names["solve64"]


def normwise_residual(a, x, b):
    return np.linalg.norm(a @ x - b) / (np.linalg.norm(a, 2) * np.linalg.norm(x))


@pytest.mark.parametrize("noise", [1e-3, 1e-5, 1e-8])
def test_the_recipe_reaches_float64(kernels, solve64, noise):
    a, b = covariance(400, noise), gaussian(400, dtype=np.float64)
    assert normwise_residual(a, solve64(a, b), b) < 1e-14


@pytest.mark.parametrize("matrix, vector", [(1e-50, 1), (1e50, 1), (1, 1e-50), (1, 1e50), (1, 0)])
def test_the_recipe_takes_scales_beyond_float32(solve64, matrix, vector):
    a, b = positive_definite(20, dtype=np.float64), gaussian(20, dtype=np.float64)
    want = np.linalg.solve(a, b) * vector / matrix
    np.testing.assert_allclose(solve64(a * matrix, b * vector), want, rtol=1e-9)


@pytest.mark.parametrize(
    "a",
    [np.diag([1.0, -1]), -np.eye(2), np.diag([1, np.nan]), np.diag([1.0, 0]), np.zeros((2, 2))],
    ids=["indefinite", "negative", "nan", "singular", "zero"],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_recipe_refuses_what_it_cannot_solve(solve64, a):
    with pytest.raises(np.linalg.LinAlgError):
        solve64(a, np.ones(2))
