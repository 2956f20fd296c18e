"""Products that never round to TF32."""

import mlx.core as mx

from .. import _ext
from ._arguments import StreamOrDevice


def gram(x: mx.array, *, stream: StreamOrDevice = None) -> mx.array:
    """Find ``x.T @ x``, exactly symmetric and in true float32, with half a product's work.

    Args:
        x: Matrices of shape ``(..., m, n)``. float16 and bfloat16 are taken as float32.
        stream: Where to run. Defaults to the default device's stream.

    Example:
        >>> gram(mx.array([[1.0, 2.0], [0.0, 3.0]])).tolist()
        [[1.0, 2.0], [2.0, 13.0]]
    """
    return _ext.gram(x, stream)


def matmul(a: mx.array, b: mx.array, *, stream: StreamOrDevice = None) -> mx.array:
    """Find ``a @ b`` in true float32, where MLX may round the operands to TF32.

    Args:
        a: A vector, or matrices, as for ``mx.matmul``.
        b: The same. The two must promote to float32 or float64.
        stream: Where to run. Defaults to the default device's stream.
    """
    return _ext.matmul(a, b, stream)
