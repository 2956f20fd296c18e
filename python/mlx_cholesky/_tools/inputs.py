"""The kinds of argument that operations take: seeded examples, and which entries are read."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import mlx.core as mx
import numpy as np
from numpy.typing import DTypeLike, NDArray

Matrices = NDArray[Any]
Batch = tuple[int, ...]


def to_mlx(a: Matrices) -> mx.array:
    """A row-major copy. Unlike mx.array(a), it keeps float64."""
    return mx.array(np.array(a, order="C"), mx.float64 if a.dtype == np.float64 else None)


def t(a: Matrices) -> Matrices:
    return a.swapaxes(-1, -2)


def gaussian(*shape: int, seed: int = 0, dtype: Any = np.float32) -> Matrices:
    return np.asarray(np.random.default_rng([seed, *shape]).standard_normal(shape, dtype))


def mirrored(a: Matrices) -> Matrices:
    """The exactly symmetric matrices that have the lower triangle of `a`."""
    return np.where(np.tri(a.shape[-1], dtype=bool), a, t(a))


def positive_definite(
    n: int, batch: Batch = (), seed: int = 0, dtype: Any = np.float32
) -> Matrices:
    """Dense symmetric matrices with eigenvalues from 1 to about 5."""
    samples = gaussian(*batch, n, n, seed=seed, dtype=dtype)
    return mirrored(np.eye(n, dtype=dtype) + samples @ t(samples) / dtype(max(n, 1)))


def reference_factor(a: Matrices, upper: bool = False) -> Matrices:
    """LAPACK's float64 factor, rounded to the type of `a`."""
    lower = np.linalg.cholesky(a.astype(np.float64)).astype(a.dtype)
    return t(lower) if upper else lower


def triangular(
    n: int, batch: Batch = (), upper: bool = False, seed: int = 0, dtype: Any = np.float32
) -> Matrices:
    """Dense, well-conditioned triangular matrices."""
    return reference_factor(positive_definite(n, batch, seed, dtype), upper)


def only_triangle(
    a: Matrices, upper: bool, elsewhere: float = np.nan, strict: bool = False
) -> Matrices:
    """`a` with the triangle that must not be read overwritten and, if `strict`, the diagonal."""
    kept = np.tri(a.shape[-1], k=-int(strict), dtype=bool)
    return np.where(kept.T if upper else kept, a, a.dtype.type(elsewhere))


def gram(factor: Matrices, upper: bool = False) -> Matrices:
    """The float64 matrix that has this Cholesky factor."""
    factor = np.asarray(factor, np.float64)
    return np.asarray(t(factor) @ factor if upper else factor @ t(factor))


@dataclass(frozen=True)
class Kind:
    # A letter for each axis after the batch: n for the rows, k for the columns, 1, m for k but at
    # least 3 n, or p for n + 1.
    axes: str
    read: Literal["all", "symmetric", "triangle", "strict"] = "all"
    # What Gaussian entries are multiplied by, from n and k. Triangles come from factors instead.
    scale: Callable[[int, int], float] = lambda n, k: 1
    seed: int = 0
    degree: int = 1  # the power of the variables' unit that its entries have

    def shape(self, n: int, k: int) -> tuple[int, ...]:
        sizes = {"n": n, "k": k, "1": 1, "m": max(k, 3 * n), "p": n + 1}
        return tuple(sizes[axis] for axis in self.axes)

    def example(self, n: int, k: int, batch: Batch, upper: bool, dtype: DTypeLike) -> Matrices:
        shape, scalar = self.shape(n, k), np.dtype(dtype).type
        if self.read == "all":
            return np.asarray(
                gaussian(*batch, *shape, seed=self.seed, dtype=scalar) * self.scale(n, k)
            )
        a = positive_definite(shape[0], batch, self.seed, scalar)
        return a if self.read == "symmetric" else reference_factor(a, upper)

    def poisoned(self, x: Matrices, upper: bool) -> Matrices:
        """With NaN wherever it must not be read."""
        return x if self.read == "all" else only_triangle(x, upper, strict=self.read == "strict")

    def as_read(self, x: Matrices, upper: bool) -> Matrices:
        """The float64 array that an argument stands for, under the rules of differentiation."""
        x = np.asarray(x, np.float64)
        if self.read == "symmetric":
            return np.asarray((x + t(x)) / 2)
        return x if self.read == "all" else only_triangle(x, upper, 0, self.read == "strict")


SYMMETRIC, CORNER = Kind("nn", "symmetric", degree=2), Kind("kk", "symmetric", seed=1, degree=2)
TRIANGLE, STRICT_TRIANGLE = Kind("nn", "triangle"), Kind("nn", "strict", degree=0)
SQUARE, COLUMNS = Kind("nn", seed=6, degree=0), Kind("nk")
POINT, MEAN = Kind("n", seed=5), Kind("n", seed=4)
POINTS, TALL, TARGET = Kind("kn", seed=2), Kind("mn"), Kind("m1", seed=3)
# Small enough to take off any positive definite example.
SMALL_COLUMNS = Kind("nk", scale=lambda n, k: max(64 * n, 16 * k, 1) ** -0.5)
BORDER = Kind("nk", scale=SMALL_COLUMNS.scale, degree=2)
