"""Under LLVM's optimizer the kernels are fit for Apple's GPUs, and a relapse is caught."""

import re

import pytest

from mlx_cholesky import _ext
from optimized import ROOT, examine, flatten, table

PRODUCTS = ("cholesky_gemm", "cholesky_syrk", "cholesky_trailing")


@pytest.fixture(scope="module")
def examined(clang):
    kernels, faults = examine(flatten(), clang)
    return {kernel.name: kernel for kernel in kernels}, faults


def test_every_kernel_unrolls_stays_in_registers_and_keeps_its_budget(examined):
    kernels, faults = examined
    assert faults == []
    assert sorted(kernels) == sorted(_ext.kernels("metal"))


@pytest.mark.parametrize("name", PRODUCTS)
def test_an_interior_product_step_is_four_loads_and_no_branch_for_an_entry(examined, name):
    assert examined[0][name].step_loads == 4
    assert examined[0][name].step_branches <= 2


@pytest.mark.parametrize("name", [*PRODUCTS, "cholesky_trsm", "cholesky_potf2"])
def test_four_threadgroups_share_a_core(examined, name):
    assert 0 < examined[0][name].threadgroup_bytes <= 15 * 1024


@pytest.mark.parametrize("name", ["small", "medium", "potf2", "syrk", "trsv", "solve_small"])
def test_no_pivot_or_substitution_shuffles_from_a_computed_lane(examined, name):
    assert examined[0][f"cholesky_{name}"].computed_shuffles == 0


def test_the_performance_page_has_these_counts(examined):
    """All but the instructions, which vary with clang's version."""
    page = (ROOT / "docs" / "performance.md").read_text()
    for row in table(list(examined[0].values())).splitlines()[2:]:
        name, _, rest = row.removeprefix("| ").split(" | ", 2)
        assert re.search(rf"\| {name} \| \d+ \| {re.escape(rest)}", page), row


def with_fault(clang, kernel, old, new):
    """Compile one kernel alone, with `old` replaced."""
    source = flatten()
    assert old in source
    others = rf"\[\[max_total[^\]]*\]\] kernel void\s+(?!cholesky_{kernel}\()\w.*?\n\}}\n"
    [counts], faults = examine(re.sub(others, "", source.replace(old, new), flags=re.S), clang)
    return counts, "\n".join(faults)


@pytest.mark.parametrize(("kernel", "bound"), [("medium", "rows"), ("potf2", "cols")])
def test_a_break_in_a_pivot_loop_is_caught(clang, kernel, bound):
    guard = f"if (first >= {bound}) "
    _, faults = with_fault(clang, kernel, guard + "continue;", guard + "break;")
    assert "loop not unrolled" in faults
    assert f"cholesky_{kernel} keeps on the stack: [32 x float]" in faults


def test_memory_over_the_budget_is_caught(clang):
    _, faults = with_fault(clang, "potf2", "kLowerTileFloats = 3", "kLowerTileFloats = 4")
    assert "cholesky_potf2 takes 18432 bytes, over its budget" in faults


def test_a_product_that_masks_every_step_is_caught(clang):
    _, faults = with_fault(clang, "trailing", "step >= first_whole && step < last_whole", "false")
    assert "cholesky_trailing has a product step with masks" in faults


def test_a_computed_shuffle_is_counted(clang):
    old, new = "simd_broadcast(value, ushort(row))", "simd_shuffle(value, ushort(lane & row))"
    assert with_fault(clang, "solve_medium", old, new)[0].computed_shuffles > 0
