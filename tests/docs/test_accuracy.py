"""What docs/accuracy.md states."""

import mlx.core as mx
import numpy as np
import pytest

from matrices import BACKEND, either_triangle, factor_residual, relative_error
from mlx_cholesky import cholesky, cholesky_ex, solve_triangular, tri_inv
from mlx_cholesky._tools.inputs import positive_definite, to_mlx

on_kernels = pytest.mark.skipif(BACKEND == "cpu", reason="LAPACK has its own range")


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
