"""The pivoted factor on each side of the sizes at which its kernels change."""

import numpy as np
import pytest

import mlx_cholesky as mc
from matrices import ANY_CONDITION, BACKEND, ON_GPU, embedded, relative_error, same_bits
from mlx_cholesky._tools.inputs import gaussian, gram, only_triangle, positive_definite, to_mlx

pytestmark = pytest.mark.usefixtures("kernels")

# One size for several matrices in a simdgroup, two simdgroups to a matrix, more than a thread
# holds, and several dispatches.
each_kernel = pytest.mark.parametrize("n", [7, 40, 70, 260])


def pivoted(a, *arguments, **options):
    results = mc.pivoted_cholesky(to_mlx(only_triangle(a, False)), *arguments, **options)
    return [np.array(result) for result in results]


def check(a, factor, pivots, rank):
    """That the pivots' columns of `a` are met, and that each pivot was the largest on offer."""
    order, scale = pivots[:rank], a.diagonal().max()
    assert (pivots[rank:] == -1).all() and len(set(order)) == rank
    assert not factor[:, rank:].any() and not np.triu(factor[order], 1).any()
    taken = factor[:, :rank].astype(np.float64)
    assert relative_error(taken @ taken[order].T, a[:, order]) < ANY_CONDITION
    before = a.diagonal()[:, None] - np.cumsum(taken**2, axis=1) + taken**2
    np.testing.assert_allclose(taken[order].diagonal() ** 2, before.max(0), atol=4e-6 * scale)


@pytest.mark.parametrize("n", [1, 4, 5, 8, 9, 16, 17, 32, 33, 64, 65, 66, 96, 128, 131, 256, 257])
def test_neighbours_of_different_ranks(n):
    ranks = np.resize([n, 0, 1, n // 3], 17 if n <= 16 else 4)
    a = gram(gaussian(len(ranks), n, n) * (np.arange(n) < ranks[:, None, None]))
    a = np.where(ranks[:, None, None] == n, positive_definite(n), a).astype(np.float32)
    results = pivoted(a)
    assert results[2].tolist() == ranks.tolist()
    for one in zip(a, *results, strict=True):
        check(*one)


@pytest.mark.parametrize(
    "n, columns", [(40, 3), (70, 1), (600, 6), *([(1030, 1030), (17000, 3)] if ON_GPU else [])]
)
def test_many_blocks_and_few_columns(n, columns):
    root = gaussian(n, 8)
    a = root @ root.T + np.diag(np.linspace(4, 8, n, dtype=np.float32))
    factor, pivots, rank = pivoted(a, columns)
    assert rank == columns
    check(a, factor, pivots, rank)


def test_strips_that_are_taken_off_a_copy():
    root = gaussian(780, 270)
    a = gram(root).astype(np.float32)
    factor, pivots, rank = pivoted(a)
    assert rank == 270
    check(a, factor, pivots, rank)


@each_kernel
def test_ties_go_to_the_first_row_and_the_tolerance_is_exact(n):
    diagonal = np.resize(np.float32([0.1, 4, 0, 4, 0.1]), n)
    order = np.argsort(-diagonal, kind="stable")
    # The float32 nearest to 0.1 is above it.
    for tol, least in [(None, 0.1), (0.0, 0.1), (0.1, 0.1), (float(diagonal[0]), 4), (4.0, 5)]:
        _, pivots, rank = pivoted(np.diag(diagonal), tol=tol)
        assert rank == np.sum(diagonal >= np.float32(least))
        assert pivots[:rank].tolist() == order[:rank].tolist()


@each_kernel
def test_only_the_default_stops_at_noise(n):
    diagonal = np.zeros(n, np.float32)
    diagonal[[0, 1, -1]] = 1e-4, 1, -2e-4
    assert pivoted(np.diag(diagonal), 4)[2] == 1
    assert pivoted(np.diag(diagonal), 4, tol=1e-5)[2] == 2


@each_kernel
@pytest.mark.parametrize("power", [-48, 62])
def test_the_ends_of_the_range(n, power):
    a = positive_definite(n)
    factor, pivots, rank = pivoted(np.ldexp(a, 2 * power), 6)
    assert rank == 6
    check(a, np.ldexp(factor, -power), pivots, rank)


@each_kernel
@pytest.mark.skipif(BACKEND == "cpu", reason="only the kernels flush denormals")
def test_a_matrix_among_the_denormals_fails(n):
    factor, _, rank = pivoted(np.ldexp(positive_definite(n), -120), 2)
    assert np.isnan(factor).all() and rank == 0


@each_kernel
def test_a_non_finite_entry_spoils_its_matrix_once_it_is_read(n):
    a = np.stack([np.diag(np.arange(n, 0, -1, dtype=np.float32))] * 6)
    clean = pivoted(a, 3)
    a[0, -1, -1], a[1, 0, 0], a[3, -1, 2], a[4, 4, 0] = -np.inf, np.nan, np.inf, np.nan
    a[5, -1, 3] = np.nan
    factor, pivots, rank = results = pivoted(a, 3)
    spoiled = [0, 1, 3, 4]
    assert np.isnan(factor[spoiled]).all() and (pivots[spoiled] == -1).all()
    assert not rank[spoiled].any()
    for got, want in zip(results, clean, strict=True):
        assert same_bits(got[[2, 5]], want[[2, 5]])


@each_kernel
def test_strides_do_not_change_the_bits(n):
    a = positive_definite(n, (2,))
    odd = embedded(only_triangle(a, False), (2, 0, 1), (-1, -1, 2), (0, 1, 1))
    for got, want in zip(mc.pivoted_cholesky(odd, 7), pivoted(a, 7), strict=True):
        assert same_bits(got, want)


@pytest.mark.parametrize("batch, n, columns", [(2, 0, 0), (2, 5, 0), (2, 70, 0), (0, 70, 3)])
def test_no_columns(batch, n, columns):
    factor, pivots, rank = pivoted(np.ones((batch, n, n), np.float32), columns)
    assert factor.shape == (batch, n, columns) and pivots.shape == (batch, columns)
    assert rank.tolist() == [0] * batch
