"""Put this package's functions in the place of ``mx.linalg``'s, for code that nobody will edit."""

import threading
from dataclasses import dataclass

import mlx.core as mx
import numpy as np

from . import _build, linalg
from .linalg import StreamOrDevice

NAMES = ("cholesky", "cholesky_inv", "solve_triangular", "tri_inv")


def _has_gpu() -> bool:
    return _build.BACKEND in ("metal", "cuda") and mx.is_available(mx.gpu)


@dataclass(frozen=True)
class _Replacements:
    """The functions that a patch installs, with MLX's signatures."""

    keep_stream: bool
    check_errors: bool

    def cholesky(
        self, a: mx.array, upper: bool = False, *, stream: StreamOrDevice = None
    ) -> mx.array:
        stream = self._place(stream, a)
        if self.check_errors:
            return linalg.cholesky_ex(a, upper, check_errors=True, stream=stream)[0]
        return linalg.cholesky(a, upper, stream=stream)

    def cholesky_inv(
        self, a: mx.array, upper: bool = False, *, stream: StreamOrDevice = None
    ) -> mx.array:
        stream = self._place(stream, a)
        inverse = linalg.cholesky_inv(a, upper, stream=stream)
        self._check_diagonal("cholesky_inv", a, stream)
        return inverse

    def solve_triangular(
        self, a: mx.array, b: mx.array, *, upper: bool = False, stream: StreamOrDevice = None
    ) -> mx.array:
        stream = self._place(stream, a, b)
        x = linalg.solve_triangular(a, b, upper=upper, stream=stream)
        self._check_diagonal("solve_triangular", a, stream)
        return x

    def tri_inv(
        self, a: mx.array, upper: bool = False, *, stream: StreamOrDevice = None
    ) -> mx.array:
        stream = self._place(stream, a)
        inverse = linalg.tri_inv(a, upper, stream=stream)
        self._check_diagonal("tri_inv", a, stream)
        return inverse

    def _place(self, stream: StreamOrDevice, *operands: mx.array) -> StreamOrDevice:
        """Move work off the CPU, where MLX makes its callers put it, if the GPU can take it."""
        if self.keep_stream or not _has_gpu():
            return stream
        # What is not an array is left for the operation to refuse.
        if any(not isinstance(x, mx.array) or x.dtype == mx.float64 for x in operands):
            return stream
        return mx.gpu if linalg.backend(stream) == "cpu" else stream

    def _check_diagonal(self, operation: str, a: mx.array, stream: StreamOrDevice) -> None:
        """MLX raises for a singular triangle, where our functions give non-finite values."""
        if not self.check_errors or a.size == 0:
            return
        diagonal = mx.diagonal(mx.stop_gradient(a, stream=stream), 0, -2, -1, stream=stream)
        mx.eval(diagonal)  # an exception cannot pass through NumPy's conversion
        for *index, row in np.argwhere(np.array(diagonal) == 0)[:1].tolist():
            place = index[0] if len(index) == 1 else tuple(index)
            raise np.linalg.LinAlgError(
                f"[linalg::{operation}] {f'Matrix {place}' if index else 'The matrix'} is "
                f"singular: diagonal entry {row + 1}, counted from one, is zero."
            )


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


def patch(*, keep_stream: bool = False, check_errors: bool = False) -> Patch:
    """Replace ``mx.linalg``'s ``cholesky``, ``cholesky_inv``, ``solve_triangular``, ``tri_inv``.

    The patch takes effect at once, for the whole process. As a context manager it is undone on
    exit, and it nests. A function that was imported by name before the patch is not replaced.

    Args:
        keep_stream: Run on the stream that the caller names. By default float32 goes to the GPU
            where there is one, since MLX makes its callers name the CPU. float64 never moves.
        check_errors: Raise ``numpy.linalg.LinAlgError`` for a matrix that is not positive definite,
            or a triangle with a zero on its diagonal. Each call then evaluates, which
            ``mx.compile`` and ``mx.vmap`` do not allow.

    Example:
        >>> with patch():
        ...     mx.linalg.cholesky(mx.array([[-1.0]]), stream=mx.cpu).item()
        nan
    """
    return Patch(_Replacements(keep_stream, check_errors))
