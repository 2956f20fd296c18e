"""lstsq and cholesky_qr, beyond the contract: conditioning, units, ridges and dependence."""

from functools import partial

import mlx.core as mx
import numpy as np
import pytest
import scipy.linalg
from hypothesis import given, settings
from hypothesis import strategies as st

import mlx_cholesky as mc
from contract import extra_memory
from derivatives import gradients_of, loss_of, model_gradients, traced_once, worst_error
from matrices import DERIVATIVE, ONE_SOLVE, TWO_SOLVES, relative_error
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


def conditioned(m, n, condition, seed=0):
    k = min(m, n)
    u, v = (
        np.linalg.qr(gaussian(s, k, seed=seed + i, dtype=np.float64))[0]
        for i, s in enumerate((m, n))
    )
    return np.float32(u * np.geomspace(1, 1 / condition, k) @ v.T)


def by_svd(a, b, ridge=0.0):
    u, s, vt = np.linalg.svd(np.float64(a), full_matrices=False)
    return vt.mT @ ((s / (s * s + ridge))[..., None] * (u.mT @ b))


@pytest.mark.parametrize("ridge", [0, 1e-12, 0.5])
@pytest.mark.parametrize("shape", [(1, 2), (20, 40), (9, 3, 9), (70, 1100)], ids=str)
def test_a_wide_system_has_the_shortest_solution(shape, ridge):
    a, b = gaussian(*shape), gaussian(*shape[:-1], 2, seed=1)
    assert relative_error(lstsq(a, b, ridge), by_svd(a, b, ridge)) < TWO_SOLVES


def test_dependent_rows_need_a_ridge_and_the_rows_units_do_not_matter():
    a, b, units = gaussian(2, 5, 30), gaussian(5, 1, seed=1), np.geomspace(1e-20, 1e20, 5)[:, None]
    a[1, 3] = a[1, 0]
    got = lstsq(units * a, units * b)
    assert relative_error(got[0], by_svd(a[0], b)) < TWO_SOLVES and np.isnan(got[1]).all()
    assert relative_error(lstsq(a, b, 1), by_svd(a, b, 1)) < TWO_SOLVES


@pytest.mark.parametrize("ridge", [1e-4, 1e-7, 0])
def test_the_derivatives_of_a_wide_system_with_a_small_ridge(ridge):
    """x = a b / (25 + ridge)."""

    def first(b, ridge):
        return mc.lstsq(mx.array([[3.0, 4]]), b, ridge=ridge)[0]

    given, want = [mx.ones(1), mx.array(float(ridge))], [3 / 25, -3 / 625]
    got = [g.item() for g in gradients_of(first)(*given)]
    np.testing.assert_allclose(got, want, rtol=DERIVATIVE)
    change = mx.jvp(first, given, [mx.zeros(1), mx.array(1.0)])[1][0]
    assert change.item() == pytest.approx(want[1], rel=DERIVATIVE)


@pytest.mark.parametrize("size", [1e-37, 1e36])
@pytest.mark.parametrize("shape", [(3000, 3), (3, 3)], ids=str)
def test_the_size_of_b_changes_neither_the_fit_nor_its_gradient(shape, size):
    a = 1 + np.abs(gaussian(*shape))
    b = np.float32(a @ [1, 2, 3] * size)
    (x,), (_, gradient) = mx.vjp(mc.lstsq, [to_mlx(a), to_mlx(b)], [mx.ones(3)])
    assert relative_error(np.float64(x) / size, [1, 2, 3]) < DERIVATIVE
    assert relative_error(gradient, np.linalg.pinv(np.float64(a)).sum(0)) < DERIVATIVE


@pytest.mark.parametrize("shape", [(3000, 12), (12, 3000)], ids=str)
def test_many_ridges_and_a_broadcast_view_share_one_factorization(shape):
    a, b, ridges = gaussian(*shape), gaussian(shape[0], 1, seed=1), np.geomspace(1, 1e4, 40)
    a[..., 1] = a[..., 0]  # only the ridges set these apart
    view, side = mx.broadcast_to(to_mlx(np.pad(a, 1))[1:-1, 1:-1], (40, *shape)), to_mlx(b)
    mx.eval(view)
    for matrix, ridge in [(view[0], ridges), (view, ridges), (view, np.array(9.0))]:
        fit = partial(mc.lstsq, matrix, side, ridge=to_mlx(np.float32(ridge)))
        assert extra_memory(fit) < 20 * a.nbytes
        want = np.broadcast_to(by_svd(a, b, ridge[..., None]), (40, shape[1], 1))
        assert relative_error(fit(), want) < 1e-4  # eps |a| |b| / ridge, over |x|


def test_a_shapeless_trace_of_a_wide_system_refuses_a_tall_one():
    compiled = traced_once(partial(mc.lstsq, ridge=1e-6))
    compiled(mx.eye(2, 3), mx.ones(2))
    with pytest.raises(ValueError, match="now tall"):
        compiled(mx.eye(3, 2), mx.ones(3))


