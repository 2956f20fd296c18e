"""mx.vmap, alone and nested with derivatives, against a loop over the mapped axis."""

import itertools

import mlx.core as mx
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import mlx_cholesky as mc
from contract import FORMS, every_basic_form, every_form, every_lower_form, every_solve
from derivatives import (
    along,
    check_both_modes,
    direction_for,
    gradients_of,
    loss_of,
    model_gradients,
    slope,
    unfused,  # noqa: F401
    worst_error,
)
from matrices import DERIVATIVE, TWO_SOLVES, either_triangle
from mlx_cholesky._tools.inputs import gaussian, positive_definite, to_mlx

pytestmark = pytest.mark.usefixtures("kernels", "unfused")


@every_form
@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_any_axis_in_and_out(form, axis):
    inputs = form.inputs(5, (3, 2, 1))
    moved = [mx.moveaxis(x, 0, axis) for x in form.poisoned(inputs)]
    got = mx.vmap(form, in_axes=axis, out_axes=axis)(*moved)
    assert worst_error([got], [np.moveaxis(form.reference(*inputs), 0, axis)]) < TWO_SOLVES


@every_lower_form
def test_any_arguments_are_mapped(form):
    for mapped in itertools.product([0, None], repeat=len(form.kinds)):
        if 0 not in mapped:
            continue
        inputs = form.inputs(3, batches=[(2,) if axis == 0 else () for axis in mapped])
        check_both_modes(form, inputs, mx.vmap(form, mapped))


@every_lower_form
def test_maps_of_derivatives(form):
    inputs = form.inputs(3, (2,))
    given, direction = form.poisoned(inputs), direction_for(inputs)
    gradients = gradients_of(loss_of(form))
    assert worst_error(mx.vmap(gradients)(*given), gradients(*given)) < DERIVATIVE

    point = [x[0] for x in given]
    push = mx.vmap(lambda *t: mx.jvp(form, point, list(t))[1][0])
    want = slope(form.reference, [x[:1] for x in inputs], direction)
    assert worst_error([push(*map(to_mlx, direction))], [want]) < DERIVATIVE


@every_lower_form
def test_a_second_derivative_through_a_map(form):
    inputs = form.inputs(70 if form.operation.gives == "number" else 3, (2,))  # 70: a tree of sums
    direction = [np.ones_like(x) * np.abs(x).mean() for x in inputs]
    got, want = (
        along(gradients_of(loss_of(f)), direction)(*form.poisoned(inputs))
        for f in (mx.vmap(form), form)
    )
    assert worst_error(got, want) < DERIVATIVE


@every_lower_form
def test_a_map_over_an_inner_axis_of_the_transpose_of_a_gradient(form):
    """Each argument in turn lacks three batch axes, which its gradient sums and squeezes."""
    for i in range(len(form.kinds)):
        given = form.poisoned(form.inputs(2, batches=[(3, 2, 2) * (j != i) for j in range(3)]))
        tangents = to_mlx(gaussian(5, *given[i].shape))

        def gradient(cotangent, given=given, i=i):
            return mx.vjp(form, given, [cotangent])[1][i]

        def push(tangent, given=given, gradient=gradient):
            return mx.vjp(gradient, [form(*given)], [tangent])[1][0]

        got = mx.vmap(push, -1)(mx.moveaxis(tangents, 0, -1))
        assert worst_error([got], [mx.stack(list(map(push, tangents)))]) < DERIVATIVE


