"""Every test input, and the measures of error.

Inputs are seeded NumPy arrays. Errors are measured in NumPy's float64, never with mx.matmul, which
may round to TF32. A measure is the worst over a batch, and is NaN (so fails) if any entry is.
"""

from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky
from mlx_cholesky._tools.inputs import gaussian, gram, mirrored, to_mlx

ROOT = Path(__file__).parents[2]

BACKEND = mlx_cholesky.backend()
ON_GPU = BACKEND in ("metal", "cuda")
LARGEST = 8192 if ON_GPU else 1100

# The accuracy that the tests demand in float32, on these inputs. docs/accuracy.md has harder ones.
WELL_CONDITIONED = 3e-7  # factor_residual
ANY_CONDITION = 1e-6  # factor_residual
ONE_SOLVE = 2e-6  # solve_triangular and tri_inv: relative_error, or backward_error
TWO_SOLVES = 4e-6  # cholesky_solve and cholesky_inv: relative_error
DERIVATIVE = 1e-5  # relative_error

either_triangle = pytest.mark.parametrize("upper", [False, True], ids=["lower", "upper"])
needs_gpu = pytest.mark.skipif(not ON_GPU, reason="needs a GPU")


def affordable(*sizes):
    """Those of `sizes` that this backend factors in a few seconds."""
    return [n for n in sizes if n <= LARGEST]


# Inputs, beyond those of the table of operations


def with_spectrum(eigenvalues, seed=0):
    """A dense symmetric matrix with these eigenvalues, rounded to float32."""
    n = len(eigenvalues)
    basis, _ = np.linalg.qr(gaussian(n, n, seed=seed, dtype=np.float64))
    return mirrored(basis * eigenvalues @ basis.T).astype(np.float32)


def smooth_covariance(n, length, jitter, seed=0):
    """A squared-exponential kernel on ordered points, so every diagonal block is near singular."""
    points = np.sort(np.random.default_rng(seed).uniform(size=n)) / length
    covariance = np.exp(-(np.subtract.outer(points, points) ** 2) / 2)
    return (covariance + jitter * np.eye(n)).astype(np.float32)


def integer_factor(n, seed=0):
    """A unit lower triangle of small integers: L L^T and its factorization are exact in float32.

    Its subdiagonal and its last row are ones, so the last pivot depends on every column.
    """
    lower = np.eye(n) + np.eye(n, k=-1)
    lower[-1] = 1
    signs = np.random.default_rng(seed).choice([-1, 1], n)
    return (signs[:, None] * lower * signs).astype(np.float32)


def embedded(a, order=None, steps=None, margins=None):
    """An MLX view with the values of `a`, into a larger buffer that is otherwise NaN.

    `order` lists the axes from the slowest in memory to the fastest. Along each axis the entries
    are `steps` apart, backwards if that is negative, with `margins` unused at both ends.
    """
    order = list(order or range(a.ndim))
    shape, index = [], []
    for size, step, margin in zip(
        a.shape, steps or [1] * a.ndim, margins or [0] * a.ndim, strict=True
    ):
        span = size * abs(step)
        shape.append(span + 2 * margin)
        backwards = slice(margin + span - 1, margin - 1 if margin else None, step)
        index.append(slice(margin, margin + span, step) if step > 0 else backwards)
    restore = np.argsort(order).tolist()
    buffer = np.full([shape[axis] for axis in order], np.nan, a.dtype)
    buffer.transpose(restore)[tuple(index)] = a
    with mx.stream(mx.cpu if a.dtype == np.float64 else mx.default_device()):
        return to_mlx(buffer).transpose(restore)[tuple(index)]


def noise_seeds(n):
    return np.random.default_rng(n).integers(-(2**31), 2**31, n, np.int32) | np.int32(1)


def noise_rows(xp, seeds, rows=slice(None)):
    """Rows of a well-conditioned matrix too large for the host, the same in NumPy and in MLX.

    `xp` is either module. Off the diagonal is the wrapping product of two seeds, scaled.
    """
    n = len(seeds)
    seeds, index = xp.array(seeds), xp.arange(n)
    scale = float(np.float32(n**-0.5 / 2**31))
    noise = (seeds[rows][:, None] * seeds).astype(xp.float32) * scale
    return xp.where(index[rows][:, None] == index, 2.0, noise)


# Measures


def _ratio_of_norms(numerator, denominator):
    axes = (-2, -1) if denominator.ndim > 1 else None
    top, bottom = (np.sqrt(np.sum(x * x, axis=axes)) for x in (numerator, denominator))
    return np.max(top / bottom, initial=0) if denominator.size else 0.0


def relative_error(got, want):
    """|got - want| / |want| in the Frobenius norm of each matrix, or of one vector."""
    got, want = np.array(got).astype(np.float64), np.asarray(want, np.float64)
    assert got.shape == want.shape, f"got shape {got.shape}, wanted {want.shape}"
    return _ratio_of_norms(got - want, want)


def factor_residual(factor, a, upper=False):
    """|L L^T - A| / |A|, after checking that the factor is triangular with no negative diagonal.

    For large n, the norm of E = L L^T - A is estimated as that of E Z / 16, where Z has 256
    Gaussian columns. That weighs every entry, is good to a few percent, and costs O(n^2).
    """
    factor, a = np.array(factor), np.asarray(a, np.float64)
    assert factor.shape == a.shape, f"got shape {factor.shape}, wanted {a.shape}"
    lower = factor.mT if upper else factor
    assert np.count_nonzero(np.triu(lower, 1)) == 0, "the other triangle is not zero"
    assert not np.any(np.diagonal(lower, axis1=-2, axis2=-1) < 0), "a diagonal entry is negative"
    lower, n = lower.astype(np.float64), a.shape[-1]
    if n <= 2500:
        return _ratio_of_norms(gram(lower) - a, a)
    probes = gaussian(n, 256, dtype=np.float64) / 16
    return _ratio_of_norms(lower @ (lower.mT @ probes) - a @ probes, a)


def backward_error(a, x, b):
    """The least relative change to the entries of `a` that makes a column of `x` exact."""
    a, x = np.asarray(a, np.float64), np.array(x).astype(np.float64)
    return np.max(np.abs(a @ x - b) / (np.abs(a) @ np.abs(x)))


def same_bits(x, y):
    x, y = np.array(x), np.array(y)
    return x.shape == y.shape and x.dtype == y.dtype and x.tobytes() == y.tobytes()
