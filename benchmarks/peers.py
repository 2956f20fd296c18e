"""The other libraries: how each moves data, waits for its device and does each operation.

Every peer is called in its fastest ordinary way: no finiteness check, no symmetrizing pass, and a
factor in the memory order that its own factorization returns.
"""

import importlib
import importlib.metadata
import os
import sys
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

import mlx_cholesky
from libraries import Array, Function, Library, Method, Mlx, Steps


def _plain(functions: dict[str, Function]) -> dict[str, Method]:
    return {name: Method(function) for name, function in functions.items()}


class NumPy(Library):
    def methods(self) -> dict[str, Method]:
        return _plain(
            {
                "cholesky": np.linalg.cholesky,
                "triangularize": lambda m: self.xp.linalg.qr(m.mT, "r").mT,
            }
        )


class SciPy(Library):
    def __init__(self) -> None:
        self.linalg = importlib.import_module("scipy.linalg")
        self.version = importlib.import_module("scipy").__version__

    def as_factor(self, x: Array) -> Array:
        return np.ascontiguousarray(x.mT).mT

    def methods(self) -> dict[str, Method]:
        linalg, lapack = self.linalg, self.linalg.lapack

        def cholesky_inv(factor: Array) -> Array:
            half = lapack.spotri(factor, lower=True)[0]
            return half + np.tril(half, -1).T

        def unpack_pivoted(result: Array) -> Array:
            packed, order = result[:2]
            return np.tril(packed)[np.argsort(order)], order - 1

        def each(function: Function) -> Method:
            def loop(*operands: Array) -> Array:
                if operands[0].ndim == 2:
                    return function(*operands)
                return np.stack([function(*one) for one in zip(*operands, strict=True)])

            return Method(loop)

        return {
            "cholesky": each(lambda a: lapack.spotrf(a, lower=True)[0]),
            "solve_triangular": each(
                lambda a, b: linalg.solve_triangular(a, b, lower=True, check_finite=False)
            ),
            "cholesky_solve": each(lambda a, b: lapack.spotrs(a, b, lower=True)[0]),
            "tri_inv": each(lambda a: lapack.strtri(a, lower=True)[0]),
            "cholesky_inv": each(cholesky_inv),
            "pivoted_cholesky": Method(
                lambda a, rank: lapack.spstrf(a.T, lower=True),
                accepts=lambda case: case.batch == 1 and case.columns >= case.n,
                tidy=unpack_pivoted,
            ),
        }


class Accelerate(Mlx):
    """Apple's LAPACK, as a Mac's CPU stream calls it: with a batch spread over the cores."""

    def methods(self, upper: bool = False) -> dict[str, Method]:
        names = "cholesky", "solve_triangular", "cholesky_solve", "tri_inv", "cholesky_inv"
        return _plain({name: partial(getattr(mlx_cholesky, name), stream=mx.cpu) for name in names})


class MetalLinalg(Mlx):
    """It chooses between the GPU and the CPU for itself."""

    def __init__(self) -> None:
        self.linalg = importlib.import_module("metal_linalg")
        self.version, self.device = importlib.metadata.version("metal-linalg"), "metal"

    def methods(self, upper: bool = False) -> dict[str, Method]:
        return _plain(
            {name: getattr(self.linalg, name) for name in ("cholesky", "solve_triangular")}
        )


class Torch(Library):
    def __init__(self) -> None:
        self.xp = torch = importlib.import_module("torch")
        self.version = str(torch.__version__)
        self.synchronize: Callable[[], None] = lambda: None
        self.empty_cache: Callable[[], None] = lambda: None
        if torch.cuda.is_available():
            self.device = "cuda"
            self.synchronize = torch.cuda.current_stream().synchronize
            self.empty_cache = torch.cuda.empty_cache
        elif torch.backends.mps.is_available():
            self.device = "mps"
            self.synchronize = torch.mps.synchronize
            self.empty_cache = torch.mps.empty_cache

    def upload(self, x: NDArray[Any]) -> Array:
        return self.xp.tensor(x, device=self.device)

    def download(self, x: Array) -> NDArray[Any]:
        return np.asarray(x.cpu().numpy())

    def to_float(self, x: Array) -> Array:
        return x.float()

    def as_factor(self, x: Array) -> Array:
        return x.mT.contiguous().mT

    def wait(self, *results: Array) -> None:
        self.synchronize()

    def release(self) -> None:
        self.empty_cache()

    def methods(self) -> dict[str, Method]:
        torch, linalg = self.xp, self.xp.linalg

        def cholesky(a: Array) -> Array:
            return linalg.cholesky_ex(a).L  # linalg.cholesky would wait to read info

        def solve(a: Array, b: Array) -> Array:
            return linalg.solve_triangular(a, b, upper=False)

        def half_logdet(factor: Array) -> Array:
            return factor.diagonal(0, -2, -1).log().sum(-1)

        def likelihood(a: Array, y: Array) -> Array:
            a = a.detach().requires_grad_()
            factor = cholesky(a)
            value = solve(factor, y).square().sum() / 2 + factor.diagonal(0, -2, -1).log().sum()
            return value.detach(), torch.autograd.grad(value, a)[0]

        def append(factor: Array, b: Array, c: Array) -> Array:
            w = solve(factor, b)
            old = torch.cat([factor.mT, w], -1)
            new = torch.cat([torch.zeros_like(w.mT), cholesky(c - w.mT @ w).mT], -1)
            return torch.cat([old, new], -2).mT

        def pivoted(a: Array, rank: int) -> Array:
            """PyTorch has none. This loop never waits for the device, and never stops early."""
            remaining, columns, pivots = a.diagonal().clone(), a.new_empty(rank, len(a)), []
            for j in range(rank):
                largest, pivot = remaining.max(0, keepdim=True)
                done = columns[:j]
                column = a.index_select(0, pivot).addmm_(
                    done.index_select(1, pivot).T, done, alpha=-1
                )
                column = torch.mul(column[0], largest.rsqrt(), out=columns[j])
                remaining.addcmul_(column, column, value=-1)
                pivots.append(pivot)
            return columns.T, torch.cat(pivots)

        return _plain(
            {
                "cholesky": cholesky,
                "solve_triangular": solve,
                "cholesky_solve": lambda a, b: torch.cholesky_solve(b, a),
                "tri_inv": lambda a: solve(a, torch.eye(a.shape[-1], device=a.device)),
                "cholesky_inv": torch.cholesky_inverse,
                "likelihood": likelihood,
                "gaussian_logpdf": likelihood,
                "cholesky_logdet": lambda a: 2 * half_logdet(a),
                "cholesky_append": append,
                "triangularize": lambda m: linalg.qr(m.mT, mode="r").R.mT,
            }
        ) | {"pivoted_cholesky": Method(pivoted, accepts=lambda case: case.batch == 1)}


