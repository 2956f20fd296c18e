"""Hopper's plans, which need no GPU."""

import pytest

from mlx_cholesky._cases import Case
from mlx_cholesky._plans import dispatches, kernels, steps

SHARED_MEMORY = 227 * 1024


def names(text):
    return [dispatch.kernel for dispatch in dispatches(Case.parse(text), "hopper")]


def test_a_strip_is_one_panel_and_one_product():
    strip = ["hopper_panel_2", "hopper_product_fp16"]
    assert names("4096") == ["hopper_prepare", *strip * 2, "hopper_panel_2", "cholesky_fixup"]


def test_a_batch_that_fills_the_card_packs_its_panels():
    assert "hopper_panel_3" in names("132x200")
    assert "hopper_panel_3" not in names("131x200")


@pytest.mark.parametrize("text", ["1000x64", "solve_triangular:500/1", "cholesky_inv:100"])
def test_small_work_stays_on_the_portable_kernels(text):
    assert kernels(Case.parse(text), "hopper") == kernels(Case.parse(text), "metal")


@pytest.mark.parametrize("n", [8192, 47_000])
def test_a_factorization_needs_one_strip_of_scratch_and_wastes_little(n):
    [step] = steps(Case("cholesky", n), "hopper")
    assert sum(step.scratch.values()) <= 1.02 * n * 1024 * 4
    assert 1 <= sum(d.multiply_adds for d in step.dispatches) / (n**3 / 6) <= 1.1
    assert max(d.shared_bytes for d in step.dispatches) <= SHARED_MEMORY
