"""Gaussian-process regression: train, take in one more point, and sample the posterior.

The kernel is constant x RBF + white noise. The data are the 442 diabetes patients of Efron, Hastie,
Johnstone and Tibshirani ("Least Angle Regression", 2004), as shipped with scikit-learn.
Needs scikit-learn and matplotlib, and writes gaussian_process.png.
"""

from functools import partial

import mlx.core as mx
import numpy as np
from matplotlib.figure import Figure
from mlx.optimizers import Adam
from sklearn.datasets import load_diabetes
from sklearn.preprocessing import scale

import mlx_cholesky as mc

Parameters = dict[str, mx.array]  # the logarithms of the variance, the length and the noise

STEPS, SAMPLES = 15, 1000
BODY_MASS = 2  # the feature along which the posterior is drawn


def apart(x: mx.array, z: mx.array) -> mx.array:
    """Squared distances."""
    return (x[:, None] - z).square().sum(-1)


def signal(logs: Parameters, distances: mx.array) -> mx.array:
    return mx.exp(logs["variance"] - distances * (mx.exp(-2 * logs["length"]) / 2))


def covariance(logs: Parameters, distances: mx.array) -> mx.array:
    return signal(logs, distances) + mx.exp(logs["noise"]) * mx.eye(len(distances))


def loss(logs: Parameters, distances: mx.array, y: mx.array) -> mx.array:
    """The negative log marginal likelihood."""
    return -mc.gaussian_logpdf(y, 0, covariance(logs, distances))


def train(distances: mx.array, y: mx.array) -> Parameters:
    typical = mx.log(distances.mean()) / 2
    logs = {"variance": mx.array(0.0), "length": typical, "noise": mx.array(0.0)}
    optimizer = Adam(learning_rate=0.1, betas=[0.5, 0.9])
    optimizer.init(logs)

    @partial(mx.compile, inputs=optimizer.state, outputs=optimizer.state)
    def step(logs: Parameters, distances: mx.array, y: mx.array) -> Parameters:
        stepped: Parameters = optimizer.apply_gradients(mx.grad(loss)(logs, distances, y), logs)
        return stepped

    for _ in range(STEPS):
        logs = step(logs, distances, y)
        mx.eval(logs, optimizer.state)
    return logs


def take_in(logs: Parameters, factor: mx.array, x: mx.array, new: mx.array) -> mx.array:
    """The factor for the points `x` and `new`, from that for `x`, in O(n^2)."""
    return mc.cholesky_append(
        factor, signal(logs, apart(x, new)), covariance(logs, apart(new, new))
    )


def posterior(
    logs: Parameters, factor: mx.array, x: mx.array, y: mx.array, z: mx.array
) -> tuple[mx.array, mx.array]:
    """The mean and the covariance of the function at the points `z`."""
    v = mc.solve_triangular(factor, signal(logs, apart(x, z)))
    # `@` may round to TF32, which is too coarse for the difference of two covariances.
    mean = mc.matmul(v.T, mc.solve_triangular(factor, y))
    return mean, signal(logs, apart(z, z)) - mc.gram(v)


def sample(mean: mx.array, cov: mx.array) -> tuple[mx.array, mx.array]:
    """Draws from a Gaussian, and the rank of its covariance.

    That of nearby points is singular, and indefinite by rounding. Pivoting stops at its rank.
    """
    root, _, rank = mc.pivoted_cholesky(cov, max_rank=32)
    white = mx.random.normal((SAMPLES, root.shape[1]), key=mx.random.key(0))
    return mean + mc.matmul(white, root.T), rank


def plot(feature: mx.array, mean: mx.array, deviation: mx.array, draws: mx.array) -> None:
    along, middle, band = np.array([feature, mean, 2 * deviation])
    figure = Figure(layout="constrained")
    axes = figure.add_subplot()
    axes.fill_between(along, middle - band, middle + band, alpha=0.2, label="2 deviations")
    axes.plot(along, np.array(draws[:8]).T, linewidth=0.7)
    axes.plot(along, middle, "black", label="mean")
    axes.set(xlabel="body mass index (standardized)", ylabel="disease progression (standardized)")
    axes.legend()
    figure.savefig("gaussian_process.png")


def main() -> None:
    x, y = (mx.array(scale(data)) for data in load_diabetes(return_X_y=True))
    distances = apart(x, x)
    logs = train(distances, y)
    print(", ".join(f"{name} {float(mx.exp(value)):.3f}" for name, value in logs.items()))
    value = float(loss(logs, distances, y))
    print(f"negative log marginal likelihood: {value:.3f}")
    k64, y64 = np.array(covariance(logs, distances), float), np.array(y, float)
    weights = np.linalg.solve(k64, y64)
    exact = (y64 @ weights + np.linalg.slogdet(2 * np.pi * k64)[1]) / 2
    print(f"relative difference from NumPy: {abs(value / exact - 1):.1e}")

    factor, added = mc.cholesky_jitter(covariance(logs, distances[:-1, :-1]))
    print(f"jitter added: {float(added):g}")
    factor = take_in(logs, factor, x[:-1], x[-1:])

    # Patients who are average in all but one feature.
    z = mx.zeros((100, x.shape[1]))
    z[:, BODY_MASS] = mx.linspace(-2, 4, len(z))
    mean, cov = posterior(logs, factor, x, y, z)
    exact = np.array(signal(logs, apart(z, x)), float) @ weights
    difference = np.linalg.norm(np.array(mean) - exact) / np.linalg.norm(exact)
    print(f"relative error of the posterior mean: {difference:.1e}")

    draws, rank = sample(mean, cov)
    deviation = mx.sqrt(mx.diagonal(cov))
    print(f"rank of the posterior covariance: {int(rank)}")
    within = mx.mean(mx.abs(draws - mean) < 2 * deviation)
    print(f"share of draws within two deviations: {float(within):.3f}")
    plot(z[:, BODY_MASS], mean, deviation, draws)


if __name__ == "__main__":
    main()
