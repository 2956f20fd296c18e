"""The CPU stream's threads: their number, their effect on BLAS, and that no bit depends on them."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import numpy as np
import pytest
import scipy.linalg  # noqa: F401  (loads the BLAS that threadpoolctl must find)

import mlx_cholesky as mc
from cpu_cases import each_cpu_type, on_the_cpu, run_python
from matrices import gaussian, positive_definite, same_bits, to_mlx
from mlx_cholesky import _ext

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
            a = mx.broadcast_to(4 * mx.eye(70, dtype=mx.float64), (300, 70, 70))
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
        _ext.multiply(long, long.T),
    ]
    return [np.array(x) for x in results]


@needs_openblas
@each_cpu_type
@pytest.mark.parametrize("batch, n", [(5001, 6), (13, 140), (1, 660)])
def test_the_same_bits_on_any_number_of_threads(batch, n, dtype):
    arrays = operands(batch, n, dtype)
    with threadpoolctl.threadpool_limits(1):
        alone = every_result(*arrays)
    with threadpoolctl.threadpool_limits(min(CORES, 5)):
        shared = every_result(*arrays)
    assert all(np.isfinite(x).all() for x in alone) and all(map(same_bits, alone, shared))


@needs_openblas
def test_streams_share_the_threads_and_give_blas_its_own_back():
    def work(shape):
        with mx.stream(mx.new_stream(mx.cpu)):
            return every_result(*operands(*shape, np.float64))

    shapes = [(3001, 6), (20, 70), (1, 400), (2, 300)]
    with threadpoolctl.threadpool_limits(2):
        with ThreadPoolExecutor(len(shapes)) as pool:
            together = list(pool.map(work, shapes))
        for shape, results in zip(shapes, together, strict=True):
            assert all(map(same_bits, results, work(shape)))
        assert {library["num_threads"] for library in threadpoolctl.threadpool_info()} == {2}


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
def test_a_library_that_keeps_its_own_threads_gets_whole_matrices():
    """As Accelerate does. The library is known by sgemm's address, which float64 never calls."""
    output = run_python(
        """
        import ctypes
        import numpy as np
        from scipy.linalg import cython_blas, lapack

        capsule = ctypes.PYFUNCTYPE(ctypes.py_object, *[ctypes.c_void_p] * 3)
        nowhere = capsule(("PyCapsule_New", ctypes.pythonapi))(1, None, None)
        cython_blas.__pyx_capi__["sgemm"] = nowhere

        mx.set_default_device(mx.cpu)
        for shape in [(9, 130, 130), (1, 700, 700)]:
            g = np.random.default_rng(0).standard_normal(shape)
            a = g @ g.mT / shape[-1] + np.eye(shape[-1])
            x = mx.array(a, mx.float64)
            lower, rows = mc.cholesky(x), np.array(mc.pivoted_cholesky(x)[0])
            assert np.array_equal(np.array(lower[0]), lapack.dpotrf(a[0])[0].T)
            for got, want in [
                (mc.cholesky_solve(lower, x), np.eye(shape[-1])),
                (mc.cholesky_inv(lower), np.linalg.inv(a)),
                (mc.cholesky_update(lower, lower), np.sqrt(2) * np.array(lower)),
                (rows @ rows.mT, a),
            ]:
                print(abs(np.array(got) - want).max() < 1e-13)
        """,
        **NO_LIMITS | {"OPENBLAS_NUM_THREADS": "1", "VECLIB_MAXIMUM_THREADS": "2"},
    )
    assert output.split() == ["True"] * 8
