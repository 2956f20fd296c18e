"""The inputs, and the float64 check of each result.

Entry (i, j) of a matrix is the wrapping int32 product of two random seeds, u[i] * u[j], scaled.
That is as good as uniform noise, and exact, so every library builds the very same matrix on its
own device from n seeds, and the check rebuilds any part of it on the host. With 2 on the diagonal
the eigenvalues lie between about 0.8 and 3.2. A triangle of it serves as a factor.

Checks read a sample, so that little leaves the GPU: evenly spaced matrices of a batch, and of each
at least 64 evenly spaced rows or columns, fewer than 64 apart, the last among them. A residual is
relative, in the Frobenius norm, and the worst over the sampled matrices.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse.linalg
from numpy.typing import NDArray

from libraries import Array, Library, Method, Steps
from mlx_cholesky._tools.cases import Case

Floats = NDArray[np.float64]
HOST = Library()
ALL = slice(None)
STRIP = 128  # rows to build at a time on the host, so that temporaries stay small


class Seeds(NamedTuple):
    matrix: Array
    rows: Array  # of the second operand
    columns: Array
    positions: Array
    diagonal: Array


def _noise(library: Library, rows: Array, columns: Array, bound: float) -> Array:
    scale = float(np.float32(bound / 2**31))
    return library.to_float(rows[..., :, None] * columns[..., None, :]) * scale


def _block(
    library: Library, seeds: Seeds, rows: Any = ALL, columns: Any = ALL, upper: bool | None = None
) -> Array:
    """Part of the symmetric matrix, or of its lower or upper triangle."""
    bound = len(seeds.positions) ** -0.5
    noise = _noise(library, seeds.matrix[..., rows], seeds.matrix[..., columns], bound)
    row, column = seeds.positions[rows][:, None], seeds.positions[columns][None, :]
    a = library.xp.where(row == column, seeds.diagonal, noise)
    return a if upper is None else a * library.to_float(row <= column if upper else row >= column)


def _every(step: int, count: int) -> slice:
    step = max(step, 1)
    return slice((count - 1) % step, count, step)


def _lines(count: int) -> slice:
    return _every(min(count // 64, 61), count)  # odd, to meet all positions in a tile


def _relative(got: Floats, want: Floats, weights: Floats | float = 1.0) -> float:
    top, bottom = (np.sqrt((weights * x * x).sum((-2, -1))) for x in (got - want, want))
    return float(np.max(top / bottom))


class Checked(ABC):
    """What the timer needs: seeds for the operands, and the residual of samples of a result."""

    seeds: Sequence[Array]
    result_bytes = 0
    takes_factor = False  # if so, the operands depend on the triangle
    wrong = 1e-5  # a residual that no float32 method reaches on these inputs

    @abstractmethod
    def check(self, samples: list[NDArray[Any]], upper: bool) -> float: ...


class Problem(Checked):
    seeds: Seeds
    second_bound: float | None = None  # of the entries of a second, n x COLUMNS operand

    def __init__(self, case: Case, order: int | None = None) -> None:
        self.case, self.order = case, order or case.n
        self.options: dict[str, int] = {}
        self.result_columns = self.order
        generator = np.random.default_rng(0)

        def draw(*shape: int) -> NDArray[np.int32]:
            return np.asarray(generator.integers(-(2**31), 2**31, shape, np.int32) | 1)

        self.seeds = Seeds(
            draw(*case.batch_shape, self.order),
            draw(*case.batch_shape, case.n),
            draw(case.columns),
            np.arange(self.order, dtype=np.int32),
            np.full(1, 2, np.float32),
        )
        self.lines = _lines(self.order)
        self.matrices = _every(case.batch // max(2, 2048 // case.n), case.batch)
        self.sampled = self.seeds._replace(
            matrix=self.seeds.matrix.reshape(case.batch, -1)[self.matrices],
            rows=self.seeds.rows.reshape(case.batch, -1)[self.matrices],
        )

    def steps(self, library: Library, method: Method) -> Steps:
        self.result_bytes = 4 * self.case.batch * self.order * self.result_columns

        def build(*seeds: Array) -> tuple[Array, ...]:
            return self.build(library, Seeds(*seeds), method.upper)

        def take(result: Array) -> tuple[Array, ...]:
            # The product is a copy, which lets the result go.
            return tuple(part * 1 for part in self.take(method.tidy(result), method.upper))

        call = partial(method.function, **self.options) if self.options else method.function
        return library.compile(Steps(build, call, take), self.seeds)

    def check(self, samples: list[NDArray[Any]], upper: bool) -> float:
        if samples[0].dtype != np.float32:
            raise TypeError(f"the result is {samples[0].dtype}")
        return self.residual([sample.astype(np.float64) for sample in samples], upper)

    def build(self, library: Library, seeds: Seeds, upper: bool) -> tuple[Array, ...]:
        if self.takes_factor:
            a = library.as_factor(_block(library, seeds, upper=upper))
        else:
            a = _block(library, seeds)
        if self.second_bound is None:
            return (a,)
        return a, _noise(library, seeds.rows, seeds.columns, self.second_bound)

    @abstractmethod
    def take(self, result: Array, upper: bool) -> tuple[Array, ...]:
        """The parts of `result` that `residual` needs."""

    @abstractmethod
    def residual(self, samples: list[Floats], upper: bool) -> float: ...

    def sampled_matrices(self, x: Array) -> Array:
        return x[self.matrices] if self.case.batch_shape else x[None]

    def block(self, rows: Any = ALL, columns: Any = ALL, upper: bool | None = None) -> Floats:
        return np.asarray(_block(HOST, self.sampled, rows, columns, upper), np.float64)

    def second(self, rows: slice = ALL, columns: slice = ALL) -> Floats:
        seeds = self.sampled.rows[:, rows], self.sampled.columns[columns]
        return np.asarray(_noise(HOST, *seeds, self.second_bound or 1), np.float64)


class Factor(Problem):
    """The result factors a known matrix: compare them where sampled rows and columns cross."""

    def take(self, result: Array, upper: bool) -> tuple[Array, ...]:
        x = self.sampled_matrices(result)
        return ((x.swapaxes(-1, -2) if upper else x)[:, self.lines],)

    def residual(self, samples: list[Floats], upper: bool) -> float:
        rows, count = samples[0], samples[0].shape[-2]
        # An entry off the diagonal stands for more of the whole matrix than one on it.
        weights = np.where(np.eye(count, dtype=bool), 1.0, (self.order - 1) / max(count - 1, 1))
        return _relative(rows @ rows.mT, self.crossings, weights)

    @cached_property
    def crossings(self) -> Floats:
        return self.block(self.lines, self.lines)


class Update(Factor):
    takes_factor = True

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.sign = -1 if case.operation == "downdate" else 1
        # V V^T is about as large as L L^T, or else small enough to take off it.
        self.second_bound = case.n**-0.25 if self.sign > 0 else max(case.n, case.columns) ** -0.5
        if case.operation == "large_update":
            self.second_bound = 3**0.5  # a variance of one

    @cached_property
    def crossings(self) -> Floats:
        old, v = self.block(self.lines, upper=False), self.second(self.lines)
        return old @ old.mT + self.sign * v @ v.mT


class Append(Factor):
    """The operands are the three blocks of one larger matrix."""

    takes_factor = True

    def __init__(self, case: Case) -> None:
        super().__init__(case, order=case.n + case.columns)
        self.old, self.new = slice(case.n), slice(case.n, None)

    def build(self, library: Library, seeds: Seeds, upper: bool) -> tuple[Array, ...]:
        return (
            library.as_factor(_block(library, seeds, self.old, self.old, upper)),
            _block(library, seeds, self.old, self.new),
            _block(library, seeds, self.new, self.new),
        )

    @cached_property
    def crossings(self) -> Floats:
        rows = self.block(self.lines, self.old, upper=False)
        is_old = self.seeds.positions[self.lines] < self.case.n
        return np.where(
            np.outer(is_old, is_old), rows @ rows.mT, self.block(self.lines, self.lines)
        )


class Triangularize(Factor):
    def build(self, library: Library, seeds: Seeds, upper: bool) -> tuple[Array, ...]:
        return (_noise(library, seeds.rows, seeds.columns, 1),)

    def residual(self, samples: list[Floats], upper: bool) -> float:
        above = np.arange(samples[0].shape[-1]) > self.seeds.positions[self.lines, None]
        if (samples[0] * above).any():  # the input itself would pass the rest
            raise ArithmeticError("the result is not triangular")
        return super().residual(samples, upper)

    @cached_property
    def crossings(self) -> Floats:
        m = self.second(self.lines)
        return m @ m.mT


class Pivoted(Problem):
    """At any rank, F F^T equals A in the pivots' columns."""

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        self.options["rank"] = self.result_columns = min(case.n, case.columns)

    def take(self, result: Array, upper: bool) -> tuple[Array, ...]:
        return tuple(map(self.sampled_matrices, result))

    def residual(self, samples: list[Floats], upper: bool) -> float:
        errors = []
        for i, (factor, order) in enumerate(zip(*samples, strict=True)):
            if len(set(order[order >= 0])) != self.result_columns:
                raise ArithmeticError(f"there are not {self.result_columns} different pivots")
            pivots = order[_lines(len(order))].astype(int)
            rows = np.union1d(pivots, self.seeds.positions[self.lines])
            errors.append(_relative(factor[rows] @ factor[pivots].T, self.block(rows, pivots)[i]))
        return float(np.max(errors))


