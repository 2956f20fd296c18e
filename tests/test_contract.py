"""What holds for every operation: refusals, empty shapes, laziness, streams and determinism."""

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky
from matrices import (
    BACKEND,
    ON_GPU,
    affordable,
    gaussian,
    needs_gpu,
    positive_definite,
    same_bits,
    to_mlx,
)
from operations import INVERSES, SOLVES, apply, check, each_operation, each_solve, verify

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
    assert refusal(getattr(mlx_cholesky, name), a) == theirs


@each_solve
@pytest.mark.parametrize("a_shape, b_shape, dtype", BAD_SYSTEMS, ids=str)
def test_a_bad_system_is_refused_in_mlxs_words(name, a_shape, b_shape, dtype):
    a, b = mx.zeros(a_shape, dtype), mx.zeros(b_shape, dtype)
    theirs = refusal(mx.linalg.solve_triangular, a, b, stream=mx.cpu)
    assert refusal(getattr(mlx_cholesky, name), a, b) == theirs.replace("solve_triangular", name)


@each_solve
def test_batches_that_do_not_broadcast_are_refused(name):
    assert "broadcast" in refusal(apply, name, mx.zeros((2, 3, 3)), mx.zeros((4, 3, 1)))


@each_operation
def test_what_is_not_an_array_is_refused(name):
    with pytest.raises(TypeError):
        apply(name, "matrix", mx.ones(2))


@needs_gpu
@each_operation
def test_float64_on_the_gpu_is_refused_with_the_remedy(name):
    a = to_mlx(np.eye(2))
    message = refusal(apply, name, a, a, stream=mx.gpu)
    assert "float64" in message
    assert "stream=mx.cpu" in message


@each_operation
@pytest.mark.parametrize("shape", [(0, 0), (3, 0, 0), (0, 5, 5), (2, 0, 100, 100)], ids=str)
def test_empty_matrices_and_batches(name, shape):
    result = np.array(apply(name, mx.zeros(shape), mx.zeros((shape[-1], 2))))
    assert result.shape == ((*shape[:-1], 2) if name in SOLVES else shape)
    assert result.dtype == np.float32


@pytest.mark.parametrize("shape", [(0, 0), (3, 0, 0), (0, 5, 5)], ids=str)
def test_an_empty_matrix_succeeds(shape):
    mx.eval(mx.full(shape[:-2], 9, mx.int32) * 1)  # leaves a dirty buffer for info to recycle
    _, info = mlx_cholesky.cholesky_ex(mx.zeros(shape))
    np.testing.assert_array_equal(np.array(info), np.zeros(shape[:-2], np.int32), strict=True)


@each_solve
@pytest.mark.parametrize("n", [4, 100])
def test_empty_right_hand_sides(name, n):
    for shape in ((n, 0), (2, n, 0), (0, n, 3)):
        assert np.array(apply(name, mx.eye(n), mx.zeros(shape))).shape == shape


@each_operation
def test_nothing_is_computed_until_it_is_asked_for(name):
    a, b = positive_definite(100), gaussian(100, 100)
    halves = to_mlx(a / 2), to_mlx(b / 2)  # held, so that doubling them needs new memory
    mx.synchronize()
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    result = apply(name, *(2 * half for half in halves))
    assert mx.get_peak_memory() < before + a.nbytes
    verify(name, result, a, b)
    assert mx.get_peak_memory() >= before + a.nbytes


@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[pytest.mark.heavy] * ON_GPU)
        for name in ("cholesky", *SOLVES, *INVERSES)
    ],
)
def test_a_result_too_large_to_allocate_raises_and_the_next_call_works(name):
    terabytes = mx.broadcast_to(mx.arange(2.0**16)[:, None, None], (2**16, 2**14, 2**14))
    with pytest.raises((RuntimeError, MemoryError), match=r"(?i)alloc|memory"):
        mx.eval(apply(name, terabytes, terabytes))
    check(name, positive_definite(70), gaussian(70, 2))


def test_backend_names_what_a_stream_runs():
    assert BACKEND in ("metal", "cuda", "cpu", "emulator")
    assert mlx_cholesky.backend(mx.default_stream(mx.default_device())) == BACKEND
    assert mlx_cholesky.backend(mx.cpu) == ("cpu" if ON_GPU else BACKEND)


@pytest.mark.usefixtures("kernels")
@each_operation
def test_work_is_ordered_across_streams(name):
    a, b = positive_definite(130), gaussian(130, 9)
    first, second = (mx.new_stream(mx.default_device()) for _ in range(2))
    operands = [mx.multiply(to_mlx(x / 2), 2, stream=first) for x in (a, b)]
    verify(name, apply(name, *operands, stream=second) * 1, a, b)


@pytest.mark.usefixtures("kernels")
@each_operation
def test_many_calls_in_one_evaluation(name):
    """Calls of one shape, which a backend may run together or replay with other buffers."""
    a, b = positive_definite(130, (6,)), gaussian(6, 130, 9)
    results = [apply(name, to_mlx(x) * 1, to_mlx(y) * 1) for x, y in zip(a, b, strict=True)]
    verify(name, mx.stack(results), a, b)


@pytest.mark.usefixtures("kernels")
@each_operation
@pytest.mark.parametrize("batch, n", [(50, 7), (3, 50), *((1, n) for n in affordable(200, 2201))])
def test_the_same_bits_whatever_recycled_memory_holds(name, batch, n):
    a, b = to_mlx(positive_definite(n, (batch,))), to_mlx(gaussian(batch, n, 5 + n // 16))
    first = apply(name, a, b)
    mx.eval(first)
    for dirt in (np.nan, 1e30):
        mx.eval([mx.full(x.shape, dirt) * 1 for x in (a, a, a, b, b)])
        mx.synchronize()
        assert same_bits(apply(name, a, b), first)
