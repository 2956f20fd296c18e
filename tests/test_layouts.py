"""Every operation on views: any strides, any offset, broadcast axes and very long batches."""

import ctypes
from contextlib import contextmanager

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from matrices import (
    ANY_CONDITION,
    BACKEND,
    ON_GPU,
    affordable,
    either_triangle,
    embedded,
    factor_residual,
    gaussian,
    only_triangle,
    positive_definite,
    same_bits,
    to_mlx,
)
from mlx_cholesky import _ext, cholesky
from operations import OPERATIONS, SOLVES, apply, check, each_operation, each_solve, verify

pytestmark = pytest.mark.usefixtures("kernels")

# For arrays of shape (batch, rows, columns).
LAYOUTS = {
    "column-major": {"order": (0, 2, 1)},
    "batch-innermost": {"order": (1, 2, 0)},
    "reversed": {"steps": (-1, -1, -1)},
    "odd-steps": {"steps": (2, 3, -3)},
    "unaligned-rows": {"margins": (1, 0, 1)},
    "aligned-rows-unaligned-start": {"margins": (0, 1, 2)},
    "aligned-padding": {"margins": (0, 4, 4)},
}


@each_operation
@either_triangle
@pytest.mark.parametrize("n, columns", [(8, 2), (36, 1), (72, 8)])
def test_views(name, n, columns, upper):
    a, b = positive_definite(n, (2,)), gaussian(2, n, columns)
    for layout in LAYOUTS.values():
        views = embedded(only_triangle(a, upper), **layout), embedded(b, **layout)
        verify(name, apply(name, *views, upper), a, b, upper)


