"""cholesky_logdet and gaussian_logpdf: values, failures, and what the gradient costs."""

import io

import mlx.core as mx
import numpy as np
import pytest
import scipy.stats

import mlx_cholesky as mc
from contract import extra_memory
from derivatives import along, gradients_of, inner, traced_once, worst_error
from matrices import BACKEND, DERIVATIVE, ON_GPU, TWO_SOLVES, relative_error, same_bits
from mlx_cholesky._tools.inputs import gaussian, gram, positive_definite, to_mlx
from mlx_cholesky._tools.references import logpdf

pytestmark = pytest.mark.usefixtures("kernels")


def test_logdet_reads_only_the_diagonal_and_squares_it():
    diagonals = np.array([[2, -3], [1e30, 1e30], [1e-30, 1], [0, 1], [np.nan, 1]], np.float32)
    factors = np.where(np.eye(2, dtype=bool), diagonals[:, None], np.float32(np.nan))
    want = [np.log(36), 120 * np.log(10), -60 * np.log(10), -np.inf, np.nan]
    np.testing.assert_allclose(np.array(mc.cholesky_logdet(to_mlx(factors))), want, rtol=1e-6)


@pytest.mark.parametrize("value", [1.1, 0.3, 7.7, 0])
@pytest.mark.parametrize("n", [20000, 2**16, 2**16 + 1, 10**6, 8 * 10**6])
def test_logdet_adds_many_equal_terms_accurately(n, value):
    got = mc.cholesky_logdet(mx.broadcast_to(mx.array(value, mx.float32), (n, n))).item()
    assert got == pytest.approx(2 * n * np.log(np.float32(value)) if value else -np.inf, rel=2e-6)


def test_a_long_logdet_has_a_derivative_and_spares_a_failures_neighbours():
    n = 10**6

    def logdet(scale):
        return mc.cholesky_logdet(mx.broadcast_to(scale[:, None, None], (2, n, n)))

    (values,), (slopes,) = mx.jvp(logdet, [mx.array([-3, np.nan])], [mx.ones(2)])
    np.testing.assert_allclose(np.array(values), [2 * n * np.log(3), np.nan], rtol=2e-6)
    np.testing.assert_allclose(np.array(slopes), [-2 * n / 3, np.nan], rtol=DERIVATIVE)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("n", [0, 1, 4, 5, 9, 33, 64, 129, 300, 1025])
def test_logdet_of_every_matrix_in_a_ragged_batch(n, dtype):
    """A matrix has from one thread to a whole threadgroup, whose neighbours must not mix."""
    count = 3 + 600 // (n + 1)
    diagonals = np.exp(gaussian(2, count, n) + 1).astype(dtype)
    diagonals[1, 1, -1:] = np.nan
    with mx.stream(mx.cpu if dtype == np.float64 else mx.default_device()):
        rows = mx.array(diagonals, getattr(mx, dtype.__name__))[:, ::-1, None]
        got = np.array(mc.cholesky_logdet(mx.broadcast_to(rows, (2, count, n, n))))
    want = 2 * np.log(diagonals[:, ::-1].astype(np.float64)).sum(-1)
    eps = np.finfo(dtype).eps
    np.testing.assert_allclose(got, want.astype(dtype), rtol=8 * eps, atol=8 * eps, strict=True)


def test_logdet_counts_a_denormal_as_zero_only_on_a_gpu():
    got = mc.cholesky_logdet(to_mlx(np.float32([[1e-40]]))).item()
    assert got == (pytest.approx(-80 * np.log(10)) if BACKEND == "cpu" else -np.inf)


