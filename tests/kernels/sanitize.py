"""Ragged cases that reach every kernel, for a GPU checker to watch. Results are checked too.

export PYTHONPATH=tests/support
compute-sanitizer --error-exitcode 1 --tool memcheck python tests/kernels/sanitize.py
compute-sanitizer --error-exitcode 1 --tool racecheck python tests/kernels/sanitize.py
"""

import argparse
import os
from unittest import mock

import mlx.core as mx
import numpy as np

from contract import INVERSES, SOLVES, assert_right
from matrices import ONE_SOLVE, backward_error, embedded
from mlx_cholesky import _ext, solve_triangular
from mlx_cholesky._tools import checks, plans
from mlx_cholesky._tools.cases import cases
from mlx_cholesky._tools.inputs import gaussian, to_mlx, triangular


def run_with_odd_strides(case):
    form = case.form(upper=True)
    inputs = form.inputs(case.n, (case.batch,))
    assert_right(
        form, form(*(embedded(x, steps=(1, -1, 2)) for x in form.unreadable(inputs))), inputs
    )


def run_narrow_strips():
    """Trailing updates, with and without overlap, and products of floats too wide for halves."""
    tuning = "panel_strip=256,split_depth=128,least_split_work=0,most_vectors=0"
    with mock.patch.dict(os.environ, MLX_CHOLESKY_TUNING=tuning):
        for case in cases("1x642 2x577 solve_triangular:449/70 cholesky_inv:449"):
            run_with_odd_strides(case)
        units = np.exp2(np.arange(449, dtype=np.float32) % 7 * 9)
        a, b = triangular(449) * units, gaussian(449, 70)
        assert backward_error(a, solve_triangular(to_mlx(a), to_mlx(b)), b) < ONE_SOLVE


def run_target(target):
    with plans.using(target), plans.launches() as launched:
        for check in checks.all_checks(target):
            print(target, check.name, flush=True)
            assert check.error() <= checks.TOLERANCE["float32"]
            if isinstance(check, checks.SeriesCheck):
                continue
            if check.case.operation in ("cholesky", *SOLVES, *INVERSES) and check.case.n < 500:
                run_with_odd_strides(check.case)
        if target != "metal":
            run_narrow_strips()
    assert launched >= set(_ext.kernels(target))


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--target", choices=_ext.offered_targets(), help="default: all of them")
    chosen = parser.parse_args().target
    mx.set_cache_limit(0)  # a recycled, larger buffer would hide an overrun
    for target in [chosen] if chosen else _ext.offered_targets():
        run_target(target)
    print("Every result is right.")


if __name__ == "__main__":
    main()
