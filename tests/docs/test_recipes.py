"""docs/recipes.md, as printed."""

import re
from functools import partial
from types import SimpleNamespace

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from derivatives import gradients_of, model_gradients, worst_error
from matrices import ANY_CONDITION, DERIVATIVE, ROOT, factor_residual, relative_error
from mlx_cholesky._tools.inputs import gaussian, gram, positive_definite, to_mlx
from mlx_cholesky._tools.references import logpdf

pytestmark = pytest.mark.usefixtures("kernels")

NAMES = {}
for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/recipes.md").read_text(), re.S):
    exec(compile(block, "recipes.md", "exec"), NAMES)
R = SimpleNamespace(**NAMES)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_samples_have_their_mean_and_covariance(dtype):
    mean, cov = gaussian(3, 4, dtype=dtype), positive_definite(4, (3,), dtype=dtype)
    cov[2] *= -1
    with mx.stream(mx.cpu if dtype == np.float64 else mx.default_device()):
        draws = np.array(R.sample(to_mlx(mean), to_mlx(cov), 20_000, mx.random.key(0)))
    assert draws.dtype == dtype and np.isnan(draws[2]).all()
    assert relative_error(gram((draws - mean[:, None]).mT)[:2] / 20_000, cov[:2]) < 0.05


def test_the_kl_divergence_and_its_gradient():
    def textbook(mean_p, cov_p, mean_q, cov_q):
        cov_p, cov_q = ((cov + cov.mT) / 2 for cov in (cov_p, cov_q))
        ratio = np.linalg.solve(cov_q, cov_p + gram((mean_p - mean_q)[..., None]))
        logs = np.linalg.slogdet(cov_q)[1] - np.linalg.slogdet(cov_p)[1]
        return (np.trace(ratio, 0, -2, -1) - 5 + logs) / 2

    inputs = [gaussian(2, 5), positive_definite(5, (2,)), gaussian(5), positive_definite(5, seed=1)]
    given = list(map(to_mlx, inputs))
    assert relative_error(R.kl(*given), textbook(*map(np.float64, inputs))) < DERIVATIVE
    want = model_gradients(lambda *x: textbook(*x).sum(), inputs)
    assert worst_error(gradients_of(lambda *x: R.kl(*x).sum())(*given), want) < DERIVATIVE
    assert mx.abs(R.kl(*given[:2], *given[:2])).max() < 1e-6
    assert mx.isnan(R.kl(*given[:3], -given[3])).all()


def test_the_residual_form_keeps_the_digits_that_woodburys_loses():
    n, k, noise = 600, 8, np.float32(1e-5)
    f = gaussian(2, n, k)
    y = (f @ gaussian(k)) + noise**0.5 * gaussian(2, n, seed=1)
    want = logpdf(np.float64(y), 0, gram(f) + noise * np.eye(n))
    got = R.low_rank_logpdf(to_mlx(y), to_mlx(f), mx.array(noise))
    assert np.abs(np.array(got) - want).max() < 0.05

    def woodbury(y, f):
        projected = f.T @ y
        inner = f.T @ f + noise * np.eye(k, dtype=f.dtype)
        return (y @ y - projected @ np.linalg.solve(inner, projected)) / noise / 2

    losses = [woodbury(*x) - woodbury(*map(np.float64, x)) for x in zip(y, f, strict=True)]
    assert np.abs(losses).max() > 1


def test_the_gradient_of_the_low_rank_likelihood():
    inputs = [gaussian(9, seed=1), gaussian(9, 2), np.array(0.5, np.float32)]
    want = model_gradients(lambda y, f, noise: logpdf(y, 0, gram(f) + noise * np.eye(9)), inputs)
    assert worst_error(gradients_of(R.low_rank_logpdf)(*map(to_mlx, inputs)), want) < DERIVATIVE


def test_an_em_step_far_from_the_origin():
    x, shares = gaussian(300, 4) + 100, np.float32([0.2, 0.3, 0.5])
    means, covs = gaussian(3, 4) + 100, positive_definite(4, (3,))
    weights = shares[:, None] * np.exp(logpdf(np.float64(x), means[:, None], covs[:, None]))
    weights /= weights.sum(0)
    want = [
        weights.mean(1),
        [np.average(x, 0, w) for w in weights],
        [np.cov(x.T, aweights=w, bias=True) for w in weights],
    ]
    assert worst_error(R.em_step(*map(to_mlx, (x, shares, means, covs))), want) < DERIVATIVE
    covs[1] *= -1
    assert all(mx.isnan(y).all() for y in R.em_step(*map(to_mlx, (x, shares, means, covs))))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_the_density_of_the_observed_entries_and_its_gradient(dtype):
    seen = np.array([[1, 1, 1, 1], [0, 1, 0, 1], [1, 1, 1, 0], [0, 0, 0, 0]], bool)
    x = np.where(seen, gaussian(4, 4, dtype=dtype), np.nan)
    inputs = [gaussian(4, dtype=dtype), positive_definite(4, dtype=dtype)]

    def model(mean, cov):
        cov = (cov + cov.T) / 2
        return np.array([logpdf(y[i], mean[i], cov[i][:, i]) for y, i in zip(x, seen, strict=True)])

    with mx.stream(mx.cpu if dtype == np.float64 else mx.default_device()):
        given, density = list(map(to_mlx, inputs)), partial(R.observed_logpdf, to_mlx(x))
        assert relative_error(density(*given), model(*inputs)) < 30 * np.finfo(dtype).eps
        got = gradients_of(lambda *x: density(*x).sum())(*given)
        assert worst_error(got, model_gradients(lambda *x: model(*x).sum(), inputs)) < DERIVATIVE
        assert np.isnan(density(given[0], -given[1])).tolist() == [True, True, True, False]


