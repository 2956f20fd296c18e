"""Time mlx_cholesky beside MLX's own functions and each installed peer, and check every result.

Exits with 1 if one of our calls fails or gives a wrong result. A peer that does is only reported.
"""

import argparse
import math
import sys
from pathlib import Path
from time import perf_counter

import mlx.core as mx

import contenders
import counts
import mlx_cholesky
import report
import sweep
from machine import avoid_gpu_interrupts, on_gpu
from mlx_cholesky import _ext
from mlx_cholesky._tools.cases import Case, cases
from mlx_cholesky._tools.operations import OPERATIONS
from records import Row, Run, Timing
from shapes import SUITES
from timing import Rules, Timer

CPU_LIMIT = 0.4  # seconds a call: keeps the default suite under a minute without a GPU
GPU_SECONDS, CPU_SECONDS = 0.1, 0.2
QUEUE = 8


def parse_case(text: str) -> Case:
    try:
        return Case.parse(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--suite", nargs="+", choices=SUITES, default=[], help="large needs 80 GB with all peers")
    add(
        "--shapes",
        nargs="+",
        type=parse_case,
        default=[],
        metavar="CASE",
        help="[OPERATION:][BATCHx]N[/COLUMNS], such as 4096, 16x1024 or cholesky_solve:512/8; "
        f"the operations are {', '.join(OPERATIONS)}",
    )
    add("--contenders", nargs="+", choices=contenders.NAMES)
    add("--tune", action="store_true", help="time the Metal tunings, and name the best")
    add("--cpu", action="store_true", help="time the CPU stream, even if there is a GPU")
    add(
        "--queue",
        type=int,
        metavar="CALLS",
        help="also time this many calls in flight with one wait; 0 for lone calls only "
        f"(default: {QUEUE} on a GPU, otherwise 0)",
    )
    add(
        "--avoid-gpu-interrupts",
        action="store_true",
        help="on Linux, time from any core but the one that takes an NVIDIA card's interrupts",
    )
    add(
        "--seconds",
        type=float,
        help="time each contender for this long on each case, or for three calls "
        f"(default: {GPU_SECONDS} on a GPU, otherwise {CPU_SECONDS})",
    )
    add(
        "--limit",
        type=float,
        metavar="SECONDS",
        help=f"skip calls predicted to take longer (default: {CPU_LIMIT} for a suite without a "
        "GPU, otherwise none)",
    )
    add("--json", type=Path, metavar="FILE", help="write the results, after every case")
    add("--markdown", type=Path, metavar="FILE", help="write the tables")
    add("--plot", type=Path, metavar="FILE", help="plot the speed-ups (needs matplotlib)")
    add("--load", type=Path, metavar="FILE", help="time nothing: report a file from --json")
    add("--counts", action="store_true", help="time nothing: print the Metal plan's counts")
    arguments = parser.parse_args()
    if arguments.cpu:
        mx.set_default_device(mx.Device(mx.cpu))
    try:
        backend = mlx_cholesky.backend()
        _ext.tuning("metal")
    except ValueError as error:  # a bad setting in the environment
        parser.error(str(error))
    if arguments.tune and (arguments.contenders or arguments.plot):
        parser.error("--tune has its own contenders, and no plot")
    if arguments.tune and backend == "cpu":
        parser.error("--tune needs a GPU: the CPU stream does not run the Metal kernels")
    if (arguments.queue or 0) < 0:
        parser.error("--queue cannot be negative")
    if arguments.seconds is not None and not 0 < arguments.seconds < math.inf:
        parser.error("--seconds must be positive")
    if arguments.load and not arguments.load.is_file():
        parser.error(f"{arguments.load} is not a file")
    for path in (arguments.json, arguments.markdown, arguments.plot):
        if path and not path.parent.is_dir():
            parser.error(f"{path.parent} is not a folder")
    return arguments


def measure(arguments: argparse.Namespace) -> Run:
    names = arguments.suite or (
        [] if arguments.shapes else ["tuning" if arguments.tune else "default"]
    )
    chosen = [(name, case) for name in names for case in cases(SUITES[name])]
    chosen += [("chosen shapes", case) for case in arguments.shapes]

    rules = Rules(
        seconds=arguments.seconds or (GPU_SECONDS if on_gpu() else CPU_SECONDS),
        queue=(QUEUE if on_gpu() else 0) if arguments.queue is None else arguments.queue,
        limit=arguments.limit or (math.inf if on_gpu() or names in ([], ["cpu"]) else CPU_LIMIT),
    )

    start = perf_counter()
    print("Loading the contenders", file=sys.stderr, flush=True)
    everyone = list(contenders.ON_CPU if arguments.cpu else contenders.NAMES)
    loaded, notes = (
        (sweep.contenders(), [])
        if arguments.tune
        else contenders.load(arguments.contenders or everyone)
    )
    run = Run(versions=contenders.versions(loaded), notes=notes)
    run.queue, run.sweep = rules.queue, arguments.tune
    print(f"Compiling, {perf_counter() - start:.1f} s so far", file=sys.stderr, flush=True)
    timer = Timer(loaded, [case for _, case in chosen], rules)
    if arguments.avoid_gpu_interrupts:
        run.notes.append(avoid_gpu_interrupts())
    measured: dict[Case, dict[str, Timing]] = {}  # suites overlap
    for number, (name, case) in enumerate(chosen, 1):
        print(f"[{number}/{len(chosen)}] {case}", end="", file=sys.stderr, flush=True)
        if case not in measured:
            measured[case] = timer.measure(case)
        row = Row(name, case, measured[case])
        run.rows.append(row)
        times = [f"{who} {t.ms:.3f} ms" for who, t in row.timings.items() if t.ours and t.ms]
        progress = ", ".join(["", *times[:1], f"{perf_counter() - start:.1f} s so far"])
        print(progress, file=sys.stderr, flush=True)
        if arguments.json:
            run.save(arguments.json)
    return run


def main() -> int:
    arguments = parse_arguments()
    if arguments.counts:
        print(counts.markdown())
        return 0
    run = Run.load(arguments.load) if arguments.load else measure(arguments)
    text = report.markdown(run, sweep.markdown(run) if run.sweep else report.tables(run))
    if not (arguments.load or run.sweep):
        text += f"\n{counts.markdown()}"
    print(text, flush=True)
    if arguments.markdown:
        arguments.markdown.write_text(text)
    if arguments.plot:
        report.plot(run, arguments.plot)
    return run.has_failed


if __name__ == "__main__":
    sys.exit(main())
