"""The whole module compiles for Apple silicon and links to MLX's real libmlx.dylib.

    pip install ziglang nanobind==3.1.0
    pytest tests/apple/macos -m macos_link

MLX_VERSIONS lists the MLX releases to try; the default is the installed one.
"""

import os
import shutil
import struct
import subprocess
import sys
import sysconfig
from importlib import metadata
from pathlib import Path

import pytest

pytestmark = pytest.mark.macos_link

HERE = Path(__file__).parent
VERSIONS = (os.environ.get("MLX_VERSIONS") or metadata.version("mlx")).split()

MACH_O_64, ARM64 = 0xFEEDFACF, 0x0100000C
LOAD_DYLIB, RPATH = 0xC, 0x8000001C

# MLX's installed headers declare this function, but its library does not export it.
UNEXPORTED_CALL = """
#include "mlx/backend/gpu/copy.h"
[[gnu::visibility("default")]] void planted(mlx::core::array& a, mlx::core::Stream s) {
  mlx::core::copy_gpu(a, a, mlx::core::CopyType::General, s);
}
"""


def run(*command):
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def succeed(*command):
    result = run(*command)
    assert result.returncode == 0, result.stdout
    return result.stdout


def paths_in(binary, command):
    """The paths that a Mach-O file's load commands of one kind name."""
    (count,) = struct.unpack_from("<I", binary, 16)
    paths, at = [], 32
    for _ in range(count):
        kind, size, name = struct.unpack_from("<3I", binary, at)
        if kind == command:
            paths.append(binary[at + name : at + size].rstrip(b"\0").decode())
        at += size
    return paths


def copy_python_headers(destination):
    """Debian's pyconfig.h only picks the real one, and knows no macOS target."""
    headers = Path(sysconfig.get_path("include"))
    shutil.copytree(headers, destination)
    for real in headers.parent.glob(f"{sysconfig.get_config_var('MULTIARCH')}/{headers.name}/*.h"):
        shutil.copy(real, destination)
    return destination


@pytest.fixture(scope="module", params=VERSIONS)
def project(request, tmp_path_factory):
    """A copy of the project, built for macOS in its `build` folder."""
    root = tmp_path_factory.mktemp("macos")
    for folder in ("build_support", "cmake", "metal", "src"):
        shutil.copytree(HERE.parents[2] / folder, root / folder)
    shutil.copy(HERE.parents[2] / "CMakeLists.txt", root)

    succeed(
        *(sys.executable, "-m", "pip", "install", "--no-deps", "--target", root / "site"),
        *("--platform=macosx_14_0_arm64", f"mlx-metal=={request.param}"),
    )
    configured = succeed(
        *("cmake", "-S", root, "-B", root / "build", "--toolchain", HERE / "toolchain.cmake"),
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-DPython_INCLUDE_DIR={copy_python_headers(root / 'python')}",
        f"-DMLX_ROOT={root / 'site' / 'mlx'}",
        "-DMLX_CHOLESKY_WERROR=ON",
        # Quicker, and stricter: no reference to a missing symbol is optimized away.
        "-DCMAKE_CXX_FLAGS_RELEASE=-O0 -g0 -fno-sanitize=undefined",
    )
    assert f"metal backend, for MLX {request.param}" in configured
    succeed("cmake", "--build", root / "build", "--parallel", str(os.cpu_count()))
    return root


def test_the_module_links_for_apple_silicon(project):
    succeed("cmake", "--install", project / "build", "--prefix", project / "site")
    (module,) = (project / "site" / "mlx_cholesky").glob("_ext*.so")
    binary = module.read_bytes()

    assert struct.unpack_from("<2I", binary) == (MACH_O_64, ARM64)
    assert b"_PyInit__ext" in binary
    source = (project / "build" / "generated" / "kernels.metal").read_bytes()
    assert all(line in binary for line in set(source.splitlines()))
    assert "@rpath/libmlx.dylib" in paths_in(binary, LOAD_DYLIB)
    rpaths = [path.replace("@loader_path", str(module.parent)) for path in paths_in(binary, RPATH)]
    assert any(Path(path, "libmlx.dylib").is_file() for path in rpaths), rpaths


def test_an_unexported_mlx_call_fails_the_link(project):
    executor = project / "src" / "gpu" / "metal" / "executor.cpp"
    original = executor.read_text()
    executor.write_text(original + UNEXPORTED_CALL)
    result = run("cmake", "--build", project / "build")
    executor.write_text(original)

    assert result.returncode != 0
    assert "undefined symbol: __ZN3mlx4core8copy_gpu" in result.stdout
