"""The examples, and the Python in the README, run as a user would run them."""

import re
import runpy

import mlx.core as mx
import numpy as np
import pytest

from matrices import ANY_CONDITION, ROOT, relative_error
from mlx_cholesky._tools.inputs import gram


@pytest.fixture
def run_example(tmp_path, monkeypatch, capsys):
    """Run an example in an empty folder, and return the "label: number" lines that it prints."""
    monkeypatch.chdir(tmp_path)

    def run(name):
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        lines = re.findall(r"^(.+): (\S+)$", capsys.readouterr().out, re.MULTILINE)
        return {label: float(number) for label, number in lines}

    return run


def test_gaussian_process_reaches_scikit_learns_likelihood_and_samples(run_example, tmp_path):
    printed = run_example("gaussian_process.py")
    assert printed["negative log marginal likelihood"] == pytest.approx(485.74, abs=0.1)
    assert printed["jitter added"] == 0
    assert printed["relative difference from NumPy"] < 1e-5
    assert printed["relative error of the posterior mean"] < 1e-4  # the condition is about 700
    assert 3 < printed["rank of the posterior covariance"] < 16
    assert 0.93 < printed["share of draws within two deviations"] < 0.98
    assert (tmp_path / "gaussian_process.png").read_bytes().startswith(b"\x89PNG")


def test_gptq_matches_numpy_and_beats_plain_rounding(run_example):
    printed = run_example("gptq.py")
    assert printed["relative difference from NumPy"] < 1e-5
    assert printed["output error with GPTQ"] < printed["output error with rounding"] / 2


def test_kalman_filter_matches_numpy_and_beats_its_sensor(run_example):
    printed = run_example("kalman.py")
    assert printed["relative difference from NumPy"] < 1e-5
    assert printed["position error of the filter"] < 0.7 * printed["position error of the sensor"]
    assert printed["gradient in the log of the sensors' scale"] == pytest.approx(
        printed["the same by differences in NumPy"], rel=1e-3
    )


def test_the_long_track_learns_its_noise_and_knows_its_uncertainty(run_example, tmp_path):
    printed = run_example("long_track.py")
    assert printed["sensor noise, learned over true"] == pytest.approx(1, abs=0.02)
    assert printed["drift, learned over true"] == pytest.approx(1, abs=0.05)
    assert printed["error of the smoother"] < printed["error of the sensor"] / 3
    assert 0.94 < printed["share of the track within two deviations"] < 0.97
    assert 0.9 < printed["the same in the gaps"] < 0.99
    assert (tmp_path / "long_track.png").read_bytes().startswith(b"\x89PNG")


def test_the_readmes_python_runs_as_printed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    blocks = re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL)
    assert blocks
    names = {}
    for block in blocks:
        exec(compile(block, "README.md", "exec"), names)
    # MLX is lazy, so a block that prints nothing has not yet run its kernels.
    arrays = [value for value in names.values() if isinstance(value, mx.array)]
    assert all(mx.isfinite(array).all() for array in arrays)
    x, K, alpha, L, grad = (
        np.array(names[name], np.float64) for name in ("x", "K", "alpha", "L", "grad")
    )
    want = np.linalg.solve(K, np.sin(x))
    assert relative_error(gram(L), K) < ANY_CONDITION
    # The condition is about 900.
    assert relative_error(alpha, want) < 1e-4
    assert relative_error(grad, (np.outer(want, want) - np.linalg.inv(K)) / 2) < 1e-4
