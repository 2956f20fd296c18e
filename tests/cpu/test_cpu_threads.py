"""The CPU stream's threads: their number, and that BLAS's own are left alone."""

import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (loads the BLAS that threadpoolctl must find)

import mlx_cholesky as mc
from cpu_stream import each_cpu_type, on_the_cpu, run_python
from matrices import relative_error
from mlx_cholesky import _ext
from mlx_cholesky._tools.inputs import gaussian, positive_definite, to_mlx

threadpoolctl = pytest.importorskip("threadpoolctl")

CORES = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()

pytestmark = [
    pytest.mark.usefixtures(on_the_cpu.__name__),
    pytest.mark.skipif(CORES < 2, reason="needs two cores"),
]
needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="counts threads in /proc")
needs_openblas = pytest.mark.skipif(
    {library["internal_api"] for library in threadpoolctl.threadpool_info()} - {"openmp"}
    != {"openblas"},
    reason="needs OpenBLAS",
)

NO_LIMITS = dict.fromkeys(["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS", "MKL_NUM_THREADS"])

# Defines spread(), which factors a batch worth sharing and says whether that started a thread.
SPREAD = """
        import os
        mx.set_default_device(mx.cpu)

        def spread():
            a = mx.stack([4 * mx.eye(70, dtype=mx.float64)] * 300)
            mx.eval(a, mc.cholesky(a[0]))
            before = len(os.listdir("/proc/self/task"))
            assert mc.cholesky(a).sum().item() == 2 * 70 * 300
            return len(os.listdir("/proc/self/task")) > before
"""


def operands(batch, n, dtype):
    a, v = positive_definite(n, (batch,), dtype=dtype), gaussian(batch, n, 9, dtype=dtype)
    return to_mlx(a), to_mlx(v)


def every_result(a, v):
    lower, long = mc.cholesky(a), a.reshape(2, -1)
    results = [
        lower,
        mc.cholesky_jitter(a - 1.5 * mx.eye(a.shape[-1]), jitter=0.1)[0],
        mc.cholesky_solve(lower, v),
        mc.solve_triangular(lower[0], a),
        mc.cholesky_inv(lower),
        mc.cholesky_update(lower, v),
        mc.cholesky_update(lower, v[..., :1]),
        mc.pivoted_cholesky(a)[0],
        _ext.add_product(a, a, lower, -1),
        mc.matmul(long, long.T),
    ]
    return [np.array(x) for x in results]


@each_cpu_type
def test_streams_share_the_threads(dtype):
    def work(shape):
        with mx.stream(mx.new_stream(mx.cpu)):
            return every_result(*operands(*shape, dtype))

    shapes = [(3001, 6), (20, 70), (1, 400), (2, 300)]
    with ThreadPoolExecutor(len(shapes)) as pool:
        together = list(pool.map(work, shapes))
    for shape, results in zip(shapes, together, strict=True):
        for got, want in zip(results, work(shape), strict=True):
            assert relative_error(got, want) < 100 * np.finfo(dtype).eps


@needs_openblas
@pytest.mark.parametrize("shape", [(1, 1500), (200, 100)], ids=str)
def test_the_threads_of_blas_are_left_alone(shape):
    a = to_mlx(np.tile(np.eye(shape[1]) + 0.5, (shape[0], 1, 1)))
    libraries = threadpoolctl.ThreadpoolController().select(user_api="blas")
    with libraries.limit(limits=2):
        factor, seen = mc.cholesky(a), set()
        mx.async_eval(factor)
        for _ in range(30):
            seen.update(library["num_threads"] for library in libraries.info())
            time.sleep(0.001)
        mx.eval(factor)
    assert seen == {2}


@needs_linux
@pytest.mark.parametrize("variable", ["OPENBLAS_NUM_THREADS", "OMP_NUM_THREADS"])
def test_the_environment_limits_the_threads(variable):
    output = run_python(SPREAD + "        print(spread())", **NO_LIMITS | {variable: "1"})
    assert output.split() == ["False"]


@needs_linux
@pytest.mark.skipif(mx.cuda.is_available(), reason="CUDA does not survive a fork")
def test_affinity_limits_the_threads_and_a_forked_child_starts_its_own():
    script = """
        allowed = os.sched_getaffinity(0)
        mc.cholesky(mx.eye(1))
        os.sched_setaffinity(0, [min(allowed)])
        print(spread())
        os.sched_setaffinity(0, allowed)
        print(spread(), flush=True)
        if os.fork() == 0:
            import signal
            signal.alarm(60)
            with mx.stream(mx.new_stream(mx.cpu)):  # MLX's own threads do not survive either
                print(spread(), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(SPREAD + script, **NO_LIMITS).split() == ["False", "True", "True"]


@needs_openblas
def test_large_calls_of_lapack_never_overlap():
    script = """
        import ctypes, time
        from scipy.linalg import cython_lapack

        Pointer, Object, api = ctypes.c_void_p, ctypes.py_object, ctypes.pythonapi
        get_name = ctypes.PYFUNCTYPE(Pointer, Object)(("PyCapsule_GetName", api))
        capsule = ctypes.PYFUNCTYPE(Object, *[Pointer] * 3)(("PyCapsule_New", api))
        original, inside, seen = cython_lapack.__pyx_capi__["dpotrf"], [], []

        @ctypes.CFUNCTYPE(None, *[Pointer] * 5)
        def slow(*arguments):  # an identity is its own factor
            inside.append(1)
            time.sleep(0.001)
            seen.append(len(inside))
            inside.pop()

        cython_lapack.__pyx_capi__["dpotrf"] = capsule(slow, get_name(original), None)
        mx.set_default_device(mx.cpu)
        a = mx.stack([mx.eye(100, dtype=mx.float64)] * 100)
        mx.eval([mc.cholesky(a, stream=mx.new_stream(mx.cpu)) for _ in range(2)])
        print(len(seen), max(seen))
    """
    assert run_python(script, **NO_LIMITS).split() == ["200", "1"]
