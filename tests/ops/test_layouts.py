"""Every operation on views: any strides, any offset, broadcast axes and very long batches."""

import ctypes
from contextlib import contextmanager
from dataclasses import replace

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlx_cholesky as mc
from contract import (
    BASIC,
    FORMS,
    assert_right,
    every_form,
    every_lower_form,
    every_solve,
    form,
    over,
)
from matrices import (
    ANY_CONDITION,
    BACKEND,
    ON_GPU,
    affordable,
    either_triangle,
    embedded,
    factor_residual,
)
from mlx_cholesky import _ext
from mlx_cholesky._tools.inputs import gaussian, positive_definite, to_mlx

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


def laid_out(x, layout):
    """A batch of vectors takes the layout of a batch of rows."""
    return embedded(x, **layout) if x.ndim == 3 else embedded(x[:, None], **layout)[:, 0]


def with_columns(form, columns):
    return replace(form, columns=columns) if form.columns == 2 else form


@every_form
@pytest.mark.parametrize("n, columns", [(8, 2), (36, 1), (72, 8)])
def test_views(form, n, columns):
    inputs = with_columns(form, columns).inputs(n, (2,))
    for layout in LAYOUTS.values():
        assert_right(form, form(*(laid_out(x, layout) for x in form.unreadable(inputs))), inputs)


@over([form("cholesky"), form("solve_triangular")])
@pytest.mark.parametrize("layout", ["column-major", "odd-steps", "aligned-rows-unaligned-start"])
@pytest.mark.parametrize("n", affordable(580, 2180))
def test_views_wider_than_a_strip(form, layout, n):
    inputs = with_columns(form, n // 16).inputs(n, (1,))
    assert_right(
        form, form(*(laid_out(x, LAYOUTS[layout]) for x in form.unreadable(inputs))), inputs
    )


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


@every_lower_form
@pytest.mark.parametrize("n, offset", [(4, 1), (32, 2), (128, 3)])
def test_a_contiguous_array_at_an_odd_address(form, n, offset):
    """Every stride allows 16-byte loads. The array is a slice of MLX's memory, or of NumPy's."""
    inputs = with_columns(form, 8).inputs(n)
    views = [embedded(x.ravel(), margins=[offset]).reshape(x.shape) for x in inputs]
    assert_right(form, form(*views), inputs)
    borrowed = [
        mx.asarray(np.pad(x.ravel(), (offset, 0))[offset:].reshape(x.shape)) for x in inputs
    ]
    with skewed(borrowed, 4 * offset):
        assert_right(form, form(*borrowed), inputs)


@every_lower_form
@pytest.mark.parametrize(
    "n, batch", [(6, (2, 3)), (70, (2, 3)), (3, (1, 1, 1, 1, 1, 1, 2, 2, 3))], ids=str
)
def test_a_broadcast_batch(form, n, batch):
    inputs = form.inputs(n, batches=[(2, 1), (3,), (1,)])
    shapes = [batch + kind.shape(n, form.columns) for kind in form.kinds]
    result = form(*map(mx.broadcast_to, form.poisoned(inputs), shapes))
    assert_right(form, result, list(map(np.broadcast_to, inputs, shapes)))


@either_triangle
@pytest.mark.parametrize("n", [5, 40, 100])
def test_a_matrix_with_a_zero_stride(n, upper):
    """One row, repeated: its lower triangle is that of min(s, t), Brownian motion's covariance."""
    times = np.arange(1, n + 1, dtype=np.float32)
    a = mx.broadcast_to(to_mlx(times), (n, n))
    factor = mc.cholesky(a.T if upper else a, upper)
    assert factor_residual(factor, np.minimum.outer(times, times), upper) < ANY_CONDITION


@every_solve
@pytest.mark.parametrize("n, columns", [(9, 3), (70, 3), (70, 9)])
def test_right_hand_sides_with_a_zero_stride(form, n, columns):
    a = positive_definite(n)
    for b in (gaussian(n, 1), gaussian(1, columns)):
        result = form(to_mlx(a), mx.broadcast_to(to_mlx(b), (n, columns)))
        assert_right(form, result, [a, np.broadcast_to(b, (n, columns))])


@over([f for f in BASIC if not f.upper])
@pytest.mark.parametrize("axes", [4, 10])
def test_batch_axes_that_cannot_be_merged(form, axes):
    inputs, order = form.inputs(3, (2,) * axes), [*reversed(range(axes)), axes, axes + 1]
    assert_right(form, form(*(embedded(x, order) for x in inputs)), inputs)


@over([f for f in BASIC if not f.upper])
@pytest.mark.parametrize("n", [2, 33, 65] if ON_GPU else [2])
def test_more_matrices_than_a_grid_axis_holds(form, n):
    """A short cycle of matrices, repeated: each later result must equal its first occurrence."""
    inputs = with_columns(form, 5).inputs(n, (7,))
    result = form(*(mx.contiguous(mx.broadcast_to(to_mlx(x), (9400, *x.shape))) for x in inputs))
    assert mx.all(result == result[:1]).item()
    assert_right(form, result[-1] * 1, inputs)


@every_solve
@pytest.mark.parametrize("n", [6, 70])
def test_one_temporary_as_both_operands(form, n):
    a = positive_definite(n)
    assert_right(form, form(*[to_mlx(a) * 1] * 2), [a, a])


@every_lower_form
@pytest.mark.parametrize("fill", [np.inf, 3e38, 7.0])
def test_any_value_in_the_unread_triangle(form, fill):
    inputs = with_columns(form, 6).inputs(70)
    given = (to_mlx(np.nan_to_num(x, nan=fill)) for x in form.unreadable(inputs))
    assert_right(form, form(*given), inputs)


def view_of(draw, x):
    def per_axis(values):
        return draw(st.lists(st.sampled_from(values), min_size=x.ndim, max_size=x.ndim))

    order = draw(st.permutations(range(x.ndim)))
    return embedded(x, order, per_axis([1, 1, -1, 2, -3]), per_axis([0, 0, 1, 2]))


@settings(max_examples=250)
@given(
    form=st.sampled_from(BASIC + FORMS),
    n=st.integers(1, 40) | st.integers(41, 140),
    columns=st.integers(1, 5) | st.integers(6, 70),
    batch=st.lists(st.integers(1, 3), max_size=2),
    data=st.data(),
)
def test_any_shape_with_any_strides(form, n, columns, batch, data):
    def some_of_the_batch():
        """A shape that broadcasts to it."""
        sizes = [data.draw(st.sampled_from([size, 1])) for size in batch]
        return tuple(sizes[data.draw(st.integers(0, len(batch))) :])

    inputs = with_columns(form, columns).inputs(
        n, batches=[some_of_the_batch() for _ in form.kinds]
    )
    assert_right(form, form(*(view_of(data.draw, x) for x in form.unreadable(inputs))), inputs)
