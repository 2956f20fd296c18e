"""Faults planted in a copy of the real code are caught. faults/mutate.py plants them."""

import re
import subprocess

import numpy as np

ORDER = 100


def factor(executable):
    return subprocess.run(
        [executable, str(ORDER)], capture_output=True, text=True, check=True
    ).stdout


def test_the_code_as_it_is_passes(program):
    l = np.array(factor(program("intact")).split(), float).reshape(ORDER, ORDER)
    np.testing.assert_allclose(l, np.linalg.cholesky(np.eye(ORDER) + 1), atol=1e-6)


def test_a_removed_threadgroup_barrier_is_caught(program):
    report = factor(program("no_barrier"))
    # The read that no longer waits runs either after the write or before it.
    assert re.match(r"\[emulator\] (race within a threadgroup|uninitialised read).*'stage'", report)
    assert "kernel cholesky_potf2_rows, threadgroup (0, 0, 0), thread " in report


def test_a_buffer_that_is_not_rebound_is_caught(program):
    report = factor(program("not_rebound"))
    assert "('out') was not bound for this dispatch: kernel cholesky_trsm" in report
