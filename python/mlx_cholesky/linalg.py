"""Cholesky factorizations, updates, solves, inverses and densities, on the GPU or the CPU.

Every function is lazy, takes any batch axes and strides, reads only the triangle that ``upper``
names, and works under ``mx.grad``, ``mx.jvp``, ``mx.vmap`` and ``mx.compile``. The stream decides
where it runs: a GPU stream takes float32, and a CPU stream float32 and float64.
"""

from numbers import Real
from typing import Literal, TypeAlias

import mlx.core as mx

from . import _ext

StreamOrDevice: TypeAlias = mx.Stream | mx.ThreadLocalStream | mx.Device | mx.DeviceType | None
Backend: TypeAlias = Literal["metal", "cuda", "cpu", "emulator"]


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
    if check_errors:
        _raise_on_failure(info)
    return factor, info


def _raise_on_failure(info: mx.array) -> None:
    import numpy as np  # not at the top: nothing else here needs it

    try:
        mx.eval(info)
    except ValueError as error:
        if "transformation" not in str(error):
            raise
        raise ValueError(
            "[linalg::cholesky] check_errors=True evaluates info, which cannot be done under "
            "mx.compile or mx.vmap. Return info, and check it outside."
        ) from error
    pivots = np.array(info)
    if not (count := np.count_nonzero(pivots)):
        return
    index = tuple(np.argwhere(pivots)[0].tolist())
    matrix = f"Matrix {index[0] if len(index) == 1 else index}" if index else "The matrix"
    others = f" Of {pivots.size} matrices, {count} failed." if count > 1 else ""
    raise np.linalg.LinAlgError(
        f"[linalg::cholesky] {matrix} is not positive definite: pivot {pivots[index]}, counted "
        f"from one, is not positive and finite.{others}"
    )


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
    return _ext.cholesky_jitter(a, upper, _array_or_float(jitter), max_tries, stream)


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
        >>> L = cholesky(mx.array([[4.0, 2.0], [2.0, 5.0]]))
        >>> cholesky_solve(L, mx.array([6.0, 7.0])).tolist()
        [1.0, 1.0]
    """
    return _ext.cholesky_solve(L, b, upper, stream)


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


def cholesky_logdet(L: mx.array, *, stream: StreamOrDevice = None) -> mx.array:
    """Find ``log(det(A))``, given the Cholesky factor of ``A``.

    Args:
        L: Factors of shape ``(..., n, n)``, lower or upper: only the diagonal is read.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        An array of shape ``L.shape[:-2]``. A singular factor gives ``-inf``, and a failed one NaN.

    Example:
        >>> round(cholesky_logdet(cholesky(mx.array([[4.0, 2.0], [2.0, 5.0]]))).item(), 4)
        2.7726
    """
    return _ext.cholesky_logdet(L, stream)


def gaussian_logpdf(
    x: mx.array, mean: mx.array | float, cov: mx.array, *, stream: StreamOrDevice = None
) -> mx.array:
    """Evaluate the logarithm of the multivariate normal density.

    Each covariance is factored once, however many points share it. Its gradient is symmetric, and
    comes from a closed form that is faster and smaller than differentiating the factorization.

    A covariance that is not positive definite gives NaN. If that value's cotangent is zero, as it
    is after ``mx.where(mx.isnan(logpdf), 0, logpdf)``, it adds nothing to a first gradient.

    Args:
        x: Points of shape ``(..., n)``.
        mean: A number, or an array that broadcasts against ``x``.
        cov: Covariances of shape ``(..., n, n)``, whose lower triangles are read. Their batch axes
            broadcast against those of ``x``.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        One value for each entry of the broadcast batch.

    Example:
        >>> round(gaussian_logpdf(mx.zeros(2), 0, mx.eye(2)).item(), 4)
        -1.8379
    """
    return _ext.gaussian_logpdf(x, _array_or_float(mean), cov, stream)


def _array_or_float(value: mx.array | float) -> mx.array | float:
    if isinstance(value, mx.array):
        return value
    if not isinstance(value, Real):
        raise TypeError(f"Expected a number or an mx.array. Received {type(value).__name__}.")
    return float(value)


def backend(stream: StreamOrDevice = None) -> Backend:
    """Name what runs float32 work on ``stream``, by default the default device's.

    Returns:
        ``"metal"`` or ``"cuda"`` for a GPU stream, and ``"cpu"`` for a CPU stream. In the emulator
        build, a CPU stream runs the Metal kernels and is ``"emulator"``.
    """
    return _ext.backend(stream)
