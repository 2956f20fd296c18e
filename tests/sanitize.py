"""Ragged cases that reach every kernel, for a GPU checker to watch. Results are checked too.

compute-sanitizer --error-exitcode 1 --tool memcheck python tests/sanitize.py
compute-sanitizer --error-exitcode 1 --tool racecheck python tests/sanitize.py
"""

import argparse

import mlx.core as mx

from matrices import embedded, gaussian, only_triangle, positive_definite
from mlx_cholesky import _checks, _ext, _plans
from operations import OPERATIONS, apply, verify


def run_with_odd_strides(case):
    a = positive_definite(case.n, (case.batch,))
    b = gaussian(case.batch, case.n, case.columns)
    views = (embedded(x, steps=(1, -1, 2)) for x in (only_triangle(a, True), b))
    verify(case.operation, apply(case.operation, *views, upper=True), a, b, upper=True)


def run_target(target):
    with _plans.using(target), _plans.launches() as launched:
        for check in _checks.all_checks(target):
            print(target, check.name, flush=True)
            assert check.error() <= _checks.TOLERANCE
            if check.case.operation in OPERATIONS and check.case.n < 500:
                run_with_odd_strides(check.case)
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