@pytest.mark.parametrize("n", [1, 50, 200] + [2100] * ON_GPU)
def test_logpdf_and_its_weighted_gradients(n):
    cov, x, mean, weights = positive_definite(n), gaussian(5, n), gaussian(n), gaussian(5)
    given = list(map(to_mlx, (x, mean, cov)))
    (values,), gradients = mx.vjp(mc.gaussian_logpdf, given, [to_mlx(weights)])
    assert relative_error(values, logpdf(x, mean, cov.astype(np.float64))) < TWO_SOLVES

    precision = np.linalg.inv(cov.astype(np.float64))
    alpha = (x - mean) @ precision
    weighted = weights[:, None] * alpha
    want = [-weighted, weighted.sum(0), (weighted.T @ alpha - weights.sum() * precision) / 2]
    assert worst_error(gradients, want) < DERIVATIVE
    assert same_bits(gradients[2], gradients[2].T)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_gradient_for_one_point_each_at_every_small_size(dtype):
    """From 9 to 64 rows, this is one kernel."""
    for n in range(7, 67):
        cov, x = positive_definite(n, (3,), dtype=dtype), gaussian(3, n, dtype=dtype)
        weights = np.array([0.5, 0, -3], dtype)
        with mx.stream(mx.cpu if dtype == np.float64 else mx.default_device()):
            given = [to_mlx(x), mx.zeros(n), to_mlx(cov)]
            got = np.array(mx.vjp(mc.gaussian_logpdf, given, [to_mlx(weights)])[1][2])
        precision = np.linalg.inv(np.float64(cov))
        want = weights[:, None, None] * (gram(precision @ x[..., None]) - precision) / 2
        assert relative_error(got[::2], want[::2]) < 30 * np.finfo(dtype).eps
        assert same_bits(got, got.mT.copy()) and not got[1].any()


def test_higher_derivatives_and_maps_through_that_kernel():
    """A repeated point takes the same mean through the general primitives."""
    x, cov = to_mlx(gaussian(2, 10)), to_mlx(positive_definite(10, (2,)))
    direction = [gaussian(2, 10, seed=1), positive_definite(10, (2,), seed=1)]

    def one_point(x, cov):
        return mx.sin(mc.gaussian_logpdf(x, 0, cov)).sum()

    def two_points(x, cov):
        return mx.sin(mc.gaussian_logpdf(mx.stack([x, x]), 0, cov)).sum() / 2

    def derivatives(loss):
        first = gradients_of(loss)
        second = gradients_of(lambda *args: inner(first(*args), map(to_mlx, direction)))
        third = along(second, direction)
        shared = mx.vmap(lambda x, cov: first(x, cov.mean(0)), (0, None))
        orders = (along(first, direction), second, third, mx.vmap(first), shared)
        return [result for order in orders for result in order(x, cov)]

    assert worst_error(derivatives(one_point), derivatives(two_points)) < DERIVATIVE


@pytest.mark.parametrize(
    "mean", [2, 0.1, np.float32(3), np.array(0.5), np.ones(1), np.ones((4, 1, 1))], ids=repr
)
def test_any_mean_that_broadcasts_in_float64(mean):
    cov, x = positive_definite(3, dtype=np.float64), gaussian(2, 3, dtype=np.float64)
    given = mx.array(mean, mx.float64) if isinstance(mean, np.ndarray) else mean
    got = mc.gaussian_logpdf(to_mlx(x), given, to_mlx(cov), stream=mx.cpu)
    assert relative_error(got, scipy.stats.multivariate_normal(cov=cov).logpdf(x - mean)) < 1e-14


def test_the_derivatives_for_a_scalar_mean():
    cov, x = positive_definite(4), gaussian(3, 4)

    def total(mean):
        return mc.gaussian_logpdf(to_mlx(x), mean, to_mlx(cov)).sum()

    want, mean = np.linalg.solve(cov.astype(np.float64), (x - 2).T).sum(), mx.array(2.0)
    assert mx.grad(total)(mean).item() == pytest.approx(want, rel=DERIVATIVE)
    assert mx.jvp(total, [mean], [mean / 2])[1][0].item() == pytest.approx(want, rel=DERIVATIVE)


def masked_total(*args):
    values = mc.gaussian_logpdf(*args)
    return mx.where(mx.isnan(values), 0, values).sum()


def plain_total(*args):
    return mc.gaussian_logpdf(*args).sum()


