"""Without a launcher: refusals, the progress line, and the scripts and snippets that ship."""

import io
import re
import runpy
import subprocess
import sys
from pathlib import Path

import mlx.core as mx
import numpy as np
import pytest

import cluster
import mlx_cholesky
from loopback import free_addresses
from mlx_cholesky import distributed
from mlx_cholesky.distributed import _progress

ROOT = Path(__file__).parents[2]


def identity(rows, cols):
    return mx.eye(6)[rows, cols]


def scaled(scale, rows, cols):
    return scale * identity(rows, cols)


@pytest.mark.parametrize(
    "call, kind, words",
    [
        (lambda: distributed.cholesky(identity, -1), ValueError, "n must be at least 0"),
        (lambda: distributed.cholesky(identity, 6.0), TypeError, "n must be an integer"),
        (lambda: distributed.cholesky(identity, 6, panel=0), ValueError, "panel must be at least"),
        (lambda: distributed.cholesky(identity, 7), ValueError, r"must have shape \(7, 7\)"),
        (lambda: distributed.cholesky(mx.eye(6), 6), TypeError, "not callable"),
        (lambda: distributed.cholesky(lambda *_: mx.array([[1]]), 1), ValueError, "float32 or"),
        (lambda: distributed.cholesky(identity, 6).solve(mx.array(1)), ValueError, "n = 6"),
        (lambda: distributed.cholesky(identity, 6).solve(mx.ones((1, 6))), ValueError, "n = 6"),
        (lambda: distributed.cholesky(identity, 6).logpdf(mx.ones((6, 1))), ValueError, "n = 6"),
        (lambda: distributed.cholesky(identity, 6).solve(1j * mx.ones(6)), ValueError, "real"),
        (lambda: distributed.cholesky(identity, 6).solve([1] * 6), TypeError, "be an array"),
        (
            lambda: distributed.logpdf_and_grad(scaled, {"a": 1.0}, mx.ones(6)),
            TypeError,
            "params.a",
        ),
        (lambda: distributed.logpdf_and_grad(scaled, mx.array(1), mx.ones(6)), TypeError, "int32"),
        (lambda: distributed.logpdf_and_grad(scaled, mx.ones(1), mx.eye(6)), ValueError, "vector"),
    ],
)
def test_bad_arguments_are_refused(call, kind, words):
    with pytest.raises(kind, match=words):
        call()


@pytest.mark.parametrize(
    "transform", [mx.grad, mx.compile, lambda f: lambda x: mx.vmap(f)(x[None])]
)
def test_transformations_are_refused(transform):
    def logdet(scale):
        return distributed.cholesky(lambda *where: scaled(scale, *where), 6).logdet()

    def density(scale):
        return distributed.cholesky(identity, 6).logpdf(scale * mx.ones(6))

    for function in logdet, density:
        with pytest.raises(ValueError, match="transformation"):
            transform(function)(mx.array(2.0))


@pytest.mark.skipif(mx.default_device().type != mx.gpu, reason="needs a GPU")
def test_float64_is_refused_on_a_gpu():
    with pytest.raises(ValueError, match="float64 is not supported on the GPU"):
        distributed.cholesky(lambda rows, cols: np.eye(6)[rows, cols], 6)


def test_blocks_may_come_from_a_file(tmp_path):
    np.save(tmp_path / "a.npy", np.diag(np.arange(1, 8, dtype=np.float32) ** 2))
    a = np.load(tmp_path / "a.npy", mmap_mode="r")
    factor = distributed.cholesky(lambda rows, cols: a[rows, cols], 7, panel=3)
    assert factor.solve(np.diag(a)).tolist() == pytest.approx([1] * 7)


def test_the_callers_arrays_never_change():
    whole = mx.eye(8) + 1
    kept = {}

    def block(rows, cols):
        return kept.setdefault(repr((rows, cols)), (whole[rows, cols] + 0, rows, cols))[0]

    b = mx.ones((8, 2))
    factor = distributed.cholesky(block, 8, panel=2)
    assert mx.array_equal(factor.solve(b), factor.solve(b))
    assert mx.array_equal(b, mx.ones((8, 2)))
    assert all(mx.array_equal(part, whole[rows, cols]) for part, rows, cols in kept.values())


