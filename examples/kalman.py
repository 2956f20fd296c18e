"""A square-root Kalman filter, written for one track and run on many by mx.vmap and mx.compile.

Each track moves in a plane at a slowly changing velocity, and has its own position sensor. The
prior is vague and the sensors are sharp, so a covariance spans more digits than float32 has. The
filter keeps a triangular root of it, which spans half as many, and never forms the covariance.
mx.grad differentiates the likelihood through every step.
"""

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from mlx_cholesky import cholesky_logdet, matmul, solve_triangular, triangularize

Floats = NDArray[np.float64]

TRACKS, STEPS = 64, 20
MOTION = np.eye(4) + np.eye(4, k=2)  # the state is (x, y, vx, vy); the sensor sees (x, y)
PRIOR, DRIFT, SENSOR = 100.0, 0.001, 0.02  # standard deviations


def step(
    mean: mx.array, root: mx.array, seen: mx.array, sensor: mx.array
) -> tuple[mx.array, mx.array, mx.array]:
    """The new mean and root, and the negative log likelihood of `seen`, less a constant."""
    motion = mx.array(MOTION)
    mean = matmul(motion, mean)  # `@` may round to TF32, which a filter would accumulate
    spread = mx.concatenate([matmul(motion, root), DRIFT * mx.eye(4)], axis=1)

    # A root of the joint covariance of the measurement and the state. Made triangular, it holds
    # the innovation's root, the gain for a whitened innovation, and the state's new root.
    joint = triangularize(
        mx.concatenate(
            [mx.concatenate([spread[:2], spread]), mx.concatenate([sensor, mx.zeros((4, 2))])], 1
        )
    )
    innovation_root, gain, root = joint[:2, :2], joint[2:, :2], joint[2:, 2:]
    white = solve_triangular(innovation_root, seen - mean[:2])
    surprise = (white.square().sum() + cholesky_logdet(innovation_root)) / 2
    return mean + matmul(gain, white), root, surprise


step_all = mx.compile(mx.vmap(step))


def filter_with_mlx(
    log_scale: mx.array, measurements: Floats, sensors: Floats
) -> tuple[mx.array, mx.array]:
    """The negative log likelihood and the last means, with the sensors' noise scaled."""
    mean, root = mx.zeros((TRACKS, 4, 1)), mx.tile(PRIOR * mx.eye(4), (TRACKS, 1, 1))
    assumed, total = mx.exp(log_scale) * mx.array(sensors), mx.array(0.0)
    for seen in measurements:
        mean, root, surprise = step_all(mean, root, mx.array(seen), assumed)
        total = total + surprise.sum()
    return total, mean


def filter_with_numpy(
    log_scale: float, measurements: Floats, sensors: Floats
) -> tuple[float, Floats]:
    """The textbook filter, which float64 can afford."""
    mean, covariance = np.zeros((TRACKS, 4, 1)), np.tile(PRIOR**2 * np.eye(4), (TRACKS, 1, 1))
    noise, total = np.exp(2 * log_scale) * sensors @ sensors.mT, 0.0
    for seen in measurements:
        mean, covariance = MOTION @ mean, MOTION @ covariance @ MOTION.T + DRIFT**2 * np.eye(4)
        innovation, precision = seen - mean[:, :2], np.linalg.inv(covariance[:, :2, :2] + noise)
        total += (innovation.mT @ precision @ innovation).sum() / 2
        total -= np.linalg.slogdet(precision)[1].sum() / 2
        gain = covariance[:, :, :2] @ precision
        mean, covariance = mean + gain @ innovation, covariance - gain @ covariance[:, :2]
    return total, mean


def simulate() -> tuple[Floats, Floats, Floats]:
    """The final states, every step's measurements, and a root of each sensor's covariance."""
    random = np.random.default_rng(0)
    sensors = SENSOR * (np.eye(2) + 0.25 * random.normal(size=(TRACKS, 2, 2)))
    state, measurements = random.normal(size=(TRACKS, 4, 1)), []
    for _ in range(STEPS):
        state = MOTION @ state + DRIFT * random.normal(size=state.shape)
        measurements.append(state[:, :2] + sensors @ random.normal(size=(TRACKS, 2, 1)))
    return state, np.array(measurements), sensors


def main() -> None:
    truth, measurements, sensors = simulate()
    log_scale = 0.2  # the filter takes the sensors for noisier than they are
    (_, mean), slope = mx.value_and_grad(filter_with_mlx)(
        mx.array(log_scale), measurements, sensors
    )

    estimate, exact = np.array(mean, float), filter_with_numpy(log_scale, measurements, sensors)[1]
    difference = np.linalg.norm(estimate - exact) / np.linalg.norm(exact)
    print(f"relative difference from NumPy: {difference:.1e}")
    for name, position in (("sensor", measurements[-1]), ("filter", estimate[:, :2])):
        error = np.sqrt(np.mean((position - truth[:, :2]) ** 2))
        print(f"position error of the {name}: {error:.4f}")

    low, high = (filter_with_numpy(log_scale + h, measurements, sensors)[0] for h in (-1e-3, 1e-3))
    print(f"gradient in the log of the sensors' scale: {float(slope):.2f}")
    print(f"the same by differences in NumPy: {(high - low) / 2e-3:.2f}")


if __name__ == "__main__":
    main()
