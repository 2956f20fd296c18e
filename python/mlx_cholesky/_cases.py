"""One operation at one shape, as the command line and the benchmark spell it."""

import re
from dataclasses import dataclass

# COLUMNS counts right-hand sides, or the columns added, taken or given. These are its defaults.
ONE_COLUMN = (
    "solve_triangular",
    "cholesky_solve",
    "solve_gradient",  # of |L^-1 B|^2 / 2, in L
    "cholesky_update",
    "cholesky_append",
)
N_COLUMNS = ("triangularize", "pivoted_cholesky")
OPERATIONS = (
    "cholesky",
    "tri_inv",
    "cholesky_inv",
    "cholesky_jitter",
    "cholesky_logdet",
    "likelihood",  # a Gaussian's, and its gradient in the covariance, through the factor
    "gaussian_logpdf",  # the same, by the function of that name
    *ONE_COLUMN,
    *N_COLUMNS,
)


@dataclass(frozen=True)
class Case:
    operation: str
    n: int
    batch: int = 1
    columns: int = 1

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
        if columns and operation not in ONE_COLUMN + N_COLUMNS:
            raise ValueError(f"{operation} has no right-hand sides")
        columns = columns or (n if operation in N_COLUMNS else 1)
        if max(int(n), int(batch or 1), int(columns)) >= 2**31:
            raise ValueError(f"{text!r} has an axis longer than MLX allows")
        return Case(operation, int(n), int(batch or 1), int(columns))

    def __str__(self) -> str:
        operation = "" if self.operation == "cholesky" else f"{self.operation}:"
        batch = "" if self.batch == 1 else f"{self.batch}x"
        columns = f"/{self.columns}" if self.operation in ONE_COLUMN + N_COLUMNS else ""
        return f"{operation}{batch}{self.n}{columns}"

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return () if self.batch == 1 else (self.batch,)


def cases(text: str) -> list[Case]:
    return [Case.parse(word) for word in text.split()]
