"""Solves and inverses: every path through the plan, broadcasting, stability and singular input."""

import mlx.core as mx
import numpy as np
import pytest
from scipy.linalg import block_diag

from contract import INVERSES, SOLVES, assert_right, check, extra_memory, form
from matrices import (
    ONE_SOLVE,
    TWO_SOLVES,
    affordable,
    backward_error,
    either_triangle,
    needs_gpu,
    relative_error,
    smooth_covariance,
)
from mlx_cholesky import cholesky, cholesky_inv, cholesky_solve, solve_triangular, tri_inv
from mlx_cholesky._tools.inputs import (
    gaussian,
    gram,
    only_triangle,
    positive_definite,
    reference_factor,
    to_mlx,
    triangular,
)

pytestmark = pytest.mark.usefixtures("kernels")


@either_triangle
@pytest.mark.parametrize("name", SOLVES + INVERSES)
def test_every_size_up_to_70(name, upper):
    for n in range(71):
        a = positive_definite(n)
        for columns in (1, 6) if name in SOLVES else (0,):
            check(form(name, upper), a, gaussian(n, columns))


# The kernels change at 4 and at 32 columns, and tiles end at multiples of 32.
@pytest.mark.parametrize("name", SOLVES)
@either_triangle
@pytest.mark.parametrize("n", [3, 32, 33, 130])
def test_any_number_of_columns(name, n, upper):
    a = positive_definite(n, (2,))
    for columns in (1, 2, 3, 4, 5, 31, 32, 33, 64, 65, 129):
        check(form(name, upper), a, gaussian(2, n, columns))


# A few columns advance 224 rows a step; more go by 64-row steps in strips of 512.
@either_triangle
@pytest.mark.parametrize(
    "n", affordable(127, 128, 129, 223, 224, 225, 448, 449, 511, 512, 513, 577, 1025, 2049)
)
def test_sizes_around_the_plans_boundaries(n, upper):
    a = positive_definite(n)
    for b in (gaussian(n), gaussian(n, 4), gaussian(n, 21)):
        check(form("solve_triangular", upper), a, b)


@pytest.mark.parametrize("name", INVERSES)
@either_triangle
@pytest.mark.parametrize(
    "batch, n",
    [((67,), 4), ((2, 9), 15), ((3,), 65), *(((), n) for n in affordable(193, 515, 2100))],
)
def test_inverses(name, batch, n, upper):
    check(form(name, upper), positive_definite(n, batch))


@needs_gpu
@pytest.mark.parametrize("n", [1201])
@pytest.mark.parametrize(
    "a_batch, b_batch, upper",
    [
        ((), (), False),
        ((2,), (2,), True),
        ((), (2,), False),
        ((2,), (), True),
        ((2, 1), (2,), False),
    ],
    ids=str,
)
def test_systems_wide_enough_for_the_largest_tiles(n, a_batch, b_batch, upper):
    a, b = positive_definite(n, a_batch), gaussian(*b_batch, n, 261)
    check(form("cholesky_solve", upper), a, b)


@needs_gpu
@pytest.mark.parametrize("n", [1201])
@pytest.mark.parametrize("name", INVERSES)
def test_a_batch_of_large_inverses(name, n):
    check(form(name), positive_definite(n, (2,)))


@needs_gpu
@pytest.mark.parametrize("n", [4100, 8192])
def test_large_solves_and_inverses(n):
    """Checked through 16 random combinations of the columns, which costs O(n^2)."""
    a = positive_definite(n)
    lower, given, probes = np.tril(a).astype(np.float64), to_mlx(a), gaussian(n, 16)
    for b in (probes[:, :1], probes):
        x = np.array(solve_triangular(given, to_mlx(b)))
        assert relative_error(lower @ x, b) < ONE_SOLVE
        x = np.array(cholesky_solve(given, to_mlx(b)))
        assert relative_error(lower @ (lower.T @ x), b) < TWO_SOLVES

    probes = probes.astype(np.float64)
    x = np.array(solve_triangular(given, given, upper=True))
    assert relative_error(lower.T @ (x @ probes), a @ probes) < ONE_SOLVE
    assert relative_error(lower @ (np.array(tri_inv(given)) @ probes), probes) < ONE_SOLVE
    x = np.array(cholesky_inv(given)) @ probes
    assert relative_error(lower @ (lower.T @ x), probes) < TWO_SOLVES


