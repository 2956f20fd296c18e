"""Run a Python program, unedited, with mlx_cholesky in the place of mx.linalg's functions."""

import argparse
import builtins
import os
import pkgutil
import runpy
import sys
from importlib.machinery import SourceFileLoader, SourcelessFileLoader
from pathlib import Path
from types import ModuleType, TracebackType

from .._patch import patch


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="python -m mlx_cholesky run",
        usage="%(prog)s [--keep-stream] [--[no-]check-errors] (SCRIPT | -m MODULE) [ARGUMENTS]",
        description=__doc__,
        epilog="Everything after SCRIPT or MODULE goes to the program.",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--keep-stream",
        action="store_true",
        help="run on the stream that the program names, instead of moving large work to the GPU",
    )
    parser.add_argument(
        "--check-errors",
        action=argparse.BooleanOptionalAction,
        help="raise for a semi-definite matrix too, or never raise and give NaN",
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


def _new_main() -> ModuleType:
    """The program's module. Unlike runpy's, it is still `__main__` when exit handlers run."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(__builtins__=builtins, __annotations__={})
    return module


def _run_module(name: str, *, is_folder: bool = False) -> None:
    """Call what the interpreter itself calls for `python -m NAME`, and for a folder or a zip."""
    _new_main()
    vars(runpy)["_run_module_as_main"](name, alter_argv=not is_folder)


def _run_script(path: str) -> None:
    """Do what `python PATH` does."""
    # `python -m` put the current folder first, where a script has its own.
    adds_folder = not (sys.flags.isolated or getattr(sys.flags, "safe_path", False))
    if adds_folder:
        del sys.path[0]
    absolute = os.path.abspath(path)
    if pkgutil.get_importer(absolute):  # a folder or a zip has one
        sys.path.insert(0, absolute)
        _run_module("__main__", is_folder=True)
        return
    if adds_folder:
        sys.path.insert(0, str(Path(path).resolve().parent))
    loader: SourceFileLoader | SourcelessFileLoader
    if path.endswith(".pyc"):
        loader = SourcelessFileLoader("__main__", absolute)
        code = loader.get_code("__main__")
    else:
        loader = SourceFileLoader("__main__", absolute)
        code = compile(Path(path).read_bytes(), absolute, "exec")
    assert code is not None
    module = _new_main()
    vars(module).update(__file__=absolute, __cached__=None, __loader__=loader)
    exec(code, vars(module))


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
            sys.argv[0] = "-m"  # until the module has been found
            _run_module(program)
        else:
            _run_script(program)
    except Exception as error:
        frames = _programs_frames(error.__traceback__)
        sys.excepthook(type(error), error.with_traceback(frames), frames)
        return 1
    return 0
