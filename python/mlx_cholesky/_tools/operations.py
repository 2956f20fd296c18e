"""The table of operations, for the self-check, `plan`, the benchmark and the contract tests."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal

import mlx.core as mx
import numpy as np
from numpy.typing import DTypeLike

from .. import _ext, linalg
from . import references
from .inputs import (
    BORDER,
    COLUMNS,
    CORNER,
    MEAN,
    POINT,
    POINTS,
    SMALL_COLUMNS,
    SQUARE,
    STRICT_TRIANGLE,
    SYMMETRIC,
    TALL,
    TARGET,
    TRIANGLE,
    Batch,
    Kind,
    Matrices,
    gram,
    reference_factor,
    t,
    to_mlx,
)


@dataclass(frozen=True)
class Operation:
    name: str
    function: Callable[..., Any]
    kinds: tuple[Kind, ...]
    # In float64, of the arguments as they are read. It takes `options` as the function does.
    reference: Callable[..., Matrices]
    flops: Callable[[int, int], float]  # the textbook count, from N and COLUMNS
    # [BATCHx]N[/COLUMNS] for the self-check: small, ragged, and on each path of the planners.
    shapes: str
    options: tuple[str, ...] = ()  # "upper", or "max_rank", which is COLUMNS
    columns: Callable[[int], int] | None = None  # the default, from N, if it takes COLUMNS
    result: int | None = None  # which one the reference gives, of several
    is_gradient: bool = False
    # The rest are for the tests that run on every row.
    gives: Literal["array", "triangle", "number"] = "array"  # for each entry of the batch
    is_basic: bool = False  # mx.linalg has it, or is built from it: it is tested more widely
    solves: int = 2  # it may err like so many substitutions; with 0, its residual is judged
    test_columns: int = 2
    shapeless: Literal["always", "value", "never"] = "always"  # what compiles without shapes
    takes_half: bool = False


@dataclass(frozen=True)
class Form:
    """An operation with its options chosen, as a function from arrays to one array."""

    operation: Operation
    upper: bool = False
    columns: int = 1

    @property
    def name(self) -> str:
        return self.operation.name + ", upper" * self.upper

    @property
    def kinds(self) -> tuple[Kind, ...]:
        return self.operation.kinds

    @property
    def options(self) -> dict[str, int]:
        known = {"upper": self.upper, "max_rank": self.columns}
        return {name: known[name] for name in self.operation.options}

    def __call__(self, *arrays: mx.array, **options: Any) -> mx.array:
        results = self.operation.function(*arrays, **self.options, **options)
        result: mx.array = (
            results if self.operation.result is None else results[self.operation.result]
        )
        return result

    def reference(self, *inputs: Matrices) -> Matrices:
        read = (kind.as_read(x, self.upper) for kind, x in zip(self.kinds, inputs, strict=True))
        return self.operation.reference(*read, **self.options)

    def inputs(
        self,
        n: int,
        batch: Batch = (),
        dtype: DTypeLike = np.float32,
        batches: Sequence[Batch] = (),
    ) -> list[Matrices]:
        """Arguments in NumPy. `batches` gives each its own batch shape."""
        pairs = zip(self.kinds, batches or [batch] * len(self.kinds), strict=False)
        return [kind.example(n, self.columns, own, self.upper, dtype) for kind, own in pairs]

    def unreadable(self, inputs: Sequence[Matrices]) -> list[Matrices]:
        return [kind.poisoned(x, self.upper) for kind, x in zip(self.kinds, inputs, strict=True)]

    def poisoned(self, inputs: Sequence[Matrices]) -> list[mx.array]:
        """The arguments in MLX, with NaN wherever they must not be read."""
        return [to_mlx(x) for x in self.unreadable(inputs)]


def _likelihood(a: mx.array, y: mx.array, upper: bool) -> mx.array:
    factor = linalg.cholesky(a, upper)
    white = linalg.solve_triangular(factor.swapaxes(-1, -2) if upper else factor, y)
    return (white * white).sum() / 2 + mx.log(mx.diagonal(factor, 0, -2, -1)).sum()


def _delete(l: mx.array, **options: Any) -> mx.array:
    """N is the result's size."""
    return linalg.cholesky_delete(l, l.shape[-1] // 3, **options)


def _factor_density(x: mx.array, mean: mx.array, l: mx.array, **options: Any) -> mx.array:
    return linalg.gaussian_logpdf(x, mean, factor=l, **options)


def _densities(x: mx.array, mean: mx.array, cov: mx.array, **options: Any) -> mx.array:
    """Of COLUMNS points for each covariance."""
    stream = mx.cpu if cov.dtype == mx.float64 else options.get("stream")
    mean, cov = mx.expand_dims(mean, -2, stream=stream), mx.expand_dims(cov, -3, stream=stream)
    return linalg.gaussian_logpdf(x, mean, cov, **options)


def _weighted_gram(x: mx.array, weights: mx.array, center: mx.array, **options: Any) -> mx.array:
    return linalg.gram(x, weights=weights, center=center, **options)


def _qr_flops(n: int, k: int) -> float:
    return 2 * n**2 * (max(k, 3 * n) - n / 3)


def _one(n: int) -> int:
    return 1


def _all(n: int) -> int:
    return n


UPPER = ("upper",)
ONE_COLUMN = Kind("n1")

_TABLE = [
    Operation(
        "cholesky", linalg.cholesky, (SYMMETRIC,), reference_factor, lambda n, k: n**3 / 3,
        "70x3 35x7 19x13 9x29 3x35 3x60 2x150 601 25x200", UPPER,
        gives="triangle", is_basic=True, solves=0,
    ),
    Operation(
        "cholesky_jitter", linalg.cholesky_jitter, (SYMMETRIC,), reference_factor,
        lambda n, k: n**3 / 3, "5x7 3x40 2x90", UPPER, result=0, gives="triangle",
    ),
    Operation(
        "pivoted_cholesky", linalg.pivoted_cholesky, (SYMMETRIC,),
        lambda a, max_rank: references.greedy_factor(a, max_rank)[0],
        lambda n, k: min(n, k) ** 2 * (n - 2 * min(n, k) / 3), "9x6 2x29/9 150/70 270/40",
        ("max_rank",), _all, result=0, test_columns=3,
    ),
    Operation(
        "solve_triangular", linalg.solve_triangular, (TRIANGLE, COLUMNS),
        lambda a, b, upper: np.linalg.solve(a, b), lambda n, k: n**2 * k,
        "9x3/5 9x7/4 9x13/3 2x29/17 301/1 2x250/3 230/13 210/40 3x41/2 150/139 2x200/132",
        UPPER, _one, is_basic=True, solves=1,
    ),
    Operation(
        "unit_solve", partial(linalg.solve_triangular, unit_diagonal=True),
        (STRICT_TRIANGLE, COLUMNS), lambda a, b, upper: np.linalg.solve(a + np.eye(a.shape[-1]), b),
        lambda n, k: n**2 * k, "2x70/3", UPPER, _one,
    ),
    Operation(
        "cholesky_solve", linalg.cholesky_solve, (TRIANGLE, COLUMNS),
        lambda l, b, upper: np.linalg.solve(gram(l, upper), b), lambda n, k: 2 * n**2 * k,
        "2x70/3", UPPER, _one, is_basic=True,
    ),
    Operation(
        "solve_spd", linalg.solve_spd, (SYMMETRIC, COLUMNS),
        lambda a, b, upper: np.linalg.solve(a, b), lambda n, k: n**3 / 3 + 2 * n**2 * k, "2x70/3",
        UPPER, _one,
    ),
    Operation(
        "lstsq", linalg.lstsq, (TALL, TARGET), references.lstsq, _qr_flops, "3x7/150 70/1100",
        columns=_one,
    ),
    Operation(
        "wide_lstsq", linalg.lstsq, (Kind("nm"), ONE_COLUMN), lambda a, b: np.linalg.pinv(a) @ b,
        _qr_flops, "3x7/150", columns=_one,
    ),
    Operation(
        "cholesky_qr", linalg.cholesky_qr, (TALL,), lambda a: references.qr(a)[0],
        lambda n, k: 2 * _qr_flops(n, k), "3x7/150 40/300", columns=_one, result=0,
    ),
    Operation(
        "qr_triangle", lambda a, **options: linalg.cholesky_qr(a, **options)[1], (TALL,),
        lambda a: references.qr(a)[1], _qr_flops, "3x7/150", columns=_one,
    ),
    Operation(
        "inv_spd", linalg.inv_spd, (SYMMETRIC,), lambda a, upper: np.linalg.inv(a),
        lambda n, k: n**3, "2x40", UPPER,
    ),
    Operation(
        "logdet_spd", linalg.logdet_spd, (SYMMETRIC,), lambda a, upper: np.linalg.slogdet(a)[1],
        lambda n, k: n**3 / 3, "2x40", UPPER, gives="number",
    ),
    Operation(
        "gram", linalg.gram, (POINTS,), lambda x: t(x) @ x, lambda n, k: n**2 * k, "2x70/90",
        columns=_all, takes_half=True,
    ),
    Operation(
        "weighted_gram", _weighted_gram, (POINTS, Kind("k", seed=7, degree=0), MEAN),
        references.weighted_gram, lambda n, k: n**2 * k,
        "2x3/70 2x13/40 21/300 30/9 2x39/50 45/20 2x70/90", columns=_all, takes_half=True,
    ),
    Operation(
        "matmul", linalg.matmul, (SQUARE, COLUMNS), np.matmul, lambda n, k: 2 * n**2 * k,
        "5x9/9 5x9/1 2x40/1 2x4/4 2x8/8 2x15/15 19/19 30/30 150/2", columns=_all,
    ),
    Operation(
        "tri_inv", linalg.tri_inv, (TRIANGLE,), lambda a, upper: np.linalg.inv(a),
        lambda n, k: n**3 / 3, "2x10 2x100", UPPER, gives="triangle", is_basic=True, solves=1,
    ),
    Operation(
        "cholesky_inv", linalg.cholesky_inv, (TRIANGLE,),
        lambda l, upper: np.linalg.inv(gram(l, upper)), lambda n, k: 2 * n**3 / 3,
        "2x3 2x7 2x13 2x29 2x100", UPPER, is_basic=True,
    ),
    Operation(
        "cholesky_logdet", linalg.cholesky_logdet, (TRIANGLE,),
        lambda l: np.linalg.slogdet(gram(l))[1], lambda n, k: n, "3x10 2x150", gives="number",
    ),
    Operation(
        "density", linalg.gaussian_logpdf, (POINT, MEAN, SYMMETRIC), references.logpdf,
        lambda n, k: n**3 / 3, "3x10", UPPER, gives="number",
    ),
    Operation(
        "factor_density", _factor_density, (POINT, MEAN, TRIANGLE),
        lambda x, mean, l, upper: references.logpdf(x, mean, gram(l, upper)), lambda n, k: n**2,
        "3x10", UPPER,
    ),
    Operation(
        "densities", _densities, (POINTS, MEAN, SYMMETRIC),
        lambda x, mean, cov: references.logpdf(x, mean[..., None, :], cov[..., None, :, :]),
        lambda n, k: n**3 / 3 + n**2 * k, "2x5/40 2x21/150 2x39/70 2x70/35", columns=_one,
        gives="number", test_columns=32,
    ),
    Operation(
        "cholesky_update", linalg.cholesky_update, (TRIANGLE, SMALL_COLUMNS),
        partial(references.update, 1), lambda n, k: 2 * n**2 * k, "9x6/2 150/1 131/1 530/256",
        UPPER, _one, gives="triangle",
    ),
    # With entries of unit variance, V is large beside L.
    Operation(
        "large_update", linalg.cholesky_update, (TRIANGLE, COLUMNS), partial(references.update, 1),
        lambda n, k: 2 * n**2 * k, "2x9/2", UPPER, _one,
    ),
    Operation(
        "downdate", partial(linalg.cholesky_update, downdate=True), (TRIANGLE, SMALL_COLUMNS),
        partial(references.update, -1), lambda n, k: 2 * n**2 * k, "2x29/3 100/40", UPPER, _one,
    ),
    Operation(
        "cholesky_append", linalg.cholesky_append, (TRIANGLE, BORDER, CORNER),
        references.append, lambda n, k: ((n + k) ** 3 - n**3) / 3, "2x70/3", UPPER, _one,
        gives="triangle", shapeless="value",
    ),
    Operation(
        "cholesky_delete", _delete, (Kind("pp", "triangle"),), references.delete, lambda n, k: n**2,
        "2x70 250", UPPER, gives="triangle", shapeless="never",
    ),
    Operation(
        "triangularize", linalg.triangularize, (COLUMNS,), references.root,
        lambda n, k: 2 * min(n, k) ** 2 * (max(n, k) - min(n, k) / 3), "9x6/15 2x13/30 70/150",
        columns=_all, gives="triangle", test_columns=300,
    ),
    Operation(
        "add_product", partial(_ext.add_product, sign=-1), (COLUMNS, SQUARE, SMALL_COLUMNS),
        lambda s, a, b: s - a @ b, lambda n, k: 2 * n**2 * k, "2x70/9", columns=_one,
    ),
    # Minus a Gaussian's log density, and its gradient in the covariance: through the factor, and by
    # the function of that name.
    Operation(
        "likelihood", mx.value_and_grad(_likelihood), (SYMMETRIC, ONE_COLUMN),
        references.likelihood_gradient, lambda n, k: n**3, "9x3 9x6 10 20 100", UPPER,
        result=1, is_gradient=True,
    ),
    Operation(
        "gaussian_logpdf",
        mx.value_and_grad(lambda a, y: -linalg.gaussian_logpdf(y.squeeze(-1), 0, a).sum()),
        (SYMMETRIC, ONE_COLUMN), references.likelihood_gradient, lambda n, k: n**3,
        "9x3 9x6 2x10 2x20 70", result=1, is_gradient=True,
    ),
    # Of |A^-1 B|^2 / 2, in A.
    Operation(
        "spd_gradient", mx.grad(lambda a, b: linalg.solve_spd(a, b).square().sum() / 2),
        (SYMMETRIC, COLUMNS), references.spd_gradient, lambda n, k: n**3 / 3 + 6 * n**2 * k,
        "2x40/2", columns=_one, is_gradient=True,
    ),
    # Of |L^-1 B|^2 / 2, in L.
    Operation(
        "solve_gradient", mx.grad(lambda l, b: linalg.solve_triangular(l, b).square().sum() / 2),
        (TRIANGLE, COLUMNS), references.solve_gradient, lambda n, k: 3 * n**2 * k,
        "2x5/2100 37/1100", columns=_one, is_gradient=True,
    ),
]  # fmt: skip

OPERATIONS = {operation.name: operation for operation in _TABLE}
