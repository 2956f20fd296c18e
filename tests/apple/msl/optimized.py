"""Print what LLVM makes of each Metal kernel at -O2, and fail on what would be slow on a Mac.

Apple's compiler is built on LLVM, whereas nvcc unrolls by other rules. This is LLVM's own code, not
an Apple GPU's: the counts are for comparing one version of a kernel with another.
"""

import argparse
import re
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import mlx.core as mx
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from syntax_tree import LANGUAGE, MINIMUM_CLANG, find_clang

ROOT = Path(__file__).parents[3]
sys.path.append(str(ROOT / "build_support"))
import kernels as sources  # noqa: E402

FLAGS = (
    *LANGUAGE,
    *("-DOPTIMIZED", "-O2", "-fno-vectorize", "-fno-slp-vectorize", "-S", "-emit-llvm"),
    # Like vectorizing, splitting a float4 load is for the real target to decide.
    *("-mllvm", "-disable-vector-combine"),
    *("-Wno-everything", "-Wpass-failed", "-fno-caret-diagnostics"),
)
MOST_STEP_LOADS = 8
MOST_STEP_BRANCHES = 2  # the loop over steps, and the one over a step's slices

FUNCTION = re.compile(r"^define [^\n]*spir_kernel void @(\w+)\(.*?\{\n(.*?)^\}", re.M | re.S)
# LLVM's address space 1 is Metal's `device`. Steel's loader copies a struct, which is one load.
DEVICE_LOAD = re.compile(r"= load [^,]*, [^,]*addrspace\(1\)|@llvm\.memcpy")
SCALAR_LOAD = re.compile(r"= load float, [^,]*addrspace\(1\)")
COMPUTED_SHUFFLE = re.compile(r"@\w*simd_shuffle[^_]\w*\([^,]*, [^)]*%")
BRANCH = re.compile(r"^  (?:br i1|switch) ", re.M)
STACK = re.compile(r"= alloca ([^,]*)")
BUDGET = re.compile(r"^// Budget: (\d+) KB of threadgroup memory\.$", re.M)


@dataclass(frozen=True)
class Counts:
    name: str
    instructions: int
    # The most in an interior step of a product; None in a kernel without products.
    step_loads: int | None
    step_branches: int | None
    computed_shuffles: int
    threadgroup_bytes: int
    stack: list[str]  # the types of what did not stay in registers


def flatten(include: Path | str = Path(mx.__file__).parent / "include") -> str:
    return sources.source(Path(include))


def budgets() -> dict[str, int]:
    """Each kernel's threadgroup memory in bytes, as the head of its file allows it."""
    stated = {k.name: BUDGET.search(k.file.read_text()) for k in sources.kernels()}
    return {name: int(match[1]) << 10 for name, match in stated.items() if match}


def loops_in(blocks: dict[str, str]) -> Iterator[str]:
    """The code of each loop, after that of the loops inside it."""
    labels = {label: index for index, label in enumerate(blocks)}
    edges = [
        (labels[label], labels[target])
        for label, code in blocks.items()
        for target in re.findall(r"label %([\w.]+)", code)
        if target in labels
    ]
    if not edges:
        return
    graph = csr_array(([1] * len(edges), tuple(zip(*edges, strict=True))), (len(labels),) * 2)
    count, component = connected_components(graph, connection="strong")
    for number in range(count):
        loop = [label for label, index in labels.items() if component[index] == number]
        if len(loop) == 1 and (labels[loop[0]],) * 2 not in edges:
            continue
        # Without the block through which it is entered, a loop keeps only its inner loops.
        entered = {to for at, to in edges if component[at] != number == component[to]}
        header = next((label for label in loop if labels[label] in entered), loop[0])
        yield from loops_in({label: blocks[label] for label in loop if label != header})
        yield "".join(blocks[label] for label in loop)


def count(name: str, body: str, module: str) -> Counts:
    pieces = re.split(r"^([\w.]+):.*\n", body, flags=re.M)
    blocks = {"": pieces[0], **dict(zip(pieces[1::2], pieces[2::2], strict=True))}
    steps = [
        loop
        for loop in loops_in(blocks)
        if "simdgroup_product" in loop and DEVICE_LOAD.search(loop)
    ]
    # Interior steps move only vectors. A kernel without any is judged by its masked steps.
    steps = [step for step in steps if not SCALAR_LOAD.search(step)] or steps
    arrays = re.findall(
        rf"^@\S*?\d*{name}(?:[.A-Z]\S*) = .*addrspace\(3\).*?\[(\d+) x ", module, re.M
    )
    return Counts(
        name,
        instructions=len(re.findall(r"^  (?!.* = phi )\S", body, re.M)),
        step_loads=max((len(DEVICE_LOAD.findall(step)) for step in steps), default=None),
        step_branches=max((len(BRANCH.findall(step)) for step in steps), default=None),
        computed_shuffles=len(COMPUTED_SHUFFLE.findall(body)),
        threadgroup_bytes=4 * sum(map(int, arrays)),
        stack=STACK.findall(body),
    )


def examine(source: str, clang: str) -> tuple[list[Counts], list[str]]:
    """Each kernel's counts, and everything that is wrong with them."""
    done = subprocess.run([clang, *FLAGS, "-o-", "-"], input=source, capture_output=True, text=True)
    faults = sorted(set(re.findall(r"^.*(?:warning|error): .*$", done.stderr, re.M)))
    kernels = [count(name, body, done.stdout) for name, body in FUNCTION.findall(done.stdout)]
    allowed = budgets()
    for k in kernels:
        if k.stack:
            faults.append(f"{k.name} keeps on the stack: {', '.join(k.stack)}")
        if k.name not in allowed:
            faults.append(f"{k.name} states no budget of threadgroup memory")
        elif k.threadgroup_bytes > allowed[k.name]:
            faults.append(f"{k.name} takes {k.threadgroup_bytes} bytes, over its budget")
        if (k.step_loads or 0) > MOST_STEP_LOADS or (k.step_branches or 0) > MOST_STEP_BRANCHES:
            faults.append(f"{k.name} has a product step with masks or scalar loads")
    return kernels, faults if kernels else [*faults, "no kernel was compiled"]


def table(kernels: list[Counts]) -> str:
    rows = [
        "| kernel | instructions | loads in a product step | computed-lane shuffles "
        "| threadgroup bytes |",
        "|---|--:|--:|--:|--:|",
    ]
    for k in sorted(kernels, key=lambda k: k.name):
        cells = k.instructions, k.step_loads or "", k.computed_shuffles, k.threadgroup_bytes
        rows.append(f"| `{k.name.removeprefix('cholesky_')}` | {' | '.join(map(str, cells))} |")
    return "\n".join(rows)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    clang = find_clang() or sys.exit(f"This needs clang {MINIMUM_CLANG} or later.")
    kernels, faults = examine(flatten(), clang)
    print(table(kernels))
    if faults:
        sys.exit("\n".join(faults))


if __name__ == "__main__":
    main()
