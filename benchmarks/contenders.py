"""Who is timed: a library, a method for each operation, and for us a choice of kernels."""

import importlib.util
import os
from dataclasses import dataclass, field

import mlx_cholesky
from libraries import Library, Method, Mlx, our_methods
from mlx_cholesky import _ext
from peers import PEERS
from records import describe

TARGET, TUNING = "MLX_CHOLESKY_TARGET", "MLX_CHOLESKY_TUNING"
GIVEN = {name: os.environ[name] for name in (TARGET, TUNING) if name in os.environ}

OTHER_TARGETS = {"ampere": "ampere", "portable": "metal"}  # by the contender's name
NAMES = ("ours", "ours-upper", *OTHER_TARGETS, "mlx", "mlx-upper", *PEERS)
ON_CPU = ("ours", "ours-upper", "mlx", "mlx-upper", "numpy", "scipy")


def apply(settings: dict[str, str]) -> None:
    """The package reads these at every call of one of its functions."""
    for name in (TARGET, TUNING):
        os.environ.pop(name, None)
    os.environ.update(settings)


@dataclass(frozen=True)
class Contender:
    name: str
    library: Library
    methods: dict[str, Method]
    ours: bool = False
    settings: dict[str, str] = field(default_factory=GIVEN.copy)


def default_target() -> str:
    """What "ours" runs."""
    return "cpu" if mlx_cholesky.backend() == "cpu" else _ext.chosen_target()


def load(names: list[str]) -> tuple[list[Contender], list[str]]:
    """The contenders that can run here, and a note on each of the others."""
    mlx = Mlx()
    found, notes = [], [f"{name} was {value}" for name, value in GIVEN.items()]
    for name in (name for name in NAMES if name in names):
        upper = name.endswith("-upper")
        try:
            if name.startswith("ours"):
                found.append(Contender(name, mlx, our_methods(upper), ours=True))
            elif name.startswith("mlx"):
                found.append(Contender(name, mlx, mlx.methods(upper)))
            elif name in OTHER_TARGETS:
                if mlx.device != "cuda":  # elsewhere there are no other kernels
                    continue
                settings = {TARGET: OTHER_TARGETS[name]}
                if settings[TARGET] in _ext.offered_targets():
                    found.append(Contender(name, mlx, our_methods(upper), True, settings))
                else:
                    notes.append(f"{name} does not run on this card")
            elif name != "accelerate" and importlib.util.find_spec(name) is None:
                notes.append(f"{name} is not installed")
            else:
                library = PEERS[name]()
                found.append(Contender(name, library, library.methods()))
        except Exception as error:  # a broken contender must not end the run
            notes.append(f"{name} did not load: {describe(error)}")
    return found, notes


def versions(loaded: list[Contender]) -> dict[str, str]:
    return {
        "mlx" if each.ours else each.name.removesuffix("-upper"): (
            f"{each.library.version} ({each.library.device})"
        )
        for each in loaded
    }
