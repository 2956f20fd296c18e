"""benchmarks/series.py, at sizes for a small machine."""

import importlib
import json
import sys

import pytest

from matrices import BACKEND, ROOT


@pytest.mark.skipif(BACKEND == "emulator", reason="the emulator would take minutes")
def test_series_are_timed_beside_scipy_and_their_check_can_fail(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    series, path = importlib.import_module("series"), tmp_path / "series.json"
    arguments = [
        "series.py",
        "--shrink",
        "500",
        "--contenders",
        "ours",
        "scipy",
        "--json",
        str(path),
    ]
    monkeypatch.setattr("jobs.SECONDS", 0.001)
    monkeypatch.setattr(sys, "argv", arguments)
    assert not series.main()
    for row, job in zip(json.loads(path.read_text())["rows"], series.JOBS, strict=True):
        timed = {name for name, timing in row["timings"].items() if timing["residual"] < 1e-4}
        assert timed == {"ours", *job.peers} - {"jax"}

    monkeypatch.setattr(sys, "argv", [*arguments, "--only", "Whittaker"])
    monkeypatch.setattr(series.OurSeries, "whittaker", lambda _, rows, b, bands, y: y)
    assert series.main()
