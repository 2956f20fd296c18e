"""The limits of size, memory and repeatability on a large GPU: pytest --heavy -m heavy

Large arrays are made by GPU operations and never read whole. On CUDA, an array that comes from
NumPy or that the host reads lives in managed memory, and too much of that can hang the card.
"""

import mlx.core as mx
import numpy as np
import pytest

from contract import INVERSES, SOLVES, assert_right, extra_memory, form
from matrices import (
    TWO_SOLVES,
    WELL_CONDITIONED,
    either_triangle,
    needs_gpu,
    noise_rows,
    noise_seeds,
    relative_error,
)
from mlx_cholesky import cholesky, cholesky_ex, cholesky_solve
from mlx_cholesky._tools.inputs import gaussian, gram, positive_definite, to_mlx

pytestmark = [pytest.mark.heavy, needs_gpu, pytest.mark.usefixtures("kernels", "empty_cache")]

WIDEST_STRIP = 1024


@pytest.fixture
def empty_cache():
    yield
    mx.synchronize()
    mx.clear_cache()


def on_device(n):
    a = noise_rows(mx, noise_seeds(n))
    mx.eval(a)
    return a


def read(view):
    """Through a copy: reading a view would move all of its buffer to managed memory."""
    return np.array(view * 1)


@either_triangle
def test_more_than_2_to_the_31_entries(upper):
    n = 47_000
    factor, info = cholesky_ex(on_device(n), upper)
    assert info.item() == 0

    # Rows under 64 apart, ending at the last: where they cross, every tile has an entry checked.
    rows = slice((n - 1) % 61, n, 61)
    a = noise_rows(np, noise_seeds(n), rows)
    lower = read((factor.T if upper else factor)[rows])
    assert not lower[np.arange(n)[rows, None] < np.arange(n)].any()
    assert relative_error(gram(lower), a[:, rows]) < WELL_CONDITIONED

    for columns in (1, 40):
        b = gaussian(n, columns)
        x = read(cholesky_solve(factor, to_mlx(b), upper=upper))
        assert relative_error(a @ x.astype(np.float64), b[rows]) < TWO_SOLVES


@pytest.mark.parametrize("n", [32, 64, 96])
def test_a_batch_of_more_than_2_to_the_31_entries(n):
    a = positive_definite(n, (7,))
    repeats = 2**31 // a.size + 2
    factor = cholesky(mx.contiguous(mx.broadcast_to(to_mlx(a), (repeats, *a.shape))))
    for index in (0, repeats // 2, repeats - 1):
        assert_right(form("cholesky"), read(factor[index : index + 1])[0], [a])


@pytest.mark.parametrize("name", ["cholesky", *SOLVES, *INVERSES])
def test_600_000_matrices(name):
    a, b = positive_definite(2, (600_000,)), gaussian(600_000, 2, 1)
    a += 4 * np.eye(2, dtype=np.float32)  # so that even the worst of so many is well conditioned
    inputs = [a, b][: len(form(name).kinds)]
    assert_right(form(name), read(form(name)(*(to_mlx(x) * 1 for x in inputs))), inputs)


@either_triangle
def test_100_repeats_give_the_same_bits(upper):
    a = on_device(4097)
    first, info = cholesky_ex(a, upper)
    assert info.item() == 0
    for _ in range(100):
        assert mx.array_equal(cholesky(a, upper).view(mx.uint32), first.view(mx.uint32)).item()


@either_triangle
def test_memory_beyond_the_factor_is_a_few_strips(upper):
    n = 20_000
    a = on_device(n)
    strip = n * WIDEST_STRIP * a.itemsize
    assert extra_memory(lambda: cholesky(a, upper)) <= 3 * strip


@pytest.mark.parametrize("name", SOLVES)
@pytest.mark.parametrize("columns", [1, 8])
def test_a_broadcast_matrix_is_not_copied(name, columns):
    a, b = on_device(4096), mx.random.normal((64, 4096, columns), key=mx.random.key(0))
    mx.eval(b)
    assert extra_memory(lambda: form(name)(a, b)) < a.nbytes
