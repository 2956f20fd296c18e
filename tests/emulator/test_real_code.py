"""Faults planted in a copy of the real code are caught. faults/mutate.py plants them."""

import re
import subprocess

import numpy as np
import pytest

ONE_DISPATCH, SEVERAL_DISPATCHES = 64, 100


def factor(executable, n):
    return subprocess.run([executable, str(n)], capture_output=True, text=True, check=True).stdout


@pytest.mark.parametrize("n", [ONE_DISPATCH, SEVERAL_DISPATCHES])
def test_the_code_as_it_is_passes(program, n):
    l = np.array(factor(program("intact"), n).split(), float).reshape(n, n)
    np.testing.assert_allclose(l, np.linalg.cholesky(np.eye(n) + 1), atol=1e-6)


def test_a_removed_threadgroup_barrier_is_caught(program):
    report = factor(program("no_barrier"), ONE_DISPATCH)
    # The read that no longer waits runs either after the write or before it.
    assert re.match(r"\[emulator\] (race within a threadgroup|uninitialised read).*'stage'", report)
    assert "kernel cholesky_potf2, threadgroup (0, 0, 0), thread " in report


def test_a_buffer_that_is_not_rebound_is_caught(program):
    report = factor(program("not_rebound"), SEVERAL_DISPATCHES)
    assert "('x') was not bound for this dispatch: kernel cholesky_trsm" in report
