"""The update and the pivoted factor on the CPU stream, at the edges of their panels and strips."""

import mlx.core as mx
import numpy as np
import pytest
import scipy.linalg

import mlx_cholesky as mc
from contract import extra_memory
from cpu_stream import LAYOUTS, each_cpu_type, needs_float32, on_the_cpu, ulps
from matrices import factor_residual, relative_error, same_bits
from mlx_cholesky._tools.inputs import (
    gaussian,
    gram,
    only_triangle,
    positive_definite,
    to_mlx,
    triangular,
)

pytestmark = pytest.mark.usefixtures(on_the_cpu.__name__)

# One panel, several, and several strips; with reflections one by one, and together.
each_update_shape = pytest.mark.parametrize(
    "n, k", [(1, 1), (7, 300), (32, 9), (33, 1), (70, 8), (128, 2), (291, 1), (291, 40)]
)


def update(lower, v, **options):
    return np.array(mc.cholesky_update(to_mlx(only_triangle(lower, False)), to_mlx(v), **options))


def pivoted(a, *args, **options):
    return map(np.array, mc.pivoted_cholesky(to_mlx(only_triangle(a, False)), *args, **options))


def is_failed(factor):
    return np.array_equal(factor, np.tril(np.full(factor.shape, np.nan)), equal_nan=True)


# Updates


@each_cpu_type
@each_update_shape
def test_a_downdate_undoes_an_update(n, k, dtype):
    lower, v = triangular(n, (2,), dtype=dtype), gaussian(n, k, dtype=dtype) / dtype(n + k) ** 0.5
    signs = np.where(np.arange(n) % 3, 1, -1).astype(dtype)
    grown = update(lower * signs, v)
    assert factor_residual(grown, gram(lower) + gram(v)) < ulps(8, dtype)
    assert relative_error(update(grown * signs, v, downdate=True), lower) < ulps(16, dtype)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("k", [1, 9])
def test_an_update_has_the_same_bits_in_every_layout(layout, k):
    lower, v = triangular(150, dtype=np.float64), gaussian(150, k, dtype=np.float64)
    views = (LAYOUTS[layout](to_mlx(x)) for x in (only_triangle(lower, False), v))
    assert same_bits(mc.cholesky_update(*views), update(lower, v))


@each_cpu_type
@each_update_shape
def test_an_update_of_a_singular_factor(n, k, dtype):
    v = gaussian(n, k, dtype=dtype)
    v[1::4] = 0
    v[2::4] = v[0]
    gaps = triangular(n, dtype=dtype) * (1 - np.diag(np.arange(n) % 2 == 1)).astype(dtype)
    assert factor_residual(update(gaps, v), gram(gaps) + gram(v)) < ulps(8, dtype)
    for got in (update(0 * gaps, v), mc.triangularize(to_mlx(v))):
        assert factor_residual(got, gram(v)) < ulps(8, dtype)


@pytest.mark.parametrize("downdate", [False, True])
def test_an_update_by_no_columns(downdate):
    lower = triangular(141, dtype=np.float64)
    np.testing.assert_array_equal(update(-lower, np.zeros((141, 0)), downdate=downdate), lower)


@each_cpu_type
@pytest.mark.parametrize("n, k", [(5, 1), (170, 0), (170, 1), (170, 9)])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_entry_that_is_not_finite_fails_its_own_update(n, k, value, dtype):
    lower, v = triangular(n, (5,), dtype=dtype), np.zeros((5, n, k), dtype)
    lower[0, -1, 0] = lower[1, -1, -1] = lower[2, 3, 2] = v[3, -2, -1:] = value
    for downdate in (False, True):
        got = update(lower, v, downdate=downdate)
        assert [is_failed(x) for x in got] == [True, True, True, k > 0, False]
        np.testing.assert_array_equal(got[4], lower[4])


@each_cpu_type
@pytest.mark.parametrize("n, k", [(3, 1), (170, 1), (170, 9)])
def test_a_downdate_is_stable_up_to_the_edge_and_fails_beyond(n, k, dtype):
    lower, direction = triangular(n, dtype=dtype), gaussian(n, k, dtype=np.float64)
    edge = lower @ direction / np.linalg.norm(direction, 2)
    v = np.stack([edge * (1 + side * ulps(256, np.dtype(dtype)).item()) for side in (-1, 1)])
    inside, beyond = update(lower, v.astype(dtype), downdate=True)
    assert factor_residual(inside, gram(lower) - gram(v[0].astype(dtype))) < ulps(8, dtype)
    assert is_failed(beyond)


@each_cpu_type
@pytest.mark.parametrize("n, k", [(5, 3), (70, 9)])
def test_an_update_whose_squares_are_out_of_range(n, k, dtype):
    lower, v = triangular(n, dtype=dtype), gaussian(n, k, dtype=dtype)
    limits = np.finfo(dtype)
    rows = np.resize([limits.minexp + 8, limits.maxexp - 8, 0], (n, 1))
    got = update(np.ldexp(lower, rows), np.ldexp(v, rows))
    assert factor_residual(np.ldexp(got, -rows), gram(lower) + gram(v)) < ulps(8, dtype)
    back = update(got, np.ldexp(v / 2, rows), downdate=True)
    assert factor_residual(np.ldexp(back, -rows), gram(lower) + gram(v) * 0.75) < ulps(8, dtype)
    assert is_failed(update(lower, np.full_like(v, limits.max)))


