"""What the build can learn of the installer that runs it, and of the environment it is for."""

import enum
import os
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

# Names the Python of the environment to build for, where the installer hides it.
TARGET_VARIABLE = "MLX_CHOLESKY_PYTHON"


class Isolation(enum.Enum):
    """How the installer keeps the build apart from the user's environment."""

    NONE = enum.auto()
    OVERLAY = enum.auto()  # pip: the user's interpreter, with its packages masked
    VENV = enum.auto()  # `python -m build`: another environment altogether
    UV = enum.auto()  # likewise, and the wheel is cached for every later environment


def isolation() -> Isolation:
    prefix = Path(sys.prefix)
    if prefix.parent.name.startswith("builds-v"):
        return Isolation.UV
    if any(part.startswith(("build-env-", "pip-build-env-")) for part in prefix.parts[-2:]):
        return Isolation.VENV
    if "pip-build-env-" in os.environ.get("PYTHONPATH", ""):
        return Isolation.OVERLAY
    return Isolation.NONE


def _likely_pythons() -> Iterator[Path]:
    """Yield what a hidden environment's interpreter may be, in the order that uv looks."""
    if os.sep in (named := os.environ.get("UV_PYTHON", "")):
        yield from (Path(named, "bin", "python"), Path(named))
    # The installer overwrites VIRTUAL_ENV and changes folder, but PATH and PWD still tell.
    folders = [f for f in os.get_exec_path() if Path(f).parent != Path(sys.prefix)]
    on_path = shutil.which("python3", path=os.pathsep.join(folders))
    if on_path and (Path(on_path).parents[1] / "pyvenv.cfg").is_file():
        yield Path(on_path)
    start = Path(os.environ.get("PWD", "."))
    yield from (folder / ".venv" / "bin" / "python" for folder in (start, *start.parents))
    if on_path:
        yield Path(on_path)


def users_python() -> str | None:
    """Return the interpreter of the environment that the package is being built for."""
    if named := os.environ.get(TARGET_VARIABLE):
        return named
    if isolation() in (Isolation.NONE, Isolation.OVERLAY):
        return sys.executable
    return next((str(file) for file in _likely_pythons() if file.is_file()), None)


def run_outside_build(python: str, code: str) -> subprocess.CompletedProcess[str]:
    """Run `code` in `python`, with the packages that it has when nothing is being built."""
    environment = dict(os.environ)
    if isolation() is Isolation.OVERLAY:
        environment.pop("PYTHONPATH")
        environment.pop("PYTHONNOUSERSITE", None)
    command = [python, "-c", code]
    try:
        return subprocess.run(command, env=environment, capture_output=True, text=True)
    except OSError as error:
        return subprocess.CompletedProcess(command, 1, "", str(error))


def pip_command(verb: str, *arguments: str) -> str:
    """Spell a command, such as `pip install`, for the user's environment and installer."""
    python = users_python() or "python"
    if isolation() is Isolation.UV:
        return shlex.join(["uv", "pip", verb, "--python", python, *arguments])
    return shlex.join([python, "-m", "pip", verb, *arguments])
