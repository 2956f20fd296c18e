"""Cholesky factorization, triangular solves and inverses for MLX, on the GPU and differentiable."""

from ._guard import require_matching_mlx as _require_matching_mlx

_require_matching_mlx()

from ._patch import patch  # noqa: E402
from ._version import __version__  # noqa: E402
from .linalg import (  # noqa: E402
    backend,
    cholesky,
    cholesky_ex,
    cholesky_inv,
    cholesky_solve,
    solve_triangular,
    tri_inv,
)

__all__ = [
    "__version__",
    "backend",
    "cholesky",
    "cholesky_ex",
    "cholesky_inv",
    "cholesky_solve",
    "patch",
    "solve_triangular",
    "tri_inv",
]
