"""Smooth a long, noisy track with gaps, and learn its noise by the likelihood's gradient.

A buoy drifts about its mooring, and a sensor reports its two coordinates. The whole track is one
least-squares problem, with a whitened row for each sighting and two for each move. Its banded QR
gives the likelihood, the mean and the variances, with no loop over time. Writes long_track.png.
"""

import mlx.core as mx
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.optimize import minimize

from mlx_cholesky import banded

Floats = NDArray[np.float64]

STEPS, GAP = 50_000, 100
MOTION = np.array([[1, 1], [-1e-4, 0.99]])  # of the position and the velocity along one axis
KICK = np.linalg.cholesky([[1 / 3, 1 / 2], [1 / 2, 1]])  # what a random force does in one step
SENSOR, DRIFT = 1.0, 0.01  # standard deviations
MOVE = np.linalg.solve(KICK, np.hstack([-MOTION, np.eye(2)]))


def simulate() -> tuple[Floats, Floats, NDArray[np.bool_]]:
    """The positions, the sensor's reports, and the steps that have one."""
    random = np.random.default_rng(0)
    states = DRIFT * KICK @ random.normal(size=(STEPS, 2, 2))
    for step in range(1, STEPS):
        states[step] += MOTION @ states[step - 1]
    seen = np.arange(STEPS) // GAP % 6 != 3
    return states[:, 0], states[:, 0] + SENSOR * random.normal(size=(STEPS, 2)), seen


def problem(logs: mx.array, reports: mx.array, seen: mx.array) -> tuple[mx.array, mx.array]:
    """Each step's three rows, over its state and the next, and a right-hand side for each axis."""
    weights = mx.where(seen, mx.exp(-logs[0]), 0)[:, None, None]
    goes_on = (mx.arange(STEPS) < STEPS - 1)[:, None, None]
    moves = goes_on * mx.array(MOVE) * mx.exp(-logs[1])
    rows = mx.concatenate([weights * mx.eye(1, 4), moves], axis=1)
    return rows, mx.concatenate([weights * reports[:, None], mx.zeros((STEPS, 2, 2))], axis=1)


def loss(logs: mx.array, reports: mx.array, seen: mx.array) -> mx.array:
    """The negative log likelihood for each step, less a constant. The first state has no prior."""
    rows, b = problem(logs, reports, seen)
    factor = banded.qr(rows, step=2)
    # The misfit is least at the mean, so that the mean's own derivative adds nothing.
    mean = mx.stop_gradient(factor.lstsq(b.reshape(-1, 2))).reshape(STEPS, 2, 2)
    pairs = mx.concatenate([mean, mx.roll(mean, -1, 0)], axis=1)
    misfit = ((rows[..., None] * pairs[:, None]).sum(2) - b).square().sum()
    scales = seen.sum() * logs[0] + 2 * (STEPS - 1) * logs[1]
    return (misfit / 2 + factor.logdet() + 2 * scales) / STEPS


def learn(reports: mx.array, seen: mx.array) -> mx.array:
    def value_and_gradient(logs: Floats) -> tuple[float, Floats]:
        value, gradient = mx.value_and_grad(loss)(mx.array(logs), reports, seen)
        return float(value), np.array(gradient, float)

    start, options = np.log([3.0, 0.1]), {"gtol": 1e-3}
    return mx.array(minimize(value_and_gradient, start, jac=True, options=options).x)


def plot(truth: Floats, reports: Floats, mean: Floats, deviation: Floats) -> None:
    figure = Figure(figsize=(9, 4), layout="constrained")
    axes, time = figure.add_subplot(), np.arange(len(mean))
    axes.fill_between(time, mean - 2 * deviation, mean + 2 * deviation, alpha=0.3)
    axes.plot(reports, ".", color="gray", markersize=2, label="sensor")
    axes.plot(truth, "black", linewidth=0.7, label="truth")
    axes.plot(mean, label="mean, and 2 deviations")
    axes.set(xlabel=f"step, of {STEPS}", ylabel="position along one axis")
    axes.legend()
    figure.savefig("long_track.png")


def main() -> None:
    truth, reports, seen = simulate()
    given = mx.array(reports), mx.array(seen.tolist())
    logs = learn(*given)
    print(f"sensor noise, learned over true: {float(mx.exp(logs[0])) / SENSOR:.3f}")
    print(f"drift, learned over true: {float(mx.exp(logs[1])) / DRIFT:.3f}")

    rows, b = problem(logs, *given)
    factor = banded.qr(rows, step=2)
    mean = np.array(factor.lstsq(b.reshape(-1, 2))[::2])
    deviation = np.array(mx.sqrt(factor.inverse_blocks()[0][:, 0, :1]))
    for name, estimate in (("sensor", reports), ("smoother", mean)):
        print(f"error of the {name}: {np.sqrt(np.mean((estimate - truth)[seen] ** 2)):.3f}")
    within = np.abs(mean - truth) < 2 * deviation
    print(f"share of the track within two deviations: {within.mean():.3f}")
    print(f"the same in the gaps: {within[~seen].mean():.3f}")
    shown = truth, np.where(seen[:, None], reports, np.nan), mean, deviation
    plot(*(x[: 12 * GAP, 0] for x in shown))


if __name__ == "__main__":
    main()
