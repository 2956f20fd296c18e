"""Cholesky factorization, triangular solves and inverses for MLX, on the GPU and differentiable."""

from ._guard import require_matching_mlx as _require_matching_mlx

_require_matching_mlx()

from . import banded as banded  # noqa: E402
from . import linalg  # noqa: E402
from ._patch import patch  # noqa: E402
from ._version import __version__  # noqa: E402
from .linalg import *  # noqa: E402, F403

__all__ = ["__version__", "patch"]
__all__ += linalg.__all__
