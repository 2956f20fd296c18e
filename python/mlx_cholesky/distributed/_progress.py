"""One line on rank 0's terminal, for a run that has lasted long enough to wonder about."""

import os
import sys
import time
from types import TracebackType

QUIET_SECONDS = 2.0


def _is_wanted() -> bool:
    # mlx.launch gives a local rank a pipe, whatever its own output is.
    if choice := os.environ.get("MLX_CHOLESKY_PROGRESS"):
        return choice != "0"
    return sys.stderr is not None and sys.stderr.isatty()


class Progress:
    def __init__(self, label: str, rank: int) -> None:
        self._label = label
        self._is_shown = rank == 0 and _is_wanted()
        self._start = time.monotonic()
        self._drawn = 0

    def __enter__(self) -> "Progress":
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._drawn:
            print(file=sys.stderr, flush=True)

    def show(self, share: float) -> None:
        """`share` is the part of the arithmetic that is done."""
        elapsed = time.monotonic() - self._start
        if not self._is_shown or elapsed < QUIET_SECONDS:
            return
        line = f"{self._label}: {share:.0%} in {elapsed:.0f} s"
        if 0.02 < share < 1:
            line += f", about {elapsed * (1 - share) / share:.0f} s to go"
        print("\r" + line.ljust(self._drawn), end="", file=sys.stderr, flush=True)
        self._drawn = len(line)
