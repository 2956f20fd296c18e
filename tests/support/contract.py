"""The table's operations as the tests take them, and the check of a result."""

from dataclasses import replace

import mlx.core as mx
import numpy as np
import pytest

from matrices import ONE_SOLVE, WELL_CONDITIONED, factor_residual, relative_error
from mlx_cholesky._tools.inputs import only_triangle
from mlx_cholesky._tools.operations import OPERATIONS, Form

SOLVES = ("solve_triangular", "cholesky_solve")
INVERSES = ("tri_inv", "cholesky_inv")


def form(name, upper=False, columns=None):
    operation = OPERATIONS[name]
    return Form(operation, upper, operation.test_columns if columns is None else columns)


def over(forms):
    return pytest.mark.parametrize("form", forms, ids=lambda form: form.name)


LOWER = [form(name) for name, operation in OPERATIONS.items() if not operation.is_gradient]
FORMS = LOWER + [replace(f, upper=True) for f in LOWER if "upper" in f.options]
SEVERAL = [f for f in LOWER if len(f.kinds) > 1]
BASIC = [f for f in FORMS if f.operation.is_basic]

every_form, every_lower_form, every_basic_form = over(FORMS), over(LOWER), over(BASIC)
every_form_with_several_arguments = over(SEVERAL)
every_solve = over([f for f in BASIC if len(f.kinds) > 1])


def assert_right(form, result, inputs):
    """To the precision of the inputs."""
    result, solves, dtype = np.array(result), form.operation.solves, inputs[0].dtype
    assert result.dtype == dtype
    if solves == 0:
        error, allowed = factor_residual(result, inputs[0], form.upper), WELL_CONDITIONED
    else:
        error, allowed = relative_error(result, form.reference(*inputs)), solves * ONE_SOLVE
    # In float64 the reference rounds as much as the result does.
    assert error < (allowed if dtype == np.float32 else min(allowed * 2**-28, 1e-14))
    if form.operation.gives == "triangle":
        np.testing.assert_array_equal(result, only_triangle(result, form.upper, 0))


def check(form, *inputs, **options):
    """Run an operation on as many inputs as it takes, with NaN wherever it must not read."""
    inputs = inputs[: len(form.kinds)]
    assert_right(form, form(*form.poisoned(inputs), **options), inputs)


def extra_memory(compute):
    """The peak of MLX's memory during `compute()`, in bytes, beyond its inputs and its result."""
    mx.synchronize()
    mx.clear_cache()  # a recycled buffer may be larger than was asked for
    mx.reset_peak_memory()
    before = mx.get_active_memory()
    result = compute()
    mx.eval(result)
    mx.synchronize()
    grown = mx.get_peak_memory() - before
    assert grown > 0, "the result did not come from MLX's allocator"
    return grown - result.nbytes