class Logdet(Problem):
    takes_factor = True

    def take(self, result: Array, upper: bool) -> tuple[Array, ...]:
        return (self.sampled_matrices(result),)

    def residual(self, samples: list[Floats], upper: bool) -> float:
        want = 2 * self.case.n * np.log(float(self.seeds.diagonal[0]))
        return float(np.max(np.abs(samples[0] / want - 1)))


class Solve(Problem):
    """The result X has M X = B: compare those on sampled rows, for sampled columns of X."""

    takes_factor = True

    def __init__(self, case: Case) -> None:
        super().__init__(case)
        if case.operation in ("solve_triangular", "cholesky_solve"):
            self.second_bound, self.result_columns = 1, case.columns
        self.columns = _lines(self.result_columns)

    def take(self, result: Array, upper: bool) -> tuple[Array, ...]:
        return (self.sampled_matrices(result)[:, :, self.columns],)

    def residual(self, samples: list[Floats], upper: bool) -> float:
        return _relative(self.matrix_rows(upper) @ samples[0], self.right_hand_sides)

    def matrix_rows(self, upper: bool) -> Floats:
        return self._upper_rows if upper else self._lower_rows

    @cached_property
    def _lower_rows(self) -> Floats:
        return self.block(self.lines, upper=False)

    @cached_property
    def _upper_rows(self) -> Floats:
        return self.block(self.lines, upper=True)

    @cached_property
    def right_hand_sides(self) -> Floats:
        if self.second_bound:
            return self.second(self.lines, self.columns)
        return np.eye(len(self.seeds.positions[self.lines]))


