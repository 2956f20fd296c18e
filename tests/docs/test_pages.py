"""The tables of the documentation, and the commands that make them."""

import json
import re
import shutil
import subprocess
import sys
from dataclasses import asdict

from matrices import ROOT
from mlx_cholesky._tools.cases import Case


def run_script(name, *arguments, status=0):
    command = [sys.executable, ROOT / "benchmarks" / name, *arguments]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def made_up_row(suite, case, **times):
    """Each time is a pair: lone, and queued."""
    timings = {
        name: {"ours": name not in ("mlx", "torch"), "ms": lone, "queued_ms": queued}
        for name, (lone, queued) in times.items()
    }
    return {"suite": suite, "case": asdict(Case.parse(case)), "timings": timings}


def test_the_pages_agree_with_their_data():
    """If not, run benchmarks/pages.py."""
    assert "out of date" not in run_script("pages.py", "--check")


def test_new_results_reach_the_pages(tmp_path):
    shutil.copy(ROOT / "README.md", tmp_path)
    shutil.copytree(ROOT / "docs", tmp_path / "docs", ignore=shutil.ignore_patterns("*.png"))
    results = tmp_path / "docs" / "results"
    results.mkdir(exist_ok=True)
    rows = [
        made_up_row("core", "512", ours=(4, 1), ampere=(9, 8), mlx=(7, 4), torch=(2, 5)),
        made_up_row("core", "8192", ours=(30, None), torch=(270, None)),
        made_up_row("around", "cholesky_update:8192/64", ours=(16, 15)),
        made_up_row("around", "triangularize:9x6/10", ours=(1, 1), torch=(3, 3)),
    ]
    run = {"command": "c", "hardware": "h", "backend": "cuda", "versions": {}, "notes": []}
    (results / "gpu.json").write_text(json.dumps(run | {"queue": 8, "rows": rows}))
    jobs = [rows[0] | {"case": "lost"}, rows[1] | {"case": "won"}]
    (results / "jobs.json").write_text(json.dumps(run | {"queue": 0, "rows": jobs}))
    run_script("accuracy.py", "--sizes", "50", "--json", results / "accuracy.json")
    errors = json.loads((results / "accuracy.json").read_text())["rows"][0]["errors"]
    assert len(errors) >= 2 and all(1e-8 < each["backward"] < 1e-6 for each in errors.values())

    run_script("pages.py", "--root", tmp_path, "--check", status=1)
    run_script("pages.py", "--root", tmp_path)
    page = re.sub(" +", " ", (tmp_path / "docs" / "performance.md").read_text())
    assert "| `512` | 1.000 | 4.000 MLX | 4.00 | *0.50* | *0.50* | - |" in page
    assert r"| `8192` | 30.0\* | 270.0\* PyTorch | 9.00 | 9.00 |" in page
    assert "| geometric mean | | | 6.00 |" in page
    assert "| `cholesky_update:8192/64` | `8192` | 0.50 |" in page
    assert "a lone call, to the best peer, 1 of 3: `512` 0.50." in page
    assert "Whole jobs on `hopper`, 1 of 2: lost 0.50." in page
    assert "GP, n = 50, noise 1e-5" in (tmp_path / "docs" / "accuracy.md").read_text()
    assert (tmp_path / "docs" / "speedups.png").read_bytes().startswith(b"\x89PNG")
