"""Time, memory and traffic of mlx_cholesky.distributed.

With --ranks, this starts that many ranks on loopback, with one BLAS thread each. Without, it is
itself a rank: run it with plain python, or with mlx.launch on real machines. The exit status is 1
if a result is wrong, or if memory goes over its bound.
"""

import argparse
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any
from unittest import mock

import mlx.core as mx
import numpy as np

import mlx_cholesky
from loopback import Loopback
from mlx_cholesky import distributed

Row = dict[str, Any]

# The matrix's condition number is about 300, whatever its size.
RESIDUAL_LIMIT = 2e-4


class Problem:
    """A rational quadratic kernel on scattered points, plus noise. No entry is zero."""

    def __init__(self, n: int) -> None:
        random = np.random.default_rng(0)
        self.n = n
        self.x = mx.array(random.uniform(0, n / 100, n).astype(np.float32))
        self.y = mx.array(random.standard_normal(n, np.float32))
        self.index = mx.arange(n)
        self.params = {"rate": mx.array(1.0), "noise": mx.array(1.0)}
        # Fused, a GPU builds a block in one pass. On a CPU that would start a compiler.
        on_gpu = mx.default_device().type == mx.gpu
        self._entries = mx.compile(self._formula, shapeless=True) if on_gpu else self._formula
        mx.eval(self.index)

    @staticmethod
    def _formula(*arrays: mx.array) -> mx.array:
        rate, noise, x_rows, x_cols, rows, cols = arrays
        return mx.reciprocal(1 + rate * mx.square(x_rows - x_cols)) + noise * (rows == cols)

    def _operands(self, params: dict[str, mx.array], rows: slice, cols: slice) -> list[mx.array]:
        x, index = self.x, self.index
        return [*params.values(), x[rows, None], x[cols], index[rows, None], index[cols]]

    def kernel(self, params: dict[str, mx.array], rows: slice, cols: slice) -> mx.array:
        return self._formula(*self._operands(params, rows, cols))

    def block(self, rows: slice, cols: slice) -> mx.array:
        return self._entries(*self._operands(self.params, rows, cols))

    def residual(self, solution: mx.array) -> float:
        """|A x - y| / |y| in float64, on 256 rows spread over the matrix."""
        rows = np.unique(np.linspace(0, self.n - 1, 256).astype(int))
        x, y, found = (np.array(v).astype(np.float64) for v in (self.x, self.y, solution))
        product = 1 / (1 + (x[rows, None] - x) ** 2) @ found + found[rows]
        return float(np.linalg.norm(product - y[rows]) / np.linalg.norm(y[rows]))


def seconds(call: Callable[[], object], rounds: int) -> float:
    """The median. With several rounds, one more comes first to warm up."""
    times = []
    for _ in range(rounds + (rounds > 1)):
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return statistics.median(times[-rounds:])


@contextmanager
def watch_memory() -> Iterator[list[int]]:
    """On exit, the list's largest item is the peak of MLX's active and cached bytes together.

    With no limit on the cache, that sum falls only when the cache is cleared.
    """
    limit = mx.set_cache_limit(2**50)
    clear = mx.clear_cache
    mx.synchronize()
    clear()
    at_entry, samples = mx.get_active_memory(), []

    def sample_and_clear() -> None:
        samples.append(mx.get_active_memory() + mx.get_cache_memory() - at_entry)
        clear()

    try:
        with mock.patch.object(mx, "clear_cache", sample_and_clear):
            yield samples
        sample_and_clear()
    finally:
        mx.set_cache_limit(limit)


@contextmanager
def watch_traffic() -> Iterator[list[float]]:
    """The bytes that this rank sends in each collective, if that runs round a ring."""
    size, sent = mx.distributed.init().size(), []

    def counted(name: str, share: float) -> Any:
        collective = getattr(mx.distributed, name)

        def call(array: mx.array, **options: Any) -> Any:
            sent.append(array.nbytes * share)
            return collective(array, **options)

        return mock.patch.object(mx.distributed, name, call)

    with counted("all_gather", size - 1), counted("all_sum", 2 * (size - 1) / size):
        yield sent