@either_triangle
@pytest.mark.parametrize("n", [7, 200])
def test_factor_then_solve_or_invert(n, upper):
    a, b = positive_definite(n, (2,)), gaussian(2, n, 3)
    factor, exact = cholesky(to_mlx(a), upper), np.linalg.inv(a.astype(np.float64))
    assert relative_error(cholesky_solve(factor, to_mlx(b), upper=upper), exact @ b) < TWO_SOLVES
    assert relative_error(cholesky_inv(factor, upper), exact) < TWO_SOLVES


@pytest.mark.parametrize("name", SOLVES)
@pytest.mark.parametrize("n, columns", [(5, 2), (40, 2), (40, 7)])
@pytest.mark.parametrize(
    "a_batch, b_batch",
    [((4,), ()), ((), (4,)), ((1,), (4,)), ((3, 1), (2,)), ((2,), (3, 1)), ((2, 1, 2), (1, 3, 1))],
    ids=str,
)
def test_batches_broadcast(name, a_batch, b_batch, n, columns):
    check(form(name), positive_definite(n, a_batch), gaussian(*b_batch, n, columns))


@pytest.mark.parametrize("name", SOLVES)
@either_triangle
@pytest.mark.parametrize("n", [9, 70])
@pytest.mark.parametrize("count", [3, 7, 40])
def test_a_batch_of_single_columns_against_one_matrix(name, n, count, upper):
    """A backend may gather these into one system of many columns."""
    for a_batch, b_batch in [((), (count,)), ((2, 1), (2, count)), ((2, 1), (count,))]:
        check(form(name, upper), positive_definite(n, a_batch), gaussian(*b_batch, n, 1))


@pytest.mark.parametrize("name", SOLVES)
@pytest.mark.parametrize("batch", [(), (1,), (5,), (2, 3)], ids=str)
@pytest.mark.parametrize("n", [1, 5, 40])
def test_a_vector_gives_vectors(name, n, batch):
    a, b = positive_definite(n, batch), gaussian(n)
    x = form(name)(to_mlx(a), to_mlx(b))
    assert x.shape == (*batch, n)
    assert_right(form(name), x[..., None], [a, b[:, None]])


@pytest.mark.parametrize("name", SOLVES)
@pytest.mark.parametrize("batch, n, columns", [(259, 2, 1), (131, 8, 3), (67, 16, 1), (9, 31, 17)])
def test_batches_of_tiny_systems(name, batch, n, columns):
    check(form(name), positive_definite(n, (batch,)), gaussian(batch, n, columns))


@pytest.mark.parametrize("name", SOLVES)
@pytest.mark.parametrize("dtype", [mx.int32, mx.float16, mx.bfloat16])
def test_operands_are_promoted_as_in_mlx(name, dtype):
    a, b = positive_definite(5), np.arange(10, dtype=np.float32).reshape(5, 2)
    assert_right(form(name), form(name)(to_mlx(a), to_mlx(b).astype(dtype)), [a, b])


@pytest.mark.parametrize("name", SOLVES)
def test_a_broadcast_matrix_is_not_copied_for_each_system(name):
    a, b = to_mlx(positive_definite(200)), to_mlx(gaussian(40, 200, 1))
    assert extra_memory(lambda: form(name)(a, b)) < 3 * a.nbytes