def derivatives_by_qr(a, b, da, db, g):
    """The tangent and both gradients from LAPACK's QR, in the type of the arguments."""
    is_wide = a.shape[0] < a.shape[1]
    q, r = scipy.linalg.qr(a.T if is_wide else a, mode="economic")
    solve = partial(scipy.linalg.solve_triangular, r)
    if is_wide:
        x, z = q @ solve(b, "T"), solve(solve(b, "T"))
        u, back = g - q @ (q.T @ g), solve(q.T @ g)
        tangent = q @ (solve(db - da @ x, "T") - q.T @ (da.T @ z)) + da.T @ z
        return tangent, z @ u.T - back @ x.T, back
    x, back = solve(q.T @ b), q @ solve(g, "T")
    residual = b - a @ x
    tangent = solve(q.T @ (db - da @ x) + solve(da.T @ residual, "T"))
    return tangent, residual @ solve(solve(g, "T")).T - back @ x.T, back


@settings(max_examples=60)
@given(
    shape=st.sampled_from([(40, 6), (200, 20), (6, 40), (20, 200)]),
    condition=st.sampled_from([1e1, 1e3, 1e4, 1e5]),
    noise=st.sampled_from([0, 1e-3, 1]),
    exponents=st.sampled_from(
        [(0, 0, 0), (-25, 25, 0), (75, 80, 80), (-75, -70, -70), (0, 0, -70), (-70, 70, 0)]
    ),
    seed=st.integers(0, 99),
)
def test_derivatives_are_as_accurate_as_a_float32_qrs(shape, condition, noise, exponents, seed):
    """Units are powers of two, which the QR that they are compared with is spared."""
    (m, n), a = shape, conditioned(*shape, condition, seed)
    b = np.float32(a @ gaussian(n, 8, seed=seed) + noise * gaussian(m, 8, seed=seed) / m**0.5)
    inputs = a, b, a * gaussian(m, n, seed=seed + 1), b, gaussian(n, 8, seed=seed + 2)
    want = derivatives_by_qr(*map(np.float64, inputs))
    lapack = list(map(relative_error, derivatives_by_qr(*inputs), want))

    units, size = 2 ** np.linspace(*exponents[:2], min(m, n)).round()[:, None], 2.0 ** exponents[2]
    middle = 2.0 ** (sum(exponents[:2]) // 2)
    of_a, of_b = (units, size * units / middle) if m < n else (units.T, size)
    of_x = size / (middle if m < n else units)
    scales = of_a, of_b, of_a, of_b, 2.0 ** exponents[2] / of_x
    a, b, da, db, g = (to_mlx(np.float32(x * s)) for x, s in zip(inputs, scales, strict=True))
    got = mx.jvp(mc.lstsq, [a, b], [da, db])[1] + mx.vjp(mc.lstsq, [a, b], [g])[1]
    for x, scale, y, theirs in zip(
        got, (of_x, size / of_a, size / of_b), want, lapack, strict=True
    ):
        assert relative_error(np.float64(x) / scale, y) < 8 * theirs + ONE_SOLVE


@pytest.mark.parametrize("shape", [(9, 9), (2000, 5), (400, 130)], ids=str)
def test_cholesky_qr_is_orthonormal_up_to_the_condition_that_lstsq_refuses(shape):
    units = np.geomspace(1e-20, 1e20, shape[1], dtype=np.float32)
    a = np.stack([conditioned(*shape, c) for c in (1, 1e5, 1e6, 2e6, 3e6, 1e10)]) * units
    q, r = (np.array(x, np.float64) for x in mc.cholesky_qr(to_mlx(a)))
    failed = np.isnan(lstsq(a, np.ones(shape[0]))).all(1)
    assert failed[-1] and not failed[:2].any() and not np.tril(r, -1).any()
    assert np.isnan(q[failed]).all() and np.isnan(r[failed, 0]).all()
    a, q, r = a[~failed] / units, q[~failed], r[~failed] / units
    assert np.abs(q.mT @ q - np.eye(shape[1])).max() < 1e-6 and (r.diagonal(0, 1, 2) > 0).all()
    assert relative_error(q @ r, a) < ONE_SOLVE


@pytest.mark.parametrize("condition", [1e2, 1e5])
def test_the_derivatives_of_cholesky_qr_do_not_square_the_condition(condition):
    """Scaling the columns changes r alone."""
    a = to_mlx(conditioned(60, 7, condition) * np.geomspace(1e-20, 1e20, 7, dtype=np.float32))
    (q, r), (dq, dr) = mx.jvp(mc.cholesky_qr, [a], [a])
    sizes = mx.abs(r).max(0)
    assert max(mx.abs(dq).max(), (mx.abs(dr - r) / sizes).max()) < 1e-6 * condition
    weights = to_mlx(gaussian(60, 7))
    back = [mc.matmul(weights / sizes, r.T), mc.matmul(q.T, weights / sizes)]  # of sum(w * (q @ r))
    gradient = mx.vjp(mc.cholesky_qr, [a], back)[1][0]
    assert relative_error(gradient * sizes, weights) < 1e-6 * condition
