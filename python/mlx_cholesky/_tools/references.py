"""The operations in NumPy's float64, where that takes more than a line."""

import numpy as np

from .inputs import Matrices, gram, reference_factor, t


def greedy_factor(a: Matrices, columns: int) -> tuple[Matrices, Matrices]:
    """The pivoted factor and its pivots, one outer product at a time."""
    factor = np.zeros((*a.shape[:-1], min(a.shape[-1], columns)))
    pivots = np.zeros((*a.shape[:-2], factor.shape[-1]), int)
    for index in np.ndindex(a.shape[:-2]):
        rest = np.array(a[index], np.float64)
        for j in range(factor.shape[-1]):
            pivots[index][j] = pivot = np.argmax(np.diagonal(rest))
            factor[index][:, j] = column = rest[:, pivot] / np.sqrt(rest[pivot, pivot])
            rest -= np.outer(column, column)
    return factor, pivots


def logpdf(x: Matrices, mean: Matrices, cov: Matrices, upper: bool = False) -> Matrices:
    deviation = (x - mean)[..., None]
    distance = (deviation * np.linalg.solve(cov, deviation)).sum((-2, -1))
    return np.asarray(-(distance + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2)


def update(sign: int, l: Matrices, v: Matrices, upper: bool) -> Matrices:
    return reference_factor(gram(l, upper) + sign * gram(v), upper)


def append(l: Matrices, b: Matrices, c: Matrices, upper: bool) -> Matrices:
    batch = np.broadcast_shapes(l.shape[:-2], b.shape[:-2], c.shape[:-2])
    a, b, c = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (gram(l, upper), b, c))
    return reference_factor(np.block([[a, b], [t(b), c]]), upper)


def delete(l: Matrices, upper: bool) -> Matrices:
    """Without the row a third of the way down."""
    index = l.shape[-1] // 3
    return reference_factor(np.delete(np.delete(gram(l, upper), index, -1), index, -2), upper)


def qr(a: Matrices) -> tuple[Matrices, Matrices]:
    q, r = np.linalg.qr(a)
    signs = np.sign(r.diagonal(0, -2, -1))
    return q * signs[..., None, :], r * signs[..., None]


def lstsq(a: Matrices, b: Matrices) -> Matrices:
    q, r = qr(a)
    return np.asarray(np.linalg.solve(r, t(q) @ b))


def weighted_gram(x: Matrices, weights: Matrices, center: Matrices) -> Matrices:
    deviations = x - center[..., None, :]
    return np.asarray(t(weights[..., None] * deviations) @ deviations)


def spd_gradient(a: Matrices, b: Matrices) -> Matrices:
    x = np.linalg.solve(a, b)
    one_side = np.linalg.solve(a, x) @ t(x)
    return np.asarray(-(one_side + t(one_side)) / 2)


def root(m: Matrices) -> Matrices:
    """For an `m` that is at least as wide as it is tall."""
    return reference_factor(gram(m))


def likelihood_gradient(a: Matrices, y: Matrices, upper: bool = False) -> Matrices:
    inverse = np.linalg.inv(a)
    return np.asarray((inverse - gram(inverse @ y)) / 2)


def solve_gradient(l: Matrices, b: Matrices) -> Matrices:
    return -np.tril(np.linalg.solve(t(l), gram(np.linalg.solve(l, b))))
