"""pivoted_cholesky: its pivots, its rank, when it stops, and derivatives past the rank."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from derivatives import along, loss_of, model_gradients, slope, worst_error
from matrices import DERIVATIVE, ON_GPU, ONE_SOLVE, relative_error
from mlx_cholesky._tools.inputs import gaussian, gram, only_triangle, positive_definite, to_mlx
from mlx_cholesky._tools.references import greedy_factor

pytestmark = pytest.mark.usefixtures("kernels")


def pivoted(a, *args, **options):
    """The three results in NumPy, after checking their structure."""
    results = mc.pivoted_cholesky(to_mlx(only_triangle(a, False)), *args, **options)
    factor, pivots, rank = map(np.array, results)
    assert pivots.dtype == rank.dtype == np.int32
    assert (rank.shape, pivots.shape) == (a.shape[:-2], (*a.shape[:-2], factor.shape[-1]))
    for index in np.ndindex(rank.shape):
        taken, unused = np.split(pivots[index], [rank[index]])
        assert len(set(taken) - {-1}) == len(taken) and (unused == -1).all()
        assert not factor[index][:, rank[index] :].any()
        assert not np.triu(factor[index][taken], 1).any()
    return factor, pivots, rank


def of_rank(n, rank, dtype=np.float32):
    return gram(gaussian(n, rank, seed=1)).astype(dtype)


@pytest.mark.parametrize("n", [1, 2, 9, 32, 33, 64, 65, 130, 270] + [2100] * ON_GPU)
def test_each_matrix_stops_at_its_own_rank(n):
    ranks = [min(n // 4, 40), min(n // 3, 90)]
    a = np.stack([*(of_rank(n, rank) for rank in ranks), positive_definite(n)])
    factor, _, found = pivoted(a)
    assert found.tolist() == [*ranks, n]
    assert relative_error(gram(factor[found > 0]), a[found > 0]) < ONE_SOLVE


@pytest.mark.parametrize("n, columns", [(5, 0), (5, 2), (5, 2**40), (70, 33), (300, 70)])
def test_a_truncated_factor_takes_the_largest_entry_each_time(n, columns):
    units = 1.03 ** np.random.default_rng(n).permutation(n)
    a = (positive_definite(n) * np.outer(units, units)).astype(np.float32)
    factor, pivots, rank = pivoted(a, columns)
    want, order = greedy_factor(a, columns)
    assert rank == min(n, columns) and pivots.tolist() == order.tolist()
    assert relative_error(factor, want) < ONE_SOLVE


@pytest.mark.parametrize("n", [6, 140])
def test_a_tie_goes_to_the_first_row(n):
    diagonal = np.resize(np.array([1, 1, 4], np.float32), n)
    assert pivoted(np.diag(diagonal))[1].tolist() == np.argsort(-diagonal, stable=True).tolist()


@pytest.mark.parametrize("tol, rank", [(None, 4), (0, 4), (0.25, 2), (0.2, 3), (4, 0), (np.inf, 0)])
def test_it_stops_when_no_entry_is_above_the_tolerance(tol, rank):
    assert pivoted(np.diag(np.array([1, 1e-6, 4, 0, 0.25], np.float32)), tol=tol)[2] == rank


def test_the_default_tolerance_follows_the_type():
    a = np.array([[1, 1], [1, 1 + 1e-6]])
    assert (pivoted(a.astype(np.float32))[2], pivoted(a, stream=mx.cpu)[2]) == (1, 2)


@pytest.mark.parametrize("n, rank", [(2, 2), (30, 30), (30, 7), (90, 90), (200, 60)])
def test_the_units_of_the_variables_do_not_matter(n, rank):
    units = np.geomspace(1e6, 1e-6, n)[np.random.default_rng(n).permutation(n), None]
    a = positive_definite(n) if rank == n else of_rank(n, rank)
    factor, _, found = pivoted((units * a * units.T).astype(np.float32))
    assert relative_error(gram(factor / units), a) < (ONE_SOLVE if rank == n else 1e-2)
    assert found == rank


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("batch, n, rank", [(300, 6, 1), (100, 50, 2), (8, 150, 5)])
def test_a_tolerance_of_zero_at_low_rank(batch, n, rank, dtype):
    a = gram(gaussian(batch, n, rank, dtype=np.float64)).astype(dtype)
    factor = pivoted(a, tol=0, stream=mx.cpu if dtype == np.float64 else None)[0]
    assert relative_error(gram(factor), a) < 100 * np.finfo(dtype).eps


@pytest.mark.parametrize("n", [2, 50, 140])
@pytest.mark.parametrize("options", [{}, {"tol": 0}, {"tol": 0.4, "max_rank": 1}], ids=str)
def test_an_indefinite_matrix_fails_alone(n, options):
    a = np.stack([np.eye(n, dtype=np.float32)] * 5)
    a[0, -1, -1], a[1, 0, 0], a[3], a[4, -1, 0] = -1, -0.5, -a[3], 2
    factor, pivots, rank = map(np.array, mc.pivoted_cholesky(to_mlx(a), **options))
    assert np.isnan(factor[[0, 1, 3, 4]]).all() and (pivots[[0, 1, 3, 4]] == -1).all()
    assert rank.tolist() == [0, 0, factor.shape[-1], 0, 0]


@pytest.mark.parametrize("n", [3, 50, 140, 270])
def test_a_large_variable_hides_only_what_is_under_all_three_limits(n):
    """The last two rows' remainders are those of [[a, b], [b, c]]."""
    corners = [(1, 2, 1), (1, 0, -5), (1, 0, -0.11), (9, 9.09, 8.4), (1, 0, -0.09), (9, 9.09, 8.8)]
    matrices = np.float32([np.diag([100.0] * n)] * len(corners))
    matrices[:, -2:, -2:] = [[[a, b], [b, c]] for a, b, c in corners]
    for tol, failures in [(None, 4), (0.9, 2), (6, 0)]:
        factor, _, rank = map(np.array, mc.pivoted_cholesky(to_mlx(matrices), tol=tol))
        failed = [i < failures for i in range(len(corners))]
        assert np.isnan(factor).all((1, 2)).tolist() == (rank == 0).tolist() == failed


