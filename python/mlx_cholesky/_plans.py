"""Print what a GPU would run for an operation: the tuning, the scratch and every dispatch."""

import argparse
import math
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import mlx.core as mx

from . import _ext, linalg
from ._cases import OPERATIONS, Case

TARGET = "MLX_CHOLESKY_TARGET"


class Dispatch(NamedTuple):
    kernel: str
    grid: list[int]
    threads: int
    shared_bytes: int  # CUDA's dynamic shared memory
    multiply_adds: int

    @property
    def threadgroups(self) -> int:
        return math.prod(self.grid)


class Step(NamedTuple):
    """The plan of one primitive."""

    primitive: str
    scratch: dict[str, int]  # bytes, by name
    dispatches: list[Dispatch]


def _likelihood(a: mx.array, b: mx.array) -> mx.array:
    factor = linalg.cholesky(a)
    half_log_det = mx.log(mx.diagonal(factor, axis1=-2, axis2=-1)).sum()
    return half_log_det + linalg.solve_triangular(factor, b).square().sum() / 2


# Each takes matrices of n x n and of n x columns.
CALLS: dict[str, Callable[[mx.array, mx.array], mx.array]] = {
    "cholesky": lambda a, b: linalg.cholesky(a),
    "tri_inv": lambda a, b: linalg.tri_inv(a),
    "cholesky_inv": lambda a, b: linalg.cholesky_inv(a),
    "likelihood": lambda a, b: mx.grad(_likelihood)(a, b),
    "solve_triangular": lambda a, b: linalg.solve_triangular(a, b),
    "cholesky_solve": lambda a, b: linalg.cholesky_solve(a, b),
    "solve_gradient": lambda a, b: mx.grad(
        lambda a: linalg.solve_triangular(a, b).square().sum() / 2
    )(a),
    "cholesky_jitter": lambda a, b: linalg.cholesky_jitter(a)[0],
    "cholesky_logdet": lambda a, b: linalg.cholesky_logdet(a),
    "gaussian_logpdf": lambda a, b: mx.grad(
        lambda a: linalg.gaussian_logpdf(b[..., 0], 0, a).sum()
    )(a),
    "cholesky_update": lambda a, b: linalg.cholesky_update(a, b),
    "cholesky_append": lambda a, b: linalg.cholesky_append(a, b, mx.eye(b.shape[-1])),
    "triangularize": lambda a, b: linalg.triangularize(b),
    "pivoted_cholesky": lambda a, b: linalg.pivoted_cholesky(a, b.shape[-1])[0],
}


def steps_of(results: Iterable[mx.array], target: str = "metal") -> list[Step]:
    """The plans behind lazy results, which stay unevaluated."""
    return [
        Step(primitive, dict(scratch), [Dispatch(*dispatch) for dispatch in dispatches])
        for primitive, scratch, dispatches in _ext.plans(list(results), target)
    ]


def steps(case: Case, target: str = "metal") -> list[Step]:
    with mx.stream(mx.cpu):  # every build can put nodes there
        a, b = (mx.zeros((*case.batch_shape, case.n, k)) for k in (case.n, case.columns))
        return steps_of([CALLS[case.operation](a, b)], target)


def dispatches(case: Case, target: str = "metal") -> list[Dispatch]:
    return [dispatch for step in steps(case, target) for dispatch in step.dispatches]


def kernels(case: Case, target: str = "metal") -> set[str]:
    return {dispatch.kernel for dispatch in dispatches(case, target)}


@contextmanager
def using(target: str) -> Iterator[None]:
    """Run on this target, whatever the environment asks for."""
    before = os.environ.get(TARGET)
    os.environ[TARGET] = target
    try:
        yield
    finally:
        del os.environ[TARGET]
        if before is not None:
            os.environ[TARGET] = before


@contextmanager
def launches() -> Iterator[set[str]]:
    """Yield a set that, at the end, holds the kernels launched meanwhile."""
    before, launched = _ext.launches(), set[str]()
    yield launched
    launched.update(kernel for kernel, count in _ext.launches().items() if count > before[kernel])


def describe(case: Case, target: str) -> str:
    settings = ",".join(f"{name}={value}" for name, value in _ext.tuning(target))
    lines = [f"target   {target}", f"tuning   {settings}"]
    for step in steps(case, target):
        scratch = ", ".join(f"{name} {size:,} bytes" for name, size in step.scratch.items())
        lines += ["", step.primitive, f"scratch  {scratch or 'none'}"]
        for number, dispatch in enumerate(step.dispatches, 1):
            lines.append(
                f"{number:7}  {dispatch.kernel:<24}{' x '.join(map(str, dispatch.grid)):>18} "
                f"groups of {dispatch.threads:<4}{dispatch.multiply_adds:>20,} multiply-adds"
            )
    return "\n".join(lines)


def main(arguments: list[str]) -> int:
    parser = argparse.ArgumentParser(prog="python -m mlx_cholesky plan", description=__doc__)
    parser.add_argument("operation", metavar="OPERATION", help=", ".join(OPERATIONS))
    parser.add_argument("shape", metavar="SHAPE", help="[BATCHx]N[/COLUMNS], as in 16x1024/8")
    parser.add_argument(
        "--target",
        choices=_ext.all_targets(),
        help="default: the one that would run here, or metal without a GPU",
    )
    options = parser.parse_args(arguments)
    try:
        here = os.environ.get(TARGET) or "metal"
        target = options.target or (_ext.chosen_target() if linalg.backend() == "cuda" else here)
        print(describe(Case.parse(f"{options.operation}:{options.shape}"), target))
    except (ValueError, OverflowError, RuntimeError) as error:
        parser.error(str(error))
    return 0
