"""The self-check's problems: small, ragged, and between them reaching every kernel of a target.

Each check returns its relative error against LAPACK in float64. A triangle that must not be read
holds NaN.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import mlx.core as mx
import numpy as np
from numpy.typing import DTypeLike

from .. import _ext, linalg
from . import plans
from .cases import Case, cases
from .inputs import Matrices, only_triangle, positive_definite, reference_factor, to_mlx
from .operations import OPERATIONS

# The matrices' condition numbers are about 5, so float32 leaves errors near 1e-7. One product in
# TF32 or half precision would leave 1e-4.
TOLERANCE = {"float32": 2e-6, "float64": 1e-14}


def _error(result: mx.array, expected: Matrices) -> float:
    """The worst matrix's relative error; NaN if any entry is."""
    mx.eval(result)  # an exception cannot pass through NumPy's conversion
    axes = (-2, -1) if expected.ndim > 1 else None
    difference = np.linalg.norm(np.array(result) - expected, axis=axes)
    return float(np.max(difference / np.linalg.norm(expected, axis=axes)))


def _value(case: Case, upper: bool, dtype: DTypeLike) -> float:
    form = case.form(upper)
    inputs = form.inputs(case.n, case.batch_shape, dtype)
    return _error(form(*form.poisoned(inputs)), form.reference(*inputs))


def _failure(case: Case, upper: bool, dtype: DTypeLike) -> float:
    """The middle matrix fails, until it gets the second jitter."""
    a, pivot = positive_definite(case.n, (3,)).astype(dtype), 2 * case.n // 3
    a[1, pivot - 1, pivot - 1] = -2
    given = to_mlx(only_triangle(a, upper))
    factor, info = linalg.cholesky_ex(given, upper)
    rescued, added = linalg.cholesky_jitter(given, upper, jitter=1.0)
    if (info.tolist(), added.tolist()) != ([0, pivot, 0], [0, 10, 0]):
        raise AssertionError(f"info is {info.tolist()}, and the jitter added {added.tolist()}")
    if np.isnan(np.array(factor)[1]).sum() != case.n * (case.n + 1) // 2:
        raise AssertionError("the failed matrix's triangle is not all NaN")
    a[1] += 10 * np.eye(case.n)
    expected = reference_factor(a.astype(np.float64), upper)
    return float(np.max([_error(factor[::2], expected[::2]), _error(rescued, expected)]))


@dataclass(frozen=True)
class Check:
    case: Case
    upper: bool
    measure: Callable[[Case, bool, DTypeLike], float] = _value

    @property
    def name(self) -> str:
        what = self.case.operation if self.measure is _value else "not positive definite"
        return f"{what} {str(self.case).rpartition(':')[2]}{', upper' * self.upper}"

    def error(self, dtype: DTypeLike = np.float32) -> float:
        return self.measure(self.case, self.upper, dtype)

    def kernels(self, target: str) -> set[str]:
        return plans.kernels(self.case, target, self.upper)


def listed_checks() -> list[Check]:
    """The table's shapes, lower and upper in turn, and failures on each route."""
    listed = [Case.parse(f"{o.name}:{s}") for o in OPERATIONS.values() for s in o.shapes.split()]
    return [Check(case, case.form(index % 2 == 1).upper) for index, case in enumerate(listed)] + [
        Check(case, case.n == 50, _failure) for case in cases("3x10 3x50 3x100")
    ]


def _candidates() -> Iterator[Check]:
    """Shapes in which to look for the remaining kernels, the cheapest first."""
    found = [
        Case(name, n, batch, columns)
        for name, batch, n, columns in itertools.product(
            ("cholesky", "solve_triangular", "cholesky_inv"),
            (1, 3, 141),
            (83, 131, 331, 715, 1163),
            (1, 7, 100, 395),
        )
        if batch * n * max(n, columns) < 2**24 and (OPERATIONS[name].columns or columns == 1)
    ]
    return (Check(case, False) for case in sorted(found, key=lambda case: case.flops))


def all_checks(target: str) -> list[Check]:
    """The listed ones, and as many more as it takes to reach all of the target's kernels."""
    checks = listed_checks()
    missing = set(_ext.kernels(target)).difference(*(check.kernels(target) for check in checks))
    for check in _candidates():
        if missing and (gained := missing & check.kernels(target)):
            checks.append(check)
            missing -= gained
    return checks
