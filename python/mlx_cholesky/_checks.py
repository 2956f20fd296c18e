"""The self-check's problems: small, ragged, and between them reaching every kernel of a target.

Each check returns its relative error against LAPACK in float64. A triangle that must not be read
holds NaN.
"""

import itertools
from collections.abc import Callable
from contextvars import ContextVar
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

DTYPE = ContextVar("DTYPE", default=mx.float32)

# These take every width of the kernels that share a simdgroup between matrices, and every route
# through the others.
CASES = cases("""
    70x3 35x7 19x13 9x29 3x35 3x60 2x150 601 25x200
    solve_triangular:9x13/3 solve_triangular:2x29/17 solve_triangular:301/1
    solve_triangular:2x250/3 solve_triangular:230/13 solve_triangular:210/40
    solve_triangular:3x41/2 solve_triangular:150/139 solve_triangular:2x200/132
    solve_gradient:2x5/2100 solve_gradient:37/1100
    cholesky_inv:2x3 cholesky_inv:2x7 cholesky_inv:2x13 cholesky_inv:2x29 cholesky_inv:2x100
    tri_inv:2x10 tri_inv:2x100 likelihood:10 likelihood:100
    gaussian_logpdf:2x10 gaussian_logpdf:70 cholesky_logdet:3x10 cholesky_logdet:2x150
    cholesky_append:2x70/3 cholesky_jitter:5x7 cholesky_jitter:3x40 cholesky_jitter:2x90
    cholesky_update:9x6/2 cholesky_update:2x29/3 cholesky_update:150/1 cholesky_update:100/40
    triangularize:9x6/10 triangularize:2x13/5 triangularize:70/90
    pivoted_cholesky:9x6 pivoted_cholesky:2x29/9 pivoted_cholesky:150/70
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


def _array(x: Matrices) -> mx.array:
    return mx.array(np.ascontiguousarray(x)).astype(DTYPE.get())


def _operand(lower: Matrices, upper: bool = False) -> mx.array:
    poisoned = np.where(np.tri(lower.shape[-1], dtype=bool), lower, np.nan).astype(np.float32)
    return _array(_t(poisoned, upper))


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
    gradient = _plans.CALLS[case.operation](_array(a), _array(b))
    return _error(gradient, (inverse - inverse @ b @ _t(b) @ inverse) / 2)


def _solve_gradient(case: Case, upper: bool) -> float:
    l, b = _triangular(case), _columns(case)
    x = _lapack_solve(l, b, upper=False)
    gradient = _plans.CALLS[case.operation](_operand(l), mx.array(b))
    return _error(gradient, -np.tril(_lapack_solve(_t(l), x @ _t(x), upper=True)))


def _logpdf(case: Case, upper: bool) -> float:
    a, b = positive_definite(case.batch, case.n), _columns(case)
    inverse = np.linalg.inv(a.astype(np.float64))
    gradient = _plans.CALLS[case.operation](_operand(a), mx.array(b))
    return _error(gradient, (inverse @ b @ _t(b) @ inverse - inverse) / 2)


def _logdet(case: Case, upper: bool) -> float:
    l = 2 * _triangular(case)
    expected = 2 * np.linalg.slogdet(l)[1]
    return _error(linalg.cholesky_logdet(_operand(l))[:, None, None], expected[:, None, None])


def _jitter(case: Case, upper: bool) -> float:
    """The first matrix needs the second jitter, and the others none."""
    a = positive_definite(case.batch, case.n)
    a[0, -1, -1] = -2
    factor, added = linalg.cholesky_jitter(_operand(a, upper), upper, jitter=1.0)
    if added.tolist() != [10, *[0] * (case.batch - 1)]:
        raise AssertionError(f"the jitter added is {added.tolist()}")
    a[0] += 10 * np.eye(case.n, dtype=np.float32)
    return _error(factor, _t(_lapack_factor(a), upper))


def _update(case: Case, upper: bool) -> float:
    """An update, and the downdate that undoes it."""
    l, v = _triangular(case), _columns(case) / np.float32(np.sqrt(case.n + case.columns))
    grown = _lapack_factor(l @ _t(l) + v.astype(np.float64) @ _t(v))
    up = linalg.cholesky_update(_operand(l, upper), mx.array(v), upper=upper)
    down = linalg.cholesky_update(_operand(grown, upper), mx.array(v), downdate=True, upper=upper)
    return float(np.max([_error(up, _t(grown, upper)), _error(down, _t(l, upper))]))


def _append(case: Case, upper: bool) -> float:
    a, n = positive_definite(case.batch, case.n + case.columns), case.n
    l = _lapack_factor(a)
    blocks = _operand(l[:, :n, :n], upper), mx.array(a[:, :n, n:]), mx.array(a[:, n:, n:])
    return _error(linalg.cholesky_append(*blocks, upper=upper), _t(l, upper))


def _square_error(root: mx.array, expected: Matrices) -> float:
    """For a root that rounding does not pin down, or that is lower only up to a permutation."""
    mx.eval(root)
    values = np.array(root).astype(np.float64)
    return _error(mx.array((values @ _t(values)).astype(np.float32)), expected)


def _triangularize(case: Case, upper: bool) -> float:
    m = _columns(case)
    l = linalg.triangularize(_array(m))
    return _square_error(mx.tril(l), m.astype(np.float64) @ _t(m))


def _pivoted(case: Case, upper: bool) -> float:
    """The factor's square is the matrix as seen through the pivots' columns."""
    a = positive_definite(case.batch, case.n).astype(np.float64)
    factor, pivots, _ = linalg.pivoted_cholesky(_operand(a), case.columns)
    mx.eval(factor, pivots)
    if pivots[:, 0].tolist() != a.diagonal(0, 1, 2).argmax(1).tolist():
        raise AssertionError("the first pivot is not the largest diagonal entry")
    chosen = np.array(pivots)
    rows = np.take_along_axis(a, chosen[:, :, None], 1)
    corner = np.take_along_axis(rows, chosen[:, None], 2)
    return _square_error(factor, _t(rows) @ np.linalg.solve(corner, rows))


# Each operation's error, and whether it has an upper form.
ERRORS: dict[str, tuple[Callable[[Case, bool], float], bool]] = {
    "cholesky": (_factor, True),
    "solve_triangular": (_solve, True),
    "tri_inv": (_tri_inv, True),
    "cholesky_inv": (_cholesky_inv, True),
    "likelihood": (_likelihood, False),
    "solve_gradient": (_solve_gradient, False),
    "gaussian_logpdf": (_logpdf, False),
    "cholesky_logdet": (_logdet, False),
    "cholesky_jitter": (_jitter, True),
    "cholesky_update": (_update, True),
    "cholesky_append": (_append, True),
    "triangularize": (_triangularize, False),
    "pivoted_cholesky": (_pivoted, False),
}


def _candidates() -> list[Case]:
    """Shapes in which to look for the remaining kernels, the cheapest first."""
    sizes = (5, 37, 51, 83, 101, 131, 331, 715, 1163, 2139, 3211)
    operations = [name for name in ERRORS if name != "cholesky_append"]  # it adds no kernel
    found = set()
    for operation, batch, n, columns in itertools.product(
        operations, (1, 3, 141, 601), sizes, (1, 3, 7, 13, 29, 100, 395, 5003)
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
