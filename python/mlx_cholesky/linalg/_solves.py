"""Solves, inverses and least squares."""

import mlx.core as mx

from .. import _ext
from ._arguments import StreamOrDevice, array_or_float


def solve_triangular(
    a: mx.array,
    b: mx.array,
    *,
    upper: bool = False,
    unit_diagonal: bool = False,
    stream: StreamOrDevice = None,
) -> mx.array:
    """Solve ``a @ x == b`` by substitution. Replaces ``mx.linalg.solve_triangular``.

    A singular matrix gives non-finite values in its own solution, and no exception.

    Args:
        a: Triangular matrices of shape ``(..., n, n)``.
        b: One vector of shape ``(n,)``, or matrices of shape ``(..., n, k)`` whose batch axes
            broadcast against those of ``a``. For a batch of vectors, pass ``b[..., None]``.
        upper: Whether ``a`` is upper triangular.
        unit_diagonal: Take the diagonal to be ones. It is not read, and its gradient is zero.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        ``x``, of shape ``(..., n)`` for a vector and ``(..., n, k)`` otherwise.
    """
    return _ext.solve_triangular(a, b, upper, unit_diagonal, stream)


def cholesky_solve(
    L: mx.array, b: mx.array, *, upper: bool = False, stream: StreamOrDevice = None
) -> mx.array:
    """Solve ``A @ x == b``, given the Cholesky factor of ``A``.

    Args:
        L: Factors of shape ``(..., n, n)``, as :func:`cholesky` returns them.
        b: Right-hand sides, as for :func:`solve_triangular`.
        upper: Whether the factors are upper triangular.
        stream: Where to run. Defaults to the default device's stream.

    Example:
        >>> L = mx.array([[2.0, 0.0], [1.0, 2.0]])
        >>> cholesky_solve(L, mx.array([6.0, 7.0])).tolist()
        [1.0, 1.0]
    """
    return _ext.cholesky_solve(L, b, upper, stream)


def solve_spd(
    a: mx.array, b: mx.array, *, upper: bool = False, stream: StreamOrDevice = None
) -> mx.array:
    """Solve ``a @ x == b``, for symmetric positive definite matrices. Any other gives NaN.

    The derivatives reuse the factor, and cost ``O(n**2)`` for each column of ``b``.

    Args:
        a: Matrices of shape ``(..., n, n)``.
        b: Right-hand sides, as for :func:`solve_triangular`.
        upper: Read the upper triangle.
        stream: Where to run. Defaults to the default device's stream.

    Example:
        >>> solve_spd(mx.array([[4.0, 2.0], [2.0, 5.0]]), mx.array([6.0, 7.0])).tolist()
        [1.0, 1.0]
    """
    return _ext.solve_spd(a, b, upper, stream)


def lstsq(
    a: mx.array, b: mx.array, *, ridge: float | mx.array = 0.0, stream: StreamOrDevice = None
) -> mx.array:
    """Find the ``x`` that minimizes ``|a @ x - b|**2 + ridge * |x|**2``.

    If several do, as for a wide ``a`` with no ridge, it is the shortest. The value and its
    derivatives are as accurate as a QR solve's, whatever the units. A tall ``a``'s columns, or a
    wide one's rows, give NaN if they are dependent to within rounding, despite the ridge.

    Args:
        a: Matrices of shape ``(..., m, n)``.
        b: One vector of shape ``(m,)``, or matrices of shape ``(..., m, k)`` whose batch axes
            broadcast against those of ``a``.
        ridge: A number, or an array that broadcasts against the batch axes. It has a gradient.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        ``x``, of shape ``(..., n)`` for a vector and ``(..., n, k)`` otherwise.

    Example:
        >>> round(lstsq(mx.ones((3, 1)), mx.array([1.0, 2.0, 6.0])).item(), 5)
        3.0
    """
    return _ext.lstsq(a, b, array_or_float(ridge), stream)


def tri_inv(a: mx.array, upper: bool = False, *, stream: StreamOrDevice = None) -> mx.array:
    """Invert triangular matrices. Replaces ``mx.linalg.tri_inv``.

    A singular matrix gives non-finite values in its own inverse, and no exception. To apply an
    inverse, :func:`solve_triangular` is faster and more accurate.

    Args:
        a: Triangular matrices of shape ``(..., n, n)``.
        upper: Whether ``a`` is upper triangular.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        The inverses, with zeros in the other triangle.
    """
    return _ext.tri_inv(a, upper, stream)


def cholesky_inv(a: mx.array, upper: bool = False, *, stream: StreamOrDevice = None) -> mx.array:
    """Invert matrices, given their Cholesky factors. Replaces ``mx.linalg.cholesky_inv``.

    Args:
        a: Factors of shape ``(..., n, n)``, as :func:`cholesky` returns them.
        upper: Whether the factors are upper triangular.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        The inverse of ``a @ a.T``, or of ``a.T @ a`` with ``upper``. It is exactly symmetric.
    """
    return _ext.cholesky_inv(a, upper, stream)


def inv_spd(a: mx.array, *, upper: bool = False, stream: StreamOrDevice = None) -> mx.array:
    """Invert symmetric positive definite matrices. Any other gives NaN.

    Args:
        a: Matrices of shape ``(..., n, n)``.
        upper: Read the upper triangle.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        The inverses, which are exactly symmetric.
    """
    return _ext.inv_spd(a, upper, stream)
