"""Every differentiable function beyond the five of transform_cases.py, with a float64 model.

A member's arguments each have a kind, which says how to make one and which part of it is read.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pytest

import mlx_cholesky as mc
from matrices import gaussian, gram, only_triangle, positive_definite, to_mlx, triangular
from mlx_cholesky import _ext

BORDER = 2  # the columns of a thin argument
RANK = 3  # of a truncated pivoted factor


def make(kind, n, batch, upper, dtype):
    if kind == "symmetric":
        return positive_definite(n, batch, dtype=dtype)
    if kind == "graded":  # its pivots are far apart, and come from the last row up
        gaps = np.geomspace(1, 0.5**RANK, RANK + 1, dtype=dtype)
        scales = np.concatenate([np.full(n, gaps[-1]), gaps[::-1]])[RANK + 1 :]
        return positive_definite(n, batch, dtype=dtype) * np.outer(scales, scales) ** 2
    if kind == "corner":
        return positive_definite(BORDER, batch, seed=1, dtype=dtype)
    if kind in ("factor", "strict"):
        return triangular(n, batch, upper, dtype=dtype)
    if kind == "thin":
        return gaussian(*batch, n, BORDER, dtype=dtype) / dtype(8 * max(n, 1) ** 0.5)
    shape = {"wide": (n, 2 * n + 3), "square": (n, n), "point": (n,), "mean": (n,)}[kind]
    return gaussian(*batch, *shape, seed=len(kind), dtype=dtype)


def as_read(kind, x, upper):
    """The float64 array that an argument stands for, under the rules of differentiation."""
    x = np.asarray(x, np.float64)
    if kind in ("symmetric", "graded", "corner"):
        return (x + x.mT) / 2
    if kind == "strict":
        return np.triu(x, 1) if upper else np.tril(x, -1)
    return only_triangle(x, upper, 0) if kind == "factor" else x


def with_nan(kind, x, upper):
    """An argument with NaN wherever it must not be read."""
    if kind == "strict":
        x = np.where(np.eye(x.shape[-1], dtype=bool), x.dtype.type(np.nan), x)
    is_triangle = kind in ("symmetric", "graded", "corner", "factor", "strict")
    return only_triangle(x, upper) if is_triangle else x


@dataclass(frozen=True)
class Member:
    name: str
    function: Callable
    formula: Callable
    kinds: tuple[str, ...]
    upper: bool = False

    def __call__(self, *args, **options):
        return self.function(*args, **options)

    def model(self, *args):
        pairs = zip(self.kinds, args, strict=True)
        return self.formula(*(as_read(kind, x, self.upper) for kind, x in pairs))

    def inputs(self, n, batch=(), dtype=np.float32, batches=None):
        """Arguments in NumPy. `batches` gives each its own batch shape."""
        pairs = zip(self.kinds, batches or [batch] * len(self.kinds), strict=False)
        return [make(kind, n, own, self.upper, dtype) for kind, own in pairs]

    def unreadable(self, inputs):
        return [with_nan(kind, x, self.upper) for kind, x in zip(self.kinds, inputs, strict=True)]

    def poisoned(self, inputs):
        return list(map(to_mlx, self.unreadable(inputs)))


def logpdf(x, mean, cov):
    deviation = (x - mean)[..., None]
    distance = (deviation * np.linalg.solve(cov, deviation)).sum((-2, -1))
    return -(distance + np.linalg.slogdet(2 * np.pi * cov)[1]) / 2


def greedy_factor(a, columns):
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


def bordered(a, b, c):
    batch = np.broadcast_shapes(a.shape[:-2], b.shape[:-2], c.shape[:-2])
    a, b, c = (np.broadcast_to(x, batch + x.shape[-2:]) for x in (a, b, c))
    return np.block([[a, b], [b.mT, c]])


def members(upper):
    """Those that have an `upper` argument."""

    def factor(a):
        return np.linalg.cholesky(a, upper=upper)

    def member(name, function, formula, *kinds):
        def call(*args, **options):
            return function(*args, upper=upper, **options)

        return Member(name + "-upper" * upper, call, formula, kinds, upper)

    return [
        member("jitter", lambda a, **o: mc.cholesky_jitter(a, **o)[0], factor, "symmetric"),
        member(
            "unit_solve",
            lambda a, b, **o: mc.solve_triangular(a, b, unit_diagonal=True, **o),
            lambda a, b: np.linalg.solve(a + np.eye(a.shape[-1]), b),
            *("strict", "thin"),
        ),
        member(
            "update",
            mc.cholesky_update,
            lambda l, v: factor(gram(l, upper) + gram(v)),
            *("factor", "thin"),
        ),
        member(
            "downdate",
            lambda l, v, **o: mc.cholesky_update(l, v, downdate=True, **o),
            lambda l, v: factor(gram(l, upper) - gram(v)),
            *("factor", "thin"),
        ),
        member(
            "append",
            mc.cholesky_append,
            lambda l, b, c: factor(bordered(gram(l, upper), b, c)),
            *("factor", "thin", "corner"),
        ),
    ]


LOWER = [
    *members(upper=False),
    Member("logdet", mc.cholesky_logdet, lambda l: np.linalg.slogdet(gram(l))[1], ("factor",)),
    Member("logpdf", mc.gaussian_logpdf, logpdf, ("point", "mean", "symmetric")),
    Member("triangularize", mc.triangularize, lambda m: np.linalg.cholesky(gram(m)), ("wide",)),
    Member(
        "pivoted",
        lambda a, **o: mc.pivoted_cholesky(a, RANK, **o)[0],
        lambda a: greedy_factor(a, RANK)[0],
        ("graded",),
    ),
    Member(
        "add_product",
        lambda s, a, b, **o: _ext.add_product(s, a, b, -1, **o),
        lambda s, a, b: s - a @ b,
        ("thin", "square", "thin"),
    ),
]
FAMILY = LOWER + members(upper=True)
NAMED = {member.name: member for member in FAMILY}


def over(members):
    return pytest.mark.parametrize("member", members, ids=lambda member: member.name)


every_member = over(FAMILY)
every_lower_member = over(LOWER)
every_member_with_several_arguments = over([m for m in LOWER if len(m.kinds) > 1])