@pytest.mark.parametrize("name", ["cholesky", "solve_triangular"])
@pytest.mark.parametrize("layout", ["column-major", "odd-steps", "aligned-rows-unaligned-start"])
@pytest.mark.parametrize("n", affordable(580, 2180))
def test_views_wider_than_a_strip(name, layout, n):
    a, b = positive_definite(n, (1,)), gaussian(1, n, n // 16)
    views = embedded(only_triangle(a, False), **LAYOUTS[layout]), embedded(b, **LAYOUTS[layout])
    verify(name, apply(name, *views), a, b)


@each_operation
@pytest.mark.parametrize("n", [4, 32, 128])
def test_a_contiguous_array_at_an_odd_offset(name, n):
    """Every stride allows 16-byte loads, and only the address forbids them."""
    a, b = positive_definite(n), gaussian(n, 8)
    views = [embedded(x.ravel(), margins=[1]).reshape(x.shape) for x in (a, b)]
    verify(name, apply(name, *views), a, b)


@contextmanager
def skewed(arrays, skew):
    """Only MLX's Metal allocator borrows, so the emulator has to be told to pretend."""

    def pretend(skew):
        for x in arrays if BACKEND == "emulator" else []:
            origin = ctypes.c_void_p(np.asarray(x).ctypes.data)
            ctypes.CDLL(_ext.__file__).emulator_set_skew(origin, skew)

    pretend(skew)
    try:
        yield
    finally:
        pretend(0)


@each_operation
@pytest.mark.parametrize("n", [4, 32, 128])
@pytest.mark.parametrize("offset", [1, 2, 3])
def test_numpys_own_memory_at_an_odd_address(name, n, offset):
    """mx.asarray may borrow the pointer, and then the buffer itself is not aligned."""
    a, b = positive_definite(n), gaussian(n, 8)
    slices = [np.pad(x.ravel(), (offset, 0))[offset:].reshape(x.shape) for x in (a, b)]
    arrays = list(map(mx.asarray, slices))
    with skewed(arrays, 4 * offset):
        verify(name, apply(name, *arrays), a, b)


@each_operation
@pytest.mark.parametrize("n", [6, 70])
def test_a_broadcast_batch(name, n):
    a, b = positive_definite(n, (2, 1)), gaussian(3, n, 2)
    shapes = (2, 3, n, n), (2, 3, n, 2)
    result = apply(name, *map(mx.broadcast_to, (to_mlx(a), to_mlx(b)), shapes))
    verify(name, result, *map(np.broadcast_to, (a, b), shapes))


@either_triangle
@pytest.mark.parametrize("n", [5, 40, 100])
def test_a_matrix_with_a_zero_stride(n, upper):
    """One row, repeated: its lower triangle is that of min(s, t), Brownian motion's covariance."""
    times = np.arange(1, n + 1, dtype=np.float32)
    a = mx.broadcast_to(to_mlx(times), (n, n))
    factor = cholesky(a.T if upper else a, upper)
    assert factor_residual(factor, np.minimum.outer(times, times), upper) < ANY_CONDITION


@each_solve
@pytest.mark.parametrize("n, columns", [(9, 3), (70, 3), (70, 9)])
def test_right_hand_sides_with_a_zero_stride(name, n, columns):
    a = positive_definite(n)
    for b in (gaussian(n, 1), gaussian(1, columns)):
        result = apply(name, to_mlx(a), mx.broadcast_to(to_mlx(b), (n, columns)))
        verify(name, result, a, np.broadcast_to(b, (n, columns)))


@each_operation
@pytest.mark.parametrize("axes", [4, 10])
def test_batch_axes_that_cannot_be_merged(name, axes):
    batch, order = (2,) * axes, [*reversed(range(axes)), axes, axes + 1]
    a, b = positive_definite(3, batch), gaussian(*batch, 3, 2)
    verify(name, apply(name, embedded(a, order), embedded(b, order)), a, b)


@each_operation
@pytest.mark.parametrize("n", [2, 33, 65] if ON_GPU else [2])
def test_more_matrices_than_a_grid_axis_holds(name, n):
    """A short cycle of matrices, repeated: each later result must equal its first occurrence."""
    period, repeats = 7, 9400
    a, b = positive_definite(n, (period,)), gaussian(period, n, 5)
    result = apply(
        name, *(mx.contiguous(mx.broadcast_to(to_mlx(x), (repeats, *x.shape))) for x in (a, b))
    )
    assert mx.all(result == result[:1]).item()
    verify(name, result[-1] * 1, a, b)


@each_operation
@either_triangle
@pytest.mark.parametrize("n", [6, 50, 130])
def test_inputs_do_not_change(name, n, upper):
    a, b = only_triangle(positive_definite(n), upper), gaussian(n, n)
    operands = to_mlx(a) * 1, to_mlx(b) * 1
    mx.eval(apply(name, *operands, upper))
    np.testing.assert_array_equal(np.array(operands[0]), a)  # `* 1` may change a NaN's bits
    assert same_bits(operands[1], b)


@each_solve
@pytest.mark.parametrize("n", [6, 70])
def test_one_temporary_as_both_operands(name, n):
    a = positive_definite(n)
    result = apply(name, *[to_mlx(a) * 1] * 2)
    verify(name, result, a, a)


@each_operation
@pytest.mark.parametrize("fill", [np.inf, 3e38, 7.0])
def test_any_value_in_the_unread_triangle(name, fill):
    a, b = positive_definite(70), gaussian(70, 6)
    verify(name, apply(name, to_mlx(only_triangle(a, False, fill)), to_mlx(b)), a, b)


@each_operation
@either_triangle
def test_float64_on_the_cpu_stream(name, upper):
    for n in (1, 7, 70):
        a, b = positive_definite(n, (2,), dtype=np.float64), gaussian(n, 3, dtype=np.float64)
        check(name, a, b, upper, stream=mx.cpu)
        # BLAS cannot read these in place, so they go through scratch memory.
        views = (embedded(x, steps=[-2] * x.ndim) for x in (a, b))
        verify(name, apply(name, *views, upper, stream=mx.cpu), a, b, upper)


def view_of(draw, x):
    def per_axis(values):
        return draw(st.lists(st.sampled_from(values), min_size=x.ndim, max_size=x.ndim))

    order = draw(st.permutations(range(x.ndim)))
    return embedded(x, order, per_axis([1, 1, -1, 2, -3]), per_axis([0, 0, 1, 2]))


@settings(max_examples=150)
@given(
    name=st.sampled_from(OPERATIONS),
    upper=st.booleans(),
    n=st.integers(1, 40) | st.integers(41, 140),
    columns=st.integers(1, 5) | st.integers(6, 70),
    batch=st.lists(st.integers(1, 3), max_size=2),
    data=st.data(),
)
def test_any_shape_with_any_strides(name, upper, n, columns, batch, data):
    def some_of_the_batch():
        """A shape that broadcasts to it."""
        sizes = [data.draw(st.sampled_from([size, 1])) for size in batch]
        return sizes[data.draw(st.integers(0, len(batch))) :]

    a = positive_definite(n, some_of_the_batch() if name in SOLVES else batch)
    b = gaussian(*some_of_the_batch(), n, columns)
    views = view_of(data.draw, only_triangle(a, upper)), view_of(data.draw, b)
    verify(name, apply(name, *views, upper), a, b, upper)
