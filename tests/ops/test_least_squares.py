"""lstsq, beyond the contract: conditioning, units, ridges and dependent columns."""

import mlx.core as mx
import numpy as np
import pytest
import scipy.linalg

import mlx_cholesky as mc
from derivatives import gradients_of, loss_of, model_gradients, worst_error
from matrices import DERIVATIVE, TWO_SOLVES, relative_error
from mlx_cholesky._tools.inputs import gaussian, to_mlx

pytestmark = pytest.mark.usefixtures("kernels")


def lstsq(a, b, ridge=0.0):
    return np.array(mc.lstsq(to_mlx(np.float32(a)), to_mlx(np.float32(b)), ridge=ridge))


def with_ridge(a, b, ridge):
    return np.linalg.solve(a.mT @ a + ridge[..., None, None] * np.eye(a.shape[-1]), a.mT @ b)


@pytest.mark.parametrize("m, n", [(40, 5), (2000, 30), (400, 140)])
@pytest.mark.parametrize("condition", [1e2, 1e4, 1e5])
@pytest.mark.parametrize("noise", [0, 1e-3])
def test_it_is_as_accurate_as_lapacks_qr(m, n, condition, noise):
    u, v = (np.linalg.qr(gaussian(rows, n, dtype=np.float64))[0] for rows in (m, n))
    a = np.float32(u * np.geomspace(1, 1 / condition, n) @ v)
    b = np.float32(a @ gaussian(n, 8) + noise * gaussian(m, 8) / m**0.5)
    want = np.linalg.lstsq(np.float64(a), b)[0]
    q, r = scipy.linalg.qr(a, mode="economic")
    lapack = relative_error(scipy.linalg.solve_triangular(r, q.T @ b), want)
    assert relative_error(lstsq(a, b), want) < 3 * lapack


def test_a_trend_in_calendar_years():
    """The columns are nearly parallel, and their normal equations have no correct digit."""
    years = np.arange(1947.0, 1963)
    a = np.stack([np.ones(16), years, 1e5 + 1500 * (years - 1947) + 500 * gaussian(16)], 1)
    a, b = np.float32(a), np.float32(a @ [-3e6, 1800, -0.5] + 300 * gaussian(16, seed=1))
    want = np.linalg.lstsq(np.float64(a), b)[0]
    assert np.abs(lstsq(a, b) / want - 1).max() < 0.01
    assert np.abs(np.linalg.solve(a.T @ a, a.T @ b) / want - 1).max() > 0.1


@pytest.mark.parametrize("reach", [1e8, 1e25])
def test_the_units_of_the_columns_do_not_matter(reach):
    units, a, b = np.geomspace(1 / reach, reach, 9), gaussian(200, 9), gaussian(200, seed=1)
    want = np.linalg.lstsq(np.float64(a), b)[0]
    assert relative_error(lstsq(a * units, b) * units, want) < TWO_SOLVES


@pytest.mark.parametrize("m, n", [(60, 5), (3000, 5), (300, 80)])
def test_dependent_columns_are_nan_and_spare_their_neighbours(m, n):
    a, b = gaussian(5, m, n), gaussian(m, seed=1)
    a[1, :, 3] = a[1, :, 0]
    a[2, :, 3] = 0
    a[3, :, 4] = a[3, :, 0] / 3 - 7 * a[3, :, 1]
    a[4, 7, 2] = np.inf
    got = lstsq(a, b)
    assert relative_error(got[0], np.linalg.lstsq(np.float64(a[0]), b)[0]) < TWO_SOLVES
    assert np.isnan(got[1:]).all()
    want = with_ridge(np.float64(a[:4]), b[:, None], np.array(5.0))[..., 0]
    assert relative_error(lstsq(a[:4], b, 5), want) < 10 * TWO_SOLVES


@pytest.mark.parametrize("m", [2, 30])
def test_a_ridge_for_each_of_a_batch_and_its_gradient(m):
    inputs = [gaussian(m, 4), gaussian(m, 2, seed=1), np.float32([0.5, 2, 30])]
    inputs[1][:, 1] = 0  # an exact fit

    def fit(a, b, ridge):
        return mc.lstsq(a, b, ridge=ridge)

    given = list(map(to_mlx, inputs))
    assert relative_error(fit(*given), with_ridge(*map(np.float64, inputs))) < TWO_SOLVES
    want = model_gradients(loss_of(with_ridge, np), inputs)
    assert worst_error(gradients_of(loss_of(fit))(*given), want) < DERIVATIVE


def test_a_ridge_in_an_array_that_is_negative_or_too_small_is_nan():
    a, b = gaussian(20, 3), gaussian(20)
    a[:, 2] = a[:, 0]
    got = lstsq(a, b, mx.array([1.0, -1, 0, 1e-20]))
    assert np.isnan(got).all(1).tolist() == [False, True, True, True]
