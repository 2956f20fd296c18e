"""The results of a run, and their JSON form."""

import json
import shlex
import sys
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import mlx_cholesky
from machine import hardware
from mlx_cholesky._tools.cases import Case


def describe(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:160]}"


def ratio(top: float | None, bottom: float | None) -> float | None:
    return top / bottom if top and bottom else None


def save_json(fields: dict[str, Any], path: Path) -> None:
    """With one line for each of the "rows", and numbers to five digits."""
    fields = json.loads(json.dumps(fields), parse_float=lambda text: float(f"{float(text):.5g}"))
    rows = ",\n".join(map(json.dumps, fields.pop("rows")))
    head = "".join(f"{json.dumps(name)}: {json.dumps(value)},\n" for name, value in fields.items())
    path.write_text(f'{{\n{head}"rows": [\n{rows}\n]\n}}\n')


@dataclass
class Timing:
    ours: bool
    ms: float | None = None  # the median; None unless the result passed its check
    calls: int = 0
    residual: float | None = None
    skipped: str = ""
    failed: str = ""
    queued_ms: float | None = None  # None if the calls were not queued
    peak_bytes: int | None = None  # beyond the operands, with the result; known for MLX only

    def time(self, queued: bool) -> float | None:
        """A lone call's time stands in where the calls were too long or too large to queue."""
        return self.queued_ms if queued and self.queued_ms else self.ms


@dataclass
class Row:
    suite: str
    case: Any  # a Case, or the name of a job
    timings: dict[str, Timing]

    def time(self, name: str | None, queued: bool) -> float | None:
        return self.timings[name].time(queued) if name in self.timings else None

    def best_peer(self, queued: bool) -> str | None:
        times = {
            name: ms for name, t in self.timings.items() if not t.ours and (ms := t.time(queued))
        }
        return min(times, key=times.__getitem__, default=None)

    def speedup(self, name: str, queued: bool) -> float | None:
        """The best peer's time over that of `name`."""
        return ratio(self.time(self.best_peer(queued), queued), self.time(name, queued))


@dataclass
class Run:
    command: str = field(default_factory=lambda: f"python {shlex.join(sys.argv)}")
    hardware: str = field(default_factory=hardware)
    backend: str = field(default_factory=mlx_cholesky.backend)
    versions: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    rows: list[Row] = field(default_factory=list)
    queue: int = 0  # calls in flight
    sweep: bool = False  # whether the contenders are tunings

    @property
    def has_failed(self) -> bool:
        return any(t.ours and t.failed for row in self.rows for t in row.timings.values())

    def suites(self) -> dict[str, list[Row]]:
        grouped: dict[str, list[Row]] = {}
        for row in self.rows:
            grouped.setdefault(row.suite, []).append(row)
        return grouped

    def save(self, path: Path) -> None:
        save_json(asdict(self), path)

    @classmethod
    def load(cls, path: Path) -> "Run":
        fields = json.loads(path.read_text())
        fields["rows"] = [
            Row(
                row["suite"],
                row["case"] if isinstance(row["case"], str) else Case(**row["case"]),
                {name: Timing(**timing) for name, timing in row["timings"].items()},
            )
            for row in fields["rows"]
        ]
        return cls(**fields)


def contenders_of(rows: list[Row], ours: bool) -> list[str]:
    names = (name for row in rows for name, timing in row.timings.items() if timing.ours == ours)
    return list(dict.fromkeys(names))
