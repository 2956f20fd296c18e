"""Builds the programs in faults/, which link the emulator to the installed MLX."""

import fcntl
import subprocess
import sys
from pathlib import Path

import mlx.core as mx
import pytest

HERE = Path(__file__).parent


@pytest.fixture(scope="session")
def program(request):
    """A function from a target's name to its built executable."""
    if sys.platform != "linux":
        pytest.skip("the emulator's own tests run on Linux")
    mlx = Path(mx.__file__).parent
    build = request.config.cache.mkdir(
        "emulator-faults"
    )  # kept, so that a second run builds nothing

    def cmake(*arguments):
        with open(build / "lock", "w") as lock:  # the workers of pytest-xdist share the folder
            fcntl.flock(lock, fcntl.LOCK_EX)
            result = subprocess.run(["cmake", *arguments], capture_output=True, text=True)
        assert result.returncode == 0, result.stdout + result.stderr

    cmake(
        f"-S{HERE / 'faults'}",
        f"-B{build}",
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-DMLX_INCLUDE_DIR={mlx / 'include'}",
        f"-DMLX_LIBRARY={mlx / 'lib' / 'libmlx.so'}",
    )

    def built(target):
        cmake("--build", build, "--target", target, "--parallel", "2")
        return build / target

    return built
