"""Check this installation: run every kernel against LAPACK, then time a few factorizations."""

import faulthandler
import itertools
import os
import platform
import statistics
import time
import traceback
from collections.abc import Callable
from functools import partial

import mlx.core as mx

from .. import _build, _ext, linalg
from .._guard import LINUX_LIBRARIES, installed_version
from . import checks, plans
from .inputs import positive_definite

# A hang becomes a traceback and an exit after this long.
HANG_SECONDS = 300

# The timing table stops growing once a call takes this long.
SLOW_SECONDS = 0.1
TIMED_SHAPES = [(1, 256), (1000, 32), (1, 1024), (1, 2048), (1, 4096)]
CROSSOVER_SIZES = [32, 64, 128, 192, 256, 384, 512, 768, 1024, 1536, 2048, 3072, 4096]


def describe_installation() -> None:
    packages = ["mlx-cholesky", "mlx", "mlx-metal", *LINUX_LIBRARIES, "numpy", "scipy"]
    versions = [f"{name} {version}" for name in packages if (version := installed_version(name))]
    settings = [f"{k}={v}" for k, v in os.environ.items() if k.startswith(("MLX_", "MTL_"))]
    device = mx.device_info(mx.default_device())
    facts = {
        "versions": ", ".join(versions),
        "built": f"for MLX {_build.MLX_VERSION}, by {_build.COMPILER}, {_build.BACKEND} backend",
        "system": f"Python {platform.python_version()}, {platform.platform()}",
        "device": ", ".join(str(device.get(key, "?")) for key in ("device_name", "architecture")),
        "backend": linalg.backend(),
        "settings": " ".join(sorted(settings)) or "none",
    }
    for name, fact in facts.items():
        print(f"{name:<10}{fact}", flush=True)
    if _build.MLX_WARNING:
        print(f"warning   {_build.MLX_WARNING}", flush=True)


def run_checks(title: str, target: str | None, dtype: str = "float32") -> dict[str, str]:
    """Print a line for each check, and return what went wrong, by check.

    Without a target, they are for the CPU stream.
    """
    print(f"\n{title:<44}error against LAPACK")
    failures = {}
    for check in checks.all_checks(target) if target else checks.listed_checks():
        # The name comes first, so that a crash leaves it on the screen.
        print(f"  {check.name:<42}", end="", flush=True)
        try:
            error = check.error(dtype)
        except Exception:
            outcome, fault = "raised", traceback.format_exc()
        else:
            outcome = f"{error:.1e}"
            passed = error <= checks.TOLERANCE[dtype]  # false for NaN
            fault = "" if passed else f"error {outcome}, over {checks.TOLERANCE[dtype]:.0e}\n"
        print(f"{outcome:<9}{'FAILED' if fault else 'ok'}")
        if fault:
            if target:
                fault += f"plan: {', '.join(sorted(check.kernels(target)))}\n"
            failures[f"{check.name} ({title})"] = fault
    return failures


def compile_kernels(target: str) -> dict[str, str]:
    print(f"\nCompiling the kernels of target {target}, which may take a while.", flush=True)
    failures = {}
    for kernel in _ext.kernels(target):
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        try:
            _ext.compile(kernel)
        except RuntimeError as error:
            print(f"  {kernel} does not compile")
            failures[f"compiling {kernel}"] = f"{error}\n"
    return failures


def check_target(target: str) -> dict[str, str]:
    failures = compile_kernels(target)
    with plans.using(target), plans.launches() as launched:
        failures |= run_checks(f"target {target}", target)
    own = set(_ext.kernels(target))
    print(f"  launched {len(own & launched)} of the target's {len(own)} kernels")
    if missed := own - launched:
        failures[f"kernel coverage ({target})"] = f"never launched: {', '.join(sorted(missed))}\n"
    return failures


def check_cpu_stream() -> dict[str, str]:
    failures: dict[str, str] = {}
    with mx.stream(mx.cpu):
        # In the emulator, float32 has just run the kernels.
        for dtype in ["float32"] * (linalg.backend() == "cpu") + ["float64"]:
            failures |= run_checks(f"CPU stream, {dtype}", None, dtype)
    return failures


def check_backend() -> dict[str, str]:
    failures: dict[str, str] = {}
    if linalg.backend() != "cpu":
        # A target also uses the kernels of those before it.
        offered = _ext.offered_targets()
        for target in offered[: offered.index(_ext.chosen_target()) + 1]:
            failures |= check_target(target)
    elif _build.BACKEND != "cpu":
        failures["GPU"] = f"MLX finds no GPU, so no {_build.BACKEND} kernel was run\n"
    return failures | check_cpu_stream()


def median_seconds(call: Callable[[], mx.array]) -> float:
    times = []
    for _ in range(4):
        start = time.perf_counter()
        mx.eval(call())
        times.append(time.perf_counter() - start)
    return statistics.median(times[1:])  # the first call warms up


def print_timings() -> None:
    backend = linalg.backend()
    # MLX's own factorization runs on a GPU only under CUDA.
    device = mx.Device(mx.gpu if backend == "cuda" else mx.cpu)
    theirs = f"mx.linalg ({device.type.name}) ms"
    print(f"\n{'cholesky, float32':<20}{f'{backend} ms':>12}{theirs:>22}{'speed-up':>10}")
    # The emulator's speed says nothing of a GPU's, so one row is enough.
    for batch, n in TIMED_SHAPES[:1] if backend == "emulator" else TIMED_SHAPES:
        # An operation's result is in device memory, where an array from NumPy may not be.
        a = mx.array(positive_definite(n, (batch,))) * 2
        ours = median_seconds(partial(linalg.cholesky, a))
        mlx = median_seconds(partial(mx.linalg.cholesky, a, stream=device))
        print(f"  {f'{batch} x {n}':<18}{ours * 1e3:12.2f}{mlx * 1e3:22.2f}{mlx / ours:9.2f}x")
        if batch == 1 and max(ours, mlx) > SLOW_SECONDS:
            break


def crossover(seconds: Callable[[int, mx.DeviceType], float]) -> int | None:
    """The least of CROSSOVER_SIZES from which the GPU stays ahead."""
    wins = itertools.takewhile(
        lambda n: seconds(n, mx.gpu) < seconds(n, mx.cpu), reversed(CROSSOVER_SIZES)
    )
    return min(wins, default=None)


def print_crossover() -> None:
    def seconds(n: int, device: mx.DeviceType) -> float:
        return median_seconds(partial(linalg.cholesky, mx.eye(n) + 1, stream=device))

    n = crossover(seconds)
    sizes = f"from n = {n}" if n else f"at no size up to {CROSSOVER_SIZES[-1]}"
    print(f"\nFor one matrix, the GPU beats the CPU stream {sizes}.")


def main() -> int:
    faulthandler.enable()
    faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)

    try:
        describe_installation()
        failures = check_backend()
    except ValueError as error:  # a setting in the environment
        print(error)
        return 1
    if not failures:
        print_timings()
        if mx.default_device() == mx.Device(mx.gpu):
            print_crossover()
        print("\nAll checks passed.")
        return 0

    # One cause, such as a compiler error, often fails every check in the same words.
    by_fault: dict[str, list[str]] = {}
    for name, fault in failures.items():
        by_fault.setdefault(fault, []).append(name)
    for fault, names in by_fault.items():
        print(f"\nFAILED: {'; '.join(names)}\n{fault}", end="")
    print(f"\n{len(failures)} failed. Please put all of this output in a bug report.")
    return 1
