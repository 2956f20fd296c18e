"""What a run is measured on."""

import os
import platform
from collections import Counter
from pathlib import Path

import mlx.core as mx

import mlx_cholesky


def on_gpu() -> bool:
    return mlx_cholesky.backend() in ("metal", "cuda")


def hardware() -> str:
    allowed = getattr(os, "sched_getaffinity", None)  # Linux only
    cores = f"{len(allowed(0)) if allowed else os.cpu_count()} {platform.machine()} CPU cores"
    return f"{mx.device_info().get('device_name', 'A GPU')}, {cores}" if on_gpu() else cores


def interrupted_core(table: str) -> int | None:
    """The core that has taken the most interrupts from NVIDIA cards, by Linux's table of them."""
    heading, *lines = table.splitlines() or [""]
    cores = [int(name.removeprefix("CPU")) for name in heading.split()]
    counts = Counter[int]()
    for line in lines:
        if "nvidia" in line:
            counts += Counter(dict(zip(cores, map(int, line.split()[1:]), strict=False)))
    return counts.most_common(1)[0][0] if counts else None


def avoid_gpu_interrupts(table: Path = Path("/proc/interrupts")) -> str:
    """Keep the calling thread off that core, and say what was done."""
    core = interrupted_core(table.read_text()) if table.exists() else None
    if core is None or not (others := os.sched_getaffinity(0) - {core}):
        return "The timing thread could not be kept from the GPU's interrupts"
    os.sched_setaffinity(0, others)
    return "The timing thread kept off the core that takes the GPU's interrupts"
