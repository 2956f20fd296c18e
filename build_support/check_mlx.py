"""Decide whether the module can be built against an MLX.

As a script, for CMake, this prints the facts of the MLX that it finds, or exits with one sentence
on why it will not do, and the command that mends it.
"""

import argparse
import json
import platform
import re
import sys
from pathlib import Path

import find_mlx
import installer
from find_mlx import Mlx
from installer import Isolation, pip_command

# Oldest first. A later release builds with a warning.
TESTED = ("0.32.3", "0.32.4", "0.32.5")

# An mx.array crosses only into a module whose nanobind has the ABI of MLX's. These are the ABI of
# the tested releases, as (backend, internals), and the nanobind releases that have it.
TESTED_ABI = (1, 22)
OLDEST_NANOBIND = "3.0.1"
TESTED_NANOBIND = f">={OLDEST_NANOBIND},<=3.1.0"

# Holds a version specifier that chooses the nanobind of an isolated build.
NANOBIND_VARIABLE = "MLX_CHOLESKY_NANOBIND"


def release(version: str) -> tuple[int, ...]:
    """Drop the suffix of a pre-release, or of a build from source."""
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def mlx_package(library: Path | None = None) -> str:
    """Name MLX with the extra that brings the same kind of library, by default the CPU's."""
    if sys.platform != "linux":
        return "mlx"
    cuda = find_mlx.cuda_major(library) if library else ""
    return f"mlx[cuda{cuda}]" if cuda else "mlx[cpu]"


def install_tested_mlx(mlx: Mlx | None) -> str:
    return pip_command("install", f"{mlx_package(mlx.library if mlx else None)}=={TESTED[-1]}")


def check_platform() -> None:
    system, machine = platform.system(), platform.machine()
    if system != "Linux" and (system, machine) != ("Darwin", "arm64"):
        sys.exit(
            "mlx-cholesky needs Linux, or macOS with an arm64 Python on Apple silicon, "
            f"but this Python is for {system} on {machine}."
        )


def check_version(mlx: Mlx) -> None:
    if release(mlx.version) < release(TESTED[0]):
        sys.exit(
            f"mlx-cholesky needs MLX {TESTED[0]} or later, but MLX {mlx.version} is installed. "
            f"To upgrade it: {install_tested_mlx(mlx)}"
        )


def warning(mlx: Mlx) -> str:
    if release(mlx.version) <= release(TESTED[-1]):
        return ""
    return f"MLX {mlx.version} is untested: the newest tested release is {TESTED[-1]}."


def check_in_step(version: str, library: Path) -> None:
    """On Linux, upgrading `mlx` without its extra leaves the old library and headers behind."""
    headers = find_mlx.header_version(library)
    if release(headers) != release(version):
        sys.exit(
            f"MLX {version} is installed with the library of MLX {headers}. "
            f"To mend it: {pip_command('install', f'{mlx_package(library)}=={version}')}"
        )


def abi_of_mlx(mlx: Mlx) -> tuple[int, ...] | None:
    """Read the key under which MLX's nanobind keeps its types. None means unknown."""
    if mlx.bindings is None:
        return None if warning(mlx) else TESTED_ABI
    key = find_mlx.search(mlx.bindings, rb"nanobind_\w+_a(\d+)_v(\d+)")
    return tuple(map(int, key)) if key else None


def abi_of_nanobind(folder: Path) -> tuple[int, ...] | None:
    headers = (folder / "include/nanobind/nb_backend.h", folder / "src/nb_internals.h")
    text = "".join(file.read_text(encoding="utf-8") for file in headers if file.is_file())
    numbers = re.findall(r"define NB_(?:BACKEND_ABI_MAJOR|INTERNALS_VERSION) +(\d+)", text)
    return tuple(map(int, numbers)) if len(numbers) == 2 else None


def nanobind_for(mlx: Mlx | None) -> str:
    """Return the nanobind releases to try. For an unknown ABI, the newest is likeliest."""
    is_known = mlx is None or abi_of_mlx(mlx) == TESTED_ABI
    return TESTED_NANOBIND if is_known else f">={OLDEST_NANOBIND}"


def _choose_nanobind(specifier: str) -> str:
    if installer.isolation() is Isolation.NONE:
        return pip_command("install", f"nanobind{specifier}")
    return f"export {NANOBIND_VARIABLE}='{specifier}'"


def check_nanobind(mlx: Mlx, version: str, folder: Path) -> None:
    """An ABI that cannot be read passes here, and the import guard has the last word."""
    if release(version) < release(OLDEST_NANOBIND):
        sys.exit(
            f"mlx-cholesky needs nanobind {OLDEST_NANOBIND} or later. "
            f"Run this, and install again: {_choose_nanobind(nanobind_for(mlx))}"
        )
    needed, found = abi_of_mlx(mlx), abi_of_nanobind(folder)
    if needed is None or found is None or needed == found:
        return
    age, bound = ("a newer", ">") if needed > found else ("an older", "<")
    specifier = TESTED_NANOBIND if needed == TESTED_ABI else f"{bound}{version}"
    sys.exit(
        f"MLX {mlx.version} was built with {age} nanobind than {version}, whose ABI differs. "
        f"Run this, and install again: {_choose_nanobind(specifier)}"
    )


def checked_library(mlx: Mlx | None) -> Path:
    if mlx:
        check_version(mlx)
    if mlx and mlx.load_error:
        sys.exit(
            f"MLX {mlx.version} keeps its library outside its package, and does not load "
            f"({mlx.load_error}). Name the folder with its lib and include: "
            "pip install . -Ccmake.define.MLX_ROOT=FOLDER"
        )
    if mlx is None or mlx.library is None:
        wanted = f"{mlx_package()}=={mlx.version if mlx else TESTED[-1]}"
        sys.exit(f"MLX's library is not installed. To install it: {pip_command('install', wanted)}")
    check_in_step(mlx.version, mlx.library)
    return mlx.library


def change_cuda_command(version: str, old: str) -> str:
    """The command that changes MLX to its build for CUDA @NEW@. Two builds share their files."""
    quietly = [] if installer.isolation() is Isolation.UV else ["--yes"]
    remove = pip_command("uninstall", *quietly, f"mlx-cuda-{old}")
    return f"{remove} && {pip_command('install', f'mlx[cuda@NEW@]=={version}')}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="", help="describe the MLX in this folder instead")
    parser.add_argument("--nanobind-version", default="", help="empty if there is none")
    parser.add_argument("--nanobind-folder", type=Path, default=Path())
    arguments = parser.parse_args()

    check_platform()
    root = arguments.root
    mlx = find_mlx.mlx_at(Path(root).resolve()) if root else find_mlx.build_mlx()
    library = checked_library(mlx)
    assert mlx
    check_nanobind(mlx, arguments.nanobind_version, arguments.nanobind_folder)

    cuda = find_mlx.cuda_major(library)
    is_outside = mlx.bindings and not library.parents[1].samefile(mlx.bindings.parent)
    facts = {
        "VERSION": mlx.version,
        "INCLUDE_DIR": str(find_mlx.include_folder(library)),
        "LIBRARY": str(library),
        "OUTSIDE_LIBRARY_DIR": str(library.parent) if is_outside else "",
        "GPU": find_mlx.gpu_of(library),
        "CUDA_MAJOR": cuda,
        "OLDEST": TESTED[0],
        "WARNING": warning(mlx),
        "UPGRADE_COMMAND": install_tested_mlx(mlx),
        "CHANGE_CUDA_COMMAND": change_cuda_command(mlx.version, cuda),
    }
    print(json.dumps(facts))


if __name__ == "__main__":
    main()
