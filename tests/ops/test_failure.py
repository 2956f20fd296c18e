"""A matrix that is not positive definite: `info`, the NaN factor, and the semi-definite rule."""

import mlx.core as mx
import numpy as np
import pytest

from matrices import (
    WELL_CONDITIONED,
    affordable,
    either_triangle,
    factor_residual,
    integer_factor,
    relative_error,
)
from mlx_cholesky import cholesky, cholesky_ex
from mlx_cholesky._tools.inputs import gram, only_triangle, positive_definite, to_mlx

pytestmark = pytest.mark.usefixtures("kernels")

SMALL = (2, 4, 7, 16, 29, 40, 64, 70)
EDGES = (0, 31, 32, 63, 64, 511, 512, 1023, 1024, 2048)


def positions(n):
    """Every row of a small matrix. Of a large one, the last two and the edges of its blocks."""
    return list(range(n)) if n in SMALL else [k for k in EDGES if k < n - 2] + [n - 2, n - 1]


def copies(count, n):
    return np.repeat(positive_definite(n)[None], count, axis=0)


def assert_outcome(a, want_info, upper=False):
    """Matrices with a non-zero `want_info` give a NaN triangle, and the others a good factor."""
    factor, info = cholesky_ex(to_mlx(only_triangle(a, upper)), upper)
    factor, failed = np.array(factor), np.array(want_info) != 0
    assert info.tolist() == list(want_info)
    all_nan = only_triangle(np.full_like(factor[failed], np.nan), upper, 0)
    np.testing.assert_array_equal(factor[failed], all_nan)
    assert factor_residual(factor[~failed], a[~failed], upper) < WELL_CONDITIONED


@pytest.mark.parametrize("n", [*SMALL, 140])
@pytest.mark.parametrize("value", [-2.0, 0.0, np.nan, np.inf, -np.inf])
def test_a_bad_diagonal_entry_anywhere(n, value):
    rows = positions(n)
    a, info = copies(len(rows) + 2, n), [0, *(k + 1 for k in rows), 0]
    a[np.arange(len(rows)) + 1, rows, rows] = value
    assert_outcome(a, info, upper=n % 2 == 1)


@pytest.mark.parametrize("n", affordable(530, 2150))
def test_a_bad_diagonal_entry_in_any_strip(n):
    rows = positions(n)[4:]
    a = copies(len(rows) + 1, n)
    a[np.arange(len(rows)), rows, rows] = np.resize([-2, np.nan, np.inf], len(rows))
    assert_outcome(a, [*(k + 1 for k in rows), 0])


@either_triangle
@pytest.mark.parametrize("n", affordable(3, 8, 13, 32, 50, 140, 530, 2150))
def test_a_bad_entry_off_the_diagonal_fails_at_its_own_row(n, upper):
    """No earlier pivot depends on it, so a kernel must not spread it by multiplying it with 0."""
    places = [(1, 0), (n // 2, 0), (n - 2, n - 3), (n - 1, 0), (n - 1, n - 2)]
    values = [np.nan, np.inf, -np.inf, 1e30]
    if n > 500:
        faults = list(zip(places[1:], values, strict=True))
    else:
        faults = [(place, value) for place in places for value in values]
    a = copies(len(faults) + 1, n)
    for matrix, ((row, column), value) in zip(a, faults, strict=False):
        matrix[row, column] = matrix[column, row] = value
    assert_outcome(a, [*(row + 1 for (row, _), _ in faults), 0], upper)


@pytest.mark.parametrize("n", [4, 16, 40, 140])
@pytest.mark.parametrize("pivot", [0, -1])
def test_a_pivot_that_turns_bad_only_during_elimination(n, pivot):
    """A = L D L^T in small integers, so the pivot is exact. Only a last one may be zero."""
    lower, rows = integer_factor(n), positions(n)[1:-1]
    pivots = np.where(np.arange(n) == np.array(rows)[:, None], pivot, 1).astype(np.float32)
    assert_outcome(lower * pivots[:, None, :] @ lower.T, [k + 1 for k in rows])


@pytest.mark.parametrize("n", [6, 30, 60, 200, 530])
def test_the_first_of_several_bad_pivots_is_reported(n):
    a = copies(1, n)
    for k in (n // 3, n // 3 + 1, n - 1):
        a[0, k, k] = -1
    assert_outcome(a, [n // 3 + 1])


@pytest.mark.parametrize("n", [3, 8, 16, 31])
def test_failures_spare_matrices_in_the_same_simdgroup(n):
    a = positive_definite(n, (100,))
    a[::3, 1, 1] = np.nan
    assert_outcome(a, [2 * (i % 3 == 0) for i in range(100)])


@pytest.mark.parametrize("n", [1, 5, 50, 100])
def test_cholesky_alone_gives_nan_and_the_next_call_is_clean(n):
    a = positive_definite(n)
    assert np.isnan(np.diagonal(np.array(cholesky(to_mlx(-a))))).all()
    assert_outcome(a[None], [0])


def test_info_has_the_batch_shape():
    a = positive_definite(5, (2, 3))
    a[1, 0, 3, 3] = -1
    assert cholesky_ex(to_mlx(a))[1].tolist() == [[0, 0, 0], [4, 0, 0]]
    assert cholesky_ex(to_mlx(a[1, 0]))[1].tolist() == 4


@either_triangle
@pytest.mark.parametrize(
    "n, dtype",
    [(n, np.float32) for n in affordable(2, 7, 16, 32, 33, 64, 65, 150, 513, 2150)]
    + [(n, np.float64) for n in (2, 150)],
)
def test_a_last_pivot_within_rounding_of_zero_is_zero(n, dtype, upper):
    """The window is max(n, 32) eps a[-1, -1] wide. All the arithmetic here is exact."""
    lower = integer_factor(n).astype(dtype)
    lower[-1, -1] = 0
    a = np.repeat(gram(lower)[None], 3, axis=0).astype(dtype)
    a[:, -1, -1] *= 1 - max(n, 32) * np.finfo(dtype).eps * np.array([0, 0.75, 1.5])
    stream = mx.cpu if dtype == np.float64 else None
    factor, info = cholesky_ex(to_mlx(a * 2**20), upper, stream=stream)
    zero, inside, outside = np.array(factor).mT if upper else np.array(factor)

    assert info.tolist() == [n, n, n]
    for valid in (zero, inside):
        assert valid[-1, -1] == 0
        assert relative_error(valid, lower * 2**10) < WELL_CONDITIONED
    np.testing.assert_array_equal(outside, np.tril(np.full((n, n), np.nan)))


def test_one_by_one_matrices():
    factor, info = cholesky_ex(mx.array([4.0, 0.0, -1e-30, np.inf, np.nan]).reshape(5, 1, 1))
    assert info.tolist() == [0, 1, 1, 1, 1]
    want = [2, 0, np.nan, np.nan, np.nan]
    np.testing.assert_allclose(np.array(factor).ravel(), want, rtol=WELL_CONDITIONED)
