"""cholesky_update, triangularize and cholesky_append: widths, singular input and failures."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from derivatives import along, loss_of, model_gradients, slope, worst_error
from matrices import (
    ANY_CONDITION,
    DERIVATIVE,
    ON_GPU,
    WELL_CONDITIONED,
    either_triangle,
    factor_residual,
    relative_error,
    same_bits,
)
from mlx_cholesky._tools.inputs import (
    gaussian,
    gram,
    only_triangle,
    positive_definite,
    reference_factor,
    to_mlx,
    triangular,
)

pytestmark = pytest.mark.usefixtures("kernels")


def assert_failed(factor, upper=False):
    factor = np.array(factor)
    np.testing.assert_array_equal(factor, only_triangle(np.full_like(factor, np.nan), upper, 0))


@pytest.mark.parametrize(
    "n, k",
    [(5, 0), (70, 0), (5, 1), (5, 70), (33, 33), (70, 5), (70, 65), (130, 1), (200, 17)]
    + [(n, k) for n in [530] + [2100] * ON_GPU for k in (1, 9)],
)
def test_an_update_and_the_downdate_that_undoes_it(n, k):
    factor, v = triangular(n), gaussian(n, k) / np.float32(np.sqrt(n + k))
    grown = mc.cholesky_update(to_mlx(factor), to_mlx(v))
    assert factor_residual(grown, gram(factor) + gram(v)) < ANY_CONDITION
    back = mc.cholesky_update(grown, to_mlx(v), downdate=True)
    assert factor_residual(back, gram(factor)) < 2 * ANY_CONDITION


@either_triangle
def test_one_vector_updates_a_whole_batch(upper):
    factor, v = triangular(6, (6,), upper), gaussian(6)
    grown = mc.cholesky_update(to_mlx(factor), to_mlx(v), upper=upper)
    assert factor_residual(grown, gram(factor, upper) + np.outer(v, v), upper) < ANY_CONDITION


@pytest.mark.parametrize("n", [6, 70])
@pytest.mark.parametrize("k", [1, 3])
def test_an_update_takes_any_triangle(n, k):
    """Zero, singular, and with negative entries on the diagonal."""
    columns = np.stack([np.zeros(n), np.arange(n) % 3, (-1) ** np.arange(n)]).astype(np.float32)
    factor, v = triangular(n) * columns[:, None], gaussian(n, k)
    grown = mc.cholesky_update(to_mlx(factor), to_mlx(v))
    assert factor_residual(grown, gram(factor) + gram(v)) < ANY_CONDITION


@pytest.mark.parametrize("n", [3, 40, 140])
@pytest.mark.parametrize("k", [1, 2])
@pytest.mark.parametrize("downdate", [False, True])
def test_a_failure_spoils_only_its_own_matrix(n, k, downdate):
    factor, v = triangular(n, (4,)), gaussian(4, n, k) / np.float32(8 * np.sqrt(n))
    factor[0, -1, 0] = np.nan
    v[1, 0, 0], v[3, -1, -1] = (9, 9) if downdate else (np.nan, np.inf)
    got = np.array(mc.cholesky_update(to_mlx(factor), to_mlx(v), downdate=downdate))
    assert_failed(got[[0, 1, 3]])
    want = gram(factor[2]) + (-1) ** downdate * gram(v[2])
    assert factor_residual(got[2], want) < ANY_CONDITION


def test_a_downdate_to_a_singular_matrix_fails():
    assert_failed(mc.cholesky_update(mx.eye(3), mx.array([0.0, 1, 0]), downdate=True))


@pytest.mark.parametrize(
    "batch, n, k",
    [(70, 1, 1), (33, 3, 2), (9, 6, 10), (2, 8, 300), (2, 33, 1), (2, 40, 33), (1, 140, 150)],
)
def test_triangularize_at_any_width(batch, n, k):
    m = gaussian(batch, n, k)
    m[0, n // 2] = m[0, 0]  # rank is lost in the middle
    assert factor_residual(mc.triangularize(to_mlx(m)), gram(m)) < ANY_CONDITION


@pytest.mark.parametrize("shape", [(3, 0), (70, 0), (3, 5), (70, 2)], ids=str)
def test_the_root_of_nothing_is_zero(shape):
    np.testing.assert_array_equal(
        np.array(mc.triangularize(mx.zeros(shape))), np.zeros(2 * shape[:1])
    )


@pytest.mark.parametrize(
    "root",
    [mc.triangularize, lambda m: mc.cholesky_update(m[:, :3], m[:, 3:])],
    ids=["root", "sum"],
)
def test_neither_the_value_nor_a_derivative_squares_the_condition(root):
    """The rows differ by 1e-4, so in float32 their products are all the same."""
    m = np.array([[1, 0, 0, 1], [1, 1e-4, 0, 1], [1, 0, 1e-4, 1]], np.float32)
    direction = np.tril(gaussian(3, 4)) + np.float32([0, 0, 0, 1])

    def log_det(m):
        return mc.cholesky_logdet(root(m))

    want = 2 * np.linalg.pinv(m.astype(np.float64)).T
    assert log_det(to_mlx(m)).item() == pytest.approx(np.log(2e-16), abs=0.01)
    got = np.tril(np.array(mx.grad(log_det)(to_mlx(m))))
    assert relative_error(got, np.tril(want)) < 0.01
    assert worst_error(along(log_det, [direction])(to_mlx(m)), [np.sum(want * direction)]) < 0.01


@pytest.mark.parametrize("n, k", [(4, 1), (5, 3), (3, 0)])
def test_derivatives_of_the_root_of_a_tall_matrix(n, k):
    def model(m):
        r = np.linalg.qr(m.T, "r")
        return np.pad(r.T * np.sign(np.diagonal(r)), [(0, 0), (0, n - k)])

    m, direction = gaussian(n, k) + 3 * np.eye(n, k, dtype=np.float32), [gaussian(n, k, seed=1)]
    got = along(mc.triangularize, direction)(to_mlx(m))[0]
    np.testing.assert_allclose(np.array(got), slope(model, [m], direction), atol=DERIVATIVE)
    got, (want,) = (
        mx.grad(loss_of(mc.triangularize))(to_mlx(m)),
        model_gradients(loss_of(model, np), [m]),
    )
    np.testing.assert_allclose(np.array(got), want, atol=DERIVATIVE)


def weighted_square(root, weights):
    """A loss that depends on root @ root.T alone."""
    return ((root[..., None, :] * root[..., None, :, :]).sum(-1) * to_mlx(weights)).sum()


@pytest.mark.parametrize("n, k", [(5, 8), (5, 5), (6, 4), (40, 50), (140, 150)])
@pytest.mark.parametrize("is_update", [False, True])
def test_a_row_that_depends_on_others_gives_a_right_derivative_or_nan(n, k, is_update):
    m, weights = gaussian(12 if n < 100 else 3, n, k), gaussian(n, n, seed=1)
    m[::3, 2] = m[::3, 1]
    m[1::3, 2] = 3 * m[1::3, 0] - m[1::3, 1]
    m[2::3, 1] = m[2::3, 0] + m[2::3, 2] / 1000  # row 2 depends on these two, with large weights

    def loss(m):
        root = mc.cholesky_update(mx.zeros((n, n)), m) if is_update else mc.triangularize(m)
        return weighted_square(root, weights)

    wanted = (weights + weights.T) @ np.float64(m)
    for got, want in zip(np.array(mx.grad(loss)(to_mlx(m))), wanted, strict=True):
        assert np.isnan(got).all() or relative_error(got, want) < 1e-3


@pytest.mark.parametrize("n, k", [(4, 6), (6, 3), (40, 45)])
@pytest.mark.parametrize("zero_rows", [[0], [1, 2], [-1], slice(None)], ids=str)
@pytest.mark.parametrize("scale", [1, 1e12])
def test_derivatives_of_a_root_with_columns_of_zeros(n, k, zero_rows, scale):
    m = (gaussian(n, k) + 3 * np.eye(n, k, dtype=np.float32)[::-1]) * np.float32(scale)
    m[zero_rows] = 0
    weights, direction = gaussian(n, n, seed=1), gaussian(n, k, seed=2)

    def loss(m):
        return weighted_square(mc.triangularize(m), weights)

    want = (weights + weights.T) @ np.float64(m)
    allowed = 5 * DERIVATIVE * np.linalg.norm(want)
    assert np.linalg.norm(np.array(mx.grad(loss)(to_mlx(m))) - want) <= allowed
    assert abs(along(loss, [direction])(to_mlx(m))[0].item() - np.vdot(want, direction)) <= allowed


def test_a_root_whose_rank_can_grow_has_no_second_derivative():
    def loss(t):
        return mx.square(mc.triangularize(t * mx.eye(2) + mx.array([[1, 0], [0, 0]]))).sum()

    zero, slope = mx.array(0.0), mx.grad(loss)
    assert slope(zero).item() == pytest.approx(2)
    assert not mx.isfinite(mx.grad(slope)(zero))
    assert not mx.isfinite(mx.jvp(slope, [zero], [zero + 1])[1][0])


def test_a_filter_that_starts_from_a_known_state():
    """The root is zero, and then has a zero row. After four steps the trace is 18 q^2."""

    def trace(q):
        root = mx.zeros((2, 2))
        for _ in range(4):
            moved = mx.stack([root[0] + root[1], root[1]])
            root = mc.triangularize(mx.concatenate([moved, q * mx.array([[0.0], [1]])], 1))
        return mx.square(root).sum()

    assert mx.grad(trace)(mx.array(0.5)).item() == pytest.approx(18, rel=DERIVATIVE)


def append(a, n, upper=False):
    old = only_triangle(reference_factor(positive_definite(a.shape[-1])[:n, :n], upper), upper)
    arguments = old, a[..., :n, n:], only_triangle(a[..., n:, n:], upper)
    return old, np.array(mc.cholesky_append(*map(to_mlx, arguments), upper=upper))


@either_triangle
@pytest.mark.parametrize("n, m", [(0, 0), (0, 3), (4, 0), (31, 1), (64, 1), (30, 70), (130, 33)])
def test_an_append_keeps_the_old_factor(n, m, upper):
    a = positive_definite(n + m)
    old, grown = append(a, n, upper)
    assert factor_residual(grown, a, upper) < WELL_CONDITIONED
    assert same_bits(grown[:n, :n], only_triangle(old, upper, 0))


@either_triangle
@pytest.mark.parametrize("n, m", [(3, 1), (70, 3)])
def test_a_failed_append_is_a_whole_triangle_of_nan(n, m, upper):
    a = np.repeat(positive_definite(n + m)[None], 3, axis=0)
    a[0, -1, -1], a[2, 0, -1] = 0, np.nan
    _, grown = append(a, n, upper)
    assert_failed(grown[::2], upper)
    assert factor_residual(grown[1], a[1], upper) < WELL_CONDITIONED


def test_appending_to_a_failed_or_singular_factor_fails():
    old = mx.array([[[1.0, 0], [np.nan, 1]], [[1, 0], [1, 0]]])
    assert_failed(mc.cholesky_append(old, mx.zeros((2, 1)), mx.ones((1, 1))))


def test_an_appended_last_pivot_may_be_zero():
    assert mc.cholesky_append(*[mx.ones((1, 1))] * 3).tolist() == [[1, 0], [1, 0]]


@pytest.mark.parametrize("n, m", [(1, 1), (99, 1), (60, 40), (30, 70)])
@pytest.mark.parametrize("slacks", [0.5, 2])
def test_the_last_pivot_has_the_slack_of_the_grown_matrix(n, m, slacks):
    """The last point repeats the first, with a variance that is a little too small."""
    a = np.eye(n + m, dtype=np.float32)
    a[0, -1] = a[-1, 0] = 1
    a[-1, -1] -= slacks * max(n + m, 32) * 2**-23
    grown = mc.cholesky_append(mx.eye(n), to_mlx(a[:n, n:]), to_mlx(a[n:, n:]))
    np.testing.assert_array_equal(np.array(grown), np.array(mc.cholesky(to_mlx(a))))
    assert np.isnan(grown[0, 0].item()) == (slacks > 1)


def test_a_factor_grown_one_row_at_a_time():
    a, factor = positive_definite(12), mx.zeros((0, 0))
    for n in range(12):
        factor = mc.cholesky_append(factor, to_mlx(a[:n, n, None]), to_mlx(a[n, n].reshape(1, 1)))
    assert factor_residual(factor, a) < WELL_CONDITIONED


@either_triangle
@pytest.mark.parametrize("n, index", [(1, 0), (2, 0), (9, -1), (9, -9), (130, 77), (300, 0)])
def test_a_deletion_keeps_the_rows_above_it(n, index, upper):
    a = positive_definite(n, (2,))
    old = reference_factor(a, upper)
    got = np.array(mc.cholesky_delete(to_mlx(only_triangle(old, upper)), index, upper=upper))
    assert factor_residual(got, np.delete(np.delete(a, index, 1), index, 2), upper) < ANY_CONDITION
    kept = index % n
    assert same_bits(got[:, :kept, :kept], old[:, :kept, :kept])


@pytest.mark.parametrize("n", [5, 200])
@pytest.mark.parametrize("index", [0, 2, -1])
def test_deleting_from_a_failed_factor_fails(n, index):
    assert_failed(mc.cholesky_delete(mc.cholesky(-mx.eye(n)), index))
