"""Refuse to load the extension under any MLX but the one that it was compiled against.

MLX's patch releases change its C++ ABI. Under another release the module would load, and then
crash or deadlock.
"""

import json
import re
import shlex
import sys
from importlib import metadata

from . import _build

# The distributions that hold MLX's library on Linux, and the extras of `mlx` that bring them.
LINUX_LIBRARIES = {"mlx-cuda-13": "cuda13", "mlx-cuda-12": "cuda12", "mlx-cpu": "cpu"}


def installed_version(distribution: str) -> str | None:
    try:
        return metadata.version(distribution)
    except metadata.PackageNotFoundError:
        return None


def require_matching_mlx() -> None:
    """Import `mlx.core`, or raise an ImportError with the command that mends the installation."""
    built = _build.MLX_VERSION
    installed = installed_version("mlx")
    if installed not in (None, built):
        libraries = set(map(installed_version, LINUX_LIBRARIES))
        raise _other_version(installed, can_rebuild=libraries <= {None, installed})
    try:
        import mlx.core as mx
    except ImportError as error:
        raise ImportError(
            f"mlx_cholesky needs MLX {built}, which does not load ({error}).\n"
            f"To install it:\n    {_install_mlx_command()}"
        ) from error

    # The library is a distribution of its own, and can fall out of step with `mlx`.
    loaded: str = vars(mx)["__version__"]
    if _release(loaded) != _release(built):
        raise _other_version(loaded, can_rebuild=False)
    if _build.BACKEND != "emulator" and (_build.BACKEND == "cuda") != mx.cuda.is_available():
        raise ImportError(
            f"mlx_cholesky was built with its {_build.BACKEND} backend, but the installed MLX is "
            f"{'not ' if _build.BACKEND == 'cuda' else ''}a CUDA build.\n"
            f"To rebuild it for this MLX:\n    {_rebuild_command()}"
        )
    _require_shared_types()


def _require_shared_types() -> None:
    """Under a nanobind of another ABI the module loads, and then rejects all of MLX's objects."""
    import mlx.core as mx

    from . import _ext

    try:
        _ext.backend(mx.cpu)
    except TypeError:
        raise ImportError(
            f"mlx_cholesky was built with nanobind {_build.NANOBIND_VERSION}, "
            f"by {_build.COMPILER}, and does not share the ABI of the installed MLX.\n"
            "To rebuild it, with MLX's nanobind release in MLX_CHOLESKY_NANOBIND if need be:\n"
            f"    {_rebuild_command()}"
        ) from None


def _release(version: str) -> tuple[int, ...]:
    """Drop the suffix of a pre-release, or of a build from source."""
    return tuple(map(int, re.findall(r"\d+", version)[:3]))


def _other_version(found: str, can_rebuild: bool) -> ImportError:
    lines = [f"mlx_cholesky was built for MLX {_build.MLX_VERSION}, but MLX {found} is installed."]
    if can_rebuild and _release(found) >= _release(_build.OLDEST_MLX):
        lines += [f"To rebuild it for MLX {found}:", f"    {_rebuild_command()}"]
    lines += [f"To change MLX to {_build.MLX_VERSION}:", f"    {_install_mlx_command()}"]
    return ImportError("\n".join(lines))


def _record(name: str) -> str:
    """Return a file that the installer left with this package, or nothing."""
    try:
        return metadata.distribution("mlx-cholesky").read_text(name) or ""
    except metadata.PackageNotFoundError:
        return ""


def _install_command(*arguments: str) -> str:
    if _record("INSTALLER").strip() != "uv":
        return shlex.join([sys.executable, "-m", "pip", "install", *arguments])
    return shlex.join(["uv", "pip", "install", "--python", sys.executable, *arguments])


def _install_mlx_command() -> str:
    extra = ""
    if sys.platform == "linux":
        present = (name for library, name in LINUX_LIBRARIES.items() if installed_version(library))
        extra = f"[{next(present, 'cuda13' if _build.BACKEND == 'cuda' else 'cpu')}]"
    return _install_command(f"mlx{extra}=={_build.MLX_VERSION}")


def _rebuild_command() -> str:
    origin = json.loads(_record("direct_url.json") or "{}")
    url = origin.get("url", "")
    if vcs := origin.get("vcs_info"):
        source = [f"{vcs['vcs']}+{url}@{vcs['commit_id']}"]
    elif origin.get("dir_info", {}).get("editable"):
        source = ["--editable", url]
    else:
        source = [url if url and not url.endswith(".whl") else "/path/to/mlx-cholesky/source"]
    if _build.BACKEND == "emulator":
        source.append("--config-settings=cmake.define.MLX_CHOLESKY_EMULATOR=ON")
    command = _install_command("--force-reinstall", "--no-deps", "--no-cache-dir", *source)
    return f"MLX_CHOLESKY_PYTHON={shlex.quote(sys.executable)} {command}"