def test_the_complex_factor_a_solve_and_their_gradients():
    g, b = (gaussian(2, 5, k) + 1j * gaussian(2, 5, k, seed=1) for k in (5, 3))
    a = g @ g.conj().mT / 5 + np.eye(5, dtype=np.float32)
    for got, want in [
        (R.complex_cholesky(mx.array(a)), np.linalg.cholesky(a)),
        (R.complex_solve(mx.array(a), mx.array(b)), np.linalg.solve(a, b)),
    ]:
        np.testing.assert_allclose(np.array(got), want, atol=5e-6)
    assert np.isnan(np.array(R.complex_solve(mx.array(-a), mx.array(b)))).all()

    def loss(xp, cholesky, solve, real, imag):
        a = real + real.swapaxes(1, 2) + 1j * (imag - imag.swapaxes(1, 2))
        return (cholesky(a).imag ** 2).sum() + (solve(a, xp.array(b)).real ** 2).sum()

    parts = [a.real / 2, a.imag / 2]
    got = gradients_of(partial(loss, mx, R.complex_cholesky, R.complex_solve))(*map(to_mlx, parts))
    want = model_gradients(partial(loss, np, np.linalg.cholesky, np.linalg.solve), parts)
    assert worst_error(got, want) < DERIVATIVE


def test_a_newton_step_survives_the_weights_that_the_sum_does_not():
    """Four of twelve constraints are active, as late in an interior-point method."""
    q, g, rhs = positive_definite(10, (32,)), gaussian(32, 12, 10), gaussian(32, 10)
    s = np.float32(np.where(np.arange(12) < 4, 1e-9, 1)) * np.ones((32, 1), np.float32)
    z, root = 1e-9 / s, mc.cholesky(to_mlx(q))
    w = np.sqrt(z / s)[..., None] * g
    assert mx.isnan(mc.cholesky(to_mlx(q) + mc.gram(to_mlx(w)))).any((1, 2)).all()
    want = np.linalg.solve(q + gram(w.mT), rhs[..., None])[..., 0]
    assert relative_error(R.newton_step(root, *map(to_mlx, (g, s, z, rhs))), want) < 1e-2
    gradient = mx.grad(lambda rhs: R.newton_step(root, *map(to_mlx, (g, s, z)), rhs).sum())
    want = np.linalg.solve(q + gram(w.mT), np.ones(10))
    assert relative_error(gradient(to_mlx(rhs)), want) < 1e-2


@pytest.mark.parametrize("n, rank", [(6, 0), (6, 6), (80, 9)])
@pytest.mark.parametrize("columns", [(), (2,)], ids=str)
def test_a_semi_definite_system_is_solved(n, rank, columns):
    a = gram(gaussian(n, rank)).astype(np.float32)
    b = a @ gaussian(n, *columns)
    x = np.array(R.solve_semidefinite(to_mlx(a), to_mlx(b)), np.float64)
    assert np.linalg.norm(a @ x - b) <= ANY_CONDITION * np.linalg.norm(a) * np.linalg.norm(x)
    with pytest.raises(np.linalg.LinAlgError):
        R.solve_semidefinite(to_mlx(a) - 99 * mx.eye(n), to_mlx(b))


def test_relative_jitter_ignores_units():
    units = np.float32([2**-20, 1, 2**20])
    a = np.float32([np.ones((3, 3)), positive_definite(3), -np.eye(3)])
    factor, added = map(np.array, R.relative_jitter(to_mlx(units[:, None] * a * units), 1e-4))
    np.testing.assert_allclose(added, [1e-4, 0, np.nan])
    a[0] += 1e-4 * np.eye(3)
    assert factor_residual(factor[:2] / units[:, None], a[:2]) < ANY_CONDITION


def covariance(n, noise):
    x = np.sort(np.random.default_rng(0).uniform(0, 10, n))
    return np.exp(-(np.subtract.outer(x, x) ** 2) / 2) + noise * np.eye(n)


def normwise_residual(a, x, b):
    return np.linalg.norm(a @ x - b) / (np.linalg.norm(a, 2) * np.linalg.norm(x))


@pytest.mark.parametrize("noise", [1e-3, 1e-5, 1e-8])
@pytest.mark.parametrize("largest", [1, 100, 1e30])
def test_the_float64_solve_reaches_float64(noise, largest):
    a, b = covariance(400, noise), gaussian(400, dtype=np.float64)
    units = np.geomspace(1, largest, 400)
    assert normwise_residual(a, R.solve64(units[:, None] * a * units, units * b) * units, b) < 1e-14


@pytest.mark.parametrize("matrix, vector", [(1e-50, 1), (1e50, 1), (1, 1e-50), (1, 1e50), (1, 0)])
def test_the_float64_solve_takes_scales_beyond_float32(matrix, vector):
    a, b = positive_definite(20, dtype=np.float64), gaussian(20, dtype=np.float64)
    want = np.linalg.solve(a, b) * vector / matrix
    np.testing.assert_allclose(R.solve64(a * matrix, b * vector), want, rtol=1e-9)


@pytest.mark.parametrize(
    "a",
    [np.diag([1.0, -1]), -np.eye(2), np.diag([1, np.nan]), np.diag([1.0, 0]), np.zeros((2, 2))],
    ids=["indefinite", "negative", "nan", "singular", "zero"],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_the_float64_solve_refuses_what_it_cannot_solve(a):
    with pytest.raises(np.linalg.LinAlgError):
        R.solve64(a, np.ones(2))
