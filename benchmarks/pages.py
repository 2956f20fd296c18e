"""Rewrite the tables and the plot of the documentation from the files in docs/results.

A block named NAME lies between the lines "<!-- results: NAME -->" and "<!-- end -->".
"""

import argparse
import json
import re
import sys
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import accuracy
import counts
import jobs
import report
from mlx_cholesky._tools.cases import Case, cases
from records import Row, Run, ratio
from report import TITLES, milliseconds, number, table

PAGES = ("README.md", "docs/performance.md", "docs/accuracy.md", "docs/banded.md")
BLOCK = re.compile(r"(<!-- results: ([\w-]+) -->\n).*?(<!-- end -->)", re.DOTALL)

TARGETS = {"ours": "hopper", "ampere": "ampere", "portable": "metal"}
HEADLINE = "512 8192 32768 65536x32 solve_triangular:8192/1 gaussian_logpdf:8192"
PLOTTED = ("core", "large")
JOB_FILES = {
    "jobs": "Whole jobs on `hopper`",
    "series": "Long series on `hopper`",
    "series-cpu": "Long series on a CPU stream",
}


def _speedup(value: float | None) -> str:
    return f"*{value:.2f}*" if value and value < 1 else number(value, ".2f")


def _beside_peer(row: Row, queued: bool) -> list[str]:
    peer = row.best_peer(queued)
    cells = [
        milliseconds(row.timings["ours"], queued),
        f"{milliseconds(row.timings[peer], queued)} {TITLES[peer]}" if peer else "-",
    ]
    return [cell.replace("*", r"\*") for cell in cells]


def _distinct(run: Run) -> list[Row]:
    return list({row.case: row for row in run.rows}.values())


def setup(path: Path) -> str:
    fields = json.loads(path.read_text())
    versions = ", ".join(f"{TITLES[name]} {v.split()[0]}" for name, v in fields["versions"].items())
    command = re.sub(r"(--json) \S*/", r"\1 docs/results/", fields["command"])
    notes = "".join(f" {note}." for note in fields["notes"])
    machine = f"{fields['hardware']}, {fields['backend']} backend"
    return f"{machine}; {versions}.{notes}\n\n```sh\n{command}\n```"


def headline(path: Path) -> str:
    rows = {row.case: row for row in Run.load(path).rows}
    lines = [["case", "ours, ms", "best peer, ms", "speed-up", "Metal source"]]
    for row in (rows[case] for case in cases(HEADLINE) if case in rows):
        speedups = (_speedup(row.speedup(name, True)) for name in ("ours", "portable"))
        lines.append([f"`{row.case}`", *_beside_peer(row, True), *speedups])
    return table(lines)


def suite(name: str, path: Path) -> str:
    rows = [row for row in Run.load(path).suites()[name] if row.best_peer(queued=True)]
    if name == "around":  # its plain factorizations are only yardsticks
        rows = [row for row in rows if row.case.operation != "cholesky"]
    columns = [("ours", True), ("ours", False), ("ampere", True), ("portable", True)]
    lines = [["case", "ours", "best peer", "speed-up", "lone call", "ampere", "metal"]]
    for row in rows:
        speedups = (_speedup(row.speedup(*column)) for column in columns)
        lines.append([f"`{row.case}`", *_beside_peer(row, queued=True), *speedups])
    means = (_speedup(report.mean_speedup(rows, *column)) for column in columns)
    return table([*lines, ["geometric mean", "", "", *means]])


def summary(path: Path) -> str:
    lines = [["suite", "cases", "hopper", "lone call", "upper triangle", "ampere", "metal"]]
    columns = [("ours", True), ("ours", False)]
    columns += [(name, True) for name in ("ours-upper", "ampere", "portable")]
    for name, rows in Run.load(path).suites().items():
        if name != "around":  # it has its own table, and rows without a peer
            means = (_speedup(report.mean_speedup(rows, *column)) for column in columns)
            lines.append([f"`{name}`", str(len(rows)), *means])
    return table(lines)


def yardsticks(path: Path) -> str:
    run = Run.load(path)
    text = report.pairs_table(run, TARGETS)
    densities = [row for row in run.rows if row.case == Case.parse("gaussian_logpdf:8192")]
    if densities and (peak := report.peak_matrices(densities[0], "ours")):
        text += f"\n\n`gaussian_logpdf:8192` peaks at {peak:.2f} matrices beyond its input."
    return text


def _lost(title: str, speedups: dict[str, float]) -> str:
    lost = [f"{case} {speedup:.2f}" for case, speedup in speedups.items() if speedup < 1]
    listed = "; ".join(lost) or f"the least speed-up is {min(speedups.values()):.2f}"
    return f"- {title}, {len(lost)} of {len(speedups)}: {listed}."


