"""Under LLVM's optimizer the kernels are fit for Apple's GPUs, and a relapse is caught."""

import re
import subprocess

import pytest

from mlx_cholesky import _ext
from mlx_cholesky._tools import plans
from mlx_cholesky._tools.cases import Case
from optimized import ROOT, examine, flatten, table
from syntax_tree import LANGUAGE


@pytest.fixture(scope="module")
def examined(clang):
    kernels, faults = examine(flatten(), clang)
    return {kernel.name: kernel for kernel in kernels}, faults


def variants(examined, pattern):
    found = [k for name, k in examined[0].items() if re.match(f"cholesky_({pattern})", name)]
    assert found
    return found


def test_every_kernel_unrolls_stays_in_registers_and_keeps_its_budgets(examined):
    kernels, faults = examined
    assert faults == []
    assert sorted(kernels) == sorted(_ext.kernels("metal"))


def test_each_library_compiles_by_itself_and_has_one_kernel(clang):
    """Variants differ only in their entry points, so one of each file will do."""
    libraries = {name: _ext.metal_source(name) for name in _ext.kernels("metal")}
    for name, source in libraries.items():
        assert re.findall(r"kernel void (\w+)", source) == [name]
    for source in {text.rpartition("[[max_total")[0]: text for text in libraries.values()}.values():
        command = [clang, *LANGUAGE, "-fsyntax-only", "-w", "-"]
        subprocess.run(command, input=source, text=True, check=True)


def test_a_first_large_factorization_compiles_little(examined):
    first = plans.kernels(Case("cholesky", 4096))
    assert sum(examined[0][name].instructions for name in first) < 8000


def test_a_whole_product_step_is_four_loads(examined):
    assert {k.step_loads for k in variants(examined, "(gemm|syrk|trailing)_whole")} == {4}


def test_four_threadgroups_share_a_core(examined):
    for kernel in variants(examined, "gemm_(?!thin)|syrk|trailing|potf2|trsm_(?!narrow)"):
        assert 0 < kernel.threadgroup_bytes <= 15 * 1024


def test_no_kernel_shuffles_from_a_computed_lane(examined):
    assert [k.name for k in examined[0].values() if k.computed_shuffles] == []


def test_the_performance_page_has_these_counts(examined):
    """All but the instructions and the words, which vary with clang's version."""
    page = (ROOT / "docs" / "performance.md").read_text()
    for row in table(list(examined[0].values())).splitlines()[2:]:
        _, name, count, _, _, memory, _ = map(re.escape, row.split("|"))
        assert re.search(rf"\|{name}\|{count}\|.*\|{memory}\|", page), row


def with_fault(clang, kernel, *changes):
    """Compile one kernel, with the first of each two texts replaced by the second."""
    source = _ext.metal_source(f"cholesky_{kernel}")
    for old, new in zip(changes[::2], changes[1::2], strict=True):
        assert old in source
        source = source.replace(old, new)
    [counts], faults = examine(source, clang)
    return counts, "\n".join(faults)


def test_a_break_in_a_pivot_loop_is_caught(clang):
    guard = "if (first >= rows) "
    _, faults = with_fault(clang, "medium_rows", guard + "continue;", guard + "break;")
    assert "loop not unrolled" in faults
    assert "cholesky_medium_rows keeps on the stack: [32 x float]" in faults


def test_memory_over_the_budget_is_caught(clang):
    _, faults = with_fault(clang, "potf2_rows", "kLowerTileFloats = 3", "kLowerTileFloats = 4")
    assert "cholesky_potf2_rows takes 18432 bytes, over its budget" in faults


def test_a_variant_that_carries_masks_is_caught(clang):
    changes = "(layout & kWhole) != 0", "false", "/*Masks=*/false", "true"
    _, faults = with_fault(clang, "trailing_whole_rows", *changes)
    assert re.search(r"has grown from \d+ to \d+ instructions", faults)
    assert re.search(r"has grown from \d+ to \d+ live words", faults)


def test_a_computed_shuffle_is_counted(clang):
    old, new = "simd_broadcast(value, ushort(row))", "simd_shuffle(value, ushort(lane & row))"
    assert with_fault(clang, "solve_medium", old, new)[0].computed_shuffles > 0
