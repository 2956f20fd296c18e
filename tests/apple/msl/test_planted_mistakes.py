"""The language check rejects each mistake for the right reason, and accepts what is valid."""

import re

import pytest

from check import check

START = "#include <metal_stdlib>\nusing namespace metal;\n"


def in_kernel(body, before=""):
    arguments = "device float* p [[buffer(0)]], constant float* c [[buffer(1)]]"
    return f"{before}\nkernel void k({arguments}) {{ {body} }}"


def taking(*arguments):
    return f"kernel void k({', '.join(arguments)}) {{}}"


VALID = {
    "address spaces": in_kernel(
        "threadgroup float tile[4]; threadgroup float* t = tile; float x = c[0] * 2.0f;"
        "thread float& r = x; const thread float* q = &r; thread const float* s = q;"
        "*(thread int*)&x = 1; p[0] = *reinterpret_cast<const device float*>(p + 1) * *t;"
    ),
    "aliases": "using A = device float*; typedef thread float* B; using C = thread int&;",
    "copies": in_kernel(
        "S s = *(device S*)p; *(device S*)p = s; float4 v = *(device float4*)p; p[0] = v.x + v[1];",
        "struct S { float x; };",
    ),
    "members": "struct S { S() thread {} int f() const thread { return 1; } static void g() {} };",
    "constants": "constant constexpr int kOne = 1; enum : int { kTwo = 2 };",
    "OpenCL's keywords": in_kernel("int local = 0, global = 0, generic = 0;"),
    "library names in inner scopes": in_kernel(
        "int step = 0, matrix = 1; p[0] = matrix < step;", "namespace n { int sign(int); }"
    ),
    "words in comments": '// double, #include "x.h"\n',
    "limits": "[[max_total_threads_per_threadgroup(1024)]] kernel void k("
    "device int* p [[buffer(30)]]) { threadgroup float a[4096], b[64][64]; }",
}

