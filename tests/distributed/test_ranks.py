"""Results on one to four ranks, against float64, and what happens when a rank goes wrong."""

import numpy as np
import pytest

import on_a_rank
from cluster import measure_memory
from loopback import Failure, Loopback
from matrices import ON_GPU
from mlx_cholesky.distributed._blocks import SAMPLE_SIDE


def covariance(n, dtype=np.float32):
    g = np.random.default_rng(n).standard_normal((n, 2 * n))
    return (g @ g.T / max(n, 1) + np.eye(n) / 2).astype(dtype)


def smooth_covariance(n, noise):
    x = np.random.default_rng(n).uniform(0, 4, n)
    return (np.exp(-((x[:, None] - x) ** 2)) + noise * np.eye(n)).astype(np.float32)


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def log_density(a, y):
    a = a.astype(np.float64)
    squares = (y * np.linalg.solve(a, y[..., None])[..., 0]).sum(-1)
    return -(squares + np.linalg.slogdet(2 * np.pi * a)[1]) / 2


def lower_gradient(a, y):
    """The gradient of the log density in the entries on and below the diagonal."""
    inverse = np.linalg.inv(a.astype(np.float64))
    twice = np.outer(inverse @ y, inverse @ y) - inverse
    return np.tril(twice) - np.diag(np.diag(twice)) / 2


def distance(found, exact):
    assert np.shape(found) == np.shape(exact)
    return np.linalg.norm(found - exact) / np.linalg.norm(exact)


def shared(results):
    """Rank 0's results, which every other rank must have bit for bit."""
    for result in results:
        assert {k: v.tobytes() for k, v in result.items()} == {
            k: v.tobytes() for k, v in results[0].items()
        }
    return results[0]


# Fewer rows than ranks, one panel, a last panel of one row, whole panels, and a rounded width.
SHAPES = [(1, 5), (2, 1), (11, None), (25, 12), (24, 12), (50, 17)]
# MLX's ring spins while it waits, so ranks that outnumber the cores are costly.
CASES = [(size, *shape) for size in (1, 2) for shape in SHAPES]
CASES += [(3, 2, 1), (3, 25, 12), (4, 39, 14)]


@pytest.mark.parametrize("size, n, panel", CASES)
def test_solve_determinant_and_density(ranks, size, n, panel):
    a, b = covariance(n), normal(n, 3)
    found = shared(ranks(size).run(on_a_rank.use_factor, a, b, panel))
    assert found["info"] == 0 and found["info"].dtype == np.int32
    assert distance(found["x"], np.linalg.solve(a.astype(np.float64), b)) < 2e-6
    assert found["logdet"] == pytest.approx(np.linalg.slogdet(a.astype(np.float64))[1], 2e-6, 2e-7)
    assert distance(found["logpdf"], log_density(a, b.T)) < 2e-6


@pytest.mark.parametrize("size, n, panel", CASES)
def test_the_gradient_in_every_entry(ranks, size, n, panel):
    a, y = covariance(n), normal(n)
    found = shared(ranks(size).run(on_a_rank.entrywise_gradient, a, y, panel))
    assert distance(found["value"], log_density(a, y)) < 2e-6
    assert distance(found["grad"], lower_gradient(a, y)) < 2e-6


@pytest.mark.parametrize("size", [1, 2])
def test_float64_keeps_its_precision(ranks, size):
    a, y = covariance(31, np.float64), normal(31, dtype=np.float64)
    found = shared(ranks(size).run(on_a_rank.use_factor, a, y, 9))
    assert distance(found["x"], np.linalg.solve(a, y)) < 1e-14
    assert distance(found["logdet"], np.linalg.slogdet(a)[1]) < 1e-14
    assert distance(found["logpdf"], log_density(a, y)) < 1e-14
    found = shared(ranks(size).run(on_a_rank.entrywise_gradient, a, y, 9))
    assert distance(found["grad"], lower_gradient(a, y)) < 1e-14


