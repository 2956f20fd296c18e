"""Products that never round to TF32."""

import mlx.core as mx

from .. import _ext
from ._arguments import StreamOrDevice


def gram(
    x: mx.array,
    *,
    weights: mx.array | None = None,
    center: mx.array | None = None,
    stream: StreamOrDevice = None,
) -> mx.array:
    """Find ``x.T @ x``, exactly symmetric and in true float32, with half a product's work.

    With the options, it is the sum of ``weights[i] * outer(x[i] - center, x[i] - center)``.
    Their batch axes broadcast against those of ``x``, which is not copied for each entry.

    Args:
        x: Matrices of shape ``(..., m, n)``. float16 and bfloat16 are taken as float32.
        weights: Of shape ``(..., m)``, and of any sign.
        center: Of shape ``(..., n)``. It is subtracted before the product, so no digits are lost.
        stream: Where to run. Defaults to the default device's stream.

    Example:
        >>> gram(mx.array([[1.0, 2.0], [0.0, 3.0]])).tolist()
        [[1.0, 2.0], [2.0, 13.0]]
    """
    return _ext.gram(x, weights, center, stream)


def matmul(a: mx.array, b: mx.array, *, stream: StreamOrDevice = None) -> mx.array:
    """Find ``a @ b`` in true float32, where MLX may round the operands to TF32.

    Args:
        a: A vector, or matrices, as for ``mx.matmul``.
        b: The same. The two must promote to float32 or float64.
        stream: Where to run. Defaults to the default device's stream.
    """
    return _ext.matmul(a, b, stream)
