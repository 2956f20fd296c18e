"""Looking for failures at the call. MLX does not survive an exception on a stream's own thread."""

from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray


def evaluated(x: mx.array, required: bool = False) -> NDArray[Any] | None:
    """None under ``mx.compile`` and ``mx.vmap``, or an error there if the values are `required`."""
    try:
        mx.eval(x)
    except ValueError as error:
        if "transformation" not in str(error):
            raise
        if not required:
            return None
        raise ValueError(
            "[linalg] check_errors=True evaluates, which cannot be done under mx.compile or "
            "mx.vmap. Return the info of cholesky_ex, and check it outside."
        ) from error
    return np.array(x)


def first_failure(pivots: NDArray[Any]) -> tuple[str, int]:
    """The name of the first matrix whose pivot is not zero, and that pivot."""
    index = tuple(np.argwhere(pivots)[0].tolist())
    matrix = f"Matrix {index[0] if len(index) == 1 else index}" if index else "The matrix"
    return matrix, int(pivots[index])
