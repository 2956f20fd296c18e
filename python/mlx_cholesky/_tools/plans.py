"""Print what a GPU would run for an operation: the tuning, the scratch and every dispatch."""

import argparse
import itertools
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


def laid_out(arrays: Iterable[mx.array], layouts: str) -> list[mx.array]:
    """Each by rows (r), by columns (c) or with gaps (s). The letters repeat as often as needed."""

    def one(x: mx.array, layout: str) -> mx.array:
        if layout == "r" or x.ndim < 2:
            return x
        if layout == "c":
            return mx.contiguous(x.swapaxes(-1, -2)).swapaxes(-1, -2)
        x = mx.stack([x, x], -1)[..., 0]
        mx.eval(x)  # only then are its strides known
        return x

    return list(map(one, arrays, itertools.cycle(layouts)))


def steps(case: Case, target: str = "metal", upper: bool = False, layouts: str = "r") -> list[Step]:
    form = case.form(upper)
    with mx.stream(mx.cpu):  # every build can put nodes there
        shapes = (case.batch_shape + kind.shape(case.n, case.columns) for kind in form.kinds)
        arrays = laid_out(map(mx.zeros, shapes), layouts)
        return steps_of([form(*arrays)], target)


def dispatches(
    case: Case, target: str = "metal", upper: bool = False, layouts: str = "r"
) -> list[Dispatch]:
    return [d for step in steps(case, target, upper, layouts) for d in step.dispatches]


def kernels(case: Case, target: str = "metal", upper: bool = False, layouts: str = "r") -> set[str]:
    return {dispatch.kernel for dispatch in dispatches(case, target, upper, layouts)}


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
                f"{number:7}  {dispatch.kernel:<42}{' x '.join(map(str, dispatch.grid)):>18} "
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
