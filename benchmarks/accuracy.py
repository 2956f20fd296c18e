"""Measure the errors of float32 factors: each of our targets, beside LAPACK's and MLX's own.

Every error is computed in float64, from the factor and the float32 matrix that it was given.
"""

import argparse
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import scipy.linalg
from numpy.typing import NDArray
from scipy.sparse.linalg import LinearOperator, eigsh

import contenders
import mlx_cholesky
from records import Run, save_json
from report import table

Floats = NDArray[np.float64]
Results = dict[str, Any]

MEASURES = {
    "backward": ("Backward error", ".1e"),
    "logdet": ("Error in the log-determinant", "+.1e"),
    "solve": ("Relative error of a solution", ".1e"),
}


def covariance(n: int, noise: float) -> Floats:
    """A squared-exponential kernel on sorted random points, over ten length scales."""
    x = np.sort(np.random.default_rng(0).uniform(0, 10, n))
    return np.asarray(np.exp(-(np.subtract.outer(x, x) ** 2) / 2) + noise * np.eye(n))


def matrices(sizes: list[int]) -> Iterator[tuple[str, Floats]]:
    for n in sizes:
        for exponent in (3, 4, 5):
            yield f"GP, n = {n}, noise 1e-{exponent}", covariance(n, 10.0**-exponent)
    n = sizes[0]
    x = np.random.default_rng(0).uniform(0, 10, (sizes[-1], 2))
    plane = np.exp(-((x[:, None] - x) ** 2).sum(-1) / 2) + 1e-3 * np.eye(len(x))
    yield f"GP in a plane, n = {len(x)}, noise 1e-3", plane
    samples = np.random.default_rng(0).standard_normal((n, n))
    yield f"I + G G^T / n, n = {n}", np.eye(n) + samples @ samples.T / n
    for index in np.arange(1, n + 1), np.arange(1, 9 * n // 2 + 1):
        yield f"min(i, j) / {n}, n = {len(index)}", np.minimum.outer(index, index) / n
    yield "eye(32) + 2.4e-4", np.eye(32) + 2.4e-4


class Reference:
    """A float32 matrix, and what float64 makes of it."""

    def __init__(self, a: NDArray[np.float32]) -> None:
        self.a = a.astype(np.float64)
        self.factor = np.asarray(np.linalg.cholesky(self.a), np.float64)
        self.b = np.random.default_rng(1).standard_normal(len(a))
        self.x = _solve(self.factor, self.b)

    def condition(self) -> float:
        inverse = LinearOperator(self.a.shape, lambda b: _solve(self.factor, b), dtype=float)
        norms = [eigsh(m, 1, v0=self.b, tol=0.05)[0][0] for m in (self.a, inverse)]
        return float(norms[0] * norms[1])

    def errors(self, factor: Floats) -> dict[str, float] | None:
        """None for a failure: every contender leaves its bad pivot, or NaN, on the diagonal."""
        if not (factor.diagonal() > 0).all():
            return None
        norm = np.linalg.norm
        return {
            "backward": float(norm(factor @ factor.T - self.a) / norm(self.a)),
            "logdet": float(2 * np.log(factor.diagonal() / self.factor.diagonal()).sum()),
            "solve": float(norm(_solve(factor, self.b) - self.x) / norm(self.x)),
        }


def _solve(lower: Floats, b: Floats) -> Floats:
    return np.asarray(scipy.linalg.cho_solve((lower.T, False), b, check_finite=False))


def measure(sizes: list[int]) -> Results:
    backend = mlx_cholesky.backend()
    titles = {"ours": contenders.default_target(), **contenders.OTHER_TARGETS, "scipy": "LAPACK"}
    if backend == "cuda":
        titles["mlx"] = "cuSOLVER"
    loaded, notes = contenders.load(list(titles))
    rows = []
    for name, exact in matrices(sizes):
        a = exact.astype(np.float32)
        reference, errors = Reference(a), {}
        for each in loaded:
            contenders.apply(each.settings)
            factor = each.methods["cholesky"].function(each.library.upload(a))
            errors[titles[each.name]] = reference.errors(
                each.library.download(factor).astype(np.float64)
            )
        rows.append({"matrix": name, "condition": reference.condition(), "errors": errors})
    return asdict(Run(versions=contenders.versions(loaded), notes=notes)) | {"rows": rows}


def errors_table(results: Results, measure: str) -> str:
    rows, style = results["rows"], MEASURES[measure][1]
    lines = [["matrix", "condition", *rows[0]["errors"]]]
    for row in rows:
        cells = (format(e[measure], style) if e else "fails" for e in row["errors"].values())
        lines.append([row["matrix"], f"{row['condition']:.0e}", *cells])
    return table(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 3000], metavar="N")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the results")
    arguments = parser.parse_args()
    if min(arguments.sizes) < 2:
        parser.error("a size must be at least 2")
    if arguments.json and not arguments.json.parent.is_dir():
        parser.error(f"{arguments.json.parent} is not a folder")
    results = measure(arguments.sizes)
    if arguments.json:
        save_json(results, arguments.json)
    print(f"{results['hardware']}, {results['backend']} backend", *results["notes"], sep="\n")
    for name, (title, _) in MEASURES.items():
        print(f"\n## {title}\n\n{errors_table(results, name)}")


if __name__ == "__main__":
    main()
