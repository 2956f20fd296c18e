"""Metal's rules that C++ for OpenCL does not have. Each yields the nodes that break it, and why."""

import math
import re
from collections.abc import Callable, Iterator

import reserved
from syntax_tree import Node

Findings = Iterator[tuple[Node, str]]

FUNCTIONS = ("FunctionDecl", "CXXMethodDecl", "CXXConstructorDecl", "CXXConversionDecl")
VARIABLES = ("VarDecl", "ParmVarDecl", "FieldDecl")
CASTS = ("CStyleCastExpr", "CXXStaticCastExpr", "CXXReinterpretCastExpr", "CXXConstCastExpr")
FORBIDDEN = {
    "LambdaExpr": "lambdas need Metal 3.2",
    "GotoStmt": "Metal has no goto",
    "CXXNewExpr": "Metal has no new",
    "CXXDeleteExpr": "Metal has no delete",
    "CXXNoexceptExpr": "Metal has no noexcept operator",
}
ADDRESS_SPACE = re.compile(r"\b(thread|threadgroup|device|constant)\b")
INDIRECT = re.compile(r"[*&]\s*(const\s*)?$")
QUALIFIED_MEMBER = re.compile(r"[^{;]*\)\s*(const\s+)?" + ADDRESS_SPACE.pattern)
MAX_BUFFERS, MAX_THREADS, MAX_THREADGROUP_BYTES = 31, 1024, 32 * 1024
SCALAR_BYTES = {"float": 4, "int": 4, "uint": 4, "long": 8, "ulong": 8, "short": 2, "ushort": 2}


def ancestors(node: Node) -> Iterator[Node]:
    while node.parent:
        node = node.parent
        yield node


def forbidden_constructs(node: Node, code: str) -> Findings:
    if node.kind in FORBIDDEN:
        yield node, FORBIDDEN[node.kind]
    if node.fields.get("bases"):
        yield node, "Metal has no derived classes"
    if re.search(r"\b(double|long long|__int128)\b", node.type):
        yield node, f"Metal has no type {node.type}"


def spelt_type(node: Node, code: str) -> str:
    """The text that gives a declaration's or a cast's type, up to the last `*` or `&`."""
    assert node.begin is not None
    if node.kind in CASTS:
        operand = node.children[0].begin
        return re.sub(r"[)>]\s*\(?\s*$", "", code[node.begin : operand])
    if node.kind == "TypeAliasDecl":
        return code[node.begin : node.end]
    # Qualifiers that clang never saw, or that it skips, come before the node.
    qualifiers = re.search(r"(\b(thread|const)\s+)*$", code[max(0, node.begin - 80) : node.begin])
    return (qualifiers[0] if qualifiers else "") + code[node.begin : node.name_at]


def missing_address_spaces(node: Node, code: str) -> Findings:
    if node.kind in (*VARIABLES, *FUNCTIONS, *CASTS, "TypedefDecl", "TypeAliasDecl"):
        spelt = spelt_type(node, code)
        if INDIRECT.search(spelt) and not ADDRESS_SPACE.search(spelt):
            yield node, "a pointer or reference needs an address space"
    # Where this is left out, Metal 4.1 makes `this` generic, and thread references do not bind.
    member = node.kind in FUNCTIONS[1:] and node.fields.get("storageClass") != "static"
    if member and not QUALIFIED_MEMBER.match(code, node.name_at or 0):
        yield node, "a member function needs an address space"


def space_of(type_name: str) -> str:
    """The address space of what a type points to, or else of the type itself."""
    found = re.search("__global|__local|__constant", re.sub("<.*>", "", type_name))
    return found[0] if found else "thread"


def crossed_address_spaces(node: Node, code: str) -> Findings:
    converts = node.fields.get("castKind") == "AddressSpaceConversion"
    if not converts and not (node.kind in CASTS and "*" in node.type):
        return
    source, parent = node.children[0].type, node.parent
    assert parent
    # OpenCL copies a struct or a vector through a generic reference, where Metal just loads it.
    copies = "*" not in node.type and (
        parent.kind == "CXXConstructExpr"
        or (parent.kind == "CXXOperatorCallExpr" and calls(parent) == "operator=")
    )
    if (converts or "*" in source) and not copies and space_of(source) != space_of(node.type):
        yield node, f"conversion between address spaces, from {source} to {node.type}"


def calls(call: Node) -> str:
    callee = next((n for n in call.children[0].walk() if "referencedDecl" in n.fields), None)
    return str(callee.fields["referencedDecl"]["name"]) if callee else ""


