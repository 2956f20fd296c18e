"""One operation at one shape, as the command line and the benchmark spell it."""

import re
from dataclasses import dataclass

from .operations import OPERATIONS, Form


@dataclass(frozen=True)
class Case:
    operation: str
    n: int
    batch: int = 1
    columns: int = 1  # right-hand sides, or the columns added, taken or given

    @staticmethod
    def parse(text: str) -> "Case":
        """Read [OPERATION:][BATCHx]N[/COLUMNS], as in 4096, 16x1024 or cholesky_solve:512/8."""
        match = re.fullmatch(r"(?:(\w+):)?(?:([1-9]\d*)x)?([1-9]\d*)(?:/([1-9]\d*))?", text)
        if not match:
            raise ValueError(f"{text!r} is not of the form [OPERATION:][BATCHx]N[/COLUMNS]")
        operation, batch, n, columns = match.groups()
        operation = operation or "cholesky"
        if operation not in OPERATIONS:
            raise ValueError(f"{operation!r} is not one of {', '.join(OPERATIONS)}")
        default = OPERATIONS[operation].columns
        if columns and not default:
            raise ValueError(f"{operation} has no right-hand sides")
        columns = columns or (default(int(n)) if default else 1)
        if max(int(n), int(batch or 1), int(columns)) >= 2**31:
            raise ValueError(f"{text!r} has an axis longer than MLX allows")
        return Case(operation, int(n), int(batch or 1), int(columns))

    def __str__(self) -> str:
        operation = "" if self.operation == "cholesky" else f"{self.operation}:"
        batch = "" if self.batch == 1 else f"{self.batch}x"
        columns = f"/{self.columns}" if OPERATIONS[self.operation].columns else ""
        return f"{operation}{batch}{self.n}{columns}"

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return () if self.batch == 1 else (self.batch,)

    @property
    def flops(self) -> float:
        """The textbook count, whatever a contender really does."""
        return self.batch * OPERATIONS[self.operation].flops(self.n, self.columns)

    def form(self, upper: bool = False) -> Form:
        """The upper one only where there is one."""
        operation = OPERATIONS[self.operation]
        return Form(operation, upper and "upper" in operation.options, self.columns)


def cases(text: str) -> list[Case]:
    return [Case.parse(word) for word in text.split()]