def measure_memory(n: int, panel: int | None, rounds: int) -> Row:
    """Peaks as the c in n^2 / 2P + c n panel, and entries sent over n^2 (P - 1) / 2P."""
    problem, size = Problem(n), mx.distributed.init().size()
    with watch_memory() as peaks, watch_traffic() as sent:
        factor = distributed.cholesky(problem.block, n, panel=panel)
        residual = problem.residual(factor.solve(problem.y))
    panel = factor.panel
    del factor
    with watch_memory() as gradient_peaks, watch_traffic() as gradient_sent:
        distributed.logpdf_and_grad(problem.kernel, problem.params, problem.y, panel=panel)
    row: Row = {"panel": panel, "residual": residual}
    share = n * n / (2 * size)
    for name, samples, sizes in ("factor", peaks, sent), ("grad", gradient_peaks, gradient_sent):
        row[f"{name} MB"] = max(samples) / 1e6
        row[f"{name} panels"] = (max(samples) / 4 - share) / (n * panel)
        row[f"{name} traffic"] = sum(sizes) / 4 / (share * max(size - 1, 1))
    return row


def measure_time(n: int, panel: int | None, rounds: int) -> Row:
    """Factors a matrix that is computed as it is asked for, and solves with one vector."""
    problem = Problem(n)
    distributed.cholesky(problem.block, min(n, 600)).solve(problem.y[:600])  # loads the kernels
    factors: list[distributed.Factor] = []

    def factorize() -> None:
        factors.clear()
        factors.append(distributed.cholesky(problem.block, n, panel=panel))

    mx.reset_peak_memory()
    elapsed = seconds(factorize, rounds)
    return {
        "panel": factors[0].panel,
        "factor s": elapsed,
        "TFLOP/s": n**3 / 3e12 / elapsed,
        "solve s": seconds(lambda: factors[0].solve(problem.y), rounds),
        "active GB": mx.get_peak_memory() / 1e9,
        "residual": problem.residual(factors[0].solve(problem.y)),
    }


def measure_against_dense(n: int, panel: int | None, rounds: int) -> Row:
    """`cholesky` and the distributed factorization, both from a matrix that is in memory."""
    problem = Problem(n)
    a = problem.block(slice(0, n), slice(0, n))
    mx.eval(a)

    def factorize() -> distributed.Factor:
        return distributed.cholesky(lambda rows, cols: a[rows, cols], n, panel=panel)

    dense = seconds(lambda: mx.eval(mlx_cholesky.cholesky(a)), rounds)
    elapsed, factor = seconds(factorize, rounds), factorize()
    return {
        "panel": factor.panel,
        "cholesky s": dense,
        "distributed s": elapsed,
        "ratio": elapsed / dense,
        "residual": problem.residual(factor.solve(problem.y)),
    }


MEASURES = {"time": measure_time, "memory": measure_memory, "dense": measure_against_dense}


def is_sound(row: Row) -> bool:
    panels = [value for name, value in row.items() if name.endswith(" panels")]
    return bool(row["residual"] < RESIDUAL_LIMIT) and all(count <= 6 for count in panels)


def report(size: int, n: int, rows: list[Row]) -> bool:
    """Prints the worst rank's figures."""
    worst = {name: float(np.max([row[name] for row in rows])) for name in rows[0]}
    figures = ", ".join(f"{name} {value:.4g}" for name, value in worst.items())
    print(f"P {size}, n {n}, {figures}{'' if is_sound(worst) else '  FAILED'}", flush=True)
    return is_sound(worst)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=MEASURES)
    parser.add_argument("n", type=int, nargs="+")
    parser.add_argument("--ranks", type=int, nargs="+", metavar="P")
    parser.add_argument("--panel", type=int)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    if min(*options.n, *(options.ranks or []), options.rounds) < 1:
        parser.error("n, --ranks and --rounds must be positive")
    measure, sound = MEASURES[options.measure], []
    for size in options.ranks or []:
        with Loopback(size, seconds=24 * 3600) as ranks:
            for n in options.n:
                sound.append(report(size, n, ranks.run(measure, n, options.panel, options.rounds)))
    if not options.ranks:
        group = mx.distributed.init()
        for n in options.n:
            row = measure(n, options.panel, options.rounds)
            figures = np.array(mx.distributed.all_gather(mx.array([list(row.values())])))
            rows = [dict(zip(row, values, strict=True)) for values in figures]
            sound.append(report(group.size(), n, rows) if group.rank() == 0 else is_sound(row))
    return 0 if all(sound) else 1


if __name__ == "__main__":
    sys.exit(main())
