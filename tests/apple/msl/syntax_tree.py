"""Parse Metal source with clang, as C++ for OpenCL."""

import json
import re
import shutil
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

STDLIB = Path(__file__).parent / "stdlib"
MINIMUM_CLANG = 16

# OpenCL's options that Metal lacks: double, blocks, and writable variables at program scope.
DISABLED = (
    "cl_khr_fp64",
    "__opencl_c_fp64",
    "__opencl_c_device_enqueue",
    "__opencl_c_program_scope_global_variables",
)
LANGUAGE = (
    *("-x", "cl", "-cl-std=clc++2021", "--target=spir64"),
    *("-cl-no-stdinc", "-nostdinc", f"-isystem{STDLIB}", "-include", "language.h"),
    *("-Xclang", "-cl-ext=" + ",".join(f"-{option}" for option in DISABLED)),
)
FLAGS = (
    *LANGUAGE,
    "-fsyntax-only",
    # Metal 3.1 is C++14. Apple's compiler takes later features with a warning; we use none.
    *("-Wall", "-Wpre-c++17-compat", "-Wc++20-extensions", "-Wvla", "-Wno-unused"),
    *("-Xclang", "-ast-dump=json", "-fno-caret-diagnostics"),
)
DIAGNOSTIC = re.compile(r"^(.*?):(\d+):\d+: (?:fatal )?(?:error|warning): (.*)$", re.MULTILINE)


def find_clang() -> str | None:
    """Return a clang that is new enough. Apple's has no OpenCL target."""
    names = [*(f"clang-{version}" for version in range(25, MINIMUM_CLANG - 1, -1)), "clang"]
    for path in filter(None, map(shutil.which, names)):
        banner = subprocess.run([path, "--version"], capture_output=True, text=True).stdout
        version = re.search(r"clang version (\d+)", banner)
        if version and int(version[1]) >= MINIMUM_CLANG and "Apple" not in banner:
            return path
    return None


@dataclass
class Node:
    """One of clang's nodes. Offsets are into the source, and None for what lies elsewhere."""

    fields: dict[str, Any]
    parent: "Node | None"
    name_at: int | None
    begin: int | None
    end: int | None
    children: list["Node"] = field(default_factory=list)

    @property
    def kind(self) -> str:
        return str(self.fields.get("kind", ""))

    @property
    def name(self) -> str:
        return str(self.fields.get("name", ""))

    @property
    def type(self) -> str:
        """The type with its outermost aliases resolved."""
        spelling = self.fields.get("type", {})
        return str(spelling.get("desugaredQualType", spelling.get("qualType", "")))

    @property
    def attributes(self) -> dict[str, int | None]:
        """Metal's attributes, each with its argument."""
        found: dict[str, int | None] = {}
        for attribute in self.of_kind("AnnotateAttr"):
            name = next(n for n in attribute.walk() if n.kind == "StringLiteral")
            values = [int(argument.fields["value"]) for argument in attribute.children[1:]]
            found[name.fields["value"].strip('"')] = values[0] if values else None
        return found

    def of_kind(self, *kinds: str) -> list["Node"]:
        return [child for child in self.children if child.kind in kinds]

    def walk(self) -> Iterator["Node"]:
        pending = [self]
        while pending:
            node = pending.pop()
            yield node
            pending += reversed(node.children)


class _Reader:
    """Builds nodes in the order of clang's dump, which names a file only when it changes."""

    def __init__(self) -> None:
        self.file = ""

    def offset(self, place: dict[str, Any], *, past_token: bool = False) -> int | None:
        if "expansionLoc" in place:
            self.offset(place["spellingLoc"])
            place = place["expansionLoc"]
        self.file = place.get("file", self.file)
        if self.file != "<stdin>" or "offset" not in place:
            return None
        return int(place["offset"] + (place["tokLen"] if past_token else 0))

    def node(self, fields: dict[str, Any], parent: Node | None) -> Node:
        span = fields.get("range", {})
        node = Node(
            fields,
            parent,
            self.offset(fields.get("loc", {})),
            self.offset(span.get("begin", {})),
            self.offset(span.get("end", {}), past_token=True),
        )
        inner = fields.get("array_filler", []) + fields.get("inner", [])
        node.children = [self.node(child, node) for child in inner]
        return node


def parse(source: str, clang: str) -> tuple[Node | None, list[str]]:
    """Return the tree, if the source compiles, and clang's errors and warnings."""
    done = subprocess.run([clang, *FLAGS, "-"], input=source, capture_output=True, text=True)
    complaints = [
        f"line {line}: {message}" if file == "<stdin>" else f"{Path(file).name}: {message}"
        for file, line, message in DIAGNOSTIC.findall(done.stderr)
    ]
    if done.returncode != 0:
        return None, complaints or [f"clang failed: {done.stderr}"]
    return _Reader().node(json.loads(done.stdout), None), complaints
