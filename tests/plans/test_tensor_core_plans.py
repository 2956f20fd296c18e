"""The plans of the targets with tensor cores, which need no GPU."""

import pytest

from mlx_cholesky._tools.cases import Case, cases
from mlx_cholesky._tools.plans import dispatches, kernels, steps

pytestmark = pytest.mark.parametrize("target", ["ampere", "hopper"])

SHARED_MEMORY = {"ampere": 99 * 1024, "hopper": 227 * 1024}


def names(text, target):
    return [d.kernel.removeprefix(f"{target}_") for d in dispatches(Case.parse(text), target)]


def scratch(text, target):
    return max(sum(step.scratch.values()) for step in steps(Case.parse(text), target))


def test_a_strip_is_one_panel_and_one_product(target):
    strips = ["factor_panel", "product"] * 6
    assert names("16384", target) == [
        "tensor_core_pivots",
        *strips,
        "factor_panel",
        "cholesky_fixup_whole_rows",
    ]
    strip = ["tensor_core_split", "solve_panel", "product"]
    assert names("solve_triangular:10000/5000", target) == (strip * 5)[:-1]


def spared(text, target):
    """The multiprocessors that each trailing update leaves free."""
    plan = dispatches(Case.parse(text), target)
    return [132 - d.grid[0] for d in plan if d.kernel.endswith("_product")]


def test_updates_leave_room_for_the_next_panel_of_a_single_matrix(target, monkeypatch):
    for n in range(4097, 12289, 64):
        assert all(0 < count < 132 for count in spared(f"{n}", target))
    # Until half of a large matrix is done, the scratch has no room for a second strip.
    assert [count > 0 for count in spared("32768", target)] == [False] * 8 + [True] * 6
    assert not any(spared("2x8192", target))
    monkeypatch.setenv("MLX_CHOLESKY_TUNING", "overlap_percent=0")
    assert not any(spared("8192", target))


def test_a_batch_of_middling_matrices_is_one_dispatch_without_scratch(target):
    for n in range(65, 161):
        [name] = names(f"1000x{n}", target)
        assert name.startswith("tensor_core_packed")
        assert scratch(f"1000x{n}", target) == 1000 * 4  # info


@pytest.mark.parametrize("n", [500, 47_000])
@pytest.mark.parametrize("columns", [1, 5, 16])
def test_few_columns_are_solved_by_one_launch(target, n, columns):
    text = f"solve_triangular:{n}/{columns}"
    assert names(text, target) == ["tensor_core_split", "tensor_core_vectors"]
    assert scratch(text, target) <= n * columns * 4 + 256


@pytest.mark.parametrize("case", cases("1000x64 solve_triangular:50/9 cholesky_inv:60"), ids=str)
def test_small_work_stays_on_the_portable_kernels(target, case):
    assert kernels(case, target) == kernels(case, "metal")


def test_a_long_sum_with_a_small_result_is_split_among_thread_blocks(target):
    every = steps(Case.parse("solve_gradient:200/1000000"), target)
    (product,) = (step for step in every if step.primitive == "TriangularProduct")
    first, *sums = product.dispatches
    assert first.kernel == f"{target}_partials" and first.threadgroups > 1000
    assert {dispatch.kernel for dispatch in sums} == {"cholesky_split_k_sum"}


def test_a_gram_matrix_splits_its_operand_once(target):
    assert scratch("gram:4096/32768", target) < 0.55 * scratch("add_product:4096/4096", target)


@pytest.mark.parametrize("n", [8192, 12288, 47_000])
def test_large_problems_need_few_strips_of_scratch_and_waste_little(target, n):
    for text, strips, least_work in [
        (f"{n}", 1, n**3 / 6),
        (f"solve_triangular:{n}/{n}", 2, n**3 / 2),
        (f"cholesky_inv:{n}", 2, n**3 / 3),
    ]:
        assert scratch(text, target) <= 1.05 * strips * n * 2048 * 4
        work = sum(dispatch.multiply_adds for dispatch in dispatches(Case.parse(text), target))
        assert 1 <= work / least_work <= 1.1


def test_a_densitys_gradient_has_under_half_a_matrix_of_scratch(target):
    plans = steps(Case.parse("gaussian_logpdf:8192"), target)
    assert sum(sum(step.scratch.values()) for step in plans) < 0.5 * 8192**2 * 4


def test_every_kernel_fits_the_targets_shared_memory(target):
    for case in cases("500x128 500x160 likelihood:3000 likelihood:200x300"):
        assert max(d.shared_bytes for d in dispatches(case, target)) <= SHARED_MEMORY[target]
