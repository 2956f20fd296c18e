"""A run as Markdown tables, which also read well in a terminal, and as a plot."""

import statistics
from pathlib import Path

from records import Row, Run, Timing, contenders_of, ratio
from shapes import PAIRS

TITLES = {"portable": "metal", "mlx": "MLX", "mlx-upper": "MLX", "numpy": "NumPy", "scipy": "SciPy"}
TITLES |= {"torch": "PyTorch", "jax": "JAX", "cupy": "CuPy"}
LEGEND = """\
Times are medians in ms. A lone call's runs from Python to the finished result. Queued calls share
one wait, and a star marks a lone call that was too long or too large to queue. "x" is the best
peer's time over ours. GFLOP/s counts n^3/3 for a factorization. "peak" is our memory beyond the
operands, in n x n matrices. Residuals are relative, in float64, on sampled rows or columns (see
benchmarks/problems.py): our worst, and the best peer's."""


def table(lines: list[list[str]]) -> str:
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    rule = ["-" * (width - 1) + ":" for width in widths]
    return "\n".join(
        "| " + " | ".join(map(str.rjust, line, widths)) + " |"
        for line in [lines[0], rule, *lines[1:]]
    )


def number(value: float | None, style: str) -> str:
    return "-" if value is None else format(value, style)


def milliseconds(timing: Timing | None, queued: bool = False) -> str:
    if timing is None:
        return "-"
    ms = timing.time(queued)
    if timing.failed or ms is None:
        return "failed" if timing.failed else "skipped"
    return f"{ms:.{3 if ms < 10 else 1}f}{'*' if queued and not timing.queued_ms else ''}"


def mean_speedup(rows: list[Row], name: str, queued: bool) -> float | None:
    speedups = [speedup for row in rows if (speedup := row.speedup(name, queued))]
    return statistics.geometric_mean(speedups) if speedups else None


def peak_matrices(row: Row, name: str) -> float | None:
    timing = row.timings.get(name)
    return ratio(timing.peak_bytes if timing else None, 4 * row.case.batch * row.case.n**2)


def _details(row: Row, first: str) -> list[str]:
    residuals = [t.residual for t in row.timings.values() if t.ours and t.residual is not None]
    peer = row.best_peer(queued=False)
    return [
        number(ratio(row.case.flops / 1e6, row.time(first, queued=False)), ".1f"),
        number(peak_matrices(row, first), ".3g"),
        number(max(residuals, default=None), ".1e"),
        number(row.timings[peer].residual if peer else None, ".1e"),
    ]


def _suite_table(rows: list[Row], queued: bool) -> str:
    ours, peers = contenders_of(rows, ours=True), contenders_of(rows, ours=False)
    details = ["GFLOP/s", "peak", "residual", "peer's"] if ours and not queued else []
    lines = [["queued" if queued else "lone", *ours, *peers, *(f"x {n}" for n in ours), *details]]
    for row in rows:
        lines.append(
            [
                str(row.case),
                *(milliseconds(row.timings.get(name), queued) for name in ours + peers),
                *(number(row.speedup(name, queued), ".2f") for name in ours),
                *(_details(row, ours[0]) if details else []),
            ]
        )
    means = [number(mean_speedup(rows, name, queued), ".2f") for name in ours]
    lines.append(["geometric mean", *[""] * len(ours + peers), *means, *[""] * len(details)])
    return table(lines)


def pairs_table(run: Run, names: dict[str, str]) -> str:
    """Each case's time over its yardstick's, or nothing. `names` gives each column's title."""
    rows, queued = {row.case: row for row in run.rows}, bool(run.queue)
    lines = [["time of", "over that of", *names.values()]]
    for pair in PAIRS:
        if all(case in rows for case in pair):
            ratios = (ratio(*(rows[case].time(name, queued) for case in pair)) for name in names)
            lines.append(
                [*(f"`{case}`" for case in pair), *(number(each, ".2f") for each in ratios)]
            )
    return table(lines) if len(lines) > 1 else ""


def _notes(run: Run) -> list[str]:
    cases: dict[str, list[str]] = {}
    for row in run.rows:
        for name, timing in row.timings.items():
            if reason := timing.failed or timing.skipped:
                what = f"{name} {milliseconds(timing)} ({reason})"
                cases.setdefault(what, []).append(str(row.case))
    return run.notes + [f"{what}: {', '.join(where)}" for what, where in cases.items()]


def tables(run: Run) -> str:
    parts = [LEGEND]
    for name, rows in run.suites().items():
        parts += [f"## {name}", _suite_table(rows, queued=False)]
        if run.queue:
            parts.append(_suite_table(rows, queued=True))
    if pairs := pairs_table(run, {name: name for name in contenders_of(run.rows, ours=True)}):
        parts += [f"## Beside our own {'queued' if run.queue else 'lone'} calls", pairs]
    return "\n\n".join(parts)


def markdown(run: Run, body: str) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in run.versions.items())
    parts = [f"`{run.command}`", f"{run.hardware}, {run.backend} backend. {versions}.", body]
    if notes := _notes(run):
        parts.append("\n".join(f"- {note}" for note in notes))
    return "\n\n".join(parts) + "\n"


def plot(run: Run, path: Path, only: list[str] | None = None) -> None:
    """Speed-ups as bars that start from 1, so that a loss points the other way."""
    from matplotlib.figure import Figure  # optional, and slow to import
    from matplotlib.ticker import NullLocator

    suites, queued = run.suites(), bool(run.queue)
    figure = Figure(figsize=(10, 0.5 + 3.8 * len(suites)), layout="constrained")
    figure.suptitle(
        f"{run.hardware}, {run.backend} backend, {'queued' if queued else 'lone'} calls"
    )
    for position, (suite, rows) in enumerate(suites.items(), 1):
        axes = figure.add_subplot(len(suites), 1, position)
        names = [name for name in contenders_of(rows, ours=True) if not only or name in only]
        for offset, name in enumerate(names):
            width = 0.8 / len(names)
            bars = {i: x for i, row in enumerate(rows) if (x := row.speedup(name, queued))}
            mean = number(mean_speedup(rows, name, queued), ".2f")
            axes.bar(
                [i - 0.4 + (offset + 0.5) * width for i in bars],
                [speedup - 1 for speedup in bars.values()],
                width,
                bottom=1,
                label=f"{name} (geometric mean {mean})",
            )
        axes.axhline(1, color="black", linewidth=0.8)
        axes.set_yscale("log", base=2)
        low, high = axes.get_ylim()
        axes.set_ylim(min(low, 0.5), max(high, 2) * 1.5)  # with room for the legend
        axes.yaxis.set_major_formatter("{x:g}x")
        axes.yaxis.set_minor_locator(NullLocator())
        axes.set_xticks(range(len(rows)), [str(row.case) for row in rows], rotation=35, ha="right")
        axes.set(title=suite, ylabel="best peer's time / ours", axisbelow=True)
        axes.set_xlim(-0.6, len(rows) - 0.4)
        axes.grid(axis="y", alpha=0.3)
        if names:
            axes.legend(loc="upper left", ncols=min(len(names), 3))
    figure.savefig(path, dpi=110)
