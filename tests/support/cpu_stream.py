"""What the tests of the CPU stream share."""

import os
import subprocess
import sys
import textwrap

import mlx.core as mx
import numpy as np
import pytest

from matrices import BACKEND

# In the emulator build, float32 runs the Metal kernels, even on a CPU stream.
CPU_TYPES = [np.float64] if BACKEND == "emulator" else [np.float32, np.float64]
each_cpu_type = pytest.mark.parametrize("dtype", CPU_TYPES)
needs_float32 = pytest.mark.skipif(np.float32 not in CPU_TYPES, reason="float32 is emulated")

# The same matrices, stored in ways that BLAS can read in place and in ways that it cannot.
LAYOUTS = {
    "rows": lambda x: x,
    "columns": lambda x: mx.contiguous(x.swapaxes(-1, -2)).swapaxes(-1, -2),
    "padded": lambda x: mx.concatenate([x, x], axis=-1)[..., x.shape[-1] :],
    "every-other": lambda x: mx.repeat(x, 2, axis=-1)[..., ::2],
    "reversed": lambda x: mx.contiguous(x[..., ::-1, ::-1])[..., ::-1, ::-1],
}


@pytest.fixture(autouse=True)
def on_the_cpu():
    with mx.stream(mx.cpu):
        yield


def ulps(count, dtype):
    return count * np.finfo(dtype).eps


def run_python(source, **variables):
    """Run a script in a fresh interpreter, where nothing is loaded yet, and return its output.

    `variables` are set in its environment, or removed from it if None.
    """
    prelude = "import sys\nimport mlx.core as mx\nimport mlx_cholesky as mc\n"
    command = [sys.executable, "-c", prelude + textwrap.dedent(source)]
    env = {name: value for name, value in (os.environ | variables).items() if value is not None}
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, env=env)
    assert done.returncode == 0, done.stderr
    return done.stdout
