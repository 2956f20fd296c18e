"""Streams, and arguments that may be numbers."""

from numbers import Real
from typing import Literal, TypeAlias

import mlx.core as mx

from .. import _ext

StreamOrDevice: TypeAlias = mx.Stream | mx.ThreadLocalStream | mx.Device | mx.DeviceType | None
Backend: TypeAlias = Literal["metal", "cuda", "cpu", "emulator"]


def array_or_float(value: mx.array | float) -> mx.array | float:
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
