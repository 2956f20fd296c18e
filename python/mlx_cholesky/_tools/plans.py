"""Print what a GPU would run for an operation: the tuning, the scratch and every dispatch."""

import argparse
import math
import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import mlx.core as mx

from .. import _ext, linalg
from .cases import Case
from .operations import OPERATIONS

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


def steps_of(results: Iterable[mx.array], target: str = "metal") -> list[Step]:
    """The plans behind lazy results, which stay unevaluated."""
    return [
        Step(primitive, dict(scratch), [Dispatch(*dispatch) for dispatch in dispatches])
        for primitive, scratch, dispatches in _ext.plans(list(results), target)
    ]


def steps(case: Case, target: str = "metal", upper: bool = False) -> list[Step]:
    form = case.form(upper)
    with mx.stream(mx.cpu):  # every build can put nodes there
        arrays = [mx.zeros(case.batch_shape + k.shape(case.n, case.columns)) for k in form.kinds]
        return steps_of([_ext.as_for_kernels(lambda: form(*arrays))], target)


def dispatches(case: Case, target: str = "metal", upper: bool = False) -> list[Dispatch]:
    return [dispatch for step in steps(case, target, upper) for dispatch in step.dispatches]


def kernels(case: Case, target: str = "metal", upper: bool = False) -> set[str]:
    return {dispatch.kernel for dispatch in dispatches(case, target, upper)}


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
