"""gram and matmul, beyond the contract."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from matrices import ONE_SOLVE, relative_error, same_bits
from mlx_cholesky import _ext
from mlx_cholesky._tools.inputs import gaussian, to_mlx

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
