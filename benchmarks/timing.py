"""Times every contender on one case after another.

Each makes one untimed call, whose result is checked. They then take turns, so that drift in clocks
and temperature falls on all alike. A lone call is timed from Python to the finished result. Queued
calls are all started, and all kept, before one wait; their time is divided by their number.
"""

import gc
import math
import os
import statistics
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field
from time import perf_counter

import mlx_cholesky
from contenders import GIVEN, Contender, apply
from libraries import Array, Library, Steps
from machine import on_gpu
from mlx_cholesky._tools.cases import Case
from problems import PROBLEMS, Checked, Problem, Whole
from records import Timing, describe

MIN_TIMES, MAX_ROUNDS, MAX_TIMES_IN_A_TURN = 3, 25, 100
# Queuing hides the host's part of a call. Past these it hides little, or costs too much.
LONGEST_QUEUED_SECONDS = 0.02
MOST_QUEUED_BYTES = 7 * 2**30
CPU_ENTRIES = 2**20  # beside a CUDA GPU, a CPU peer is timed only on inputs up to this size
PEER_COLUMNS = 500_000  # with twice as many right-hand sides, a GPU peer has stalled for a minute


@dataclass(frozen=True)
class Rules:
    seconds: float  # to spend on one contender, for each case, lone or queued
    queue: int  # calls in flight, or zero
    limit: float = math.inf  # on the predicted seconds of one call

    @property
    def turn_seconds(self) -> float:
        # Without a GPU, a turn must outlast the idle spinning of the last contender's threads.
        return self.seconds / (10 if on_gpu() else 4)


@dataclass
class Entry:
    contender: Contender
    steps: Callable[[], Steps]  # it may wait for a compiler, or raise its error
    upper: bool = False
    operands: tuple[Array, ...] = ()
    samples: tuple[Array, ...] = ()
    lone: list[float] = field(default_factory=list)
    queued: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.timing = Timing(self.contender.ours)

    @contextmanager
    def reporting_failure(self) -> Iterator[None]:
        try:
            apply(self.contender.settings)
            yield
        except Exception as error:  # one contender's failure must not end the run
            self.timing.failed = describe(error)
        finally:
            apply(GIVEN)

    def time_lone(self) -> float:
        call, wait = self.steps().call, self.contender.library.wait
        start = perf_counter()
        result = call(*self.operands)
        wait(result)
        return perf_counter() - start

    def time_queued(self, calls: int) -> float:
        call, library, results = self.steps().call, self.contender.library, []
        start = perf_counter()
        for _ in range(calls):
            results.append(call(*self.operands))
            library.submit(results[-1])
        library.wait(*results)
        return perf_counter() - start


def measure(problem: Checked, entries: list[Entry], rules: Rules) -> dict[str, Timing]:
    _warm_up(problem, entries)
    _take_turns(entries, rules, calls=0)
    if rules.queue and rules.queue * problem.result_bytes <= MOST_QUEUED_BYTES:
        short = [e for e in _running(entries) if min(e.lone) < LONGEST_QUEUED_SECONDS]
        for entry in short:
            with entry.reporting_failure():
                entry.time_queued(rules.queue)  # fills the library's cache of memory
        _take_turns(short, rules, rules.queue)
    for entry in _running(entries):
        with entry.reporting_failure():
            samples = list(map(entry.contender.library.download, entry.samples))
            if not (residual := problem.check(samples, entry.upper)) < problem.wrong:
                raise ArithmeticError(f"the residual is {residual:.1e}")
            timing = entry.timing
            timing.ms, timing.calls = statistics.median(entry.lone) * 1e3, len(entry.lone)
            timing.residual = residual
            if entry.queued:
                timing.queued_ms = statistics.median(entry.queued) / rules.queue * 1e3
    for entry in entries:
        entry.operands = entry.samples = ()
    for entry in entries:
        with entry.reporting_failure():
            entry.contender.library.release()
    return {entry.contender.name: entry.timing for entry in entries}


