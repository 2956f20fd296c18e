"""Cholesky factorization, triangular solves and inverses for MLX, on the GPU and differentiable."""

from ._guard import require_matching_mlx as _require_matching_mlx

_require_matching_mlx()

from ._patch import patch  # noqa: E402
from ._version import __version__  # noqa: E402
from .linalg import (  # noqa: E402
    backend,
    cholesky,
    cholesky_append,
    cholesky_ex,
    cholesky_inv,
    cholesky_jitter,
    cholesky_logdet,
    cholesky_solve,
    cholesky_update,
    gaussian_logpdf,
    pivoted_cholesky,
    solve_triangular,
    tri_inv,
    triangularize,
)

__all__ = [
    "__version__",
    "backend",
    "cholesky",
    "cholesky_append",
    "cholesky_ex",
    "cholesky_inv",
    "cholesky_jitter",
    "cholesky_logdet",
    "cholesky_solve",
    "cholesky_update",
    "gaussian_logpdf",
    "patch",
    "pivoted_cholesky",
    "solve_triangular",
    "tri_inv",
    "triangularize",
]