def test_an_ill_conditioned_gradient_is_about_as_accurate_as_the_dense_one():
    x = np.sort(np.random.default_rng(0).uniform(0, 8, 160))
    a = (np.exp(-((x[:, None] - x) ** 2)) + 1e-3 * np.eye(160)).astype(np.float32)
    exact = np.tril(np.linalg.inv(a.astype(np.float64)), -1)
    _, grad = distributed.logpdf_and_grad(
        lambda a, rows, cols: a[rows, cols], mx.array(a), mx.zeros(160), panel=8
    )
    dense = mlx_cholesky.cholesky_inv(mlx_cholesky.cholesky(mx.array(a)))
    ours, theirs = (np.linalg.norm(np.tril(np.array(z), -1) - exact) for z in (-grad, dense))
    assert ours < 3 * theirs


@pytest.mark.parametrize(
    "terminal, choice, quiet, rank, shown",
    [
        (True, "", 0, 0, True),
        (True, "", 60, 0, False),
        (True, "", 0, 1, False),
        (True, "0", 0, 0, False),
        (False, "", 0, 0, False),
        (False, "1", 0, 0, True),
    ],
)
def test_who_sees_progress(monkeypatch, terminal, choice, quiet, rank, shown):
    screen = io.StringIO()
    screen.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(_progress, "QUIET_SECONDS", quiet)
    monkeypatch.setenv("MLX_CHOLESKY_PROGRESS", choice)
    if rank == 0:
        distributed.logpdf_and_grad(scaled, mx.array(1.0), mx.ones(6), panel=3)
    else:
        with _progress.Progress("factoring", rank) as progress:
            progress.show(0.5)
    lines = r"\rfactoring n = 6: 50%.*to go\r.*100%.*\n\rgradient, n = 6: 12%.*\r.*100%.*\n"
    assert re.fullmatch(lines if shown else "", screen.getvalue())


def figures(output):
    return {label: float(x) for label, x in re.findall(r"^(.+): (\S+)\s*$", output, re.MULTILINE)}


@pytest.fixture
def run_example(monkeypatch, capsys):
    def run(steps):
        path = str(ROOT / "examples/distributed_gp.py")
        command = [path, "--points", "270", "--steps", str(steps)]
        monkeypatch.setattr(sys, "argv", command)
        runpy.run_path(path, run_name="__main__")
        return command, figures(capsys.readouterr().out)

    return run


def test_the_example_learns_the_noise(run_example):
    _, printed = run_example(steps=12)
    assert 0.08 < printed["learnt noise"] < 0.12
    assert printed["error at new points"] < 0.08


def test_the_example_gives_the_same_under_mlx_launch(run_example):
    command, alone = run_example(steps=1)
    launcher = "from mlx._distributed_utils.launch import main; main()"
    port = free_addresses(1)[0].split(":")[1]
    options = ["--backend", "ring", "-n", "2", "--starting-port", port, "--python", sys.executable]
    # Its exit status is 0 whatever the ranks do, so only their output counts.
    result = subprocess.run(
        [sys.executable, "-c", launcher, *options, *command],
        capture_output=True,
        text=True,
        stdin=subprocess.DEVNULL,
        timeout=120,
    )
    assert "Traceback" not in result.stdout + result.stderr
    assert figures(result.stdout) == pytest.approx(alone | {"ranks": 2}, abs=2e-3)


@pytest.mark.parametrize("measure", ["time", "dense"])
def test_the_benchmark_reports_and_checks(monkeypatch, capsys, measure):
    monkeypatch.setattr(sys, "argv", ["cluster.py", measure, "90", "--panel", "32"])
    assert cluster.main() == 0
    assert capsys.readouterr().out.startswith("P 1, n 90, panel 32, ")
    monkeypatch.setattr(distributed.Factor, "solve", lambda self, b: b)
    assert cluster.main() == 1
    assert "FAILED" in capsys.readouterr().out


def test_the_python_in_the_docs_runs():
    text = (ROOT / "docs/distributed.md").read_text(encoding="utf-8")
    names = {}
    for block in re.findall(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
        exec(compile(block, "distributed.md", "exec"), names)
    assert names["factor"].info == 0
    assert names["value"].item() == pytest.approx(names["factor"].logpdf(names["y"]).item(), 1e-5)
    assert names["grads"].keys() == names["params"].keys()


def test_a_kernel_in_numpy_is_refused_since_it_has_no_gradient():
    with pytest.raises(TypeError, match=r"must return an mx\.array"):
        distributed.logpdf_and_grad(
            lambda p, rows, cols: p.item() * np.eye(4)[rows, cols], mx.array(2.0), mx.ones(4)
        )