@pytest.mark.parametrize("n", [3, 37, 70])
@pytest.mark.parametrize("points", [(), (4, 1)], ids=["one", "several"])
@pytest.mark.parametrize("last_pivot", [-1, 0, np.nan])
def test_a_failed_covariance_is_nan_unless_it_is_masked(n, points, last_pivot):
    x, mean, cov = gaussian(*points, n), gaussian(n, seed=1), positive_definite(n, (2,))
    healthy = gradients_of(plain_total)(*map(to_mlx, (x, mean, cov[:1])))
    cov[1, -1] = cov[1, :, -1] = 0
    cov[1, -1, -1] = last_pivot
    given = list(map(to_mlx, (x, mean, cov)))
    values = np.array(mc.gaussian_logpdf(*given))
    assert np.isfinite(values[..., 0]).all() and np.isnan(values[..., 1]).all()

    for_cov = np.array(gradients_of(plain_total)(*given)[2])
    assert np.isfinite(for_cov[0]).all() and not np.isfinite(for_cov[1]).any()
    for_x, for_mean, for_cov = gradients_of(masked_total)(*given)
    assert worst_error([for_x, for_mean, for_cov[:1]], healthy) < DERIVATIVE
    assert not np.array(for_cov[1]).any()


def test_a_missing_point_can_be_masked():
    x, mean, cov = gaussian(4, 3), to_mlx(gaussian(3)), to_mlx(positive_definite(3))
    want = gradients_of(plain_total)(to_mlx(x[:3]), mean, cov)
    x[3, 1] = np.nan
    for_x, *others = gradients_of(masked_total)(to_mlx(x), mean, cov)
    assert worst_error([for_x[:3], *others], want) < DERIVATIVE and for_x[3].tolist() == [0, 0, 0]


@pytest.mark.parametrize("n", [3, 10])
def test_a_zero_cotangent_still_has_a_derivative(n):
    """Masking must not catch a healthy matrix: the gradient is linear in the cotangent."""
    x, cov = to_mlx(gaussian(n)), to_mlx(positive_definite(n))

    def gradient(weight):
        return mx.grad(lambda cov: weight * mc.gaussian_logpdf(x, 0, cov))(cov)

    change = mx.jvp(gradient, [mx.array(0.0)], [mx.array(1.0)])[1]
    assert worst_error(change, [gradient(1.0)]) < DERIVATIVE


def test_no_points_give_a_zero_gradient():
    gradients = gradients_of(plain_total)(mx.zeros((0, 3)), mx.ones(3), mx.eye(3))
    assert [np.count_nonzero(np.array(g)) for g in gradients] == [0, 0, 0]


@pytest.mark.parametrize("transform", [lambda f: f, lambda f: mx.vmap(f, (None, 0))])
def test_the_value_and_the_gradient_share_one_factorization(transform):
    both = transform(mx.value_and_grad(lambda x, cov: plain_total(x, 0, cov), 1))
    graph = io.StringIO()
    mx.export_to_dot(graph, *both(mx.ones((5, 1, 3)), mx.ones((2, 3, 3))))
    assert graph.getvalue().count("CholeskyFactor") == 1


def test_the_gradient_takes_three_matrices(monkeypatch):
    monkeypatch.setenv("MLX_CHOLESKY_TUNING", "panel_strip=256,split_depth=256")  # little scratch
    n = {"cpu": 1500, "emulator": 300}.get(BACKEND, 4096)
    x, cov = to_mlx(gaussian(n)), mx.eye(n) + 1 / n
    mx.eval(x, cov)
    gradient = mx.grad(lambda cov: mc.gaussian_logpdf(x, 0, cov))
    assert extra_memory(lambda: gradient(cov)) < 2.5 * cov.nbytes


def test_evaluating_inside_a_gradient_changes_nothing():
    def noisy(x, cov):
        value = mc.gaussian_logpdf(x, 0, cov)
        mx.eval(value)
        return value

    x, cov = to_mlx(gaussian(3)), to_mlx(positive_definite(3))
    for which in (0, 1):
        want = mx.grad(lambda x, cov: mc.gaussian_logpdf(x, 0, cov), which)(x, cov)
        assert same_bits(mx.grad(noisy, which)(x, cov), want)


