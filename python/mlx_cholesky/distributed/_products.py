"""Sums of products at full precision. MLX's own may round their operands to TF32."""

import mlx.core as mx

from .. import _ext


def add_product(s: mx.array, a: mx.array, b: mx.array) -> mx.array:
    """S + A B, in S's buffer if nothing else holds S when this is evaluated."""
    return _ext.add_product(s, a, b, 1, None)


def subtract_product(s: mx.array, a: mx.array, b: mx.array) -> mx.array:
    """S - A B, likewise."""
    return _ext.add_product(s, a, b, -1, None)
