"""The plans of the update and of the pivoted factor, by their counts, on any build."""

import mlx.core as mx
import pytest

import mlx_cholesky as mc
from mlx_cholesky._tools.plans import steps_of


def step_of(result):
    (step,) = steps_of([result])
    return step


def update(batch, n, k):
    with mx.stream(mx.cpu):
        return step_of(mc.cholesky_update(mx.zeros((batch, n, n)), mx.zeros((batch, n, k))))


def pivoted(batch, n, columns):
    with mx.stream(mx.cpu):
        return step_of(mc.pivoted_cholesky(mx.zeros((batch, n, n)), columns)[0])


def work(step):
    return sum(dispatch.multiply_adds for dispatch in step.dispatches)


def test_a_batch_of_small_matrices_is_one_dispatch_without_scratch():
    for step in (update(100_000, 6, 10), update(99, 128, 1000), pivoted(100_000, 256, 256)):
        assert len(step.dispatches) == 1 and not step.scratch


@pytest.mark.parametrize("n, k", [(4096, 4), (8192, 48), (1024, 1024)])
def test_reflections_are_quadratic_and_their_chunks_overlap(n, k):
    step = update(1, n, k)
    assert 1 <= work(step) / (k * n**2) <= 1.3
    assert len(step.dispatches) <= n / 128 + k / 16 + 1
    assert sum(step.scratch.values()) <= 2 * 4 * n * k


def test_one_vector_takes_a_solve_and_one_pass():
    step = update(1, 4096, 1)
    assert [d.kernel for d in step.dispatches].count("cholesky_rotate_rows_rows") == 1
    assert work(step) < 1.2 * 4096**2
    assert sum(step.scratch.values()) < 16 * 4 * 4096


def test_a_large_rank_does_its_work_in_products():
    step = update(1, 8192, 256)
    products = [d for d in step.dispatches if "gemm" in d.kernel or "update_tiles" in d.kernel]
    assert 0.9 * work(step) < sum(d.multiply_adds for d in products) < 1.5 * 256 * 8192**2


@pytest.mark.parametrize("n, k", [(4096, 64), (6001, 100), (8192, 64), (8192, 1000)])
def test_products_write_the_factor_once_and_keep_half_a_matrix_of_sums(n, k):
    step = update(1, n, k)
    assert sum("update_tiles" in d.kernel for d in step.dispatches) == 1
    assert step.scratch["left of V"] < 4 * n**2 / 2


def test_a_wide_matrix_is_shared_among_threadgroups():
    dispatches = update(1, 100, 10**7).dispatches
    assert len(dispatches) <= 20
    assert max(d.multiply_adds / d.threadgroups for d in dispatches) < 2e7


def test_a_low_rank_costs_no_matrix_of_work_or_memory():
    n, columns = 16384, 256
    step = pivoted(1, n, columns)
    assert len(step.dispatches) == columns + 2
    assert 1 <= work(step) / (n * columns**2 / 2) <= 1.6
    assert sum(step.scratch.values()) < 3 * 4 * n


def test_a_full_rank_does_most_of_its_work_in_products():
    step = pivoted(1, 4096, 4096)
    by_columns = sum(d.multiply_adds for d in step.dispatches if "pivoted" in d.kernel)
    assert by_columns < work(step) / 10
