"""scikit-build-core's metadata provider for the dependencies on MLX and nanobind.

Neither can be static. The module works only with the MLX release that it was compiled against, on
Linux `mlx[cpu]` overwrites the library of an installed CUDA build, and nanobind must match MLX's.
"""

import os
import sys
from collections.abc import Mapping
from pathlib import Path

# The backend imports this one module by path, and does not make its neighbours importable.
sys.path.append(str(Path(__file__).parent))

import check_mlx
import find_mlx
import installer
from check_mlx import TESTED, mlx_package
from installer import Isolation

Table = Mapping[str, object]

NOT_TOO_OLD = f">={TESTED[0]}"


def _checked_users_mlx() -> find_mlx.Mlx | None:
    check_mlx.check_platform()
    users = find_mlx.users_mlx()
    if users:
        check_mlx.check_version(users)
    return users


def get_requires_for_dynamic_metadata(settings: Table) -> list[str]:
    """Bring MLX into the build environment only if the user has none to build against."""
    users = _checked_users_mlx()
    chosen = os.environ.get(check_mlx.NANOBIND_VARIABLE, "")
    if chosen[:1].isdigit():
        chosen = f"=={chosen}"
    nanobind = f"nanobind{chosen or check_mlx.nanobind_for(users)}"
    if users:
        return [nanobind, f"{mlx_package()}=={users.version}"] if users.is_bare else [nanobind]
    # Take the release that the installer will then choose for the wheel's requirement.
    limit = "" if installer.isolation() is Isolation.UV else f",<={TESTED[-1]}"
    return [nanobind, f"{mlx_package()}{NOT_TOO_OLD}{limit}"]


def requirement() -> str:
    """Return the tightest requirement that will not make an installer replace the user's MLX."""
    users = _checked_users_mlx()
    built = find_mlx.build_mlx()
    isolation = installer.isolation()

    # Where the destination is unknown, a pin or `[cpu]` could overwrite its MLX. Without them the
    # worst case is an ImportError that gives the remedy.
    if built is None or isolation is Isolation.UV:
        return f"mlx{NOT_TOO_OLD}"
    if isolation is Isolation.VENV and built.version.replace(".", "").isdigit():
        return f"mlx{NOT_TOO_OLD},<={built.version}"
    return f"{'mlx' if users and not users.is_bare else mlx_package()}=={built.version}"


def dynamic_metadata(settings: Table, project: Table) -> dict[str, list[str]]:
    return {"dependencies": [requirement()]}


def dynamic_wheel(settings: Table) -> dict[str, bool]:
    """An sdist's dependencies are not those of the wheels built from it."""
    return {"dependencies": True}
