"""mx.compile, with and without shapes, around the functions and their derivatives."""

import io

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from matrices import DERIVATIVE, TWO_SOLVES, positive_definite, same_bits, to_mlx
from transform_cases import (
    CASES,
    every_case,
    every_solve,
    gradients_of,
    loss_of,
    traced_once,
    worst_error,
)

pytestmark = pytest.mark.usefixtures("kernels")


def test_nodes_that_differ_are_not_merged():
    """The compiler merges equivalent nodes with the same inputs: here all have the same."""
    a = to_mlx(positive_definite(5) + np.tri(5, k=-1, dtype=np.float32) / 8)

    def everything(a):
        results = [case(*[a] * (1 + case.is_solve)) for case in CASES]
        return results + [mx.vjp(lambda a, f=f: f(a), [a], [a])[1][0] for f in CASES[:6]]

    assert worst_error(mx.compile(everything)(a), everything(a)) < TWO_SOLVES


def test_a_tangent_reuses_the_factorization():
    def both(a):
        (factor,), (tangent,) = mx.jvp(mc.cholesky, [a], [a])
        return factor @ tangent

    def count(function):
        graph = io.StringIO()
        mx.export_to_dot(graph, function(mx.eye(3)))
        return graph.getvalue().count("CholeskyFactor")

    assert (count(both), count(mx.compile(both))) == (2, 1)


@pytest.mark.parametrize("first", [mc.cholesky, mc.cholesky_ex])
@pytest.mark.parametrize("second", [mc.cholesky, mc.cholesky_ex])
def test_one_matrix_factored_twice(first, second):
    """The compiler throws if it merges two nodes with several outputs that are placed like this."""

    def factor(function, a):
        return function(a)[0] if function is mc.cholesky_ex else function(a)

    def twice(a):
        return mx.concatenate([factor(first, mx.stop_gradient(a)).T, factor(second, a)])

    a = to_mlx(positive_definite(4))
    assert same_bits(mx.compile(twice)(a), twice(a))


@every_case
def test_one_trace_serves_every_shape(case):
    compiled = traced_once(case)
    for batch, n in [(2, 3), (1, 40), (5, 1)]:
        inputs = case.inputs(n, (batch,))
        assert worst_error([compiled(*case.poisoned(inputs))], [case.model(*inputs)]) < TWO_SOLVES


@every_solve
@pytest.mark.parametrize(
    "shapes",
    [[((2,), (3,)), ((4,), (7,))], [((1,), (2, 3, 1)), ((4,), (1, 7, 5))]],
    ids=["vector", "broadcast"],
)
def test_one_trace_serves_every_right_hand_side(case, shapes):
    compiled = traced_once(case)
    for n, (batch, rhs) in zip((3, 7), shapes, strict=True):
        inputs = case.inputs(n, batch, rhs)
        assert worst_error([compiled(*case.poisoned(inputs))], [case.model(*inputs)]) < TWO_SOLVES


def test_info_follows_the_shape():
    compiled = traced_once(mc.cholesky_ex)
    assert compiled(mx.ones((2, 1, 1)))[1].tolist() == [0, 0]
    assert compiled(mx.stack([mx.eye(4), -mx.eye(4), mx.eye(4)]))[1].tolist() == [0, 1, 0]


@every_case
@pytest.mark.parametrize("mode", ["vjp", "jvp"])
def test_one_trace_of_a_derivative_serves_every_shape(case, mode):
    def derivative(*args):
        if mode == "jvp":
            return mx.jvp(case, list(args), list(args))[1]
        return mx.vjp(case, list(args), [case(*args)])[1]

    compiled = traced_once(derivative)
    for n, batch in [(3, 2), (9, 4)]:
        inputs = case.inputs(n, () if case.is_solve else (batch,), rhs=(batch, n, batch))
        inputs[0] = inputs[0] + np.diag(np.arange(n, dtype=np.float32))
        arrays = list(map(to_mlx, inputs))
        got, want = compiled(*arrays), derivative(*arrays)
        for x, y in zip(got, want, strict=True):
            np.testing.assert_allclose(np.array(x), np.array(y), rtol=DERIVATIVE, atol=1e-6)


@every_case
def test_a_later_call_with_shapes_that_do_not_fit_is_refused(case):
    compiled = traced_once(case)
    good = case.poisoned(case.inputs(3))
    mx.eval(compiled(*good))
    with pytest.raises(ValueError, match="square"):
        compiled(mx.ones((3, 4)), *good[1:])
    if case.is_solve:
        with pytest.raises(ValueError, match="do not fit"):
            compiled(good[0], mx.ones((5, 3)))


@pytest.mark.parametrize("order", ["compile grad vmap", "grad compile vmap", "vmap grad compile"])
def test_compile_nests_with_grad_and_vmap(order):
    def quadratic(a):
        return mx.abs(mc.cholesky_solve(mc.cholesky(a), mx.ones(4)))

    transforms = {"compile": mx.compile, "vmap": mx.vmap, "grad": lambda f: mx.grad(loss_of(f))}
    function = quadratic
    for name in reversed(order.split()):
        function = transforms[name](function)
    a = to_mlx(positive_definite(4, (3,)))
    assert worst_error([function(a)], gradients_of(loss_of(quadratic))(a)) < DERIVATIVE


def test_checkpoint_recomputes_the_same_gradient():
    def inverse(a):
        return mc.cholesky_inv(mc.cholesky(a))

    a = to_mlx(positive_definite(6))
    assert same_bits(mx.grad(loss_of(mx.checkpoint(inverse)))(a), mx.grad(loss_of(inverse))(a))
