"""Print what LLVM makes of each Metal kernel at -O2, and fail on what would be slow on a Mac.

Apple's compiler is built on LLVM, whereas nvcc unrolls by other rules. This is LLVM's own code, not
an Apple GPU's: the counts are for comparing one version of a kernel with another.
"""

import argparse
import json
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import mlx.core as mx

from llvm_ir import DEFINITION, blocks_of, live_values, loops_in, words_of
from syntax_tree import LANGUAGE, MINIMUM_CLANG, find_clang

ROOT = Path(__file__).parents[3]
sys.path.insert(0, str(ROOT / "build_support"))
import kernels as sources  # noqa: E402

FLAGS = (
    *LANGUAGE,
    *("-DOPTIMIZED", "-O2", "-fno-vectorize", "-fno-slp-vectorize", "-S", "-emit-llvm"),
    # Like vectorizing, splitting a float4 load is for the real target to decide.
    *("-mllvm", "-disable-vector-combine"),
    *("-Wno-everything", "-Wpass-failed", "-fno-caret-diagnostics"),
)
# Each variant's instructions, and the words that are live in its product's loop.
RECORDED = Path(__file__).with_name("budgets.json")
GROWTH = 1.1  # leaves room for other versions of clang

FUNCTION = re.compile(r"^define [^\n]*spir_kernel void @(\w+)\(.*?\{\n(.*?)^\}", re.M | re.S)
# LLVM's address space 1 is Metal's `device`. Steel's loader copies a struct, which is one load.
DEVICE_LOAD = re.compile(r"= load [^,]*, [^,]*addrspace\(1\)|@llvm\.memcpy")
COMPUTED_SHUFFLE = re.compile(r"@\w*simd_shuffle[^_]\w*\([^,]*, [^)]*%")
STACK = re.compile(r"= alloca ([^,]*)")
BUDGET = re.compile(r"^// Budget: (\d+) KB of threadgroup memory\.$", re.M)


@dataclass(frozen=True)
class Counts:
    name: str
    instructions: int
    # In the loop over a product's steps, on all of its paths; zero in a kernel without products.
    step_loads: int
    live_words: int
    computed_shuffles: int
    threadgroup_bytes: int
    stack: list[str]  # the types of what did not stay in registers


def flatten(include: Path | str = Path(mx.__file__).parent / "include") -> str:
    return sources.source(Path(include))


def budgets() -> dict[str, int]:
    """Each kernel's threadgroup memory in bytes, as the head of its file allows it."""
    stated = {k.name: BUDGET.search(k.file.read_text()) for k in sources.kernels()}
    return {name: int(match[1]) << 10 for name, match in stated.items() if match}


def count(name: str, body: str, module: str) -> Counts:
    blocks = blocks_of(body)
    steps = [
        (header, loop)
        for header, loop in loops_in(blocks)
        if "simdgroup_product" in loop and DEVICE_LOAD.search(loop)
    ][:1]  # the innermost
    live = live_values(blocks)[steps[0][0]] if steps else set()
    arrays = re.findall(
        rf"^@\S*?\d*{name}(?:[.A-Z]\S*) = .*addrspace\(3\).*?\[(\d+) x ", module, re.M
    )
    return Counts(
        name,
        instructions=len(re.findall(r"^  (?!.* = phi )\S", body, re.M)),
        step_loads=sum(len(DEVICE_LOAD.findall(loop)) for _, loop in steps),
        live_words=sum(words_of(made) for value, made in DEFINITION.findall(body) if value in live),
        computed_shuffles=len(COMPUTED_SHUFFLE.findall(body)),
        threadgroup_bytes=4 * sum(map(int, arrays)),
        stack=STACK.findall(body),
    )


def examine(source: str, clang: str) -> tuple[list[Counts], list[str]]:
    """Each kernel's counts, and everything that is wrong with them."""
    done = subprocess.run([clang, *FLAGS, "-o-", "-"], input=source, capture_output=True, text=True)
    faults = sorted(set(re.findall(r"^.*(?:warning|error): .*$", done.stderr, re.M)))
    kernels = [count(name, body, done.stdout) for name, body in FUNCTION.findall(done.stdout)]
    allowed, recorded = budgets(), json.loads(RECORDED.read_text())
    for k in kernels:
        if k.stack:
            faults.append(f"{k.name} keeps on the stack: {', '.join(k.stack)}")
        if k.name not in allowed:
            faults.append(f"{k.name} states no budget of threadgroup memory")
        elif k.threadgroup_bytes > allowed[k.name]:
            faults.append(f"{k.name} takes {k.threadgroup_bytes} bytes, over its budget")
        instructions, words = recorded.get(k.name, (0, 0))
        if k.instructions > GROWTH * instructions:
            faults.append(
                f"{k.name} has grown from {instructions} to {k.instructions} instructions"
            )
        if k.live_words > GROWTH * words:
            faults.append(f"{k.name} has grown from {words} to {k.live_words} live words")
    return kernels, faults if kernels else [*faults, "no kernel was compiled"]


def table(kernels: list[Counts]) -> str:
    """A row for each function, with the range of its variants."""
    function_of = {k.name: k.function for k in sources.kernels()}
    rows = [
        "| kernel | variants | instructions | live words | threadgroup bytes |",
        "|---|--:|--:|--:|--:|",
    ]
    for function in sorted({function_of[k.name] for k in kernels}):
        own = [k for k in kernels if function_of[k.name] == function]
        columns = zip(
            *((k.instructions, k.live_words, k.threadgroup_bytes) for k in own), strict=True
        )
        cells = (" to ".join(map(str, sorted({min(c), max(c)} - {0}))) for c in columns)
        rows.append(f"| `{function}` | {len(own)} | {' | '.join(cells)} |")
    return "\n".join(rows)


def record(kernels: list[Counts]) -> None:
    rows = sorted(f'"{k.name}": [{k.instructions}, {k.live_words}]' for k in kernels)
    RECORDED.write_text("{\n" + ",\n".join(rows) + "\n}\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--record", action="store_true", help="make today's counts the budgets")
    options = parser.parse_args()
    clang = find_clang() or sys.exit(f"This needs clang {MINIMUM_CLANG} or later.")
    kernels, faults = examine(flatten(), clang)
    print(table(kernels))
    if options.record:
        record(kernels)
        faults = [fault for fault in faults if "has grown" not in fault]
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