def vector_components(node: Node, code: str) -> Findings:
    if node.kind == "MemberExpr" and node.name in ("x", "y", "z", "w"):
        vector = node.children[0]
    elif node.kind == "CXXOperatorCallExpr" and calls(node) == "operator[]":
        vector = node.children[1]
    else:
        return
    user = next(
        a
        for a in ancestors(node)
        if a.kind != "ParenExpr" and a.fields.get("castKind") != "AddressSpaceConversion"
    )
    # A copy would have a cast in between, except in a template that is yet to be instantiated.
    binds = (user.kind == "VarDecl" and "&" in user.type) or (
        user.kind in ("CallExpr", "CXXMemberCallExpr") and "dependent" not in user.type
    )
    takes_address = user.kind == "UnaryOperator" and user.fields["opcode"] == "&"
    if "vec<" in vector.type and (binds or takes_address):
        yield node, "a vector's component has no address"


def reserved_names(node: Node, code: str) -> Findings:
    if not node.kind.endswith("Decl") or node.kind == "UsingDirectiveDecl":
        return
    scope = next(a for a in ancestors(node) if a.kind != "EnumDecl" and "Template" not in a.kind)
    is_global = scope.kind == "TranslationUnitDecl" or scope.name == "metal"
    if reserved.EVERYWHERE.fullmatch(node.name):
        yield node, f"the name {node.name} is reserved"
    elif is_global and reserved.GLOBALLY.fullmatch(node.name) and "Parm" not in node.kind:
        yield node, f"the name {node.name} clashes with metal::{node.name}"


def is_kernel(node: Node) -> bool:
    return bool(node.of_kind("OpenCLKernelAttr", "DeviceKernelAttr"))


def kernel_arguments(node: Node, code: str) -> Findings:
    if not is_kernel(node):
        return
    taken: set[tuple[str, int | None]] = set()
    widths = set()
    for argument in node.of_kind("ParmVarDecl"):
        if len(argument.attributes) != 1:
            yield argument, "a kernel's argument needs exactly one attribute"
            continue
        [(name, index)] = argument.attributes.items()
        if (name, index) in taken:
            yield argument, f"repeated attribute {name}" + ("" if index is None else f"({index})")
        taken.add((name, index))
        spelt = spelt_type(argument, code).removeprefix("const ").strip()
        if index is not None:
            if not 0 <= index < MAX_BUFFERS:
                yield argument, f"buffer index {index} is not among Metal's {MAX_BUFFERS}"
            if not INDIRECT.search(spelt) or space_of(argument.type) in ("thread", "__local"):
                yield argument, "a buffer is a pointer or reference to device or constant memory"
        elif not re.fullmatch("u(int|short)" + ("" if "index" in name else "[23]?"), spelt):
            yield argument, f"{name} cannot have the type {spelt}"
        elif "index" not in name:
            widths.add(spelt.lstrip("uintshor"))
    if len(widths) > 1:
        yield node, "positions and sizes must have the same number of components"


def kernel_limits(node: Node, code: str) -> Findings:
    if not is_kernel(node):
        return
    threads = node.attributes.get("max_total_threads_per_threadgroup", 1)
    if threads is None or not 0 < threads <= MAX_THREADS:
        yield node, f"a threadgroup cannot have {threads} threads"
    total = 0
    for variable in node.walk():
        array = re.fullmatch(r"__local ([^*&\[]+?) ?((?:\[\d+\])*)", variable.type)
        if variable.kind != "VarDecl" or not array:
            continue
        if array[1] not in SCALAR_BYTES:
            yield variable, f"this check does not know the size of {array[1]}"
            continue
        count = math.prod(map(int, re.findall(r"\d+", array[2])))
        total += math.ceil(SCALAR_BYTES[array[1]] * count / 16) * 16
    if total > MAX_THREADGROUP_BYTES:
        yield node, f"{total} bytes of threadgroup memory, over 32 KB"


RULES: tuple[Callable[[Node, str], Findings], ...] = (
    forbidden_constructs,
    missing_address_spaces,
    crossed_address_spaces,
    vector_components,
    reserved_names,
    kernel_arguments,
    kernel_limits,
)


def call_graph(nodes: list[Node]) -> Findings:
    """Kernels cannot be called, and functions that are always inlined cannot recurse."""
    functions = {n.fields["id"]: n for n in nodes if n.kind in FUNCTIONS}
    callees: dict[str, set[str]] = {key: set() for key in functions}
    for key, function in functions.items():
        if (declaration := function.fields.get("previousDecl")) in callees:
            callees[declaration].add(key)
        for body in function.of_kind("CompoundStmt", "CXXCtorInitializer"):
            for node in body.walk():
                member = node.fields.get("referencedMemberDecl", "")
                callee = node.fields.get("referencedDecl", {}).get("id", member)
                if callee in functions:
                    callees[key].add(callee)
                    if is_kernel(functions[callee]):
                        yield node, "a kernel cannot be called"
    for key, function in functions.items():
        reached: set[str] = set()
        frontier = callees[key]
        while frontier:
            reached |= frontier
            frontier = set().union(*(callees[callee] for callee in frontier)) - reached
        if key in reached:
            yield function, f"recursion through {function.name}"