class SolveTwice(Solve):
    """M is L L^T."""

    def matrix_rows(self, upper: bool) -> Floats:
        return self._product_rows

    @cached_property
    def _product_rows(self) -> Floats:
        parts = [
            self._lower_rows[..., :end] @ self.block(slice(end - STRIP, end), slice(end), False).mT
            for end in range(STRIP, self.case.n + STRIP, STRIP)
        ]
        return np.concatenate(parts, -1)


class Likelihood(Solve):
    """The gradient G is (A^-1 - z z^T) / 2, where A z = y, so A G is (I - y z^T) / 2."""

    takes_factor = False
    second_bound = 1

    def take(self, result: Array, upper: bool) -> tuple[Array, ...]:
        return super().take(result[1], upper)

    def matrix_rows(self, upper: bool) -> Floats:
        return self._matrix[:, self.lines]

    @cached_property
    def _matrix(self) -> Floats:
        a = np.empty((*self.sampled.matrix.shape, self.case.n))
        for start in range(0, self.case.n, STRIP):
            a[:, start : start + STRIP] = self.block(slice(start, start + STRIP))
        return a

    @cached_property
    def right_hand_sides(self) -> Floats:
        y = self.second()
        pairs = zip(self._matrix, y, strict=True)
        z = np.stack([scipy.sparse.linalg.cg(a, b, rtol=1e-10)[0] for a, b in pairs])
        outer = y[:, self.lines] * z[:, None, self.lines]
        return np.asarray((np.eye(outer.shape[-1]) - outer) / 2)


class SolveGradient(Problem):
    """With X = L^-1 B, the gradient is the lower triangle of -L^-T X X^T."""

    takes_factor = True
    second_bound = 1

    def take(self, result: Array, upper: bool) -> tuple[Array, ...]:
        return (self.sampled_matrices(result),)

    def residual(self, samples: list[Floats], upper: bool) -> float:
        return _relative(samples[0], self._gradient)

    @cached_property
    def _gradient(self) -> Floats:
        inverse, b = np.linalg.inv(self.block(upper=False)), self.second()
        return -np.tril(inverse.mT @ inverse @ (b @ b.mT) @ inverse.mT)


class Whole(Problem):
    """Any other operation: the table's own inputs, and its reference for some of the matrices."""

    takes_factor = True

    @cached_property
    def inputs(self) -> list[NDArray[Any]]:
        return self.case.form().inputs(self.case.n, self.case.batch_shape)

    def build(self, library: Library, seeds: Seeds, upper: bool) -> tuple[Array, ...]:
        kinds = self.case.form().kinds
        flips = [upper and kind.read != "all" for kind in kinds]
        return tuple(
            library.upload(np.ascontiguousarray(x.mT if flip else x))
            for x, flip in zip(self.inputs, flips, strict=True)
        )

    def take(self, result: Array, upper: bool) -> tuple[Array, ...]:
        return (self.sampled_matrices(result),)

    def residual(self, samples: list[Floats], upper: bool) -> float:
        form = self.case.form(upper)
        pairs = zip(form.kinds, map(self.sampled_matrices, self.inputs), strict=True)
        want = form.reference(*(x.mT if upper and kind.read != "all" else x for kind, x in pairs))
        return _relative(*(x.reshape(len(x), 1, -1) for x in (samples[0], want)))


# The operations whose inputs and checks scale to any size.
PROBLEMS: dict[str, type[Problem]] = {
    "cholesky": Factor,
    "solve_triangular": Solve,
    "cholesky_solve": SolveTwice,
    "tri_inv": Solve,
    "cholesky_inv": SolveTwice,
    "likelihood": Likelihood,
    "gaussian_logpdf": Likelihood,
    "solve_gradient": SolveGradient,
    "cholesky_jitter": Factor,
    "cholesky_logdet": Logdet,
    "cholesky_update": Update,
    "large_update": Update,
    "downdate": Update,
    "cholesky_append": Append,
    "triangularize": Triangularize,
    "pivoted_cholesky": Pivoted,
}