def lost_jobs(title: str, path: Path) -> str:
    run = Run.load(path)
    speedups = {str(row.case): row.speedup("ours", run.queue > 0) for row in run.rows}
    return _lost(title, {case: speedup for case, speedup in speedups.items() if speedup})


def losses(path: Path) -> str:
    rows = _distinct(Run.load(path))

    def beside_mlx(name: str, row: Row) -> float | None:
        times = [ms for peer in ("mlx", "mlx-upper") if (ms := row.time(peer, queued=True))]
        return ratio(min(times, default=None), row.time(name, queued=True))

    comparisons: dict[str, Callable[[Row], float | None]] = {
        "`hopper`, queued, to the best peer": lambda row: row.speedup("ours", queued=True),
        "`hopper`, a lone call, to the best peer": lambda row: row.speedup("ours", queued=False),
        "`ampere`, queued, to the best peer": lambda row: row.speedup("ampere", queued=True),
        "`ampere`, queued, to `mx.linalg.cholesky`": partial(beside_mlx, "ampere"),
        "`metal`, queued, to `mx.linalg.cholesky`": partial(beside_mlx, "portable"),
    }
    lines = []
    for title, compare in comparisons.items():
        if speedups := {f"`{row.case}`": speedup for row in rows if (speedup := compare(row))}:
            lines.append(_lost(title, speedups))
    lines += [
        f"- `{name}` failed on `{row.case}`: {timing.failed}."
        for row in rows
        for name, timing in row.timings.items()
        if timing.failed
    ]
    return "\n".join(lines)


def cpu(path: Path) -> str:
    lines = [["case", "ours", "NumPy", "SciPy", "speed-up on NumPy", "on SciPy"]]
    peers = ("numpy", "scipy")
    for row in Run.load(path).rows:
        times = (milliseconds(row.timings.get(name)) for name in ("ours", *peers))
        speedups = (ratio(row.time(peer, False), row.time("ours", False)) for peer in peers)
        lines.append([f"`{row.case}`", *times, *map(_speedup, speedups)])
    return table(lines)


def errors(measure: str, path: Path) -> str:
    return accuracy.errors_table(json.loads(path.read_text()), measure)


# For each file of results, the blocks that are made from it.
BLOCKS: dict[str, dict[str, Callable[[Path], str]]] = {
    "gpu.json": {
        "gpu-setup": setup,
        "headline": headline,
        "core": partial(suite, "core"),
        "around": partial(suite, "around"),
        "summary": summary,
        "yardsticks": yardsticks,
        "losses": losses,
    },
    **{
        f"{name}.json": {
            name: lambda path: jobs.as_table(Run.load(path)),
            f"{name}-setup": setup,
            f"{name}-losses": partial(lost_jobs, title),
        }
        for name, title in JOB_FILES.items()
    },
    "cpu.json": {"cpu-setup": setup, "cpu": cpu},
    "accuracy.json": {
        "accuracy-setup": setup,
        **{measure: partial(errors, measure) for measure in accuracy.MEASURES},
    },
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", type=Path, default=Path(__file__).parent.parent)
    parser.add_argument("--check", action="store_true", help="write nothing; fail if out of date")
    arguments = parser.parse_args()
    results = arguments.root / "docs" / "results"
    makers: dict[str, Callable[[], str] | None] = {"counts": counts.as_table}
    for file, blocks in BLOCKS.items():
        if not (present := (results / file).is_file()):
            print(f"There is no {results / file}, so its blocks stay as they are.")
        makers |= {
            name: partial(f, results / file) if present else None for name, f in blocks.items()
        }

    def rewrite(block: re.Match[str]) -> str:
        if block[2] not in makers:
            parser.error(f"{block[2]} is not one of {', '.join(makers)}")
        make = makers[block[2]]
        return f"{block[1]}\n{make()}\n\n{block[3]}" if make else block[0]

    stale = False
    for path in (arguments.root / page for page in PAGES):
        old = path.read_text(encoding="utf-8")
        if (new := BLOCK.sub(rewrite, old)) != old:
            stale = True
            print(f"{path} {'is out of date' if arguments.check else 'is rewritten'}")
            if not arguments.check:
                path.write_text(new, encoding="utf-8")
    if makers["core"] and not arguments.check:
        run = Run.load(results / "gpu.json")
        rows = [
            replace(row, timings={TARGETS.get(k, k): t for k, t in row.timings.items()})
            for row in run.rows
            if row.suite in PLOTTED
        ]
        report.plot(
            replace(run, rows=rows), results.parent / "speedups.png", list(TARGETS.values())
        )
    return arguments.check and stale


if __name__ == "__main__":
    sys.exit(main())
