"""The accuracy of the factorization: at every size where the plan changes, and on hard input."""

import mlx.core as mx
import numpy as np
import pytest

from contract import check, form
from matrices import (
    ANY_CONDITION,
    WELL_CONDITIONED,
    affordable,
    either_triangle,
    factor_residual,
    integer_factor,
    relative_error,
    smooth_covariance,
    with_spectrum,
)
from mlx_cholesky import cholesky, cholesky_ex
from mlx_cholesky._tools.inputs import gram, positive_definite, reference_factor, to_mlx

pytestmark = pytest.mark.usefixtures("kernels")


@either_triangle
def test_every_size_up_to_70(upper):
    for n in range(71):
        check(form("cholesky", upper), positive_definite(n))
        check(form("cholesky", upper), positive_definite(n, (3,)))


# Either side of the 32-wide blocks, the 64-column steps, the 128-wide tiles, and the first and
# second strips of 512 and of 1024 columns.
@pytest.mark.parametrize(
    "n",
    affordable(
        *(95, 96, 97, 127, 128, 129, 191, 192, 193, 255, 256, 257, 449),
        *(511, 512, 513, 575, 576, 577, 641, 1023, 1024, 1025, 1089),
        *(1153, 1537, 2047, 2048, 2049, 2177, 3073, 4096, 4097, 6001, 8191, 8192),
    ),
)
def test_sizes_around_the_plans_boundaries(n):
    a = positive_definite(n)
    for upper in (False, True):
        assert factor_residual(cholesky(to_mlx(a), upper), a, upper) < WELL_CONDITIONED


@either_triangle
def test_agrees_with_lapack_and_reports_success(upper):
    a = positive_definite(150, (2,))
    factor, info = cholesky_ex(to_mlx(a), upper)
    assert relative_error(factor, reference_factor(a, upper)) < ANY_CONDITION
    assert info.dtype == mx.int32
    assert info.tolist() == [0, 0]


# Small matrices share simdgroups and threadgroups, so these counts leave the last one part full.
@either_triangle
@pytest.mark.parametrize(
    "batch, n",
    [(1025, 1), (257, 3), (131, 4), (67, 5), (129, 8), (35, 9), (33, 16), (19, 17), (17, 32)]
    + [(9, 33), (5, 64), (5, 65), (3, 200)]
    + [(3, n) for n in affordable(520, 1101, 2201)],
)
def test_batches(batch, n, upper):
    check(form("cholesky", upper), positive_definite(n, (batch,)))


@pytest.mark.parametrize("batch", [(1,), (1, 1, 1), (2, 3, 2), (2, 1, 2, 1, 1, 2, 1, 1, 1, 3)])
@pytest.mark.parametrize("n", [5, 70])
def test_many_batch_axes(n, batch):
    a = positive_definite(n, batch)
    check(form("cholesky"), a)
    assert cholesky_ex(to_mlx(a))[1].shape == batch


@pytest.mark.parametrize("n", affordable(20, 60, 333, 2100))
@pytest.mark.parametrize("condition", [1e2, 1e4, 1e6])
def test_ill_conditioned(n, condition):
    a = with_spectrum(np.geomspace(1 / condition, 1, n))
    assert factor_residual(cholesky(to_mlx(a)), a) < ANY_CONDITION


@pytest.mark.parametrize(
    "n, jitter",
    [(n, {60: 1e-5, 400: 1e-5, 700: 2e-5, 3000: 1e-4}[n]) for n in affordable(60, 400, 700, 3000)],
)
@pytest.mark.parametrize("length", [0.03, 0.3])
def test_covariances_with_nearly_singular_diagonal_blocks(n, jitter, length):
    a = smooth_covariance(n, length, jitter)
    assert factor_residual(cholesky(to_mlx(a)), a) < ANY_CONDITION


def test_pivots_are_not_biased():
    """Sums that truncate, as tensor cores' do, act like jitter and pass indefinite matrices."""
    a = with_spectrum(np.geomspace(1, 1e-5, 400))
    lift = np.diagonal(gram(np.array(cholesky(to_mlx(a))))) / np.diagonal(a) - 1
    assert abs(lift.mean()) < np.finfo(np.float32).eps / 5


@pytest.mark.parametrize("n", affordable(6, 50, 530, 2150))
def test_neighbours_of_very_different_magnitude(n):
    scales = np.float32(2) ** np.array([-90, 120, 0], np.float32)
    check(form("cholesky"), scales[:, None, None] * positive_definite(n, (3,)))


@either_triangle
@pytest.mark.parametrize("n", affordable(12, 50, 600, 2150))
def test_each_variable_in_its_own_units(n, upper):
    """Measured after undoing the scaling, so that large rows cannot hide errors in small ones."""
    a = positive_definite(n)
    units = np.exp2(np.random.default_rng(n).integers(-30, 31, n))
    factor = np.array(cholesky(to_mlx((a * np.outer(units, units)).astype(np.float32)), upper))
    lower = factor.T if upper else factor
    assert factor_residual(lower / units[:, None], a) < WELL_CONDITIONED


@pytest.mark.parametrize("n", affordable(9, 64, 600, 2150))
def test_mostly_zero_matrices(n):
    """Whole rows of a panel are zero here, which a scaling by each row's size must survive."""
    check(form("cholesky"), np.diag(np.linspace(1, 4, n, dtype=np.float32)))
    lower = integer_factor(n)
    factor = cholesky(to_mlx(gram(lower).astype(np.float32)))
    assert relative_error(factor, lower) < WELL_CONDITIONED