def _take_turns(entries: list[Entry], rules: Rules, calls: int) -> None:
    """With `calls` in flight, or lone ones if that is zero."""
    gc.disable()
    try:
        for _ in range(MAX_ROUNDS):
            for entry in _running(entries):
                times = entry.queued if calls else entry.lone
                if len(times) >= MIN_TIMES and sum(times) >= rules.seconds:
                    continue
                with entry.reporting_failure():
                    end = perf_counter() + rules.turn_seconds
                    for _ in range(MAX_TIMES_IN_A_TURN):
                        times.append(entry.time_queued(calls) if calls else entry.time_lone())
                        if perf_counter() >= end:
                            break
    finally:
        gc.enable()


class Timer:
    def __init__(self, contenders: list[Contender], cases: list[Case], rules: Rules) -> None:
        """Compiles for all the cases, on all cores, so that nothing compiles while one is timed."""
        self.rules = rules
        self.best_rates: dict[tuple[str, str, bool], float] = {}
        self.waiting: dict[Case, tuple[Problem, list[Entry]]] = {}
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            for case in dict.fromkeys(cases):
                problem, entries = PROBLEMS.get(case.operation, Whole)(case), []
                for each in contenders:
                    method = each.methods.get(case.operation)
                    if method and method.accepts(case):
                        steps = pool.submit(problem.steps, each.library, method)
                        entries.append(Entry(each, steps.result, method.upper))
                self.waiting[case] = problem, entries

    def measure(self, case: Case) -> dict[str, Timing]:
        """Once for each case."""
        problem, entries = self.waiting.pop(case)
        for entry in entries:
            entry.timing.skipped = self._reason_to_skip(entry.contender, case)

        timings = measure(problem, entries, self.rules)
        for entry in _running(entries):
            kind, rate = _kind(entry.contender, case), case.flops / statistics.median(entry.lone)
            self.best_rates[kind] = max(rate, self.best_rates.get(kind, 0))
        return timings

    def _reason_to_skip(self, contender: Contender, case: Case) -> str:
        on_cpu = contender.library.device == "cpu"
        entries = case.batch * case.n * max(case.n, case.columns)
        if mlx_cholesky.backend() == "cuda" and on_cpu and entries > CPU_ENTRIES:
            return "a CPU peer at a GPU's size"
        if not (contender.ours or on_cpu) and case.columns > PEER_COLUMNS:
            return "so many columns can stall it"
        rate = self.best_rates.get(_kind(contender, case))
        if rate and case.flops / rate > self.rules.limit:
            return f"its best rate so far predicts over {self.rules.limit:g} s a call"
        return ""


def _kind(contender: Contender, case: Case) -> tuple[str, str, bool]:
    """Cases of one kind run at comparable rates."""
    return contender.name, case.operation, case.columns > 1


def _running(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if not (entry.timing.failed or entry.timing.skipped)]


def _warm_up(problem: Checked, entries: list[Entry]) -> None:
    made: dict[tuple[Library, bool], tuple[Array, ...]] = {}
    for entry in _running(entries):
        library = entry.contender.library
        key = library, entry.upper and problem.takes_factor
        with entry.reporting_failure():
            if key not in made:
                made[key] = entry.steps().build(*map(library.upload, problem.seeds))
                library.wait(*made[key])
                library.release()
            entry.operands = made[key]
    # Samples are downloaded only after the timing: on CUDA, MLX moves an array that the host reads
    # to managed memory, and would later hand that slow buffer to a timed call.
    for entry in _running(entries):
        library = entry.contender.library
        with entry.reporting_failure():
            steps, peak_bytes = entry.steps(), library.count_memory()
            result = steps.call(*entry.operands)
            library.wait(result)
            entry.timing.peak_bytes = peak_bytes()
            entry.samples = steps.take(result)
            library.wait(*entry.samples)
            del result
