"""Many Python threads at once, with the GIL or without it."""

import subprocess
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from mlx_cholesky._tools.inputs import gaussian, positive_definite, to_mlx

THREADS = 6

# The first call on the CPU stream loads LAPACK, so the race for it needs a new process.
FIRST_CALLS = f"""
import sys, threading
from concurrent.futures import ThreadPoolExecutor
import mlx.core as mx
import mlx_cholesky as mc

def first_call(k):
    a = mx.array([[k * k]], mx.float64)
    start.wait()
    return mc.cholesky(a, stream=mx.cpu).item()

start = threading.Barrier({THREADS})
with ThreadPoolExecutor({THREADS}) as pool:
    assert list(pool.map(first_call, range(1, {THREADS + 1}))) == list(range(1, {THREADS + 1}))
print("the GIL is", "on" if getattr(sys, "_is_gil_enabled", lambda: True)() else "off")
"""


@pytest.fixture(scope="module")
def first_calls():
    command = [sys.executable, "-c", FIRST_CALLS]
    return subprocess.run(command, capture_output=True, text=True, timeout=300)


def test_the_first_calls_may_race(first_calls):
    assert first_calls.returncode == 0, first_calls.stderr


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_the_package_does_not_bring_the_gil_back(first_calls):
    assert first_calls.stdout == "the GIL is off\n", first_calls.stderr


def all_at_once(work):
    start = threading.Barrier(THREADS)

    def run(seed):
        start.wait()
        return work(seed)

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(run, range(THREADS)))


def test_threads_get_the_bits_that_they_would_get_alone():
    shared = to_mlx(positive_definite(40))
    mx.eval(shared)

    def loss(a, b):
        factor = mc.cholesky(a)
        return mc.cholesky_solve(factor, b).sum() + mc.cholesky_inv(factor).sum()

    def work(seed):
        results = []
        for batch, n in [((200,), 3), ((5,), 12), ((), 40 + seed)]:
            a, b = to_mlx(positive_definite(n, batch, seed)), to_mlx(gaussian(n, seed=seed))
            results += [*mx.value_and_grad(loss)(a, b), mc.tri_inv(mc.cholesky(shared))]
        mx.eval(results)
        return [np.array(result).tobytes() for result in results]

    assert all_at_once(work) == [work(seed) for seed in range(THREADS)]


def test_patches_in_many_threads_leave_nothing_behind():
    original = mx.linalg.cholesky

    def work(seed):
        for _ in range(200):
            with mc.patch():
                assert mx.linalg.cholesky is not original

    all_at_once(work)
    assert mx.linalg.cholesky is original
