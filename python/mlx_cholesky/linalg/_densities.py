"""One number for each matrix: log-determinants, and the normal log-density."""

import mlx.core as mx

from .. import _ext
from ._arguments import StreamOrDevice, array_or_float


def cholesky_logdet(L: mx.array, *, stream: StreamOrDevice = None) -> mx.array:
    """Find ``log(det(A))``, given the Cholesky factor of ``A``.

    Args:
        L: Factors of shape ``(..., n, n)``, lower or upper: only the diagonal is read.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        An array of shape ``L.shape[:-2]``. A singular factor gives ``-inf``, and a failed one NaN.

    Example:
        >>> round(cholesky_logdet(mx.array([[2.0, 0.0], [1.0, 2.0]])).item(), 4)
        2.7726
    """
    return _ext.cholesky_logdet(L, stream)


def logdet_spd(a: mx.array, *, upper: bool = False, stream: StreamOrDevice = None) -> mx.array:
    """Find ``log(det(a))``, for symmetric positive definite matrices. Any other gives NaN.

    Args:
        a: Matrices of shape ``(..., n, n)``.
        upper: Read the upper triangle.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        An array of shape ``a.shape[:-2]``.
    """
    return _ext.logdet_spd(a, upper, stream)


def gaussian_logpdf(
    x: mx.array,
    mean: mx.array | float,
    cov: mx.array | None = None,
    *,
    factor: mx.array | None = None,
    upper: bool = False,
    stream: StreamOrDevice = None,
) -> mx.array:
    """Evaluate the logarithm of the multivariate normal density.

    Each covariance is factored once, however many points share it. Its gradient is symmetric, and
    comes from a closed form that is faster and smaller than differentiating the factorization.

    A covariance that is not positive definite gives NaN. If that value's cotangent is zero, as it
    is after ``mx.where(mx.isnan(logpdf), 0, logpdf)``, it adds nothing to a first gradient.

    Args:
        x: Points of shape ``(..., n)``.
        mean: A number, or an array that broadcasts against ``x``.
        cov: Covariances of shape ``(..., n, n)``. Their batch axes broadcast against ``x``'s.
        factor: In place of ``cov``, its Cholesky factor, whose diagonal may have any signs.
        upper: Read the upper triangle of either. Then ``cov`` is ``factor.T @ factor``.
        stream: Where to run. Defaults to the default device's stream.

    Returns:
        One value for each entry of the broadcast batch.

    Example:
        >>> round(gaussian_logpdf(mx.zeros(2), 0, mx.eye(2)).item(), 4)
        -1.8379
    """
    return _ext.gaussian_logpdf(x, array_or_float(mean), cov, factor, upper, stream)