class Jax(Library):
    def __init__(self) -> None:
        # By default JAX takes most of the card at once. It never gives memory back, hence the cap.
        os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
        if "XLA_CLIENT_MEM_FRACTION" not in os.environ:  # the newer name; JAX refuses both at once
            os.environ.setdefault("XLA_PYTHON_CLIENT_MEM_FRACTION", "0.35")
        self.jax = jax = importlib.import_module("jax")
        jax.config.update("jax_default_matmul_precision", "highest")  # float32, not TF32
        self.xp = jax.numpy
        self.version = jax.__version__
        self.device = jax.default_backend().replace("gpu", "cuda")

    def upload(self, x: NDArray[Any]) -> Array:
        return self.jax.device_put(x)

    def compile(self, steps: Steps, seeds: Sequence[NDArray[Any]]) -> Steps:
        build, call, take = map(self.jax.jit, steps)
        operands = build.eval_shape(*seeds)
        return Steps(
            build.lower(*seeds).compile(),
            call.lower(*operands).compile(),
            take.lower(call.eval_shape(*operands)).compile(),
        )

    def wait(self, *results: Array) -> None:
        for x in results:
            (x[-1] if isinstance(x, tuple) else x).block_until_ready()

    def methods(self) -> dict[str, Method]:
        jnp, linalg = self.xp, self.jax.lax.linalg

        def solve(a: Array, b: Array, transpose: bool = False) -> Array:
            return linalg.triangular_solve(a, b, left_side=True, lower=True, transpose_a=transpose)

        def cholesky_solve(a: Array, b: Array) -> Array:
            return solve(a, solve(a, b), transpose=True)

        def identity(a: Array) -> Array:
            return jnp.broadcast_to(jnp.eye(a.shape[-1], dtype=a.dtype), a.shape)

        def logdet(factor: Array) -> Array:
            return 2 * jnp.log(factor.diagonal(0, -2, -1)).sum(-1)

        def likelihood(a: Array, y: Array) -> Array:
            factor = linalg.cholesky(a)  # symmetrizes, or the gradient would not be symmetric
            return (solve(factor, y) ** 2).sum() / 2 + jnp.log(factor.diagonal(0, -2, -1)).sum()

        def triangularize(m: Array) -> Array:
            packed = jnp.linalg.qr(m.mT, mode="raw")[0]  # transposed, and without forming Q
            return jnp.tril(packed[..., : m.shape[-2]])

        update = Method(
            lambda a, v: linalg.cholesky_update(a, v[:, 0]),
            upper=True,
            accepts=lambda case: case.batch == case.columns == 1,
        )
        return _plain(
            {
                "cholesky": lambda a: linalg.cholesky(a, symmetrize_input=False),
                "solve_triangular": lambda a, b: solve(a, b),
                "cholesky_solve": cholesky_solve,
                "tri_inv": lambda a: solve(a, identity(a)),
                "cholesky_inv": lambda a: cholesky_solve(a, identity(a)),
                "likelihood": self.jax.value_and_grad(likelihood),
                "gaussian_logpdf": self.jax.value_and_grad(likelihood),
                "cholesky_logdet": logdet,
                "triangularize": triangularize,
            }
        ) | {"cholesky_update": update}


class CuPy(Library):
    device = "cuda"

    def __init__(self) -> None:
        self.xp = cupy = importlib.import_module("cupy")
        self.linalg = importlib.import_module("cupyx.scipy.linalg")
        self.version = cupy.__version__
        self.stream = cupy.cuda.get_current_stream()
        self.stream.synchronize()  # raises here if there is no usable GPU

    def upload(self, x: NDArray[Any]) -> Array:
        return self.xp.asarray(x)

    def download(self, x: Array) -> NDArray[Any]:
        return np.asarray(x.get())

    def as_factor(self, x: Array) -> Array:
        return self.xp.asfortranarray(x) if x.ndim == 2 else x

    def wait(self, *results: Array) -> None:
        self.stream.synchronize()

    def release(self) -> None:
        self.xp.get_default_memory_pool().free_all_blocks()

    def methods(self) -> dict[str, Method]:
        return _plain(
            {
                "cholesky": self.xp.linalg.cholesky,
                "solve_triangular": lambda a, b: self.linalg.solve_triangular(a, b, lower=True),
            }
        )


PEERS: dict[str, Callable[[], Library]] = {
    "numpy": NumPy,
    "scipy": SciPy,
    "torch": Torch,
    "jax": Jax,
    "cupy": CuPy,
}
if sys.platform == "darwin":
    PEERS |= {"accelerate": Accelerate, "metal_linalg": MetalLinalg}
