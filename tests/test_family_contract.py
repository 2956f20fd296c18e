"""What holds for every member of the family: values, layouts, empty shapes, types and refusals."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from family_cases import (
    every_lower_member,
    every_member,
    every_member_with_several_arguments,
)
from matrices import ON_GPU, TWO_SOLVES, embedded, gaussian, needs_gpu, same_bits, to_mlx
from mlx_cholesky import _ext
from operations import extra_memory
from transform_cases import gradients_of, loss_of, worst_error

pytestmark = pytest.mark.usefixtures("kernels")


def verify(member, result, inputs, tolerance=TWO_SOLVES):
    assert np.array(result).dtype == inputs[0].dtype
    assert worst_error([result], [member.model(*inputs)]) < tolerance


@every_member
def test_sizes_around_the_tiles(member):
    for n in (1, 2, 7, 8, 9, 31, 32, 33, 63, 64, 65, 129):
        inputs = member.inputs(n, (2,) if n < 40 else ())
        verify(member, member(*member.poisoned(inputs)), inputs)


@every_member
def test_float64_on_the_cpu_stream(member):
    for n in (1, 5, 140):
        inputs = member.inputs(n, (2,), np.float64)
        verify(member, member(*member.poisoned(inputs), stream=mx.cpu), inputs, 1e-14)


@every_lower_member
@pytest.mark.parametrize("n", [6, 70])
def test_views(member, n):
    inputs = member.inputs(n, (2,))
    for layout in (
        lambda x: embedded(x, order=range(x.ndim)[::-1]),
        lambda x: embedded(x, steps=[-1, 2, -3][: x.ndim], margins=[1] * x.ndim),
    ):
        verify(member, member(*map(layout, member.unreadable(inputs))), inputs)


@every_lower_member
def test_a_repeated_matrix_and_many_batch_axes(member):
    inputs = member.inputs(3, (2,))
    batch = (2, 1, 1, 1, 1, 1, 1, 1, 2)
    views = [mx.broadcast_to(x, batch + x.shape[1:]) for x in member.poisoned(inputs)]
    verify(member, member(*views), [np.broadcast_to(x, batch + x.shape[1:]) for x in inputs])


@every_member_with_several_arguments
@pytest.mark.parametrize("n", [4, 70])
def test_batch_axes_broadcast(member, n):
    for batches in ([(), (3,), ()], [(2, 1), (), (3,)], [(1,), (2, 1), (1, 1, 2)]):
        inputs = member.inputs(n, batches=batches)
        verify(member, member(*member.poisoned(inputs)), inputs)


@every_lower_member
@pytest.mark.parametrize("batch, n", [((), 0), ((2,), 0), ((0,), 3), ((2, 0), 70)], ids=str)
def test_empty_arrays_and_their_derivatives(member, batch, n):
    inputs = member.inputs(n, batch)
    given = member.poisoned(inputs)
    want = member.model(*inputs)
    np.testing.assert_allclose(np.array(member(*given)), want, rtol=TWO_SOLVES)
    assert np.array(member(*given)).shape == want.shape
    gradients = gradients_of(loss_of(member))(*given)
    assert [np.array(g).shape for g in gradients] == [x.shape for x in inputs]
    assert np.array(mx.jvp(member, given, list(map(to_mlx, inputs)))[1][0]).shape == want.shape


@every_lower_member
@pytest.mark.parametrize("n", [5, 70])
def test_the_same_bits_and_unchanged_inputs(member, n):
    inputs = member.inputs(n, (3,))
    given = [to_mlx(x) * 1 for x in inputs]
    first = member(*given)
    mx.eval(first)
    mx.eval([mx.full(x.shape, np.nan) * 1 for x in (first, first, *given)])  # dirt, to be recycled
    mx.synchronize()
    assert same_bits(member(*given), first)
    assert all(map(same_bits, given, inputs))


@every_lower_member
def test_nothing_is_computed_until_it_is_asked_for(member):
    halves = [to_mlx(x / 2) for x in member.inputs(100)]
    mx.synchronize()
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    member(*(2 * half for half in halves))
    assert mx.get_peak_memory() < before + 100 * 100 * 4


@needs_gpu
@every_lower_member
def test_float64_on_the_gpu_is_refused_with_the_remedy(member):
    with pytest.raises(ValueError, match=r"stream=mx\.cpu"):
        member(*member.poisoned(member.inputs(3, dtype=np.float64)), stream=mx.gpu)


@every_lower_member
@pytest.mark.parametrize("dtype", [mx.float16, mx.int32, mx.complex64], ids=str)
def test_other_types_are_refused(member, dtype):
    with pytest.raises(ValueError, match="float32 or float64"):
        member(*(to_mlx(x).astype(dtype) for x in member.inputs(3)))


def test_a_second_argument_may_have_any_real_type():
    one, whole = mx.eye(1), mx.array([[3]])
    assert mc.cholesky_update(4 * one, whole).item() == pytest.approx(5)
    assert mc.cholesky_append(one, whole, mx.array([[25]], mx.float16))[1, 1].item() == 4
    logpdf = mc.gaussian_logpdf(whole[0], mx.array([True]), one)
    assert logpdf.item() == pytest.approx(-2 - np.log(2 * np.pi) / 2)
    wide = mc.cholesky_update(4 * one, to_mlx(np.array([3.0])), stream=mx.cpu)
    assert wide.dtype == mx.float64


def ones(*shape):
    return mx.ones(shape)


REFUSALS = {
    "square": [
        lambda: mc.cholesky_jitter(ones(2, 3)),
        lambda: mc.pivoted_cholesky(ones(2, 3)),
        lambda: mc.cholesky_logdet(ones(2, 3)),
        lambda: mc.cholesky_update(ones(2, 3), ones(2)),
        lambda: mc.cholesky_append(ones(2, 3), ones(2, 1), ones(1, 1)),
        lambda: mc.gaussian_logpdf(ones(3), 0, ones(2, 3)),
    ],
    ">= 2 dimensions": [lambda: mc.triangularize(ones(3)), lambda: mc.cholesky_logdet(ones())],
    "jitter must": [
        *(lambda j=j: mc.cholesky_jitter(ones(1, 1), jitter=j) for j in (-1, np.nan, np.inf)),
        lambda: mc.cholesky_jitter(ones(3, 1, 1), jitter=ones(3, 1)),
        lambda: mc.cholesky_jitter(ones(1, 1), jitter=mx.array(1j)),
    ],
    "max_tries": [lambda t=t: mc.cholesky_jitter(ones(1, 1), max_tries=t) for t in (-1, 2**40)],
    "max_rank": [lambda: mc.pivoted_cholesky(ones(1, 1), -1)],
    "tol must": [lambda t=t: mc.pivoted_cholesky(ones(1, 1), tol=t) for t in (-1, np.nan)],
    "v must": [lambda v=v: mc.cholesky_update(ones(2, 2), ones(*v)) for v in [(), (3,), (1, 2)]],
    "b must": [
        lambda b=b: mc.cholesky_append(ones(2, 2), ones(*b), ones(1, 1)) for b in [(2,), (3, 1)]
    ],
    "c must": [
        lambda c=c: mc.cholesky_append(ones(2, 2), ones(2, 1), ones(*c))
        for c in [(), (1, 2), (2, 2)]
    ],
    "x must": [lambda x=x: mc.gaussian_logpdf(ones(*x), 0, ones(2, 2)) for x in [(), (1,), (2, 3)]],
    "mean must": [lambda n=n: mc.gaussian_logpdf(ones(n), ones(3), ones(n, n)) for n in (1, 2)],
    "do not broadcast": [
        lambda: mc.cholesky_jitter(ones(3, 1, 1), jitter=ones(2)),
        lambda: mc.cholesky_update(ones(2, 1, 1), ones(3, 1, 1)),
        lambda: mc.cholesky_append(ones(2, 1, 1), ones(1, 1), ones(3, 1, 1)),
        lambda: mc.gaussian_logpdf(ones(2, 1), ones(3, 1), ones(1, 1)),
        lambda: mc.gaussian_logpdf(ones(2, 1), 0, ones(3, 1, 1)),
    ],
    "promote": [
        lambda: mc.cholesky_update(ones(1, 1), mx.array([1j])),
        lambda: mc.gaussian_logpdf(ones(1), mx.array(1j), ones(1, 1)),
    ],
    "sign must": [lambda: _ext.add_product(ones(1, 1), ones(1, 1), ones(1, 1), 2)],
    "do not fit": [
        lambda: _ext.multiply(ones(2, 3), ones(2, 3)),
        lambda: _ext.add_product(ones(1, 2), ones(2, 3), ones(3, 2), 1),
    ],
    "takes matrices": [
        lambda: _ext.multiply(ones(2), ones(2, 2)),
        lambda: _ext.multiply(ones(2, 2), mx.ones((2, 2), mx.float16)),
    ],
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_refusal_names_its_cause(cause):
    for call in REFUSALS[cause]:
        with pytest.raises(ValueError, match=cause):
            call()


def test_what_is_neither_a_number_nor_an_array_is_refused():
    with pytest.raises(TypeError, match="list"):
        mc.gaussian_logpdf(ones(1), [0.0], ones(1, 1))


def test_a_sum_takes_over_a_buffer_that_nothing_else_needs():
    s, a, b = (to_mlx(gaussian(*shape)) for shape in [(200, 200), (200, 4), (4, 200)])
    assert extra_memory(lambda: _ext.add_product(s * 1, a, b, -1)) < s.nbytes / 2


def test_a_sum_leaves_alone_a_buffer_that_is_also_an_operand():
    s = gaussian(70, 70)
    got = _ext.add_product(*[to_mlx(s) * 1] * 3, 1)
    assert worst_error([got], [s + s.astype(np.float64) @ s]) < TWO_SOLVES


@pytest.mark.skipif(ON_GPU, reason="needs a build without a GPU backend")
@every_lower_member
def test_a_gpu_stream_is_refused_where_there_is_none(member):
    with pytest.raises(ValueError, match=r"(?i)gpu"):
        member(*member.poisoned(member.inputs(3)), stream=mx.gpu)
