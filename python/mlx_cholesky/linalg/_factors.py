"""Factorizations."""

import mlx.core as mx
import numpy as np

from .. import _ext
from ._arguments import StreamOrDevice, array_or_float
from ._failures import evaluated, first_failure


def cholesky(a: mx.array, upper: bool = False, *, stream: StreamOrDevice = None) -> mx.array:
    """Factor symmetric positive definite matrices. Replaces ``mx.linalg.cholesky``.

    A matrix that is not positive definite gives a triangle of NaN, and no exception:
    :func:`cholesky_ex` says which matrix failed, and where. The gradient is symmetric.

    Args:
        a: Matrices of shape ``(..., n, n)``.
        upper: Read the upper triangle and return ``U``, with ``U.T @ U == a``. By default, read the
            lower triangle and return ``L``, with ``L @ L.T == a``.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        The factors, shaped like ``a``, with zeros in the other triangle.

    Example:
        >>> cholesky(mx.array([[4.0, 2.0], [2.0, 5.0]])).tolist()
        [[2.0, 0.0], [1.0, 2.0]]
    """
    return _ext.cholesky(a, upper, stream)


def cholesky_ex(
    a: mx.array, upper: bool = False, *, check_errors: bool = False, stream: StreamOrDevice = None
) -> tuple[mx.array, mx.array]:
    """Factor like :func:`cholesky`, and report each matrix's outcome.

    Args:
        a: Matrices of shape ``(..., n, n)``.
        upper: Read the upper triangle and return ``U``.
        check_errors: Evaluate ``info`` at once, and raise ``numpy.linalg.LinAlgError`` unless all
            of it is zero. Nothing can be evaluated under ``mx.compile`` or ``mx.vmap``.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        ``(factor, info)``. ``info`` is int32 with shape ``a.shape[:-2]``: 0 for success, or else
        the number, from 1, of the first pivot that is not positive and finite. A failed factor is
        NaN, with one exception: a last pivot that is zero to within rounding gives ``info == n``
        and a valid factor whose last diagonal entry is zero.

    Example:
        >>> factor, info = cholesky_ex(mx.array([[1.0, 2.0], [2.0, 1.0]]))
        >>> info.item()
        2
    """
    factor, info = _ext.cholesky_ex(a, upper, stream)
    if check_errors and (pivots := evaluated(info, required=True)) is not None and pivots.any():
        matrix, pivot = first_failure(pivots)
        count = np.count_nonzero(pivots)
        others = f" Of {pivots.size} matrices, {count} failed." if count > 1 else ""
        raise np.linalg.LinAlgError(
            f"[linalg::cholesky] {matrix} is not positive definite: pivot {pivot}, counted from "
            f"one, is not positive and finite.{others}"
        )
    return factor, info


def cholesky_jitter(
    a: mx.array,
    upper: bool = False,
    *,
    jitter: float | mx.array = 1e-6,
    max_tries: int = 4,
    stream: StreamOrDevice = None,
) -> tuple[mx.array, mx.array]:
    """Factor ``a + added * I``, adding to each matrix no more than it needs.

    ``added`` is the first of ``0``, ``jitter``, ``10 * jitter``, ... that leaves every pivot over
    ``eps`` times its diagonal entry. It is chosen during evaluation, so this works under
    ``mx.compile`` and ``mx.vmap``, and it is a constant to derivatives. A matrix that has factored
    is not factored again.

    Args:
        a: Matrices of shape ``(..., n, n)``.
        upper: Read the upper triangle and return ``U``.
        jitter: The first amount to add: a number, or an array that broadcasts to ``a.shape[:-2]``.
            It is absolute, so scale it with the matrix.
        max_tries: How many amounts to try after ``0``, at most 64.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        ``(factor, added)``, where ``added`` has shape ``a.shape[:-2]``. Both are NaN for a matrix
        that no amount helped.

    Example:
        >>> factor, added = cholesky_jitter(mx.stack([mx.eye(2), mx.ones((2, 2))]), jitter=0.5)
        >>> added.tolist()
        [0.0, 0.5]
    """
    return _ext.cholesky_jitter(a, upper, array_or_float(jitter), max_tries, stream)


def pivoted_cholesky(
    a: mx.array,
    max_rank: int | None = None,
    *,
    tol: float | None = None,
    stream: StreamOrDevice = None,
) -> tuple[mx.array, mx.array, mx.array]:
    """Factor positive semi-definite matrices, or approximate them at a lower rank.

    Each pivot is the largest remaining diagonal entry over its tolerance, and the first on a tie.
    Derivatives hold the pivots fixed. A matrix that shows itself to be indefinite, or a non-finite
    entry that is read, gives a factor of NaN.

    Args:
        a: Matrices of shape ``(..., n, n)``, whose lower triangles are read.
        max_rank: The most pivots to take. Defaults to ``n``.
        tol: Stop when no remaining diagonal entry is above this. By default each row has its own,
            ``max(n, 32) * eps * a[i, i]``, and a pivot must also exceed the size of any remaining
            entry that rounding has made negative.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        ``(factor, pivots, rank)``. ``factor`` has shape ``(..., n, min(n, max_rank))`` and its rows
        are in the order of ``a``, so ``factor @ factor.T`` approximates ``a``. ``pivots`` has the
        row, from 0, that gave each column. It and ``rank`` are int32. Past the rank, columns are
        zero and pivots are -1.

    Example:
        >>> factor, pivots, rank = pivoted_cholesky(mx.array([[1.0, 2.0], [2.0, 4.0]]))
        >>> factor.tolist(), pivots.tolist(), rank.item()
        ([[1.0, 0.0], [2.0, 0.0]], [1, -1], 1)
    """
    return _ext.pivoted_cholesky(a, max_rank, tol, stream)


def cholesky_qr(a: mx.array, *, stream: StreamOrDevice = None) -> tuple[mx.array, mx.array]:
    """Find the thin QR factorization, by Cholesky factorizations of Gram matrices.

    The columns' units do not matter. Columns that are dependent to within rounding give NaN in both
    results.

    Args:
        a: Matrices of shape ``(..., m, n)``, with ``m`` at least ``n``.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        ``(q, r)`` with ``q @ r == a``. ``q`` has the shape of ``a``, and orthonormal columns. ``r``
        is upper triangular, with a positive diagonal.

    Example:
        >>> round(cholesky_qr(mx.array([[3.0], [4.0]]))[1].item(), 4)
        5.0
    """
    return _ext.cholesky_qr(a, stream)
