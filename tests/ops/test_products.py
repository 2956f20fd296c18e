"""gram and matmul, beyond the contract."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from contract import extra_memory
from matrices import ONE_SOLVE, relative_error, same_bits
from mlx_cholesky import _ext
from mlx_cholesky._tools.inputs import gaussian, gram, to_mlx
from mlx_cholesky._tools.references import weighted_gram

pytestmark = pytest.mark.usefixtures("kernels")


@pytest.mark.parametrize("dtype", [mx.float32, mx.bfloat16, mx.float16], ids=str)
@pytest.mark.parametrize("shape", [(0, 3), (50_000, 3), (3, 50, 33), (2100, 70)], ids=str)
def test_a_gram_matrix_is_summed_in_float32_and_exactly_symmetric(shape, dtype):
    x = to_mlx(gaussian(*shape) + 1).astype(dtype)
    got, exact = np.array(mc.gram(x)), np.array(x.astype(mx.float32), float)
    assert got.dtype == np.float32 and same_bits(got, got.mT)
    np.testing.assert_allclose(got, exact.mT @ exact, rtol=3e-6)


def test_the_gradient_of_a_gram_matrix_has_the_type_of_its_argument():
    x = mx.array([[1.0, 2.0]], mx.bfloat16)
    gradient = mx.grad(lambda x: mc.gram(x).sum())(x)
    assert gradient.dtype == mx.bfloat16 and gradient.tolist() == [[6, 6]]


@pytest.mark.parametrize(
    "left, right",
    [
        ((5,), (5,)),
        ((4, 5), (5,)),
        ((5,), (2, 5, 3)),
        ((2, 4, 5), (5,)),
        ((2, 1, 9, 9), (3, 9, 9)),
        ((3, 0), (0, 2)),
        ((40, 3000), (3000, 70)),
    ],
    ids=str,
)
def test_matmul_has_the_shapes_of_mlxs(left, right):
    a, b = gaussian(*left) + 1, gaussian(*right, seed=1) + 1
    got = mc.matmul(to_mlx(a), to_mlx(b))
    assert got.shape == mx.matmul(to_mlx(a), to_mlx(b)).shape
    assert relative_error(got + 1, np.float64(a) @ b + 1) < ONE_SOLVE


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("thin, shared", [((700,), ()), ((5, 1), (3,)), ((1, 9), (2, 1))], ids=str)
@pytest.mark.parametrize("rows", [1, 3])
def test_thin_products_that_share_a_matrix(dtype, thin, shared, rows):
    a, b = gaussian(*thin, rows, 40, dtype=dtype), gaussian(*shared, 40, 30, dtype=dtype)
    with mx.stream(mx.cpu if dtype == np.float64 else mx.default_device()):
        for x, y in (a, b), (b.mT, a.mT):
            want, given = np.float64(x) @ y, (to_mlx(x), to_mlx(y))
            assert relative_error(mc.matmul(*given), want) < ONE_SOLVE
            got = _ext.add_product(to_mlx(dtype(3 * want)) * 1, *given, -1)
            assert relative_error(got, 2 * want) < ONE_SOLVE


@pytest.mark.parametrize(
    "m, n", [(1, 1), (30_000, 3), (2500, 13), (900, 39), (2100, 49), (70, 130)]
)
@pytest.mark.parametrize("options", ["weights", "center", "weights center"])
def test_a_weighted_gram_matrix_far_from_the_origin(m, n, options):
    x, weights, center = gaussian(m, n) + 1e4, gaussian(3, m) + 1, gaussian(2, 1, n) + 1e4
    given = {"weights": weights, "center": center}
    given = {name: to_mlx(given[name]) for name in options.split()}
    inputs = (
        x,
        weights if "weights" in given else np.ones(m),
        center if "center" in given else np.zeros(n),
    )
    want = weighted_gram(*map(np.float64, inputs))
    for view in to_mlx(x), to_mlx(x.T).T:
        got = np.array(mc.gram(view, **given))
        assert same_bits(got, got.mT) and relative_error(got, want) < ONE_SOLVE


@pytest.mark.parametrize("n", [16, 70])
def test_a_weighted_gram_matrix_takes_no_copy_for_each_component(n):
    x, weights, center = (to_mlx(gaussian(*shape)) for shape in [(4000, n), (16, 4000), (16, n)])
    assert extra_memory(lambda: mc.gram(x, weights=weights, center=center)) < 8 * x.nbytes


def test_weights_may_be_a_mask_and_a_zero_has_a_gradient():
    x, mask = gaussian(20, 3), gaussian(20) > 0
    assert relative_error(mc.gram(to_mlx(x), weights=mx.array(mask)), gram(x[mask].T)) < ONE_SOLVE
    gradient = mx.grad(lambda w: mc.gram(to_mlx(x), weights=w).sum())(mx.zeros(20))
    assert relative_error(gradient, x.sum(1) ** 2) < ONE_SOLVE


@pytest.mark.parametrize("name, shape", [("weights", ()), ("weights", (3,)), ("center", (2, 1))])
def test_an_option_of_gram_with_the_wrong_shape_is_named(name, shape):
    with pytest.raises(ValueError, match=f"{name} must have shape"):
        mc.gram(mx.ones((4, 3)), **{name: mx.ones(shape)})
