"""The benchmark script, end to end at tiny sizes. No time is asserted."""

import importlib
import json
import os
import runpy
import subprocess
import sys

import mlx.core as mx
import pytest

import mlx_cholesky
from matrices import BACKEND, ROOT
from mlx_cholesky._tools.cases import Case
from mlx_cholesky._tools.operations import OPERATIONS

SCRIPT = ROOT / "benchmarks" / "run.py"
SHAPES = ["130", "solve_triangular:70/3", "solve_gradient:3/500", "pivoted_cholesky:3x40/7"]
SHAPES += [str(Case(o.name, 20, 3, 70 if o.columns else 1)) for o in OPERATIONS.values()]

# Runs the script with one entry of every factor off by a little.
WITH_A_WRONG_FACTOR = """
import os, runpy, sys
from mlx_cholesky import _ext

def wrong(*arguments, right=_ext.cholesky):
    factor = right(*arguments)
    factor[..., -1, 3] += 0.01
    return factor

_ext.cholesky = wrong
del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
runpy.run_path(sys.argv[0], run_name="__main__")
"""

# Runs the script with every result of ours too large by a thousandth.
WITH_WRONG_RESULTS = """
import os, runpy, sys
from mlx.utils import tree_map

del sys.argv[0]
sys.path.insert(0, os.path.dirname(sys.argv[0]))
import libraries

def spoiled(function):
    def spoil(x):
        return (x * 1.001).astype(x.dtype)
    return libraries.Method(lambda *a, **k: tree_map(spoil, function(*a, **k)))

right = libraries.our_methods(upper=False)
libraries.our_methods = lambda upper: {name: spoiled(m.function) for name, m in right.items()}
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture
def benchmark_script(tmp_path):
    def run(*arguments, status=0, python_options=()):
        command = [sys.executable, *python_options, SCRIPT, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)
        assert done.returncode == status, done.stdout + done.stderr
        return done.stdout + done.stderr

    return run


def test_every_operation_is_timed_checked_saved_and_plotted(benchmark_script, tmp_path):
    contenders = ["ours", "ours-upper", "portable", "mlx", "numpy", "scipy"]
    options = "--queue", "2", "--seconds", "0.001", "--json", "run.json"
    benchmark_script("--shapes", *SHAPES, "--contenders", *contenders, *options)
    rows = json.loads((tmp_path / "run.json").read_text())["rows"]
    assert len(rows) == len(SHAPES)
    for row in rows:
        assert "ours" in row["timings"]
        for name, timing in row["timings"].items():
            if name != "mlx":  # its products may be TF32, which the check rightly refuses
                assert timing["ms"] > 0
                assert 0 < timing["residual"] < 4e-6

    assert any(row["timings"]["ours"]["queued_ms"] for row in rows)

    benchmark_script("--load", "run.json", "--markdown", "run.md", "--plot", "run.png")
    table = (tmp_path / "run.md").read_text()
    assert all(f" {label} |" in table for label in (*SHAPES, "lone", "queued", "geometric mean"))
    assert (tmp_path / "run.png").read_bytes().startswith(b"\x89PNG")


def test_a_wrong_result_is_not_timed_and_fails_the_run(benchmark_script):
    arguments = "--shapes", "200", "--contenders", "ours", "--seconds", "0.001"
    output = benchmark_script(*arguments, status=1, python_options=["-c", WITH_A_WRONG_FACTOR])
    assert "ours failed (ArithmeticError: the residual is" in output


def test_the_check_of_every_operation_can_fail(benchmark_script, tmp_path):
    options = "--contenders", "ours", "--seconds", "0.001", "--json", "run.json"
    benchmark_script(
        "--shapes", *SHAPES, *options, status=1, python_options=["-c", WITH_WRONG_RESULTS]
    )
    for row in json.loads((tmp_path / "run.json").read_text())["rows"]:
        assert "the residual is" in row["timings"]["ours"]["failed"], row


def test_a_broken_peer_and_a_slow_case_are_reported(benchmark_script, tmp_path, monkeypatch):
    (tmp_path / "torch.py").write_text("raise OSError('no driver')")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    output = benchmark_script(
        "--shapes", "8", "9000", "--contenders", "ours", "torch", "--limit", "0.001"
    )
    assert "torch did not load: OSError: no driver" in output
    assert "ours skipped (its best rate so far predicts over 0.001 s a call): 9000" in output


def test_whole_jobs_are_timed_and_their_check_can_fail(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    jobs = importlib.import_module("jobs")
    arguments = ["jobs.py", "--shrink", "100", "--json", str(tmp_path / "jobs.json")]
    monkeypatch.setattr(jobs, "SECONDS", 0.001)
    monkeypatch.setattr("timing.MIN_TIMES", 1)
    if BACKEND == "cpu":  # the emulator would take minutes
        monkeypatch.setattr(sys, "argv", [*arguments, "--queue", "1"])
        monkeypatch.setattr("timing.LONGEST_QUEUED_SECONDS", float("inf"))
        assert not jobs.main()
        rows = json.loads((tmp_path / "jobs.json").read_text())["rows"]
        for time in ("ms", "queued_ms"):
            assert [row["timings"]["ours"][time] > 0 for row in rows] == [True] * len(jobs.JOBS)
    monkeypatch.setattr(sys, "argv", [*arguments, "--only", "ridge"])
    monkeypatch.setattr("toolkits.Ours.gram", lambda _, x: 1.01 * mlx_cholesky.gram(x))
    assert jobs.main()
    assert "the residual is" in (tmp_path / "jobs.json").read_text()


def test_a_malformed_shape_is_refused(benchmark_script):
    assert "[OPERATION:][BATCHx]N" in benchmark_script("--shapes", "4x", status=2)


@pytest.mark.skipif(BACKEND == "cpu", reason="needs the Metal kernels")
def test_the_sweep_names_its_fastest_tuning(benchmark_script, tmp_path):
    benchmark_script("--tune", "--shapes", "130", "--seconds", "0.001", "--json", "run.json")
    run = json.loads((tmp_path / "run.json").read_text())
    timings = run["rows"][0]["timings"]
    assert len(timings) >= 12 and all(timing["ms"] > 0 for timing in timings.values())

    best = "strip=128,left_looking_groups=0"
    for name, timing in timings.items():
        timing["ms"] = timing["queued_ms"] = 1 if name == best else 2
    (tmp_path / "run.json").write_text(json.dumps(run))
    output = benchmark_script("--load", "run.json")
    assert "2.00 times the default's speed" in output
    assert f'export MLX_CHOLESKY_TUNING="{best}"' in output


@pytest.mark.skipif(BACKEND != "cpu", reason="the CPU stream has no tuning")
def test_the_sweep_is_refused_without_kernels(benchmark_script):
    assert "--tune needs a GPU" in benchmark_script("--tune", status=2)


INTERRUPTS = """\
       CPU0  CPU1  CPU3
  42:     0     5     1  PCI-MSIX-0000:00:06.0  0-edge  nvidia
  43:     0     0     9  PCI-MSIX-0000:00:06.0  1-edge  nvidia
 LOC:    99     1     1  Local timer interrupts
 ERR:     0
