"""Stands in for Xcode's `c++`: zig's clang, with its macOS headers and Mach-O linker.

zig's linker lacks a few of ld's options, so those are translated. Every undefined symbol still has
to be exported by a library on the command line.
"""

import os
import re
import sys
from pathlib import Path

import ziglang

OBJC_RUNTIME = ["_objc_msgSend"]

# Mangled names in `std` or `__cxxabiv1`, operators new and delete, and the C++ ABI's functions.
# Nothing in namespace mlx or MTL matches.
CXX_RUNTIME = re.compile(
    rb"(?<=\0)(?:__Z(?:T[ISTV])?(?:N?K?St|N10__cxxabiv1)|__ZTI(?:PK?)?[a-z]\b|__Z(?:n[wa]|d[la])"
    rb"|___cxa_(?!atexit)|___gxx_|___dynamic_cast)\w*(?=\0)"
)


def stub_library(install_name, symbols):
    """Write a text stub that exports `symbols`, and return its path."""
    stub = Path(install_name).with_suffix(".tbd").name
    Path(stub).write_text(
        "--- !tapi-tbd\n"
        "tbd-version: 4\n"
        "targets: [arm64-macos]\n"
        f"install-name: {install_name}\n"
        "exports:\n"
        "  - targets: [arm64-macos]\n"
        f"    symbols: [{', '.join(symbols)}]\n"
        "...\n"
    )
    return stub


def cxx_runtime(arguments):
    """A stub for the system's libc++, in place of the copy that zig takes minutes to compile."""
    inputs = (Path(name).read_bytes() for name in arguments if name.endswith((".o", ".a")))
    symbols = {symbol.decode() for data in inputs for symbol in CXX_RUNTIME.findall(data)}
    return stub_library("/usr/lib/libc++.1.dylib", sorted(symbols))


def translate(argument):
    if argument == "-bundle":
        return "-shared"
    if argument == "-lobjc":
        return stub_library("/usr/lib/libobjc.A.dylib", OBJC_RUNTIME)
    if argument.startswith("-Wl,@"):
        # nanobind lists, with -U, the symbols that the interpreter will supply.
        options = Path(argument.removeprefix("-Wl,@")).read_text()
        return stub_library("/python.dylib", re.findall(r"-U (\S+)", options))
    return argument


if __name__ == "__main__":
    zig = Path(ziglang.__file__).with_name("zig")
    sdk = Path(__file__).with_name("sdk")
    arguments = [translate(argument) for argument in sys.argv[1:]]
    if "-shared" in arguments:
        command = ["cc", *arguments, cxx_runtime(arguments)]
    else:
        command = ["c++", "-isystem", sdk, *arguments]
    os.execv(zig, [zig, *command])
