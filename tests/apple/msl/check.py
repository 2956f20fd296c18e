"""Check a flattened source against the Metal Shading Language, version 3.1, without a Mac."""

import argparse
import re
import sys
from collections.abc import Iterator
from pathlib import Path

import rules
from syntax_tree import MINIMUM_CLANG, STDLIB, find_clang, parse

COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)
APPLE_NOTICE = re.compile(r"^// Copyright \(c\) [\d-]+ Apple Inc\.$", re.MULTILINE)

# What is wrong wherever it stands, found in the text without comments.
TEXT_RULES = {
    r"\b(double|long\s+long)\b": "Metal has no such type",
    r"\b(__global|__local|__private|__generic|__constant|__kernel)\b": "this is OpenCL, not Metal",
    r"\b(register|thread_local)\b": "Metal has no such storage class",
    # The checks would see other code than a Mac compiles.
    r"#\s*(if|ifdef|ifndef|elif)\b.*\b__\w+": "the source depends on which compiler reads it",
}


def check_text(source: str, code: str) -> Iterator[tuple[int, str]]:
    """Yield offsets and complaints about the string as a string."""
    for match in re.finditer(r"[^\x01-\x7f]", source):
        yield match.start(), "MLX passes the source as a C string of ASCII"
    for match in re.finditer(r"#\s*include\s*(\S+)", code):
        if not re.fullmatch(r"<metal_\w+>", match[1]) or not (STDLIB / match[1][1:-1]).is_file():
            yield match.start(), f"the source is not self-contained: it includes {match[1]}"
    steel = re.search(r"\bstruct (BlockMMA|BlockLoader)\b", code)
    if steel and not APPLE_NOTICE.search(source):
        yield steel.start(), "steel is here without Apple's copyright notice"
    for pattern, complaint in TEXT_RULES.items():
        for match in re.finditer(pattern, code):
            yield match.start(), f"{complaint}: {match[0]}"


def check(source: str, clang: str) -> list[str]:
    """Return everything that is wrong with the source."""
    code = COMMENT.sub(lambda comment: re.sub(r"[^\n]", " ", comment[0]), source)
    findings = list(check_text(source, code))
    complaints: list[str] = []
    if not findings:
        tree, complaints = parse(source, clang)
        nodes = [node for node in tree.walk() if node.begin is not None] if tree else []
        written = [node for node in nodes if not node.fields.get("isImplicit")]
        broken = [found for node in written for rule in rules.RULES for found in rule(node, code)]
        findings = [(node.begin or 0, why) for node, why in (*broken, *rules.call_graph(nodes))]
    located = {(source.count("\n", 0, offset) + 1, why) for offset, why in findings}
    return complaints + [f"line {line}: {why}" for line, why in sorted(located)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    source = parser.parse_args().source.read_text(encoding="utf-8")
    clang = find_clang()
    if clang is None:
        sys.exit(f"The Metal language check needs clang {MINIMUM_CLANG} or later.")
    if complaints := check(source, clang):
        sys.exit("\n".join(complaints))
    print("No faults found.")


if __name__ == "__main__":
    main()
