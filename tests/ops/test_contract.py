"""What holds for every operation: values, empty shapes, laziness, streams and determinism."""

from dataclasses import replace

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from contract import (
    BASIC,
    assert_right,
    check,
    every_form,
    every_form_with_several_arguments,
    every_lower_form,
    every_solve,
    extra_memory,
    over,
)
from derivatives import gradients_of, loss_of, worst_error
from matrices import BACKEND, ON_GPU, TWO_SOLVES, affordable, embedded, same_bits
from mlx_cholesky import _ext
from mlx_cholesky._tools.inputs import gaussian, to_mlx

pytestmark = pytest.mark.usefixtures("kernels")


@every_form
def test_sizes_around_the_tiles(form):
    for n in (1, 2, 7, 8, 9, 31, 32, 33, 63, 64, 65, 129):
        check(form, *form.inputs(n, (2,) if n < 40 else ()))


@every_form
def test_float64_on_the_cpu_stream(form):
    for n in (1, 7, 140):
        inputs = form.inputs(n, (2,), np.float64)
        check(form, *inputs, stream=mx.cpu)
        # BLAS cannot read these in place, so they go through scratch memory.
        views = (embedded(x, steps=[-2] * x.ndim) for x in inputs)
        assert_right(form, form(*views, stream=mx.cpu), inputs)


@every_form_with_several_arguments
@pytest.mark.parametrize("n", [4, 70])
def test_batch_axes_broadcast(form, n):
    for batches in ([(), (3,), ()], [(2, 1), (), (3,)], [(1,), (2, 1), (1, 1, 2)]):
        check(form, *form.inputs(n, batches=batches))


@every_form
@pytest.mark.parametrize("batch, n", [((), 0), ((2,), 0), ((0,), 3), ((2, 0), 100)], ids=str)
def test_empty_arrays_and_their_derivatives(form, batch, n):
    inputs = form.inputs(n, batch)
    given, want = form.poisoned(inputs), np.float32(form.reference(*inputs))
    np.testing.assert_allclose(np.array(form(*given)), want, rtol=TWO_SOLVES, strict=True)
    gradients = gradients_of(loss_of(form))(*given)
    assert [np.array(g).shape for g in gradients] == [x.shape for x in inputs]
    assert np.array(mx.jvp(form, given, list(map(to_mlx, inputs)))[1][0]).shape == want.shape


@pytest.mark.parametrize("shape", [(0, 0), (3, 0, 0), (0, 5, 5)], ids=str)
def test_an_empty_matrix_succeeds(shape):
    mx.eval(mx.full(shape[:-2], 9, mx.int32) * 1)  # leaves a dirty buffer for info to recycle
    _, info = mc.cholesky_ex(mx.zeros(shape))
    np.testing.assert_array_equal(np.array(info), np.zeros(shape[:-2], np.int32), strict=True)


@every_solve
@pytest.mark.parametrize("n", [4, 100])
def test_empty_right_hand_sides(form, n):
    for shape in ((n, 0), (2, n, 0), (0, n, 3)):
        assert np.array(form(mx.eye(n), mx.zeros(shape))).shape == shape


@every_lower_form
def test_nothing_is_computed_until_it_is_asked_for(form):
    inputs = form.inputs(100)
    halves = [to_mlx(x / 2) for x in inputs]  # held, so that doubling them needs new memory
    mx.synchronize()
    mx.reset_peak_memory()
    before, matrix = mx.get_active_memory(), 100 * 100 * 4
    result = form(*(2 * half for half in halves))
    assert mx.get_peak_memory() < before + matrix
    assert_right(form, result, inputs)
    assert mx.get_peak_memory() >= before + matrix


@(pytest.mark.heavy if ON_GPU else lambda test: test)
@over([f for f in BASIC if not f.upper])
def test_a_result_too_large_to_allocate_raises_and_the_next_call_works(form):
    terabytes = mx.broadcast_to(mx.arange(2.0**16)[:, None, None], (2**16, 2**14, 2**14))
    with pytest.raises((RuntimeError, MemoryError), match=r"(?i)alloc|memory"):
        mx.eval(form(*[terabytes] * len(form.kinds)))
    check(form, *form.inputs(70))


def test_backend_names_what_a_stream_runs():
    assert BACKEND in ("metal", "cuda", "cpu", "emulator")
    assert mc.backend(mx.default_stream(mx.default_device())) == BACKEND
    assert mc.backend(mx.cpu) == ("cpu" if ON_GPU else BACKEND)


@every_lower_form
def test_work_is_ordered_across_streams(form):
    inputs = form.inputs(130)
    first, second = (mx.new_stream(mx.default_device()) for _ in range(2))
    given = [mx.multiply(to_mlx(x / 2), 2, stream=first) for x in inputs]
    assert_right(form, form(*given, stream=second) * 1, inputs)


@every_lower_form
def test_many_calls_in_one_evaluation(form):
    """Calls of one shape, which a backend may run together or replay with other buffers."""
    inputs = form.inputs(130, (4,))
    results = [form(*(to_mlx(x) * 1 for x in each)) for each in zip(*inputs, strict=True)]
    assert_right(form, mx.stack(results), inputs)


@every_form
@pytest.mark.parametrize("batch, n", [(50, 7), (3, 50), *((1, n) for n in affordable(130, 2201))])
def test_the_same_bits_whatever_recycled_memory_holds_and_unchanged_inputs(form, batch, n):
    inputs = replace(form, columns=max(form.columns, 5 + n // 16)).inputs(n, (batch,))
    given = [to_mlx(x) * 1 for x in inputs]
    first = form(*given)
    mx.eval(first)
    for dirt in (np.nan, 1e30):
        mx.eval([mx.full(x.shape, dirt) * 1 for x in (first, first, *given, *given)])
        mx.synchronize()
        assert same_bits(form(*given), first)
    assert all(map(same_bits, given, inputs))


def test_a_sum_takes_over_a_buffer_that_nothing_else_needs():
    s, a, b = (to_mlx(gaussian(*shape)) for shape in [(200, 200), (200, 4), (4, 200)])
    assert extra_memory(lambda: _ext.add_product(s * 1, a, b, -1)) < s.nbytes / 2


def test_a_sum_leaves_alone_a_buffer_that_is_also_an_operand():
    s = gaussian(70, 70)
    got = _ext.add_product(*[to_mlx(s) * 1] * 3, 1)
    assert worst_error([got], [s + s.astype(np.float64) @ s]) < TWO_SOLVES