@either_triangle
@pytest.mark.parametrize("n, columns", [(30, 3), (500, 1), (500, 4), (500, 20)])
@pytest.mark.parametrize("points, jitter", [(500, 1e-5), (40, 1e-6)], ids=["dense", "blocks"])
def test_backward_stable_on_an_ill_conditioned_factor(n, columns, points, jitter, upper):
    """On the blocks, multiplying by the inverse of each 32 x 32 diagonal block errs by 1e-5."""
    covariance = block_diag(*[smooth_covariance(points, 0.3, jitter)] * (n // points + 1))
    factor = reference_factor(covariance[:n, :n], upper)
    b = factor @ gaussian(n, columns)
    x = solve_triangular(to_mlx(factor), to_mlx(b), upper=upper)
    assert backward_error(factor, x, b) < ONE_SOLVE


@either_triangle
@pytest.mark.parametrize(
    "n, columns", [(20, 3), (300, 2), *((n, 150) for n in affordable(200, 2100))]
)
def test_equations_unknowns_and_columns_each_in_their_own_units(n, columns, upper):
    generator = np.random.default_rng(n)
    equations, unknowns, sides = (
        np.exp2(generator.integers(-20, 21, shape)).astype(np.float32)
        for shape in ((n, 1), (n, 1), columns)
    )
    a, b = triangular(n, upper=upper), gaussian(n, columns)
    x = solve_triangular(
        to_mlx(equations * a / unknowns.T), to_mlx(equations * b * sides), upper=upper
    )
    assert_right(form("solve_triangular", upper), np.array(x) / unknowns / sides, [a, b])


@pytest.mark.parametrize("name", SOLVES + INVERSES)
@pytest.mark.parametrize("n, columns", [(6, 2), (70, 2), (70, 9)])
def test_a_negative_diagonal_is_not_special(name, n, columns):
    signs = np.where(np.arange(n) % 3, 1, -1).astype(np.float32)
    check(form(name), positive_definite(n) * signs, gaussian(n, columns))


@pytest.mark.parametrize("name", SOLVES + INVERSES)
@either_triangle
@pytest.mark.parametrize("n, columns", [(1, 1), (4, 2), (20, 7), (70, 2), (70, 9)])
def test_a_singular_matrix_is_not_finite_and_spares_its_neighbours(name, n, columns, upper):
    a, b = positive_definite(n, (7,)), gaussian(7, n, columns)
    for matrix, k in zip(a[1::2], (0, n // 2, n - 1), strict=True):
        matrix[k, k] = 0
    inputs = [a, b][: 1 + (name in SOLVES)]
    x = np.array(form(name, upper)(*map(to_mlx, inputs)))
    assert not np.isfinite(x[1::2]).all(axis=(1, 2)).any()
    assert_right(form(name, upper), x[::2], [y[::2] for y in inputs])


@pytest.mark.parametrize("name", SOLVES)
@pytest.mark.parametrize("n, columns", [(9, 3), (70, 3), *((n, 261) for n in affordable(70, 1201))])
def test_nan_in_one_column_stays_there(name, n, columns):
    a, b = positive_definite(n), gaussian(n, columns)
    b[0, 0] = np.nan
    x = np.array(form(name)(to_mlx(a), to_mlx(b)))
    assert np.isnan(x[:, 0]).all()
    assert_right(form(name), x[:, 1:], [a, b[:, 1:]])


@either_triangle
@pytest.mark.parametrize("n", [9, 150])
def test_the_inverse_from_a_factor_is_symmetric(n, upper):
    factor = triangular(n, upper=upper)
    inverse = np.array(cholesky_inv(to_mlx(only_triangle(factor, upper)), upper))
    np.testing.assert_array_equal(inverse, inverse.T)
    assert relative_error(inverse, np.linalg.inv(gram(factor, upper))) < TWO_SOLVES


@either_triangle
@pytest.mark.parametrize(
    "a_batch, b_batch", [((), (9,)), ((2, 1), (2, 5)), ((3,), (4, 1))], ids=str
)
def test_a_batch_of_narrow_sides_against_one_matrix(a_batch, b_batch, upper):
    solve = form("solve_triangular", upper, columns=3)
    check(solve, *solve.inputs(131, batches=[a_batch, b_batch]))