"""


@pytest.mark.parametrize(
    "table, allowed, left",
    [
        (INTERRUPTS, {0, 1, 3}, {0, 1}),
        (INTERRUPTS, {3}, {3}),
        (INTERRUPTS.replace("nvidia", "disk"), {0, 1, 3}, {0, 1, 3}),
        ("", {0, 1}, {0, 1}),
    ],
    ids=["a busy core", "no other core", "no card", "an empty table"],
)
def test_timing_leaves_the_core_with_the_gpus_interrupts(
    monkeypatch, tmp_path, table, allowed, left
):
    (tmp_path / "interrupts").write_text(table)
    cores = [allowed]
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: cores[-1], raising=False)
    monkeypatch.setattr(os, "sched_setaffinity", lambda _, new: cores.append(new), raising=False)
    machine = runpy.run_path(SCRIPT.with_name("machine.py"))
    note = machine["avoid_gpu_interrupts"](tmp_path / "interrupts")
    assert cores[-1] == left
    assert ("could not" in note) == (left == allowed)


def test_the_peers_of_a_mac_call_what_they_name(monkeypatch):
    monkeypatch.syspath_prepend(SCRIPT.parent)
    monkeypatch.setitem(sys.modules, "metal_linalg", mlx_cholesky)  # it has these signatures
    monkeypatch.setattr("importlib.metadata.version", lambda name: "1")
    peers = importlib.import_module("peers")
    for peer in peers.Accelerate(), peers.MetalLinalg():
        methods = peer.methods()
        factor = methods["cholesky"].function(4 * mx.eye(2))
        assert methods["solve_triangular"].function(factor, mx.ones(2)).tolist() == [0.5, 0.5]