NO_SPACE = "needs an address space"
CROSSED = "address space"
MISTAKES = {
    "the fast abs": (in_kernel("p[0] = metal::abs(c[0]);"), "deleted function"),
    "bare pointer": (in_kernel("float x; float* q = &x;"), NO_SPACE),
    "bare pointer to device": (in_kernel("float* q = p;"), NO_SPACE),
    "bare reference": ("void f(const float& x) {}", NO_SPACE),
    "bare unnamed parameter": ("void f(float*);", NO_SPACE),
    "bare field": ("struct S { float* p; };", NO_SPACE),
    "bare result": ("float* f(thread float* x) { return x; }", NO_SPACE),
    "bare C cast": (in_kernel("float x; *(int*)&x = 1;"), NO_SPACE),
    "bare named cast": (in_kernel("float x; reinterpret_cast<int&>(x) = 1;"), NO_SPACE),
    "bare alias": ("using P = float*;", NO_SPACE),
    "bare typedef": ("typedef float* P;", NO_SPACE),
    "bare in a template": ("template <typename T> void f(T* x) {}", NO_SPACE),
    "bare member function": ("struct S { int f() const { return 1; } };", NO_SPACE),
    "device to threadgroup": (in_kernel("threadgroup float* q = p;"), "cannot initialize"),
    "device to thread": (in_kernel("f(p[0]);", "void f(thread float& x) {}"), CROSSED),
    "cast to thread": (in_kernel("thread int* q = (thread int*)p;"), CROSSED),
    "cast from thread": (in_kernel("int x; device int* q = (device int*)&x;"), CROSSED),
    "cast to threadgroup": (in_kernel("*(threadgroup float*)p = 1;"), "not allowed|" + CROSSED),
    "thread method on device": (
        in_kernel("((device S*)p)->f();", "struct S { void f() thread {} };"),
        CROSSED,
    ),
    "write to constant": (in_kernel("c[0] = 1;"), "read-only"),
    "variable at program scope": ("int g = 1;", "constant address space"),
    "const at program scope": ("const int g = 1;", "constant address space"),
    "constexpr in a namespace": ("namespace n { constexpr int g = 1; }", "constant address space"),
    "static member": ("struct S { static constexpr int n = 1; };", "constant address space"),
    "static local": (in_kernel("static int n = 0;"), "constant address space"),
    "threadgroup array in a helper": ("void f() { threadgroup float t[4]; }", "non-kernel"),
    "threadgroup memory": (in_kernel("threadgroup float a[4096], b[4097];"), "over 32 KB"),
    "threads": (
        "[[max_total_threads_per_threadgroup(1025)]] kernel void k() {}",
        "cannot have 1025 threads",
    ),
    "double": (in_kernel("double x = p[0];"), "no such type"),
    # Valid, but a float to Metal and a double to the emulator and to CUDA.
    "literal without a suffix": (in_kernel("p[0] = 0.1;"), "double precision constant"),
    "long long": (in_kernel("p[0] = 1LL;"), "no type long long"),
    "lambda": (in_kernel("auto f = [](int x) { return x; };"), "lambdas"),
    "goto": (in_kernel("goto end; end:;"), "no goto"),
    "virtual": ("struct S { virtual void f() thread; };", "virtual"),
    "derived class": ("struct A {}; struct B : A {};", "derived"),
    "C++17": (in_kernel("if constexpr (true) {}"), r"before C\+\+17"),
    "C++20": (in_kernel("S s{.x = 1};", "struct S { int x; };"), r"C\+\+20"),
    "narrowing": (in_kernel("S s{p[0]};", "struct S { int x; };"), "narrow"),
    "variable length array": (in_kernel("float a[int(p[0])];"), "not a constant"),
    "recursion": ("int f(int n) { return n ? f(n - 1) : 0; }", "recursion"),
    "mutual recursion": (
        "int g(int); int f(int n) { return g(n); } int g(int n) { return f(n); }",
        "recursion",
    ),
    "call of a kernel": ("kernel void a() {} kernel void b() { a(); }", "cannot be called"),
    "component's address": (in_kernel("float4 v; thread float* q = &v.x;"), "has no address"),
    "component by reference": (
        in_kernel("float2 v; f(v[0]);", "void f(thread float& x) {}"),
        "has no address",
    ),
    "mixed min": (in_kernel("p[0] = min(1, 2u);"), "ambiguous"),
    "64-bit shuffle": (in_kernel("p[0] = simd_shuffle(1L, 0);"), "ambiguous"),
    "C's library": (in_kernel("p[0] = sqrtf(p[0]);"), "undeclared identifier"),
    "newer library": ("using T = metal::remove_addrspace_t<int>;", "no template named"),
    "misspelt attribute": (taking("uint i [[thread_index_in_simdgrop]]"), "unknown attribute"),
    "misspelt GNU attribute": (in_kernel("int x __attribute__((alined(16)));"), "unknown attr"),
    "argument without an attribute": (taking("uint i"), "exactly one attribute"),
    "repeated buffer index": (
        "enum { kOne = 1 };"
        + taking("device int* a [[buffer(1)]]", "device int* b [[buffer(kOne)]]"),
        r"repeated attribute buffer\(1\)",
    ),
    "buffer index": (taking("device int* a [[buffer(31)]]"), "not among"),
    "buffer by value": (taking("int a [[buffer(0)]]"), "a buffer is a pointer"),
    "buffer in thread memory": (taking("thread int* a [[buffer(0)]]"), "must reside in"),
    "signed index": (taking("int i [[thread_index_in_simdgroup]]"), "cannot have the type int"),
    "mixed positions": (
        taking("uint3 a [[threadgroup_position_in_grid]]", "uint b [[threadgroups_per_grid]]"),
        "same number of components",
    ),
    "non-ASCII": ("// \N{COPYRIGHT SIGN}", "ASCII"),
    "quoted include": ('#include "params.h"', "not self-contained"),
    "C++ header": ("#include <cmath>", "not self-contained"),
    "compiler test": ("#ifdef __METAL_VERSION__\n#endif", "which compiler"),
    "OpenCL": ("void f(__global float* p);", "OpenCL"),
    "global from the library": ("int select(int);", "clashes with metal::select"),
    "enumerator from the library": ("enum { length };", "clashes with metal::length"),
    **{
        f"named {name}": (in_kernel(f"int {name} = 1;"), "reserved")
        for name in ("vertex", "fragment", "half4", "bfloat", "M_PI_F", "object_data")
    },
    **{
        f"named {name}": (in_kernel(f"int {name} = 1;"), "expected|cannot combine")
        for name in ("half", "kernel", "device", "constant", "thread", "threadgroup")
    },
}


@pytest.mark.parametrize("name", VALID)
def test_accepts(clang, name):
    assert check(START + VALID[name], clang) == []


@pytest.mark.parametrize("name", MISTAKES)
def test_rejects(clang, name):
    source, reason = MISTAKES[name]
    assert re.search(reason, "\n".join(check(START + source, clang)))
