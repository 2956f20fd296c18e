"""Trains an exact Gaussian process with mlx.optimizers, on any number of ranks.

    python examples/distributed_gp.py
    mlx.launch --backend ring -n 2 examples/distributed_gp.py --points 4000

The data are a known surface plus noise of deviation 0.1, so the fit can be judged.
"""

import argparse

import mlx.core as mx
import mlx.optimizers
import numpy as np

from mlx_cholesky import distributed, matmul

NOISE = 0.1

Params = dict[str, mx.array]


def surface(count: int, seed: int) -> tuple[mx.array, mx.array, mx.array]:
    """Points, the heights there, and noisy readings of them. The same on every rank."""
    random = np.random.default_rng(seed)
    points = random.uniform(-3, 3, (count, 2))
    heights = np.sin(2 * points[:, 0]) * np.cos(points[:, 1])
    return mx.array(points), mx.array(heights), mx.array(random.normal(heights, NOISE))


def signal(params: Params, left: mx.array, right: mx.array) -> mx.array:
    """An RBF kernel with a length for each axis."""
    lengths = mx.exp(params["log_lengths"])
    # Differences, since |l|^2 + |r|^2 - 2 l.r would cancel for points that are close.
    distances = ((left / lengths)[:, None] - right / lengths).square().sum(-1)
    return mx.exp(params["log_variance"] - distances / 2)


def main() -> None:
    parser = argparse.ArgumentParser(description="Train a Gaussian process on several ranks.")
    parser.add_argument("--points", type=int, default=1000)
    parser.add_argument("--steps", type=int, default=30)
    options = parser.parse_args()
    group = mx.distributed.init()

    def say(text: str) -> None:
        if group.rank() == 0:
            print(text, flush=True)

    n = options.points
    x, _, y = surface(n, seed=0)
    index = mx.arange(n)

    def kernel(params: Params, rows: slice, cols: slice) -> mx.array:
        on_diagonal = index[rows, None] == index[cols]
        return signal(params, x[rows], x[cols]) + mx.exp(2 * params["log_noise"]) * on_diagonal

    params = {
        "log_variance": mx.array(0.0),
        "log_lengths": mx.zeros(2),
        "log_noise": mx.array(-1.0),
    }
    schedule = mlx.optimizers.cosine_decay(0.25, options.steps)
    optimizer = mlx.optimizers.Adam(schedule, betas=[0.5, 0.9], bias_correction=True)
    for step in range(options.steps):
        value, grads = distributed.logpdf_and_grad(kernel, params, y)
        if mx.isnan(value):
            raise SystemExit("The covariance is not positive definite in float32.")
        say(f"step {step}, log density per point {float(value) / n:.4f}")
        # Optimizers go downhill.
        params = optimizer.apply_gradients({name: -grad for name, grad in grads.items()}, params)

    factor = distributed.cholesky(lambda rows, cols: kernel(params, rows, cols), n)
    points, heights, _ = surface(200, seed=1)
    mean = matmul(signal(params, points, x), factor.solve(y))
    say(f"ranks: {group.size()}")
    say(f"learnt noise: {float(mx.exp(params['log_noise'])):.3f}")
    say(f"error at new points: {float((mean - heights).square().mean().sqrt()):.3f}")


if __name__ == "__main__":
    main()
