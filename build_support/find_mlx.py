"""Find the MLX to build against: the user's own, wherever the installer lets us see it.

MLX's patch releases break its C++ ABI, and its CPU and CUDA builds have the same file names, so a
copy fetched into the build environment serves only when the user has none. An MLX from PyPI is
read and never imported: a CUDA build does not load without a driver.
"""

import json
import mmap
import re
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path

import installer

# Prints the file of mlx.core, and that of the libmlx which the loader gave it.
ASK_THE_LOADER = """
import ctypes, json, mlx.core
version = ctypes.CDLL(mlx.core.__file__)._ZN3mlx4core7versionEv
dl_info = (ctypes.c_void_p * 4)()
ctypes.CDLL(None).dladdr(version, dl_info)
print(json.dumps([mlx.core.__file__, ctypes.string_at(dl_info[0]).decode()]))
"""


@dataclass(frozen=True)
class Mlx:
    version: str
    library: Path | None = None
    bindings: Path | None = None  # the file of mlx.core
    load_error: str = ""  # why a library that lies outside the package could not be found

    @property
    def is_bare(self) -> bool:
        """Whether this is PyPI's `mlx` alone, whose library and headers come with an extra."""
        return self.library is None and not self.load_error


def search(binary: Path, pattern: bytes) -> tuple[bytes, ...] | None:
    """Return the groups of the first match in a file that may be hundreds of megabytes."""
    with binary.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        match = re.search(pattern, data)
        return match.groups() if match else None


def _in_folder(version: str, root: Path) -> Mlx:
    libraries = (root / "lib" / name for name in ("libmlx.dylib", "libmlx.so"))
    library = next((file for file in libraries if file.is_file()), None)
    return Mlx(version, library, next(root.glob("core.*so"), None))


def _first_on(path: Iterable[str]) -> Mlx | None:
    for found in metadata.distributions(name="mlx", path=list(path)):
        return _in_folder(found.version, Path(str(found.locate_file("mlx"))))
    return None


def _with_outside_library(mlx: Mlx, python: str) -> Mlx:
    """Homebrew and conda keep the library in a `lib` of their own. The loader knows which."""
    answer = installer.run_outside_build(python, ASK_THE_LOADER)
    if answer.returncode == 0:
        bindings, library = json.loads(answer.stdout.splitlines()[-1])
        return Mlx(mlx.version, Path(library).resolve(), Path(bindings))
    error = answer.stderr.strip().rpartition("Error: ")[2] or f"exit status {answer.returncode}"
    # The loader's first line names the file that it lacks.
    if re.search(r"libmlx\.(so: cannot open|dylib$)", error.splitlines()[0]):
        return mlx
    return Mlx(mlx.version, None, mlx.bindings, load_error=error)


def users_mlx() -> Mlx | None:
    """Return the MLX of the environment that the package is being built for."""
    python = installer.users_python()
    if python is None:
        return None
    path = installer.run_outside_build(python, "import json, sys; print(json.dumps(sys.path))")
    if path.returncode != 0:
        sys.exit(
            f"Cannot run {python} to find its MLX; set {installer.TARGET_VARIABLE} to your Python."
        )
    mlx = _first_on(filter(None, json.loads(path.stdout.splitlines()[-1])))
    return _with_outside_library(mlx, python) if mlx and not mlx.library else mlx


def build_mlx() -> Mlx | None:
    """Return the user's MLX if it has a library, or else the build environment's."""
    users = users_mlx()
    return users if users and not users.is_bare else _first_on(sys.path)


def include_folder(library: Path) -> Path:
    """Return the `include` beside the library's `lib`, which may have a folder for each machine."""
    folders = [parent / "include" for parent in library.parents[1:3]]
    for folder in folders:
        if (folder / "mlx" / "version.h").is_file():
            return folder
    sys.exit(f"MLX's library is {library}, but its headers are not in {folders[0]}.")


def header_version(library: Path) -> str:
    text = (include_folder(library) / "mlx" / "version.h").read_text(encoding="utf-8")
    return ".".join(re.findall(r"#define MLX_VERSION_(?:MAJOR|MINOR|PATCH) (\d+)", text))


def mlx_at(root: Path) -> Mlx:
    """Describe the MLX whose `include` and `lib` folders are in `root`."""
    unnamed = _in_folder("", root)
    if unnamed.library is None:
        sys.exit(f"MLX_ROOT is {root}, but there is no libmlx in {root / 'lib'}.")
    # A package's version has the suffix of a build from source, which the headers lack.
    for known in (_first_on([str(root.parent)]), users_mlx()):
        if known and known.library and known.library.samefile(unnamed.library):
            return known
    return Mlx(header_version(unnamed.library), unnamed.library, unnamed.bindings)


def cuda_major(library: Path) -> str:
    """Return the major version of the CUDA that `library` loads, or nothing."""
    found = search(library, rb"libcublasLt\.so\.(\d+)")
    return found[0].decode() if found else ""


def gpu_of(library: Path) -> str:
    """Return "metal", "cuda" or "none", from the system libraries that `library` loads."""
    if library.suffix == ".dylib":
        return "none" if search(library, rb"/Metal\.framework/") is None else "metal"
    return "cuda" if cuda_major(library) else "none"
