"""Bad arguments get an error that names the cause."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from contract import INVERSES, SOLVES, every_form_with_several_arguments, every_lower_form
from matrices import ON_GPU
from mlx_cholesky import _ext
from mlx_cholesky._tools.inputs import to_mlx

BAD_MATRICES = [
    ((), mx.float32),
    ((4,), mx.float32),
    ((3, 4), mx.float32),
    ((2, 4, 3), mx.float32),
    ((0, 3), mx.float32),
    ((4,), mx.int32),  # two faults: the same one must be named
    *(((3, 3), dtype) for dtype in (mx.bool_, mx.int64, mx.float16, mx.bfloat16, mx.complex64)),
]
BAD_SYSTEMS = [
    ((3,), (3,), mx.float32),
    ((3, 3), (), mx.float32),
    ((3, 4), (4, 2), mx.float32),
    ((3, 3), (4,), mx.float32),
    ((3, 3), (2, 3), mx.float32),
    *(((3, 3), (3, 2), dtype) for dtype in (mx.int32, mx.float16, mx.complex64)),
]


def refusal(function, *operands, **options):
    with pytest.raises(ValueError) as caught:
        function(*operands, **options)
    return str(caught.value)


@pytest.mark.parametrize("name", ["cholesky", "cholesky_ex", *INVERSES])
@pytest.mark.parametrize("shape, dtype", BAD_MATRICES, ids=str)
def test_a_bad_matrix_is_refused_in_mlxs_words(name, shape, dtype):
    a = mx.zeros(shape, dtype)
    theirs = refusal(getattr(mx.linalg, name.removesuffix("_ex")), a, stream=mx.cpu)
    assert refusal(getattr(mc, name), a) == theirs


@pytest.mark.parametrize("name", SOLVES)
@pytest.mark.parametrize("a_shape, b_shape, dtype", BAD_SYSTEMS, ids=str)
def test_a_bad_system_is_refused_in_mlxs_words(name, a_shape, b_shape, dtype):
    a, b = mx.zeros(a_shape, dtype), mx.zeros(b_shape, dtype)
    theirs = refusal(mx.linalg.solve_triangular, a, b, stream=mx.cpu)
    assert refusal(getattr(mc, name), a, b) == theirs.replace("solve_triangular", name)


@every_form_with_several_arguments
def test_batches_that_do_not_broadcast_are_refused(form):
    assert "broadcast" in refusal(form, *form.poisoned(form.inputs(3, batches=[(2,), (4,), (4,)])))


@every_lower_form
def test_what_is_not_an_array_is_refused(form):
    with pytest.raises(TypeError):
        form(np.full((3, 3), "text"), *form.poisoned(form.inputs(3))[1:])


@every_lower_form
def test_a_gpu_stream_refuses_float64_or_says_that_there_is_none(form):
    given = form.poisoned(form.inputs(3, dtype=np.float64 if ON_GPU else np.float32))
    message = refusal(form, *given, stream=mx.gpu).lower()
    assert "gpu" in message
    assert not ON_GPU or ("float64" in message and "stream=mx.cpu" in message)


@every_lower_form
@pytest.mark.parametrize("dtype", [mx.float16, mx.int32, mx.complex64], ids=str)
def test_other_types_are_refused(form, dtype):
    if form.operation.takes_half and dtype == mx.float16:
        dtype = mx.uint8
    with pytest.raises(ValueError, match="float32 or float64"):
        form(*(to_mlx(x).astype(dtype) for x in form.inputs(3)))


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
    "must match second to last": [
        lambda: mc.matmul(ones(2, 3), ones(2, 3)),
        lambda: mc.matmul(ones(), ones(1)),
        lambda: mc.solve_spd(ones(2, 2), ones(3)),
    ],
    "has m rows": [lambda: mc.lstsq(ones(3, 2), ones(2)), lambda: mc.lstsq(ones(1, 1), ones())],
    "fewer rows than columns": [lambda: mc.cholesky_qr(ones(1, 2))],
    "ridge must": [
        lambda ridge=ridge: mc.lstsq(ones(2, 1), ones(2), ridge=ridge)
        for ridge in (-1, np.nan, np.inf, mx.array(1j))
    ],
    "of ridge, do not": [lambda: mc.lstsq(ones(2, 1, 1), ones(1), ridge=ones(3))],
    "either cov or factor": [
        lambda: mc.gaussian_logpdf(ones(1), 0),
        lambda: mc.gaussian_logpdf(ones(1), 0, ones(1, 1), factor=ones(1, 1)),
    ],
    "out of range": [
        lambda n=n, index=index: mc.cholesky_delete(ones(n, n), index)
        for n, index in [(2, 2), (2, -3), (0, 0), (2, 2**40)]
    ],
    "sign must": [lambda: _ext.add_product(ones(1, 1), ones(1, 1), ones(1, 1), 2)],
    "do not fit": [
        lambda: _ext.add_product(ones(1, 2), ones(2, 3), ones(3, 2), 1),
    ],
    "takes matrices": [
        lambda: _ext.add_product(ones(2, 2), ones(2), ones(2, 2), 1),
        lambda: _ext.add_product(ones(2, 2), ones(2, 2), mx.ones((2, 2), mx.float16), 1),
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