def test_a_tolerance_says_how_much_is_noise():
    assert pivoted(np.diag(np.float32([4, -1, 1])), tol=2)[2] == 1


def test_by_default_it_stops_at_the_level_of_the_noise():
    a = np.diag(np.array([1, 1e-4, -2e-4, 3e-4], np.float32))
    assert (pivoted(a)[2], pivoted(a, tol=1e-6)[2]) == (2, 3)


@pytest.mark.parametrize("n", [18, 37, 66])
def test_the_laplacian_of_a_complete_graph(n):
    a = (n * np.eye(n) - 1).astype(np.float32)
    factor, _, rank = pivoted(a)
    assert rank == n - 1 and relative_error(gram(factor), a) < ONE_SOLVE


@pytest.mark.parametrize("n", [4, 140])
def test_a_non_finite_entry_fails_only_its_own_matrix(n):
    a = positive_definite(n, (4,))
    a[0, 2, 2], a[1, -1, 0], a[3, 0, 0] = np.nan, np.inf, -np.inf
    factor, pivots, rank = map(np.array, mc.pivoted_cholesky(to_mlx(a)))
    assert np.isnan(factor[[0, 1, 3]]).all() and (pivots[[0, 1, 3]] == -1).all()
    assert rank.tolist() == [0, 0, n, 0]
    assert relative_error(gram(factor[2]), a[2]) < ONE_SOLVE


def test_derivatives_at_a_rank_below_the_width():
    root = gaussian(6, 2)

    def function(root):
        return mc.pivoted_cholesky((root[:, None] * root).sum(-1))[0]

    def model(root):
        return np.pad(greedy_factor(gram(root), 2)[0], [(0, 0), (0, 4)])

    direction = [gaussian(6, 2, seed=1)]
    got = along(function, direction)(to_mlx(root))
    assert worst_error(got, [slope(model, [root], direction)]) < DERIVATIVE
    got = mx.grad(loss_of(function))(to_mlx(root))
    assert worst_error([got], model_gradients(loss_of(model, np), [root])) < DERIVATIVE


def test_pivots_and_rank_are_constants_that_can_index():
    def log_det(a):
        factor, pivots, rank = mc.pivoted_cholesky(a)
        return 2 * mx.log(factor[pivots, mx.arange(4)]).sum() * mx.arange(5.0)[rank] / 4

    a = positive_definite(4)
    want = np.linalg.inv(a.astype(np.float64))
    assert relative_error(mx.grad(log_det)(to_mlx(a)), want) < DERIVATIVE


def test_all_three_results_are_mapped():
    a = mx.stack([mx.diag(mx.array([1.0, 4, 0])), mx.zeros((3, 3))], axis=-1)
    _, pivots, rank = mx.vmap(mc.pivoted_cholesky, -1)(a)
    assert (pivots.tolist(), rank.tolist()) == ([[1, 0, -1], [-1, -1, -1]], [2, 0])
