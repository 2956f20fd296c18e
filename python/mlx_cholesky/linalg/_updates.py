"""New factors from old ones, and from other square roots."""

import mlx.core as mx

from .. import _ext
from ._arguments import StreamOrDevice


def cholesky_update(
    L: mx.array,
    v: mx.array,
    *,
    downdate: bool = False,
    upper: bool = False,
    stream: StreamOrDevice = None,
) -> mx.array:
    """Find the factor of ``A + v @ v.T`` from that of ``A``, in ``O(k * n**2)``.

    The sum is never formed, so the result is accurate where factoring it would not be.

    Args:
        L: Factors of shape ``(..., n, n)``. In an update they may be singular, or zero.
        v: One vector of shape ``(n,)``, or matrices of shape ``(..., n, k)`` whose batch axes
            broadcast against those of ``L``.
        downdate: Subtract instead. A difference that is not positive definite gives a triangle of
            NaN.
        upper: Whether the factors, old and new, are upper triangular. ``v`` is the same.
        stream: Where to run. Defaults to the default device's stream.

    Example:
        >>> round(cholesky_update(mx.array([[3.0]]), mx.array([4.0])).item(), 5)
        5.0
    """
    return _ext.cholesky_update(L, v, downdate, upper, stream)


def triangularize(m: mx.array, *, stream: StreamOrDevice = None) -> mx.array:
    """Find the lower triangular ``L`` with ``L @ L.T == m @ m.T``, without forming that product.

    This is the step of a square-root filter: ``L.T`` is the ``R`` of a QR factorization of ``m.T``.

    Args:
        m: Matrices of shape ``(..., n, k)``, of any rank. Derivatives are NaN if a row that is
            not zero depends on those above it, before ``k`` of them are independent.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        Factors of shape ``(..., n, n)``, with no negative diagonal entry.

    Example:
        >>> round(triangularize(mx.array([[3.0, -4.0]])).item(), 5)
        5.0
    """
    return _ext.triangularize(m, stream)


def cholesky_append(
    L: mx.array, b: mx.array, c: mx.array, *, upper: bool = False, stream: StreamOrDevice = None
) -> mx.array:
    """Find the factor of ``[[A, b], [b.T, c]]`` from that of ``A``.

    A grown matrix that fails, as in :func:`cholesky`, gives a whole triangle of NaN.

    Args:
        L: Factors of shape ``(..., n, n)``.
        b: The new columns, of shape ``(..., n, m)``.
        c: The new corner, of shape ``(..., m, m)``. The batch axes of all three broadcast.
        upper: Whether the factors are upper triangular, and that triangle of ``c`` is read. ``b``
            is the same.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        Factors of shape ``(..., n + m, n + m)``.

    Example:
        >>> cholesky_append(mx.array([[2.0]]), mx.array([[2.0]]), mx.array([[5.0]])).tolist()
        [[2.0, 0.0], [1.0, 2.0]]
    """
    return _ext.cholesky_append(L, b, c, upper, stream)


def cholesky_delete(
    L: mx.array, index: int, *, upper: bool = False, stream: StreamOrDevice = None
) -> mx.array:
    """Find the factor of ``A`` without one row and column, from that of ``A``, in ``O(n**2)``.

    Args:
        L: Factors of shape ``(..., n, n)``.
        index: The row and column to take out. A negative one counts from the end.
        upper: Whether the factors, old and new, are upper triangular.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        Factors of shape ``(..., n - 1, n - 1)``.

    Example:
        >>> round(cholesky_delete(mx.array([[1.0, 0.0], [3.0, 4.0]]), 0).item(), 5)
        5.0
    """
    return _ext.cholesky_delete(L, index, upper, stream)