@settings(max_examples=150)
@given(form=st.sampled_from(FORMS), gradient=st.booleans(), data=st.data())
def test_nested_maps_over_any_axes(form, gradient, data):
    """Each argument has some of the mapped axes, anywhere, and batch axes of its own."""
    sizes = data.draw(st.sampled_from([(3,), (3, 2), (2, 3, 2)]))
    has = st.lists(st.booleans(), min_size=len(sizes), max_size=len(sizes))
    mapped = np.array([data.draw(has) for _ in form.kinds])
    mapped[0] |= ~mapped.any(0)
    own = [data.draw(st.sampled_from([(), (2,), (3, 1), (3, 2, 2)])) for _ in form.kinds]
    own = [shape if shape != (3, 1) or (3, 2, 2) not in own else (2, 1) for shape in own]
    lead = [tuple(np.array(sizes)[flags].tolist()) for flags in mapped]
    inputs = form.inputs(3, batches=[a + b for a, b in zip(lead, own, strict=True)])
    inputs = list(map(to_mlx, inputs))
    plain = gradients_of(loss_of(form)) if gradient else lambda *x: [form(*x)]
    each = [
        plain(*(x[tuple(np.array(index)[f].tolist())] for x, f in zip(inputs, mapped, strict=True)))
        for index in np.ndindex(sizes)
    ]
    want = [mx.unflatten(mx.stack(list(results)), 0, sizes) for results in zip(*each, strict=True)]

    function = plain
    for level in reversed(range(len(sizes))):
        axes = [None] * len(inputs)
        for i in np.flatnonzero(mapped[:, level]):
            source = int(mapped[i, :level].sum())
            axes[i] = data.draw(st.integers(0, inputs[i].ndim - source - 1))
            inputs[i] = mx.moveaxis(inputs[i], source, source + axes[i])
        function = mx.vmap(function, tuple(axes))
    assert worst_error(function(*inputs), want) < DERIVATIVE


@every_solve
def test_nested_maps_solve_every_pair_of_matrix_and_vector(form):
    a, b = form.inputs(6, (2,))[0], gaussian(3, 6)
    every_pair = mx.vmap(mx.vmap(form, in_axes=(None, 0)), in_axes=(0, None))
    assert (
        worst_error([every_pair(*form.poisoned([a, b]))], [form.reference(a, b.T).mT]) < TWO_SOLVES
    )


@every_basic_form
def test_maps_add_more_batch_axes_than_the_kernels_index(form):
    inputs = form.inputs(3, (2, 3, 2, 1, 1, 1, 1, 1, 1, 2))
    got = mx.vmap(mx.vmap(mx.vmap(form), in_axes=1, out_axes=1))(*form.poisoned(inputs))
    assert worst_error([got], [form.reference(*inputs)]) < TWO_SOLVES


@either_triangle
def test_info_is_mapped_with_its_factor(upper):
    a = positive_definite(4, (2, 3))
    a[1, 2, 1, 1] = -1
    factor, info = mx.vmap(lambda x: mc.cholesky_ex(x, upper), in_axes=1)(to_mlx(a))
    assert info.dtype == mx.int32 and info.tolist() == [[0, 0], [0, 0], [0, 2]]
    np.testing.assert_array_equal(np.isnan(np.array(factor)).any(axis=(-2, -1)), np.array(info) > 0)


@every_solve
def test_a_shared_matrix_gets_the_sum_of_the_gradients_for_each_sample(form):
    a, b = form.inputs(4)[0], gaussian(3, 4)
    each = np.stack([model_gradients(loss_of(form.reference, np), [a, x])[0] for x in b])
    a, b = form.poisoned([a, b])
    assert worst_error([mx.vmap(mx.grad(loss_of(form)), (None, 0))(a, b)], [each]) < DERIVATIVE
    total = mx.grad(loss_of(mx.vmap(form, (None, 0))))(a, b)
    assert worst_error([total], [each.sum(axis=0)]) < DERIVATIVE


def test_a_whole_hessian():
    """The Hessian of b^T A^-1 b / 2 is A^-1."""
    a, b = positive_definite(7), to_mlx(gaussian(7))
    gradient = mx.grad(lambda b: (b * mc.cholesky_solve(mc.cholesky(to_mlx(a)), b)).sum() / 2)
    hessian = mx.vmap(lambda t: mx.jvp(gradient, [b], [t])[1][0])(mx.eye(7))
    assert worst_error([hessian], [np.linalg.inv(a.astype(np.float64))]) < DERIVATIVE
