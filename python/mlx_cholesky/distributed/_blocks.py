"""The caller's matrix, read in checked pieces."""

from collections.abc import Callable, Iterator
from itertools import combinations_with_replacement
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from ._layout import Layout, length
from ._ranks import Ranks

Block = Callable[[slice, slice], mx.array | NDArray[Any]]

TYPES = (mx.float32, mx.float64)

# A callback's intermediate arrays count towards the memory of a call, so it is asked for a part of
# a panel at a time. This many entries are never worth splitting.
SMALLEST_PIECE = 4096

SAMPLE_SIDE = 16


def pieces(rows: slice, layout: Layout, parts: int) -> Iterator[tuple[slice, slice]]:
    """Cuts `rows` into runs of n / `parts`: their rows in the matrix, and their place in `rows`."""
    height = max(-(-layout.n // parts), SMALLEST_PIECE // layout.width)
    indices = range(rows.start, rows.stop, rows.step or 1)
    for top in range(0, len(indices), height):
        run = indices[top : top + height]
        step = run.step if run.step > 1 else None
        yield slice(run[0], run[-1] + 1, step), slice(top, top + len(run))


def as_array(value: object, name: str) -> mx.array:
    if isinstance(value, np.ndarray):
        # Left to itself, MLX would round float64 to float32.
        return mx.array(value, mx.float64 if value.dtype == np.float64 else None)
    if not isinstance(value, mx.array):
        raise TypeError(f"[distributed] {name} must be an array. Received {type(value).__name__}.")
    return value


def checked(value: object, rows: slice, cols: slice, dtype: mx.Dtype | None) -> mx.array:
    name = f"The block at rows {rows} and columns {cols}"
    array = as_array(value, name)
    if array.shape != (shape := (length(rows), length(cols))):
        raise ValueError(f"[distributed] {name} must have shape {shape}. Received {array.shape}.")
    if array.dtype not in (TYPES if dtype is None else [dtype]):
        wanted = "float32 or float64" if dtype is None else f"{dtype}, as the first block has"
        raise ValueError(f"[distributed] {name} must have type {wanted}. Received {array.dtype}.")
    return array


def compare_samples(block: Block, n: int, dtype: mx.Dtype, ranks: Ranks) -> None:
    """Raises unless the ranks agree on a few small blocks, on the diagonal and below it."""
    if ranks.size == 1 or n == 0:
        return
    side = min(n, SAMPLE_SIDE)
    runs = [slice(top, top + side) for top in (0, (n - side) // 2, n - side)]
    samples = [
        mx.tril(checked(block(rows, cols), rows, cols, dtype), rows.start - cols.start)
        for cols, rows in combinations_with_replacement(runs, 2)
    ]
    ranks.common(mx.stack(samples), "the matrix")


def matrix_type(block: Block, n: int, ranks: Ranks) -> mx.Dtype:
    """The type of A[0, 0]. Rank 0 tells the others, since some may have no row to look at."""
    index, corner = 0, slice(0, 1)
    if ranks.rank == 0 and n > 0:
        index = TYPES.index(checked(block(corner, corner), corner, corner, None).dtype)
    dtype = TYPES[int(ranks.broadcast(mx.array(index)))]
    if dtype == mx.float64 and mx.default_device().type == mx.gpu:
        raise ValueError(
            "[distributed] float64 is not supported on the GPU. Call "
            "mx.set_default_device(mx.cpu) on every rank, or cast to float32."
        )
    return dtype