@pytest.mark.parametrize("dtype", [np.float16, np.int32, np.float64])
def test_right_hand_sides_of_any_real_type_and_batch(ranks, dtype):
    a, b = covariance(20), (4 * normal(2, 20, 3)).astype(dtype)
    found = shared(ranks(2).run(on_a_rank.use_factor, a, b, 8))
    assert found["x"].dtype == np.float32
    assert distance(found["x"], np.linalg.solve(a.astype(np.float64), b.astype(float))) < 2e-6
    assert distance(found["logpdf"], log_density(a, b.swapaxes(1, 2).astype(float))) < 2e-6


def test_sizes_of_zero(ranks):
    found = shared(ranks(2).run(on_a_rank.use_factor, covariance(0), normal(0), None))
    assert (found["info"], found["logdet"], found["logpdf"], found["x"].shape) == (0, 0, 0, (0,))
    found = shared(ranks(2).run(on_a_rank.use_factor, covariance(5), normal(5, 0), None))
    assert (found["x"].shape, found["logpdf"].shape) == ((5, 0), (0,))
    found = shared(ranks(2).run(on_a_rank.entrywise_gradient, covariance(0), normal(0), None))
    assert (found["value"], found["grad"].shape) == (0, (0, 0))


def test_a_tree_of_parameters_that_have_drifted_from_rank_0s(ranks):
    x, y = normal(50, 2), normal(50)
    found = shared(ranks(2).run(on_a_rank.tree_gradient, x, y, 1e-4))
    squares = (x[:, None].astype(np.float64) - x) ** 2
    signal = np.exp(-squares @ [0.5, 2.0])
    a = signal + np.eye(50) / 4
    weights = lower_gradient(a, y)
    assert distance(found["value"], log_density(a, y)) < 2e-6
    assert distance(found["rate"], -np.einsum("ij,ijk->k", weights * signal, squares)) < 2e-5
    assert found["noise"].dtype == np.float16
    assert distance(found["noise"], np.trace(weights)) < 1e-3
    assert np.array_equal(found["unused"], np.zeros((2, 3)))


@pytest.mark.parametrize("which", ["the matrix", "b", "y", "params", "the kernel's y"])
def test_ranks_that_hold_different_data_are_refused(ranks, which):
    messages = ranks(3).run(on_a_rank.with_other_data_on_the_last_rank, which)
    assert all(f"{which.split()[-1]} differs between ranks 0 and 2" in text for text in messages)


def test_each_rank_reads_its_own_rows_once(ranks):
    n, panel = 200, 63
    reads = np.zeros((n, n), int)
    for rank, asked in enumerate(ranks(3).run(on_a_rank.blocks_asked_for, n, panel)):
        for rows, cols in asked:
            if cols.stop - cols.start == SAMPLE_SIDE:  # these are compared between the ranks
                continue
            assert {row % 3 for row in range(n)[rows]} == {rank}
            assert cols.start <= rows.start and cols.stop - cols.start <= panel
            reads[rows, cols] += 1
    reads[0, 0] -= 1  # read once more, for its type
    assert (reads[np.tril_indices(n)] == 1).all()


def test_ranks_that_round_differently_share_one_factor(ranks):
    # The tiles are ill-conditioned, so their factors differ from rank to rank far above rounding.
    a, y = smooth_covariance(96, noise=1e-4), normal(96)
    alike = shared(ranks(2).run(on_a_rank.use_factor, a, y, 24))
    found = shared(ranks(2).run(on_a_rank.on_other_hardware, on_a_rank.use_factor, a, y, 24))
    assert not np.array_equal(found["x"], alike["x"])
    residual = np.linalg.norm(a.astype(np.float64) @ found["x"] - y)
    assert residual / (np.linalg.norm(a, 2) * np.linalg.norm(found["x"])) < 1e-7

    call = on_a_rank.entrywise_gradient
    found = shared(ranks(2).run(on_a_rank.on_other_hardware, call, a, y, 24))
    assert distance(found["grad"], lower_gradient(a, y)) < np.linalg.cond(a) * 6e-8


