"""GPTQ's inverse-Hessian factor, and a synthetic layer quantized with it.

GPTQ rounds a layer's weights one column at a time, and moves each rounding error onto the columns
still to come. The upper Cholesky factor of the inverse Hessian says by how much.
"""

import mlx.core as mx
import numpy as np

from mlx_cholesky import cholesky, gram, tri_inv

FEATURES, OUTPUTS, SAMPLES = 256, 64, 1024


def damped_hessian(inputs: mx.array) -> mx.array:
    hessian = 2 * gram(inputs) / len(inputs)
    return hessian + 0.01 * mx.diagonal(hessian).mean() * mx.eye(len(hessian))


def inverse_hessian_factor(hessian: mx.array) -> mx.array:
    """The upper triangle U with U^T U = H^-1, without forming H^-1.

    Factoring H with its rows and columns reversed gives H = R R^T, with R upper. Then U = R^-1.
    """
    return tri_inv(cholesky(hessian[::-1, ::-1]))[::-1, ::-1]


def round_to_4_bits(weights: mx.array, step: mx.array) -> mx.array:
    return mx.clip(mx.round(weights / step), -8, 7) * step


def gptq(weights: mx.array, step: mx.array, factor: mx.array) -> mx.array:
    columns = []
    for j in range(weights.shape[1]):
        column = weights[:, j : j + 1]
        columns.append(round_to_4_bits(column, step))
        weights = weights - (column - columns[-1]) * factor[j] / factor[j, j]
    return mx.concatenate(columns, axis=1)


def main() -> None:
    mx.random.seed(0)
    # Correlated features, as real activations are: a few strong directions, and some noise.
    inputs = mx.random.normal((SAMPLES, 32)) @ mx.random.normal((32, FEATURES)) / 6
    inputs += 0.3 * mx.random.normal((SAMPLES, FEATURES))
    weights = mx.random.normal((OUTPUTS, FEATURES))
    step = mx.abs(weights).max(axis=1, keepdims=True) / 7

    hessian = damped_hessian(inputs)
    factor = inverse_hessian_factor(hessian)
    exact = np.linalg.cholesky(np.linalg.inv(np.array(hessian, np.float64))).T
    difference = np.linalg.norm(np.array(factor) - exact) / np.linalg.norm(exact)
    print(f"relative difference from NumPy: {difference:.1e}")

    results = {"rounding": round_to_4_bits(weights, step), "GPTQ": gptq(weights, step, factor)}
    for name, quantized in results.items():
        error = mx.linalg.norm(inputs @ (quantized - weights).T) / mx.linalg.norm(
            inputs @ weights.T
        )
        print(f"output error with {name}: {float(error):.4f}")


if __name__ == "__main__":
    main()
