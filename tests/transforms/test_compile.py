"""mx.compile, with and without shapes, around the functions and their derivatives."""

import io

import mlx.core as mx
import numpy as np
import pytest

import mlx_cholesky as mc
from contract import (
    BASIC,
    FORMS,
    assert_right,
    every_solve,
    form,
    over,
)
from derivatives import (
    gradients_of,
    loss_of,
    traced_once,
    unfused,  # noqa: F401
    worst_error,
)
from matrices import DERIVATIVE, TWO_SOLVES, same_bits
from mlx_cholesky._tools.inputs import POINTS, gaussian, positive_definite, to_mlx

pytestmark = pytest.mark.usefixtures("kernels", "unfused")


def test_nodes_that_differ_are_not_merged():
    """The compiler merges equivalent nodes with the same inputs: here all have the same."""
    a = to_mlx(positive_definite(5) + np.tri(5, k=-1, dtype=np.float32) / 8)

    def everything(a, b):
        arguments = [(f, [a, b][: len(f.kinds)]) for f in FORMS if len(f.kinds) < 3]
        values = [f(*x) * 1 for f, x in arguments]
        return values + [mx.vjp(f, x, [f(*x)])[1][0] for f, x in arguments if f in BASIC]

    assert all(map(same_bits, mx.compile(everything)(a, a / 16), everything(a, a / 16)))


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


SHAPELESS = [f for f in FORMS if f.operation.shapeless != "never"]


@over(SHAPELESS)
@pytest.mark.parametrize("first", [0, 1])
def test_one_trace_serves_every_shape(form, first):
    compiled = traced_once(form)
    mx.eval(compiled(*form.poisoned(form.inputs(first, (1,)))))
    for batch, n in [(2, 5), (1, 135), (3, 1)]:
        inputs = form.inputs(n, (batch,))
        assert_right(form, compiled(*form.poisoned(inputs)), inputs)


@every_solve
@pytest.mark.parametrize(
    "shapes",
    [[((2,), (3,)), ((4,), (7,))], [((1,), (2, 3, 1)), ((4,), (1, 7, 5))]],
    ids=["vector", "broadcast"],
)
def test_one_trace_serves_every_right_hand_side(form, shapes):
    compiled = traced_once(form)
    for n, (batch, rhs) in zip((3, 7), shapes, strict=True):
        inputs = [form.inputs(n, batch)[0], gaussian(*rhs)]
        assert (
            worst_error([compiled(*form.poisoned(inputs))], [form.reference(*inputs)]) < TWO_SOLVES
        )


def test_info_follows_the_shape():
    compiled = traced_once(mc.cholesky_ex)
    assert compiled(mx.ones((2, 1, 1)))[1].tolist() == [0, 0]
    assert compiled(mx.stack([mx.eye(4), -mx.eye(4), mx.eye(4)]))[1].tolist() == [0, 1, 0]


@over([*(f for f in SHAPELESS if f.operation.shapeless == "always"), form("densities", False, 3)])
@pytest.mark.parametrize("first, is_shared", [(0, False), (1, False), (1, True), (3, True)])
@pytest.mark.parametrize("mode", ["vjp", "jvp"])
def test_one_trace_of_a_derivative_serves_every_shape(form, first, is_shared, mode):
    def derivative(*args):
        args = list(args)
        return (mx.jvp(form, args, args) if mode == "jvp" else mx.vjp(form, args, [form(*args)]))[1]

    compiled = traced_once(derivative)
    for batch, n in [(1 + is_shared, first), (3, 6), (2, 0), (0, 2), (4, 1)]:
        inputs = form.inputs(n, batches=[() if is_shared else (batch,), (batch,), (batch,)])
        given = list(map(to_mlx, inputs))
        for x, y in zip(compiled(*given), derivative(*given), strict=True):
            # The two add up many points in different orders, and an entry of such a sum may cancel.
            is_long = POINTS in form.kinds and form.columns > 3
            least = 1e-6 + is_long * 2**-23 * np.abs(np.array(y)).max(initial=0)
            np.testing.assert_allclose(np.array(x), np.array(y), DERIVATIVE, least, strict=True)


def test_the_gradient_of_an_append_needs_its_shapes():
    append = form("cholesky_append")
    gradients = gradients_of(lambda *x: append(*x).sum())
    given = append.poisoned(append.inputs(3))
    assert worst_error(mx.compile(gradients)(*given), gradients(*given)) < DERIVATIVE
    with pytest.raises(ValueError, match="cannot infer output shapes"):
        mx.compile(gradients, shapeless=True)(*given)


def test_a_deletion_needs_its_shapes():
    with pytest.raises(ValueError, match="cannot infer output shapes"):
        mx.compile(form("cholesky_delete"), shapeless=True)(mx.eye(4))


@over([f for f in SHAPELESS if not f.upper])
def test_a_later_call_with_shapes_that_do_not_fit_is_refused(form):
    compiled = traced_once(form)
    small, large = (form.poisoned(form.inputs(n)) for n in (1, 4))
    mx.eval(compiled(*large))
    if any(kind.axes == "nn" for kind in form.kinds):
        with pytest.raises(ValueError, match=r"square|do not fit"):
            compiled(*(mx.ones((4, 5)) if x.shape == (4, 4) else x for x in large))
    if len(large) > 1:
        with pytest.raises(ValueError, match="do not fit"):
            compiled(small[0], *large[1:])


@pytest.mark.parametrize("traced, later", [(1, 4), (4, 1)])
def test_a_traced_gradient_refuses_arguments_that_broadcast_differently(traced, later):
    gradient = traced_once(mx.grad(lambda a, b: mc.solve_triangular(a, b).sum()))
    mx.eval(gradient(mx.ones((traced, 2, 2)), mx.ones((4, 2, 1))))
    with pytest.raises(ValueError, match="broadcast along other axes"):
        gradient(mx.ones((later, 2, 2)), mx.ones((4, 2, 1)))


@over([f for f in SHAPELESS if not f.upper])
@pytest.mark.parametrize("batch", [(2**30, 2**30), (2**30, 2**30, 2**30)], ids=["bytes", "entries"])
def test_a_size_that_overflows_raises(form, batch):
    small = form.poisoned(form.inputs(4, (1,) * len(batch)))
    huge = [mx.broadcast_to(x, batch + x.shape[len(batch) :]) for x in small]
    compiled = traced_once(form)
    compiled(*small)
    for function in (form, compiled):
        with pytest.raises(RuntimeError, match="Unable to allocate"):
            function(*huge)


def test_small_arguments_whose_results_overflow_raise():
    tall = mx.broadcast_to(mx.array(1.0), (2**31 - 1, 1))
    with pytest.raises(RuntimeError, match="Unable to allocate"):
        mc.triangularize(tall)
    with pytest.raises(RuntimeError, match="Unable to allocate"):
        mc.cholesky_ex(mx.broadcast_to(mx.zeros((0, 0)), (2**30, 2**30, 2**30, 0, 0)))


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
