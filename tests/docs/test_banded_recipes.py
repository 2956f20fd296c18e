"""docs/banded.md, as printed."""

import re
from types import SimpleNamespace

import mlx.core as mx
import numpy as np
import pytest

from derivatives import slope
from matrices import DERIVATIVE, ROOT, relative_error
from mlx_cholesky import banded
from mlx_cholesky._tools.inputs import gaussian, gram, positive_definite, to_mlx

pytestmark = pytest.mark.usefixtures("kernels")

NAMES = {}
for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs/banded.md").read_text(), re.S):
    exec(compile(block, "banded.md", "exec"), NAMES)
R = SimpleNamespace(**NAMES)

MODEL = [
    np.float32([[1, 0.1], [0, 0.9]]),
    np.float32([[1, 0]]),
    positive_definite(2) / 10,
    np.float32([[0.5]]),
]


def dense_whittaker(y, weights, penalty):
    bends = np.diff(np.eye(y.shape[-1]), 2, axis=0)
    a = weights[..., None] * np.eye(y.shape[-1]) + penalty * bends.T @ bends
    return np.linalg.solve(a, (weights * np.nan_to_num(y))[..., None])[..., 0]


def textbook_smoother(y, F, H, Q, R):
    """A filter from a vague prior, and Rauch, Tung and Striebel's backward pass."""
    y, F, H, Q, R = map(np.float64, (y, F, H, Q, R))
    mean, cov, past = np.zeros(2), 1e7 * np.eye(2), []
    for seen in y:
        gain = cov @ H.T @ np.linalg.inv(H @ cov @ H.T + R)
        past.append((mean + gain @ (seen - H @ mean), cov - gain @ H @ cov))
        mean, cov = F @ past[-1][0], F @ past[-1][1] @ F.T + Q
    means, covs, lagged = [past[-1][0]], [past[-1][1]], []
    for mean, cov in past[-2::-1]:
        ahead = F @ cov @ F.T + Q
        gain = np.linalg.solve(ahead, F @ cov).T
        lagged.append(covs[-1] @ gain.T)
        means.append(mean + gain @ (means[-1] - F @ mean))
        covs.append(cov + gain @ (covs[-1] - ahead) @ gain.T)
    return [np.array(x[::-1]) for x in (means, covs, lagged)]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-11)])
def test_the_whittaker_smoother_fills_gaps_and_a_series_without_data_is_nan(dtype, tolerance):
    y, weights = gaussian(3, 200, dtype=dtype), gaussian(3, 200, seed=1, dtype=dtype).clip(0)
    weights[2] = 0
    y[weights == 0] = np.nan
    with mx.stream(mx.cpu if dtype == np.float64 else mx.default_device()):
        x = np.array(R.whittaker(to_mlx(y), to_mlx(weights), 1000))
    assert x.dtype == dtype and np.isnan(x[2]).all()
    assert relative_error(x[:2], dense_whittaker(y[:2], weights[:2], 1000)) < tolerance


def test_the_whittaker_smoother_has_a_gradient_in_its_penalty():
    y, weights = gaussian(200), np.float32(gaussian(200, seed=1) < 1)
    y[weights == 0] = np.nan
    got = mx.grad(lambda p: R.whittaker(to_mlx(y), to_mlx(weights), p).square().sum())(
        mx.array(9.0)
    )
    want = slope(lambda p: np.sum(dense_whittaker(y, weights, p) ** 2), [9], [1])
    assert got.item() == pytest.approx(want, rel=DERIVATIVE)


def test_a_qr_keeps_three_digits_where_the_normal_equations_have_none():
    y, weights = 5 + np.cumsum(gaussian(1000)) / 10, np.ones(1000, np.float32)
    want = dense_whittaker(y, weights, 1e9)
    assert relative_error(R.whittaker(to_mlx(y), to_mlx(weights), 1e9), want) < 1e-3
    bends = np.diff(np.eye(1000), 2, axis=0)
    a = np.eye(1000) + 1e9 * bends.T @ bends
    bands = np.float32([np.pad(a.diagonal(d), (0, d)) for d in range(3)])
    assert not relative_error(banded.cholesky(to_mlx(bands)).solve(to_mlx(y)), want) < 0.1


def test_the_kalman_smoother_is_the_textbooks_for_a_batch_and_under_grad():
    y, model = gaussian(2, 50, 1), list(map(to_mlx, MODEL))
    found = mx.vmap(lambda y: R.kalman_smoother(y, *model))(to_mlx(y))
    for got, want in zip(found, textbook_smoother(y[1], *MODEL), strict=True):
        assert relative_error(got[1], want) < 1e-5

    def total(smoother, y, F, H, Q, R, scale):
        return sum((x**2).sum() for x in smoother(y, F, H, scale * Q, R))

    got = mx.grad(lambda s: total(R.kalman_smoother, to_mlx(y[0]), *model, s))(mx.array(1.0))
    low, high = (total(textbook_smoother, y[0], *MODEL, np.float64(s)) for s in (0.999, 1.001))
    assert got.item() == pytest.approx((high - low) / 0.002, rel=1e-4)
    failed = R.kalman_smoother(to_mlx(y[0]), *model[:3], -model[3])
    assert all(mx.isnan(x).all() for x in failed)


def test_draws_have_the_posteriors_means_and_covariances():
    y, count = gaussian(4, 1), 4000
    factor, b = R.state_space(*map(to_mlx, [y, *MODEL]))
    draws = np.array(R.sample(factor, b, count, mx.random.key(0))).reshape(4, 2, count)
    means, covs, lagged = textbook_smoother(y, *MODEL)
    noise = draws - means[..., None]
    assert relative_error(gram(noise) / count, covs) < 0.1
    assert relative_error(noise[1:] @ noise[:-1].mT / count, lagged) < 0.1
