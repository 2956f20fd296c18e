"""The self-check's problems: small, ragged, and between them reaching every kernel of a target.

Each check returns its relative error against LAPACK in float64. A triangle that must not be read
holds NaN.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import mlx.core as mx
import numpy as np
import scipy.linalg
from numpy.typing import NDArray

from . import _ext, _plans, linalg
from ._cases import Case, cases

Matrices = NDArray[np.floating]

# The matrices' condition numbers are about 5, so float32 leaves errors near 1e-7. One product in
# TF32 or half precision would leave 1e-4.
TOLERANCE = 2e-6

# These take every width of the kernels that share a simdgroup between matrices, and every route
# through the others.
CASES = cases("""
    70x3 35x7 19x13 9x29 3x50 2x150 601
    solve_triangular:9x13/3 solve_triangular:2x29/17 solve_triangular:301/1
    solve_triangular:2x250/3 solve_triangular:150/70 solve_triangular:2x90/33
    cholesky_inv:2x3 cholesky_inv:2x7 cholesky_inv:2x13 cholesky_inv:2x29 cholesky_inv:2x100
    tri_inv:2x10 tri_inv:2x100 likelihood:10 likelihood:100
""")


@dataclass(frozen=True)
class Check:
    name: str
    error: Callable[[], float]
    case: Case


def positive_definite(batch: int, n: int) -> Matrices:
    g = np.random.default_rng(n).standard_normal((batch, n, n), dtype=np.float32)
    return g @ _t(g) / np.float32(n) + np.eye(n, dtype=np.float32)


def _t(a: Matrices, transposed: bool = True) -> Matrices:
    return a.swapaxes(1, 2) if transposed else a


def _lapack_factor(a: Matrices) -> Matrices:
    return np.linalg.cholesky(a.astype(np.float64))


def _triangular(case: Case) -> Matrices:
    """Lower triangular, in float64, with values that float32 holds exactly."""
    factor = _lapack_factor(positive_definite(case.batch, case.n))
    return factor.astype(np.float32).astype(np.float64)


def _columns(case: Case) -> Matrices:
    shape = case.batch, case.n, case.columns
    return np.random.default_rng(case.columns).standard_normal(shape, dtype=np.float32)


def _operand(lower: Matrices, upper: bool = False) -> mx.array:
    poisoned = np.where(np.tri(lower.shape[-1], dtype=bool), lower, np.nan).astype(np.float32)
    return mx.array(np.ascontiguousarray(_t(poisoned, upper)))


def _error(result: mx.array, expected: Matrices) -> float:
    """The worst matrix's relative error; NaN if any entry is."""
    mx.eval(result)  # an exception cannot pass through NumPy's conversion
    difference = np.linalg.norm(np.array(result) - expected, axis=(1, 2))
    return float(np.max(difference / np.linalg.norm(expected, axis=(1, 2))))


def _factor(case: Case, upper: bool) -> float:
    a = positive_definite(case.batch, case.n)
    return _error(linalg.cholesky(_operand(a, upper), upper), _t(_lapack_factor(a), upper))


def _failure(case: Case) -> float:
    a = positive_definite(3, case.n)
    pivot = 2 * case.n // 3
    a[1, pivot - 1, pivot - 1] = -1
    factor, info = linalg.cholesky_ex(_operand(a))
    if info.tolist() != [0, pivot, 0]:
        raise AssertionError(f"info is {info.tolist()}, not {[0, pivot, 0]}")
    if not np.isnan(np.array(factor)[1][np.tri(case.n, dtype=bool)]).all():
        raise AssertionError("the failed matrix's triangle is not all NaN")
    return _error(factor[::2], _lapack_factor(a[::2]))


def _lapack_solve(a: Matrices, b: Matrices, upper: bool) -> Matrices:
    solve = partial(scipy.linalg.solve_triangular, lower=not upper)
    return np.stack([solve(*system) for system in zip(a, b, strict=True)])


def _solve(case: Case, upper: bool) -> float:
    l, b = _triangular(case), _columns(case)
    x = linalg.solve_triangular(_operand(l, upper), mx.array(b), upper=upper)
    return _error(x, _lapack_solve(_t(l, upper), b, upper))


def _tri_inv(case: Case, upper: bool) -> float:
    l = _triangular(case)
    return _error(linalg.tri_inv(_operand(l, upper), upper), _t(np.linalg.inv(l), upper))


def _cholesky_inv(case: Case, upper: bool) -> float:
    l = _triangular(case)
    return _error(linalg.cholesky_inv(_operand(l, upper), upper), np.linalg.inv(l @ _t(l)))


def _likelihood(case: Case, upper: bool) -> float:
    a, b = positive_definite(case.batch, case.n), _columns(case)
    inverse = np.linalg.inv(a.astype(np.float64))
    gradient = _plans.CALLS[case.operation](mx.array(a), mx.array(b))
    return _error(gradient, (inverse - inverse @ b @ _t(b) @ inverse) / 2)


def _solve_gradient(case: Case, upper: bool) -> float:
    l, b = _triangular(case), _columns(case)
    x = _lapack_solve(l, b, upper=False)
    gradient = _plans.CALLS[case.operation](_operand(l), mx.array(b))
    return _error(gradient, -np.tril(_lapack_solve(_t(l), x @ _t(x), upper=True)))


# Each operation's error, and whether it has an upper form.
ERRORS: dict[str, tuple[Callable[[Case, bool], float], bool]] = {
    "cholesky": (_factor, True),
    "solve_triangular": (_solve, True),
    "tri_inv": (_tri_inv, True),
    "cholesky_inv": (_cholesky_inv, True),
    "likelihood": (_likelihood, False),
    "solve_gradient": (_solve_gradient, False),
}


def _candidates() -> list[Case]:
    """Shapes in which to look for the remaining kernels, the cheapest first."""
    sizes = (5, 37, 51, 83, 101, 131, 331, 715, 1163, 2139, 3211)
    found = set()
    for operation, batch, n, columns in itertools.product(
        ERRORS, (1, 3, 141, 601), sizes, (1, 3, 7, 13, 29, 100, 395, 5003)
    ):
        case = Case(operation, n, batch, columns)
        if batch * n * max(n, columns) < 2**24 and ("/" in str(case) or columns == 1):
            found.add(case)
    return sorted(found, key=lambda c: (c.batch * c.n**2 * (c.n + c.columns), str(c)))


def covering_cases(target: str) -> list[Case]:
    """CASES, and as many more as it takes for their plans to hold the target's own kernels."""
    chosen = list(CASES)
    missing = set(_ext.kernels(target)).difference(*(_plans.kernels(c, target) for c in chosen))
    for case in _candidates():
        if not missing:
            break
        if gained := missing & _plans.kernels(case, target):
            chosen.append(case)
            missing -= gained
    return chosen


def all_checks(target: str) -> list[Check]:
    checks = []
    for index, case in enumerate(covering_cases(target)):
        error, has_upper = ERRORS[case.operation]
        upper = has_upper and index % 2 == 1
        name = f"{case.operation} {str(case).rpartition(':')[2]}{', upper' * upper}"
        checks.append(Check(name, partial(error, case, upper), case))
    for case in cases("3x10 3x50 3x100"):
        checks.append(Check(f"not positive definite {case}", partial(_failure, case), case))
    return checks
