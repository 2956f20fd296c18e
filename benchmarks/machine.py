"""What a run is measured on."""

import os
import platform

import mlx.core as mx

import mlx_cholesky


def on_gpu() -> bool:
    return mlx_cholesky.backend() in ("metal", "cuda")


def hardware() -> str:
    allowed = getattr(os, "sched_getaffinity", None)  # Linux only
    cores = f"{len(allowed(0)) if allowed else os.cpu_count()} {platform.machine()} CPU cores"
    return f"{mx.device_info().get('device_name', 'A GPU')}, {cores}" if on_gpu() else cores
