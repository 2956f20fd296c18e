"""Updates and square roots on each side of the sizes at which their kernels change."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from matrices import ANY_CONDITION, affordable, embedded, factor_residual, same_bits
from mlx_cholesky._tools.inputs import gaussian, gram, only_triangle, to_mlx, triangular

pytestmark = pytest.mark.usefixtures("kernels")

# One size for several matrices in a simdgroup, several simdgroups to a matrix, and waves.
each_kernel = pytest.mark.parametrize("n", [7, 40, 140])


def update(lower, v, **options):
    return np.array(mc.cholesky_update(to_mlx(only_triangle(lower, False)), to_mlx(v), **options))


def is_failed(lower):
    return np.array_equal(lower, np.tril(np.full(lower.shape, np.nan)), equal_nan=True)


@pytest.mark.parametrize(
    "count, n, k",
    [
        *[(33, n, k) for n, k in [(1, 1), (3, 17), (4, 4), (5, 5), (8, 16), (9, 1), (16, 33)]],
        *[(5, n, k) for n, k in [(17, 4), (32, 17), (33, 1), (64, 5)]],
        *[
            (2, n, k)
            for n, k in [(65, 4), (128, 17), (129, 1), (129, 49), (144, 8), (256, 4), (257, 17)]
        ],
        *[(1, n, k) for n in affordable(4100) for k in (1, 70)],
    ],
)
def test_every_width_and_chunk(count, n, k):
    lower, v = triangular(n, (count,)), gaussian(count, n, k) / np.float32(n * k) ** 0.5
    grown = update(lower, v)
    assert factor_residual(grown, gram(lower) + gram(v)) < ANY_CONDITION
    assert factor_residual(update(grown, v, downdate=True), gram(grown) - gram(v)) < ANY_CONDITION


def test_narrow_chunks_that_follow_each_other(monkeypatch):
    monkeypatch.setenv("MLX_CHOLESKY_TUNING", "update_groups=16,least_product_rank=99")
    lower, v = triangular(900), gaussian(900, 7) / 30
    assert factor_residual(update(lower, v), gram(lower) + gram(v)) < ANY_CONDITION


@pytest.mark.parametrize("batch, n, k", [((2, 3), 3, 1025), ((), 5, 1536), ((), 3, 150_000)])
def test_a_wide_matrix_is_as_accurate_as_a_narrow_one(batch, n, k):
    m = 1 + gaussian(*batch, n, k)
    assert factor_residual(mc.triangularize(to_mlx(m)), gram(m)) < ANY_CONDITION


def test_a_wide_downdate():
    lower, v = triangular(6, (2,)), gaussian(2, 6, 1100) / 60
    v[1, 2, 700] = 9
    shrunk = update(lower, v, downdate=True)
    assert factor_residual(shrunk[0], gram(lower[0]) - gram(v[0])) < ANY_CONDITION
    assert is_failed(shrunk[1])


@each_kernel
@pytest.mark.parametrize("k", [0, 2, 9])
def test_no_change_keeps_the_bits_and_turns_negative_columns(n, k):
    lower = triangular(n)
    signs = np.where(np.arange(n) % 3 == 1, np.float32(-1), np.float32(1))
    np.testing.assert_array_equal(update(lower * signs, np.zeros((n, k), np.float32)), lower)


@each_kernel
def test_singular_factors(n):
    lower, v = triangular(n, (3,)), gaussian(3, n, 2)
    lower[0] = 0
    lower[1, range(0, n, 2), range(0, n, 2)] = 0
    lower[2, [0, n // 2, -1]] = v[2, [0, n // 2, -1]] = 0
    assert factor_residual(update(lower, v), gram(lower) + gram(v)) < ANY_CONDITION
    assert not np.array(mc.triangularize(mx.zeros((n, 3)))).any()


@each_kernel
def test_rows_whose_squares_leave_float32(n):
    scales = np.resize(np.float32([1e-28, 1e35, 1, 1e-12, 1e17]), (n, 1))
    lower, v = triangular(n), gaussian(n, 5) / np.float32(5 * n)
    for sign in (1, -1):
        got = update(lower * scales, v * scales, downdate=sign < 0)
        assert factor_residual(got / scales, gram(lower) + sign * gram(v)) < ANY_CONDITION
    assert factor_residual(mc.triangularize(to_mlx(v * scales)) / scales, gram(v)) < ANY_CONDITION


@each_kernel
def test_a_failure_anywhere_spoils_one_whole_matrix(n):
    lower, v = triangular(n, (6,)), gaussian(6, n, 18) / np.float32(9 * n)
    clean = update(lower, v, downdate=True)
    v[0, 0, 0] = v[1, -1, -1] = 5
    lower[3, -1, 0], lower[4, n // 2, n // 2], v[5, 1, 17] = np.nan, np.inf, -np.inf
    got = update(lower, v, downdate=True)
    assert [is_failed(matrix) for matrix in got] == [True, True, False, True, True, True]
    assert same_bits(got[2], clean[2])


@each_kernel
def test_an_overflow_and_a_downdate_to_singular_fail(n):
    identity = np.eye(n, dtype=np.float32)
    for row in (0, n - 1):
        assert is_failed(update(3e38 * identity, 3e38 * identity[row]))
        assert is_failed(update(identity, identity[row], downdate=True))


@each_kernel
def test_strides_do_not_change_the_bits(n):
    lower, v = triangular(n, (2,)), gaussian(2, n, 17)
    odd_lower = embedded(only_triangle(lower, False), (2, 0, 1), (1, -1, 2), (0, 1, 1))
    odd_v = embedded(v, (2, 1, 0), (-1, 3, -1), (1, 0, 2))
    assert same_bits(mc.cholesky_update(odd_lower, odd_v), update(lower, v))
