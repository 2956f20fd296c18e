"""Each path through the product and solve kernels: whole and masked, in every layout."""

import itertools

import mlx.core as mx
import numpy as np
import pytest

from contract import assert_right, check, form
from matrices import relative_error, same_bits
from mlx_cholesky import _ext, cholesky_ex, gram, solve_triangular
from mlx_cholesky._tools.inputs import (
    gaussian,
    only_triangle,
    positive_definite,
    to_mlx,
    triangular,
)

pytestmark = pytest.mark.usefixtures("kernels")

LAYOUTS = ("plain", "transposed", "reversed", "both", "shifted")


def laid_out(a, layout):
    """A view with a's values."""
    if layout in ("transposed", "both"):
        return laid_out(a.T, "reversed" if layout == "both" else "plain").T
    if layout == "reversed":
        return to_mlx(a[::-1, ::-1].copy())[::-1, ::-1]
    if layout == "shifted":  # rows of the same length, which start off the 16-byte grid
        return to_mlx(np.concatenate([a.ravel()[:1], a.ravel()]))[1:].reshape(a.shape)
    return to_mlx(a.copy())


@pytest.mark.parametrize(("left", "right"), list(itertools.product(LAYOUTS, repeat=2)))
@pytest.mark.parametrize(("m", "k", "n"), [(68, 52, 72), (65, 35, 67)])
def test_a_product_in_every_layout(left, right, m, k, n):
    a, b, s = gaussian(m, k), gaussian(k, n, seed=1), gaussian(m, n, seed=2)
    got = _ext.add_product(laid_out(s, left), laid_out(a, left), laid_out(b, right), -1)
    assert relative_error(got, s - a.astype(float) @ b) < 3e-7


@pytest.mark.parametrize("layout", LAYOUTS)
def test_small_and_thin_products_on_either_side_of_each_choice(layout):
    sides = [1, 2, 3, 4, 5, 9, 12, 13, 17, 25, 33]
    for m, k, n in itertools.product(sides, [1, 4, 5, 13, 32, 33, 129], sides[::2]):
        a, b, s = abs(gaussian(m, k)), abs(gaussian(k, n, seed=1)), abs(gaussian(m, n, seed=2))
        got = _ext.add_product(laid_out(s, layout), laid_out(a, layout), to_mlx(b), 1)
        assert relative_error(got, s + a.astype(float) @ b) < 1e-6, (m, k, n)


@pytest.mark.parametrize("n", [1, 4, 5, 8, 9, 16, 17, 25, 33, 41, 48, 49])
@pytest.mark.parametrize("m", [32, 33, 64, 65, 400, 1025])
def test_a_gram_matrix_on_either_side_of_each_choice(m, n):
    x = abs(gaussian(3, m, n))
    for view in to_mlx(x), to_mlx(x.mT).swapaxes(1, 2):
        assert relative_error(gram(view), x.mT.astype(float) @ x) < 1e-6


@pytest.mark.parametrize(
    ("m", "k", "n"), [(1, 1025, 1), (9, 70_000, 3), (70, 2500, 2), (33, 3100, 40), (17, 1500, 32)]
)
@pytest.mark.parametrize("in_place", [False, True])
def test_a_long_sum_is_accurate_and_repeats(m, k, n, in_place):
    a, b, s = abs(gaussian(2, m, k)), abs(gaussian(k, n, seed=1)), gaussian(2, m, n, seed=2)
    kept = to_mlx(s)
    got, again = (
        _ext.add_product(kept * 1 if in_place else kept, to_mlx(a), to_mlx(b), 1) for _ in range(2)
    )
    assert relative_error(got, s + a.astype(float) @ b) < 1e-6
    assert same_bits(got, again) and same_bits(kept, s)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("upper", [False, True])
@pytest.mark.parametrize(("n", "columns"), [(256, 1), (228, 8), (132, 132), (64, 4), (32, 160)])
def test_a_solve_in_every_layout(layout, upper, n, columns):
    a, b = positive_definite(n), gaussian(n, columns)
    poisoned = np.where(np.tri(n, dtype=bool).T if upper else np.tri(n, dtype=bool), a, np.nan)
    x = solve_triangular(laid_out(poisoned, layout), laid_out(b, layout), upper=upper)
    assert_right(form("solve_triangular", upper), x, [a, b])


@pytest.mark.parametrize("n", [65, 192, 193, 390])
@pytest.mark.parametrize("columns", [2, 4, 5, 8, 9, 16, 17, 33])
def test_every_width_of_a_narrow_solve(n, columns):
    check(form("solve_triangular", n % 2 == 0), positive_definite(n), gaussian(n, columns))


@pytest.mark.parametrize("upper", [False, True])
def test_whole_tiles_of_a_triangular_operand_hide_the_other_triangle(upper):
    """The tangent of a solve takes the product of a triangle, here with NaN in the other."""
    a, da = (only_triangle(triangular(128, upper=upper) * s, upper) for s in (1, 0.5))
    b = to_mlx(gaussian(128, 64))
    (x,), (dx,) = mx.jvp(lambda a: solve_triangular(a, b, upper=upper), [to_mlx(a)], [to_mlx(da)])
    assert relative_error(dx, -0.5 * np.array(x, float)) < 1e-6


@pytest.mark.parametrize("n", range(33, 65))
def test_every_size_between_a_block_and_a_tile(n):
    a = positive_definite(n, (3,))
    check(form("cholesky", n % 2 == 0), a)
    check(form("solve_triangular", n % 3 == 0), a, gaussian(3, n, 1 + n % 5))


@pytest.mark.parametrize("n", [5, 40, 70])
def test_tiny_results_that_are_neighbours_in_memory_keep_their_own_info(n):
    """MLX's CUDA allocator packs arrays of up to eight bytes side by side."""
    results = []
    for pivot in range(1, 5):
        a = positive_definite(n)
        a[pivot - 1, pivot - 1] = -1
        results.append(cholesky_ex(to_mlx(a))[1])
    mx.eval(results)
    assert [info.item() for info in results] == [1, 2, 3, 4]
