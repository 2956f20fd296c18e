"""With no command, check this installation: every kernel against LAPACK, then a few timings."""

import argparse
import importlib
import sys

# Each command's module has a `main`, which parses the rest of the line.
COMMANDS = {
    "plan": ("_tools.plans", "print what a GPU would run for an operation"),
    "run": ("_tools.runner", "run a program with mx.linalg patched"),
}


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m mlx_cholesky", description=__doc__)
    summary = "; ".join(f"{name}: {text}" for name, (_, text) in COMMANDS.items())
    parser.add_argument("command", nargs="?", choices=COMMANDS, help=summary)
    command = parser.parse_args(sys.argv[1:2]).command
    if command is None:
        return int(importlib.import_module("._tools.self_check", __package__).main())
    return int(importlib.import_module(f".{COMMANDS[command][0]}", __package__).main(sys.argv[2:]))


if __name__ == "__main__":
    sys.exit(main())