@each_cpu_type
def test_a_small_update_has_the_same_bits_whatever_its_neighbours(dtype):
    lower, v = triangular(6, (7,), dtype=dtype), gaussian(7, 6, 3, dtype=dtype)
    lower[1], lower[2, 4, 1], v[4] = 0, np.nan, v[4] * np.finfo(dtype).max ** 0.75
    got = update(lower, v)
    assert [is_failed(x) for x in got] == [i == 2 for i in range(7)]
    assert all(same_bits(update(lower[i], v[i]), got[i]) for i in range(7))


@needs_float32
def test_triangularize_with_a_million_columns():
    m = np.full((3, 1_000_000), 0.1, np.float32)
    m[2] += gaussian(m.shape[1]) / 10
    assert factor_residual(mc.triangularize(to_mlx(m)), gram(m)) < 1e-6


# Pivoting


@each_cpu_type
@pytest.mark.parametrize(
    "n, limit", [(1, 1), (31, 31), (64, 64), (65, 65), (330, 20), (330, 192), (1100, 600)]
)
def test_the_pivoted_factor_is_lapacks(n, limit, dtype):
    """The diagonal is spread out, so that rounding cannot change the order."""
    scales = 1.004 ** np.random.default_rng(n).permutation(n)
    a = (
        scales[:, None] * (positive_definite(n, (1 + (n < 1000),)) + 300 * np.eye(n)) * scales
    ).astype(dtype)
    for matrix, factor, pivots, rank in zip(a, *pivoted(a, limit), strict=True):
        packed, order, _, _ = scipy.linalg.lapack.dpstrf(matrix, lower=True)
        assert rank == limit and pivots.tolist() == (order[:limit] - 1).tolist()
        assert relative_error(factor[order - 1], np.tril(packed)[:, :limit]) < ulps(4, dtype)
        assert not np.triu(factor[pivots], 1).any()


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_pivoted_factor_has_the_same_bits_in_every_layout(layout):
    a = positive_definite(200, dtype=np.float64)
    got = mc.pivoted_cholesky(LAYOUTS[layout](to_mlx(only_triangle(a, False))))
    assert all(map(same_bits, got, pivoted(a)))


@pytest.mark.parametrize("n", [3, 300])
def test_the_first_pivot_wins_a_tie(n):
    diagonal = np.resize([1.0, 1, 2], n)
    _, pivots, _ = pivoted(np.diag(diagonal))
    assert pivots.tolist() == np.argsort(-diagonal, kind="stable").tolist()


@each_cpu_type
@pytest.mark.parametrize("n, rank", [(9, 4), (200, 64), (200, 65), (300, 150)])
def test_pivoting_finds_the_rank_at_every_scale(n, rank, dtype):
    a, limits = gram(np.round(2 * gaussian(n, rank))).astype(dtype), np.finfo(dtype)
    for exponent in (0, (limits.minexp - limits.nmant + 1) // 2, limits.maxexp // 2 - 6):
        factor, pivots, found = pivoted(np.ldexp(a, 2 * exponent))
        assert found == rank and (pivots[rank:] == -1).all() and not factor[:, rank:].any()
        assert relative_error(gram(np.ldexp(factor, -exponent)), a) < ulps(16, dtype)


@pytest.mark.parametrize(
    "diagonal, tol, rank",
    [
        ([4, 2, 1], 2, 1),
        ([4, 2, 1], 1.9, 2),
        ([4e-300, 2e-300, 1e-300], 1.9e-300, 2),
        ([1, 1e-200], None, 2),
        ([4, 1e-3, -1e-3], None, 1),  # lost in the noise that the last entry shows
        ([4, 1e-3, -1e-3], 0, 2),
        ([-1, -2], None, 0),
    ],
    ids=str,
)
def test_where_pivoting_stops(diagonal, tol, rank):
    assert list(pivoted(np.diag(np.array(diagonal, np.float64)), tol=tol))[2] == rank


@each_cpu_type
@pytest.mark.parametrize("n", [4, 200])
@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_pivoting_fails_on_what_it_reads_and_on_nothing_else(n, value, dtype):
    a = np.stack([np.diag(np.arange(2 * n, n, -1).astype(dtype))] * 4)
    a[0, -1, -1] = a[1, -1, -3] = a[2, -1, -2] = value
    factor, pivots, rank = pivoted(a, n - 2)
    assert rank.tolist() == [0, 0, n - 2, n - 2]
    assert np.isnan(factor[:2]).all() and (pivots[:2] == -1).all()
    np.testing.assert_array_equal(factor[2], factor[3])


def test_a_low_rank_reads_and_stores_only_its_columns():
    a = mx.broadcast_to(mx.array(4, mx.float64), (100_000, 100_000))
    assert extra_memory(lambda: mc.pivoted_cholesky(a, 8)[0]) < 2 * 8 * 100_000 * 8
    factor, pivots, rank = mc.pivoted_cholesky(a, 8)
    assert rank.item() == 1 and pivots[0].item() == 0 and (factor[:, 0] == 2).all()
