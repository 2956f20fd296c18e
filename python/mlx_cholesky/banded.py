"""Long series: banded and block-tridiagonal matrices, in time and memory linear in the length."""

import mlx.core as mx

from . import _ext
from .linalg import StreamOrDevice

__all__ = ["Factor", "cholesky", "cholesky_blocks", "qr"]


class Factor(list[mx.array]):
    """A batch of factored positive definite matrices ``A``, from one of this module's functions.

    The methods run on the stream that the factor was made on, and have derivatives in the arrays
    that it was made from. All results of a matrix that failed are NaN.

    It is a list so that ``mx.eval(factor)`` evaluates it. What the list holds is private. A
    transformed function may make a factor or use one from outside, but not take or return one.
    """

    def __init__(self, factor: _ext.BandedFactor) -> None:
        super().__init__([factor.values()])
        self._factor = factor

    def __repr__(self) -> str:
        return f"<banded.Factor of {self[0].dtype}, with batch shape {self[0].shape[:-2]}>"

    def solve(self, b: mx.array) -> mx.array:
        """Solve ``A @ x == b``.

        Args:
            b: One vector of shape ``(n,)``, or matrices of shape ``(..., n, k)`` whose batch axes
                broadcast against the factor's. For a batch of vectors, pass ``b[..., None]``.

        Returns:
            ``x``, of shape ``(..., n)`` for a vector and ``(..., n, k)`` otherwise.
        """
        return self._factor.solve(b)

    def lstsq(self, b: mx.array) -> mx.array:
        """Find the ``x`` that minimizes the norm of ``M @ x - b``. Only for a factor from ``qr``.

        Args:
            b: As for :meth:`solve`, but with a row for each of the ``T * r`` rows of ``M``.
        """
        return self._factor.lstsq(b)

    def logdet(self) -> mx.array:
        """The logarithm of the determinant of ``A``, with the batch's shape."""
        return self._factor.logdet()

    def inverse_blocks(self) -> tuple[mx.array, mx.array]:
        """The blocks of the inverse of ``A`` on its diagonal, and those just below it.

        If ``A`` is a precision, they are each step's covariance, and its covariance with the step
        before it.

        Returns:
            Arrays of shape ``(..., T, m, m)`` and ``(..., T - 1, m, m)``. ``m`` is 1 for
            :func:`cholesky`, and ``step`` for :func:`qr`.
        """
        return self._factor.inverse_blocks()


def cholesky(bands: mx.array, upper: bool = False, *, stream: StreamOrDevice = None) -> Factor:
    """Factor symmetric positive definite matrices, stored as for ``scipy.linalg.solveh_banded``.

    Args:
        bands: The diagonal and ``w`` bands, of shape ``(..., w + 1, n)``. ``bands[..., d, j]`` is
            ``A[j + d, j]``. Entries outside the matrix are not read.
        upper: Whether ``bands[..., w - d, j]`` is ``A[j - d, j]`` instead, as is SciPy's default.
        stream: Where to run. Defaults to the default device's stream.

    Example:
        >>> bands = mx.array([[4.0, 5.0, 5.0], [2.0, 2.0, 0.0]])
        >>> cholesky(bands).solve(mx.array([6.0, 9.0, 7.0])).tolist()
        [1.0, 1.0, 1.0]
    """
    return Factor(_ext.banded_cholesky(bands, upper, stream))


def cholesky_blocks(
    diagonal: mx.array, below: mx.array, *, stream: StreamOrDevice = None
) -> Factor:
    """Factor symmetric positive definite matrices that are block tridiagonal.

    Args:
        diagonal: The blocks ``A[t, t]``, of shape ``(..., T, m, m)``. The lower triangle is read.
        below: The blocks ``A[t + 1, t]``, of shape ``(..., T - 1, m, m)``. The batch axes of both
            broadcast.
        stream: Where to run. Defaults to the default device's stream.
    """
    return Factor(_ext.banded_cholesky_blocks(diagonal, below, stream))


def qr(rows: mx.array, step: int = 1, *, stream: StreamOrDevice = None) -> Factor:
    """Factor ``A = M.T @ M`` from the rows of a banded ``M``, without forming that product.

    This keeps the digits that the normal equations lose. A matrix fails where a pivot is at most 32
    times epsilon times its column's norm.

    Args:
        rows: Of shape ``(..., T, r, width)``. ``rows[..., t, :, :]`` is ``r`` rows of ``M``, from
            column ``t * step`` on. ``M`` has ``T * step`` columns, and entries beyond are not read.
        step: The variables for each step of the series. At most ``r``, and at most ``width``.
        stream: Where to run. Defaults to the default device's stream.
    """
    return Factor(_ext.banded_qr(rows, step, stream))
