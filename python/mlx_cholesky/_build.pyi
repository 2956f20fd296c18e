# CMake generates the module, from cmake/_build.py.in.

BACKEND: str
COMPILER: str
MLX_VERSION: str
MLX_WARNING: str  # a sentence if that release is newer than any tested one, or else empty
NANOBIND_VERSION: str
OLDEST_MLX: str  # the oldest release that this backend can be built against
