"""Run a Python program, unedited, with mlx_cholesky in the place of mx.linalg's functions."""

import argparse
import os
import pkgutil
import runpy
import sys
from pathlib import Path
from types import ModuleType, TracebackType

from ._patch import patch


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m mlx_cholesky run",
        usage="%(prog)s [--keep-stream] [--check-errors] (SCRIPT | -m MODULE) [ARGUMENTS]",
        description=__doc__,
        epilog="Everything after SCRIPT or MODULE goes to the program.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--keep-stream",
        action="store_true",
        help="run on the stream that the program names, instead of moving float32 to the GPU",
    )
    parser.add_argument(
        "--check-errors",
        action="store_true",
        help="raise LinAlgError for a matrix that fails, instead of returning NaN",
    )
    return parser


def _split(arguments: list[str]) -> tuple[list[str], bool, list[str]]:
    """Return our options, whether the program is a module, and the program's own `sys.argv`.

    argparse cannot do this: it would take options and `--` out of the program's arguments.
    """
    for position, word in enumerate(arguments):
        options, rest = arguments[:position], arguments[position + 1 :]
        if word in ("-m", "--"):
            return options, word == "-m", rest
        if word.startswith("-m"):
            return options, True, [word.removeprefix("-m"), *rest]
        if not word.startswith("-"):
            return options, False, [word, *rest]
    return arguments, False, []


def _run_script(path: str) -> None:
    """Do what `python PATH` does."""
    # `python -m` put the current folder first, where a script has its own.
    adds_folder = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    if adds_folder:
        del sys.path[0]
    absolute = os.path.abspath(path)
    if pkgutil.get_importer(absolute) or path.endswith(".pyc"):  # a folder or a zip has an importer
        runpy.run_path(absolute, run_name="__main__")
        return
    if adds_folder:
        sys.path.insert(0, str(Path(path).resolve().parent))
    # Unlike runpy's, this module is still `__main__` when late threads and exit handlers run.
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = absolute
    exec(compile(Path(path).read_bytes(), absolute, "exec"), vars(module))


def _programs_frames(frames: TracebackType | None) -> TracebackType | None:
    while frames and frames.tb_frame.f_globals.get("__name__") in (__name__, "runpy"):
        frames = frames.tb_next
    return frames


def main(arguments: list[str]) -> int:
    """Return the program's exit status, or let its `SystemExit` pass."""
    parser = _parser()
    options, is_module, argv = _split(arguments)
    chosen = parser.parse_args(options)
    if not argv:
        parser.error("name a script, or a module after -m")
    program = argv[0]
    if not is_module and not (os.path.exists(program) and os.access(program, os.R_OK)):
        parser.error(f"cannot open {program!r}")

    # Never undone: the program's threads and exit handlers may still need it.
    patch(keep_stream=chosen.keep_stream, check_errors=chosen.check_errors)
    sys.argv = argv
    try:
        if is_module:
            runpy.run_module(program, run_name="__main__", alter_sys=True)
        else:
            _run_script(program)
    except Exception as error:
        frames = _programs_frames(error.__traceback__)
        if frames is None and isinstance(error, ImportError):
            parser.error(str(error))
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0
