"""Put this package's functions in the place of ``mx.linalg``'s, for code that nobody will edit."""

import math
import threading
from collections.abc import Callable
from dataclasses import dataclass
from itertools import zip_longest

import mlx.core as mx
import numpy as np

from . import _build, _ext, linalg
from .linalg import StreamOrDevice
from .linalg._failures import evaluated, first_failure

NAMES = ("cholesky", "cholesky_inv", "solve_triangular", "tri_inv")


# The fewest multiply-adds that are worth moving to each backend's GPU. For Metal, that is the
# factor of a lone matrix of 1536 rows, about where published times of Accelerate and of other Metal
# kernels cross.
LEAST_GPU_WORK = {"metal": 1536**3 // 6, "cuda": 256**3 // 6}


class FactorizationError(np.linalg.LinAlgError, RuntimeError):
    """NumPy's exception for a matrix that fails, and MLX's."""


def _failure(operation: str, fault: str) -> FactorizationError:
    return FactorizationError(
        f"[linalg::{operation}] {fault} To get NaN instead, pass check_errors=False to patch(), or "
        "--no-check-errors to the runner."
    )


def _semidefinite_factor(a: mx.array, upper: bool, stream: StreamOrDevice) -> mx.array:
    factor, info = linalg.cholesky_ex(a, upper, stream=stream)
    if (pivots := evaluated(info)) is not None and not pivots.any():
        return factor
    factor, info = _ext.cholesky_retry(a, factor, info, upper, stream, mx.cpu)
    if pivots is not None and (pivots := evaluated(info)) is not None and pivots.any():
        matrix, pivot = first_failure(pivots)
        fault = f"is not positive semi-definite: it fails at pivot {pivot}, counted from one."
        raise _failure("cholesky", f"{matrix} {fault}")
    return factor


def _has_gpu() -> bool:
    return _build.BACKEND in LEAST_GPU_WORK and mx.is_available(mx.gpu)


def _is_matrices(a: object) -> bool:
    """Anything else is left for the operation to refuse."""
    return (
        isinstance(a, mx.array)
        and a.dtype in (mx.float32, mx.float64)
        and a.ndim >= 2
        and a.shape[-1] == a.shape[-2]
    )


def _solve_work(a: mx.array, b: mx.array) -> float:
    batches = zip_longest(a.shape[-3::-1], b.shape[-3::-1], fillvalue=1)
    columns = b.shape[-1] if b.ndim > 1 else 1
    return math.prod(map(max, batches)) * a.shape[-1] ** 2 * columns / 2


@dataclass(frozen=True)
class _Replacements:
    """The functions that a patch installs, with MLX's signatures."""

    keep_stream: bool
    check_errors: bool | None

    def cholesky(
        self, a: mx.array, upper: bool = False, *, stream: StreamOrDevice = None
    ) -> mx.array:
        stream = self._place(stream, lambda: a.size * a.shape[-1] / 6, a)
        if self.check_errors is None:
            return _semidefinite_factor(a, upper, stream)
        if self.check_errors:
            return linalg.cholesky_ex(a, upper, check_errors=True, stream=stream)[0]
        return linalg.cholesky(a, upper, stream=stream)

    def cholesky_inv(
        self, a: mx.array, upper: bool = False, *, stream: StreamOrDevice = None
    ) -> mx.array:
        stream = self._place(stream, lambda: a.size * a.shape[-1] / 3, a)
        return self._checked(
            "cholesky_inv", a, linalg.cholesky_inv(a, upper, stream=stream), stream
        )

    def solve_triangular(
        self, a: mx.array, b: mx.array, *, upper: bool = False, stream: StreamOrDevice = None
    ) -> mx.array:
        stream = self._place(stream, lambda: _solve_work(a, b), a, b)
        x = linalg.solve_triangular(a, b, upper=upper, stream=stream)
        return self._checked("solve_triangular", a, x, stream)

    def tri_inv(
        self, a: mx.array, upper: bool = False, *, stream: StreamOrDevice = None
    ) -> mx.array:
        stream = self._place(stream, lambda: a.size * a.shape[-1] / 6, a)
        return self._checked("tri_inv", a, linalg.tri_inv(a, upper, stream=stream), stream)

    def _place(
        self, stream: StreamOrDevice, work: Callable[[], float], *operands: mx.array
    ) -> StreamOrDevice:
        """Move large work off the CPU, where MLX makes its callers put it."""
        if self.keep_stream or not _has_gpu() or not _is_matrices(operands[0]):
            return stream
        if any(not isinstance(x, mx.array) or x.dtype == mx.float64 for x in operands):
            return stream
        moves = work() >= LEAST_GPU_WORK[_build.BACKEND] and linalg.backend(stream) == "cpu"
        return mx.gpu if moves else stream

    def _checked(self, name: str, a: mx.array, result: mx.array, s: StreamOrDevice) -> mx.array:
        """MLX raises for a singular triangle, where our functions give non-finite values."""
        if self.check_errors is False or a.size == 0:
            return result
        diagonal = evaluated(mx.diagonal(a, 0, -2, -1, stream=s), required=bool(self.check_errors))
        if diagonal is None or diagonal.all():
            return result
        zeros = diagonal == 0
        matrix, pivot = first_failure(zeros.any(-1) * (zeros.argmax(-1) + 1))
        raise _failure(name, f"{matrix} is singular: pivot {pivot}, counted from one, is zero.")


class Patch:
    """What :func:`patch` returns: a context manager that undoes the patch on exit."""

    def __init__(self, replacements: _Replacements) -> None:
        self._functions = {name: getattr(replacements, name) for name in NAMES}
        self._covered: dict[str, object] = {}
        self.__enter__()

    def __enter__(self) -> None:
        with _lock:
            if self not in _active:
                self._covered = {name: getattr(mx.linalg, name) for name in NAMES}
                _active.append(self)
                vars(mx.linalg).update(self._functions)

    def __exit__(self, *exception: object) -> None:
        with _lock:
            if self not in _active:
                return
            position = _active.index(self)
            del _active[position]
            # Threads and generators can leave out of order. The later patch then stays in force.
            if position < len(_active):
                _active[position]._covered = self._covered
            else:
                vars(mx.linalg).update(self._covered)


_active: list[Patch] = []  # oldest first
_lock = threading.Lock()


def patch(*, keep_stream: bool = False, check_errors: bool | None = None) -> Patch:
    """Replace ``mx.linalg``'s ``cholesky``, ``cholesky_inv``, ``solve_triangular``, ``tri_inv``.

    The patch takes effect at once, for the whole process. As a context manager it is undone on
    exit, and it nests. A function that was imported by name before the patch is not replaced.

    Args:
        keep_stream: Run on the stream that the caller names. By default large float32 work goes to
            the GPU where there is one, since MLX makes its callers name the CPU.
        check_errors: By default, a semi-definite matrix gets a valid factor. An indefinite one, or
            a triangle with a zero on its diagonal, raises at the call, with an exception that is
            both a ``numpy.linalg.LinAlgError`` and a ``RuntimeError``. Under ``mx.compile`` and
            ``mx.vmap``, where nothing can be evaluated, its result is not finite. ``True`` raises
            for any matrix that is not positive definite, and refuses those two. ``False`` gives
            NaN, and keeps the calls lazy.

    Example:
        >>> with patch():
        ...     mx.linalg.cholesky(mx.ones((2, 2)), stream=mx.cpu).tolist()
        [[1.0, 0.0], [1.0, 0.0]]
    """
    return Patch(_Replacements(keep_stream, check_errors))
