"""Cholesky factorizations, updates, solves, inverses and densities, on the GPU or the CPU.

Every function is lazy, takes any batch axes and strides, reads only the triangle that ``upper``
names, and works under ``mx.grad``, ``mx.jvp``, ``mx.vmap`` and ``mx.compile``. The stream decides
where it runs: a GPU stream takes float32, and a CPU stream float32 and float64.
"""

from ._arguments import Backend as Backend
from ._arguments import StreamOrDevice as StreamOrDevice
from ._arguments import backend
from ._densities import cholesky_logdet, gaussian_logpdf, logdet_spd
from ._factors import cholesky, cholesky_ex, cholesky_jitter, cholesky_qr, pivoted_cholesky
from ._products import gram, matmul
from ._solves import (
    cholesky_inv,
    cholesky_solve,
    inv_spd,
    lstsq,
    solve_spd,
    solve_triangular,
    tri_inv,
)
from ._updates import cholesky_append, cholesky_delete, cholesky_update, triangularize

__all__ = [
    "backend",
    "cholesky",
    "cholesky_append",
    "cholesky_delete",
    "cholesky_ex",
    "cholesky_inv",
    "cholesky_jitter",
    "cholesky_logdet",
    "cholesky_qr",
    "cholesky_solve",
    "cholesky_update",
    "gaussian_logpdf",
    "gram",
    "inv_spd",
    "logdet_spd",
    "lstsq",
    "matmul",
    "pivoted_cholesky",
    "solve_spd",
    "solve_triangular",
    "tri_inv",
    "triangularize",
]
