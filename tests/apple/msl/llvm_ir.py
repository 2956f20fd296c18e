"""Loops and live values in a function of LLVM's text form."""

import re
from collections.abc import Iterator

from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

Blocks = dict[str, str]  # the code under each label

LABEL = re.compile(r"label %([\w.]+)")
VALUE = re.compile(r"%(\d+)")
DEFINITION = re.compile(r"^  %(\d+) = (.*)", re.M)
INCOMING = re.compile(r"\[ (?:%(\d+)|[^%]*?), %([\w.]+) \]")
TYPE = re.compile(r"<(\d) x|\b(i1|i8|i16|i32|i64|float)\b( addrspace\([12]\)\*)?|addrspace\(3\)")


def blocks_of(body: str) -> Blocks:
    pieces = re.split(r"^([\w.]+):.*\n", body, flags=re.M)
    return {"": pieces[0], **dict(zip(pieces[1::2], pieces[2::2], strict=True))}


def loops_in(blocks: Blocks) -> Iterator[tuple[str, str]]:
    """The header and the code of each loop, after those of the loops inside it."""
    labels = {label: index for index, label in enumerate(blocks)}
    edges = [
        (labels[label], labels[target])
        for label, code in blocks.items()
        for target in LABEL.findall(code)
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
        yield header, "".join(blocks[label] for label in loop)


def live_values(blocks: Blocks) -> dict[str, set[str]]:
    """The values that are needed once each block has taken its phis."""
    used, defined, phis, passed = ({label: set() for label in blocks} for _ in range(4))
    for label, code in blocks.items():
        for line in LABEL.sub("", code).splitlines():
            made, _, operands = line.rpartition(" = ")
            if operands.startswith("phi "):
                phis[label].update(VALUE.findall(made))
                for value, source in INCOMING.findall(operands):
                    passed[source if source in blocks else ""].add(value)
            else:
                used[label].update(set(VALUE.findall(operands)) - defined[label])
                defined[label].update(VALUE.findall(made))
    following = {label: LABEL.findall(code) for label, code in blocks.items()}
    live, size = used, -1
    while size < (size := sum(map(len, live.values()))):
        for label in reversed(blocks):
            after = passed[label].union(*(live[to] - phis[to] for to in following[label]))
            live[label] |= after - defined[label]
    return live


def words_of(instruction: str) -> int:
    """The 32-bit registers that an instruction's result takes. A condition takes none."""
    if instruction.startswith(("icmp", "fcmp")):
        return 0
    if instruction.startswith(("getelementptr", "alloca", "addrspacecast")):
        return 1 if "addrspace(3)" in instruction else 2
    if instruction.startswith("extractelement"):
        return 1
    typed = re.sub(
        r"^select i1 \S+|^(zext|sext|trunc|bitcast|\w+tofp|fpto\w+) .* to", "", instruction
    )
    if typed.lstrip().removeprefix("phi ").startswith("ptr"):
        return 1 if "addrspace(3)" in typed else 2
    lanes, scalar, pointer = TYPE.search(typed).groups()
    return int(lanes) if lanes else 2 if scalar == "i64" or pointer else int(scalar != "i1")
