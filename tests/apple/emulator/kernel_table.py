"""Write the C++ file that compiles a flattened Metal source and lists its kernels."""

import argparse
import json
import re
from collections.abc import Iterator
from pathlib import Path

COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
KERNEL = re.compile(
    r"(?:\[\[\s*max_total_threads_per_threadgroup\((?P<limit>[^\]]*)\)\s*\]\]\s*)?"
    r"\bkernel\s+void\s+(?P<name>\w+)\s*\((?P<arguments>[^{;]*)\)\s*\{"
)
ARGUMENT = re.compile(r"(?P<name>\w+)\s*\[\[\s*(?:buffer\((?P<index>[^\]]*)\)|(?P<builtin>\w+))")


def describe_kernels(source: str, only: list[str]) -> Iterator[str]:
    """Yield a C++ expression of type emulator::Kernel for each kernel."""
    for kernel in KERNEL.finditer(COMMENT.sub("", source)):
        name = kernel["name"]
        if only and name not in only:
            continue
        arguments = list(ARGUMENT.finditer(kernel["arguments"]))
        attributes = [a["index"] or f"emulator::{a['builtin']}" for a in arguments]
        limit = kernel["limit"] or "emulator::kMaxThreads"
        details = [f'"{name}"', limit, *(f'"{a["name"]}"' for a in arguments)]
        signature = f"emulator::Signature<{', '.join([name, *attributes])}>"
        yield f"{signature}::describe({', '.join(details)})"


def table(path: Path, only: list[str]) -> str:
    """The file holds the source twice: as code, and as the string that Metal must be given."""
    source = path.read_bytes().decode("ascii")
    literal = "\n".join(json.dumps(line) for line in source.splitlines(keepends=True))
    kernels = "".join(f"    {kernel},\n" for kernel in describe_kernels(source, only))
    return (
        f"#line 1 {json.dumps(str(path))}\n{source}\n"
        f"static constexpr emulator::Kernel kEmulatedKernels[] = {{\n{kernels}    {{}}}};\n"
        f"constinit const emulator::Library emulator::kLibrary = {{\n{literal},\n"
        "kEmulatedKernels};\n"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("only", nargs="*", help="compile just these kernels")
    options = parser.parse_args()
    options.output.write_text(table(options.source, options.only))
