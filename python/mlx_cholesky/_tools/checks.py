"""The self-check's problems: small, ragged, and between them reaching every kernel of a target.

Each check returns its relative error against LAPACK in float64. A triangle that must not be read
holds NaN.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import mlx.core as mx
import numpy as np
from numpy.typing import DTypeLike

from .. import _ext, linalg
from . import plans
from .cases import Case, cases
from .inputs import Matrices, only_triangle, positive_definite, reference_factor, to_mlx
from .operations import OPERATIONS
from .series import Series

# The matrices' condition numbers are about 5, so float32 leaves errors near 1e-7. One product in
# TF32 or half precision would leave 1e-4.
TOLERANCE = {"float32": 2e-6, "float64": 1e-14}


def _error(result: mx.array, expected: Matrices) -> float:
    """The worst matrix's relative error; NaN if any entry is."""
    mx.eval(result)  # an exception cannot pass through NumPy's conversion
    axes = (-2, -1) if expected.ndim > 1 else None
    difference = np.linalg.norm(np.array(result) - expected, axis=axes)
    return float(np.max(difference / np.linalg.norm(expected, axis=axes)))


def _value(check: "Check", dtype: DTypeLike) -> float:
    case, form = check.case, check.case.form(check.upper)
    inputs = form.inputs(case.n, case.batch_shape, dtype)
    arrays = plans.laid_out(form.poisoned(inputs), check.layouts)
    return _error(form(*arrays), form.reference(*inputs))


def _failure(check: "Check", dtype: DTypeLike) -> float:
    """The middle matrix fails, until it gets the second jitter."""
    case, upper = check.case, check.upper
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
    layouts: str = "r"  # as for plans.laid_out
    measure: Callable[["Check", DTypeLike], float] = _value

    @property
    def name(self) -> str:
        what = self.case.operation if self.measure is _value else "not positive definite"
        how = ", upper" * self.upper + f", {self.layouts}" * (self.layouts != "r")
        return f"{what} {str(self.case).rpartition(':')[2]}{how}"

    def error(self, dtype: DTypeLike = np.float32) -> float:
        return self.measure(self, dtype)

    def kernels(self, target: str) -> set[str]:
        return plans.kernels(self.case, target, self.upper, self.layouts)


@dataclass(frozen=True)
class SeriesCheck:
    """Every method of a banded factor, and the gradient of a solve."""

    series: Series

    @property
    def name(self) -> str:
        return f"banded {self.series}"

    def _results(self, inputs: list[Matrices]) -> list[mx.array]:
        series, arrays = self.series, list(map(to_mlx, self.series.poisoned(inputs)))
        sides = {method: to_mlx(series.right_hand_side(method)) for method in series.methods}
        results = [series.result(method, b, *arrays) for method, b in sides.items()]
        solve = partial(series.result, "solve", sides["solve"])
        return [*results, *mx.vjp(lambda *x: solve(*x), arrays, results[:1])[1]]

    def error(self, dtype: DTypeLike = np.float32) -> float:
        series, inputs = self.series, self.series.inputs(dtype)
        wanted = [series.reference(m, series.right_hand_side(m), *inputs) for m in series.methods]
        found = self._results(inputs)
        mx.eval(found)
        errors = [_error(x.flatten(), np.ravel(y)) for x, y in zip(found, wanted, strict=False)]
        # A solution is homogeneous in the matrix's arrays, which gives the slope along them.
        gradients = (np.array(gradient).astype(np.float64) for gradient in found[len(wanted) :])
        slope = sum(np.sum(g * x) for g, x in zip(gradients, inputs, strict=True))
        degree = -2 if series.form == "rows" else -1
        return float(np.max([*errors, abs(slope / (degree * np.sum(wanted[0] ** 2)) - 1)]))

    def kernels(self, target: str) -> set[str]:
        with mx.stream(mx.cpu):
            steps = plans.steps_of(self._results(self.series.inputs()), target)
        return {dispatch.kernel for step in steps for dispatch in step.dispatches}


def series_checks() -> list[SeriesCheck]:
    """Each size of block that has kernels of its own, and one beyond. All take several levels."""
    listed = [Series("bands", 75, width=2, batch=(2,)), Series("upper bands", 101, width=4)]
    listed += [Series("blocks", 35, m) for m in (2, 7, 13)] + [Series("blocks", 5, 19)]
    listed += [Series("rows", 35 if m < 16 else 5, m, 2 * m, m + 2) for m in (1, 3, 6, 9, 17)]
    return list(map(SeriesCheck, [*listed, Series("rows", 71, width=3, height=2)]))


def _table_checks() -> list[Check]:
    """The table's shapes, lower and upper in turn, and failures on each route."""
    listed = [Case.parse(f"{o.name}:{s}") for o in OPERATIONS.values() for s in o.shapes.split()]
    return [Check(case, case.form(index % 2 == 1).upper) for index, case in enumerate(listed)] + [
        Check(case, case.n == 50, measure=_failure) for case in cases("3x10 3x50 3x100")
    ]


def listed_checks() -> list[Check | SeriesCheck]:
    return [*_table_checks(), *series_checks()]


def _grid(names: str, *sizes: Sequence[int]) -> list[Case]:
    """Each operation with each n, batch and number of columns, the cheapest first."""
    found = (Case(name, *each) for name in names.split() for each in itertools.product(*sizes))
    kept = [
        case
        for case in found
        if case.batch * case.n * max(case.n, case.columns) < 2**24
        and (OPERATIONS[case.operation].columns or case.columns == 1)
    ]
    return sorted(kept, key=lambda case: case.flops)


def _candidates() -> Iterator[Check]:
    """Where to look for the remaining kernels: in each layout, and then at larger sizes."""
    sizes = [3, 4, 7, 8, 13, 16, 29, 32, 37, 64, 83, 128, 131, 576, 577]
    names = "cholesky solve_triangular add_product cholesky_update"
    for case in _grid(names, sizes, (2,), (1, 7, 64, 128)):
        for upper, layouts in itertools.product((False, True), ["r", "c", "rc", "rrc", "rcc", "s"]):
            yield Check(case, case.form(upper).upper, layouts)
    names = "cholesky solve_triangular cholesky_inv cholesky_update pivoted_cholesky"
    sizes = [3, 13, 50, 83, 131, 331, 715, 1163]
    for case in _grid(names, sizes, (1, 3, 141), (1, 3, 7, 100, 395)):
        yield Check(case, False)


def dense_checks(target: str) -> list[Check]:
    """The table's, and as many more as it takes to reach all of the target's dense kernels."""
    checks = _table_checks()
    missing = {kernel for kernel in _ext.kernels(target) if "_banded_" not in kernel}
    missing = missing.difference(*(check.kernels(target) for check in checks))
    for check in _candidates():
        if not missing:
            break
        if gained := missing & check.kernels(target):
            checks.append(check)
            missing -= gained
    return checks


def all_checks(target: str) -> list[Check | SeriesCheck]:
    return [*dense_checks(target), *series_checks()]