def test_a_fused_gradient_without_shapes_at_no_size_and_at_others():
    gradient = traced_once(lambda l, weights: mx.vjp(mc.cholesky_logdet, [l], [weights])[1][0])
    for n in (0, 1, 3, 0):
        got = gradient(4 * mx.ones((2, n, n)), mx.array([2.0, 6.0]))
        np.testing.assert_array_equal(
            np.array(got), np.float32([np.eye(n), 3 * np.eye(n)]), strict=True
        )


@pytest.mark.parametrize("n", [2, 40, 70])
@pytest.mark.parametrize("repeats", [1, 6], ids=["few", "many"])
def test_a_point_out_of_reach_has_no_density(n, repeats):
    (x, mean), cov = np.zeros((2, repeats, 8, n), np.float32), positive_definite(n) / 2**33
    x[:, 0, 0], x[:, 1, -1], x[:, 2], x[:, 3, 0] = np.inf, -np.inf, 1e35, 1e35
    x[:, 4:7, 0], mean[:, 4, 0], mean[:, 5, 0], x[:, 6, 1] = np.inf, -np.inf, np.inf, np.nan
    want = [[-np.inf] * 5 + [np.nan] * 2 + [logpdf(x[0, 7], 0, np.float64(cov))]] * repeats
    np.testing.assert_allclose(mc.gaussian_logpdf(*map(to_mlx, (x, mean, cov))), want, rtol=2e-6)
    assert mx.isnan(mc.gaussian_logpdf(to_mlx(x), 0, -to_mlx(cov))).all()


def test_a_broadcast_covariance_is_factored_once():
    cov, x = positive_definite(200), gaussian(300, 200)
    given = to_mlx(x), 0, mx.broadcast_to(to_mlx(cov), (300, 200, 200))
    assert extra_memory(lambda: mc.gaussian_logpdf(*given)) < 40 * cov.nbytes
    assert relative_error(mc.gaussian_logpdf(*given), logpdf(x, 0, np.float64(cov))) < TWO_SOLVES


@pytest.mark.parametrize("n, points", [(3, 1), (3, 200), (70, 1), (70, 40)])
def test_a_factors_diagonal_may_have_any_signs(n, points):
    cov, x = positive_definite(n), gaussian(points, n)
    factor = np.linalg.cholesky(cov) * np.float32(np.where(np.arange(n) % 2, 1, -1))
    got = mc.gaussian_logpdf(to_mlx(x), 0, factor=to_mlx(factor))
    assert relative_error(got, logpdf(np.float64(x), 0, gram(factor))) < TWO_SOLVES


@pytest.mark.parametrize("n", [5, 39, 70])
def test_a_mixture_with_far_points_and_a_failed_component(n):
    x, mean, cov = gaussian(150, 1, n), 1000 + gaussian(3, n), positive_definite(n, (3,))
    x += 1000  # subtracting after the solve would lose three digits
    want = logpdf(*map(np.float64, (x, mean, cov)))
    x[7, 0, 0], x[8, 0, -1], x[9, 0, 1], cov[1] = np.inf, 1e30, np.nan, -cov[1]
    want[7:9], want[9], want[:, 1] = -np.inf, np.nan, np.nan
    got = mc.gaussian_logpdf(*map(to_mlx, (x, mean, cov)))
    np.testing.assert_allclose(np.array(got), want, rtol=TWO_SOLVES)


@pytest.mark.parametrize(
    "points, means",
    [((4000, 1), (8,)), ((12, 14, 10, 1), (8,)), ((3,) * 7 + (1,), (8,)), ((30, 1, 1), (20, 8))],
    ids=str,
)
def test_a_mixture_takes_no_vector_for_each_point_and_component(points, means):
    n = 48
    inputs = [gaussian(*points, n), gaussian(*means, n), positive_definite(n, (8,))]
    given, want = [to_mlx(x) for x in inputs], logpdf(*map(np.float64, inputs))
    assert (
        extra_memory(lambda: mc.gaussian_logpdf(*given)) < 4 * want.size * n / 3 + given[2].nbytes
    )
    assert relative_error(mc.gaussian_logpdf(*given), want) < TWO_SOLVES