@pytest.mark.parametrize(
    "row, column, entry",
    [(0, 0, -1), (11, 11, 0), (12, 12, np.inf), (20, 3, np.nan), (29, 14, np.inf), (29, 29, -1)],
)
def test_a_failed_pivot_gives_all_ranks_its_number_and_nan(ranks, row, column, entry):
    a, y = covariance(30), normal(30)
    a[row, column] = entry
    found = shared(ranks(2).run(on_a_rank.use_factor, a, y, 12))
    assert found.pop("info") == row + 1
    found |= shared(ranks(2).run(on_a_rank.entrywise_gradient, a, y, 12))
    assert all(np.isnan(value).all() for value in found.values())
    assert (found["x"].shape, found["grad"].shape) == ((30,), (30, 30))


def test_a_singular_tile_is_a_failure(ranks):
    # Alone, this tile is the semi-definite matrix for which cholesky_ex returns a finite factor.
    a = np.eye(4, dtype=np.float32)
    a[:2, :2] = 1
    found = shared(ranks(2).run(on_a_rank.use_factor, a, normal(4), 2))
    assert found["info"] == 2 and np.isnan(found["x"]).all()


@pytest.mark.parametrize(
    "fault, culprit, kinds, words",
    [
        ("callback", 0, {"NoData", "OSError"}, "no such shard"),
        ("callback", 2, {"NoData", "OSError"}, "no such shard"),
        ("vjp", 1, {"ZeroDivisionError", "RuntimeError"}, "on the way back"),
        ("shape", 1, {"ValueError"}, "must have shape"),
        ("type", 0, {"ValueError"}, "must have type"),
        ("nothing", 1, {"TypeError"}, "must be an array"),
        ("rows", 1, {"ValueError"}, "with n = 20"),
        ("n", 1, {"ValueError"}, "rank 1 is at cholesky with n = 19"),
        ("panel", 2, {"ValueError"}, "panel = 24"),
        ("columns", 0, {"ValueError"}, "rank 0 is at solve of shape (20, 2)"),
        ("method", 1, {"ValueError"}, "rank 1 is at logpdf"),
        ("factor", 1, {"ValueError"}, "must make the same call"),
        ("params", 1, {"ValueError"}, "params (1,)"),
    ],
)
def test_one_ranks_fault_is_raised_on_all(ranks, fault, culprit, kinds, words):
    group = ranks(max(culprit + 1, 2))
    failures = group.attempt(on_a_rank.go_wrong, fault, culprit)
    assert {failure.kind for failure in failures} == kinds
    assert all(words in failure.message for failure in failures)
    found = shared(group.run(on_a_rank.use_factor, 4 * np.eye(5, dtype="f"), normal(5), 6))
    assert np.array_equal(found["x"], normal(5) / 4)


def test_a_rank_that_dies_leaves_nobody_waiting():
    with Loopback(2, seconds=60) as group:
        (first, second), dead = group.attempt(on_a_rank.lose_a_rank, 1)
    assert dead == Failure(None, "the process ended")
    assert "lost contact" in first and "Restart all the ranks" in second


@pytest.mark.parametrize("size", [1, 2])
def test_peak_memory_with_the_cache(ranks, size):
    # With 19 panels, a second copy of the triangle would go over the bound.
    # A GPU allocates whole pages, which at the smaller size are a third of a panel each.
    n, panel = (4500, 240) if ON_GPU else (450, 24)
    for row in ranks(size).run(measure_memory, n, panel, 1):
        assert 0 < row["factor panels"] <= 6 and 0 < row["grad panels"] <= 6
        assert row["residual"] < 1e-4
