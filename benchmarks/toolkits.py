"""The calls that whole jobs are written in, for each library. All products are true float32."""

from collections.abc import Callable
from typing import Any

import mlx.core as mx
import numpy as np

import mlx_cholesky
from libraries import Array, Function, Library, Mlx
from peers import Jax, Torch


class Toolkit:
    """NumPy's, which in float64 is the reference. The peers override what they spell otherwise."""

    def __init__(self, library: Library) -> None:
        self.library, self.xp = library, library.xp

    def compile(self, function: Function) -> Function:
        return function

    def grad(self, function: Function) -> Function:
        """In the first argument. Central differences serve for a few entries."""

        def differences(x: Array, *rest: Array) -> Array:
            steps = 1e-5 * np.eye(len(x))
            return np.array([function(x + h, *rest) - function(x - h, *rest) for h in steps]) / 2e-5

        return differences

    def matmul(self, a: Array, b: Array) -> Array:
        return a @ b

    def gram(self, x: Array) -> Array:
        return x.swapaxes(-1, -2) @ x

    def weighted_gram(self, x: Array, weights: Array, center: Array) -> Array:
        deviations = x - center[:, None]
        return (weights[:, :, None] * deviations).swapaxes(-1, -2) @ deviations

    def cholesky(self, a: Array) -> Array:
        return np.linalg.cholesky(a)

    def solve_triangular(self, l: Array, b: Array) -> Array:
        return np.linalg.solve(l, b) if l.ndim >= b.ndim else np.linalg.inv(l) @ b

    def solve_spd(self, a: Array, b: Array) -> Array:
        return np.linalg.solve(a, b)

    def solve_gradient(self, a: Array, b: Array) -> Array:
        """Of sum(solve_spd(a, b)), in a."""
        x, y = np.linalg.solve(a, np.concatenate([b, np.ones_like(b)], -1)).T
        return -(np.outer(x, y) + np.outer(y, x)) / 2

    def lstsq(self, a: Array, b: Array) -> Array:
        if a.shape[-2] < a.shape[-1]:
            return a.T @ self.solve_spd(self.gram(a.T), b)
        return self.solve_spd(self.gram(a), a.swapaxes(-1, -2) @ b)

    def qr(self, a: Array) -> Array:
        return self.xp.linalg.qr(a)

    def logpdf(self, y: Array, cov: Array) -> Array:
        factor = self.cholesky(cov)
        white = self.solve_triangular(factor, y[:, None])
        logs = self.xp.log(factor.diagonal()).sum()
        return -(white * white).sum() / 2 - logs - len(y) * float(np.log(2 * np.pi)) / 2

    def densities(self, x: Array, means: Array, covs: Array, identity: Array) -> Array:
        """A row for each component. As in scikit-learn, by products with the inverse factors."""
        factors = self.cholesky(covs)
        inverses = self.solve_triangular(factors, identity + 0 * covs)
        white = (x - means[:, None]) @ inverses.swapaxes(-1, -2)
        logs = self.xp.log(factors.diagonal(0, -2, -1)).sum(-1)[:, None]
        return -(white * white).sum(-1) / 2 - logs - x.shape[-1] * float(np.log(2 * np.pi)) / 2

    def softmax(self, x: Array) -> Array:
        """Over the first axis."""
        powers = self.xp.exp(x - self.xp.amax(x, 0))
        return powers / powers.sum(0)


class Differentiating(Toolkit):
    def solve_gradient(self, a: Array, b: Array) -> Array:
        return self.grad(lambda a, b: self.solve_spd(a, b).sum())(a, b)


class Ours(Differentiating):
    matmul: Any = staticmethod(mlx_cholesky.matmul)
    gram: Any = staticmethod(mlx_cholesky.gram)
    solve_triangular: Any = staticmethod(mlx_cholesky.solve_triangular)
    solve_spd: Any = staticmethod(mlx_cholesky.solve_spd)
    lstsq: Any = staticmethod(mlx_cholesky.lstsq)
    qr: Any = staticmethod(mlx_cholesky.cholesky_qr)
    grad: Any = staticmethod(mx.grad)

    def weighted_gram(self, x: Array, weights: Array, center: Array) -> Array:
        return mlx_cholesky.gram(x, weights=weights, center=center)

    def logpdf(self, y: Array, cov: Array) -> Array:
        return mlx_cholesky.gaussian_logpdf(y, 0, cov)

    def densities(self, x: Array, means: Array, covs: Array, identity: Array) -> Array:
        return mlx_cholesky.gaussian_logpdf(x, means[:, None], covs[:, None])

    def softmax(self, x: Array) -> Array:
        return mx.exp(x - mx.logsumexp(x, 0))


class WithTorch(Differentiating):
    def grad(self, function: Function) -> Function:
        def gradient(x: Array, *rest: Array) -> Array:
            x = x.detach().requires_grad_()
            return self.xp.autograd.grad(function(x, *rest), x)[0]

        return gradient

    def cholesky(self, a: Array) -> Array:
        return self.xp.linalg.cholesky_ex(a).L

    def solve_triangular(self, l: Array, b: Array) -> Array:
        return self.xp.linalg.solve_triangular(l, b, upper=False)

    def solve_spd(self, a: Array, b: Array) -> Array:
        return self.xp.cholesky_solve(b, self.cholesky(a))

    def lstsq(self, a: Array, b: Array) -> Array:
        return self.xp.linalg.lstsq(a, b, driver="gels").solution


class WithJax(Differentiating):
    def __init__(self, library: Jax) -> None:
        super().__init__(library)
        self.jax = library.jax

    def compile(self, function: Function) -> Function:
        compiled: Function = self.jax.jit(function)
        return compiled

    def grad(self, function: Function) -> Function:
        gradient: Function = self.jax.grad(function)
        return gradient

    def cholesky(self, a: Array) -> Array:
        return self.xp.linalg.cholesky(a)

    def solve_triangular(self, l: Array, b: Array) -> Array:
        return self.jax.scipy.linalg.solve_triangular(l, b, lower=True)

    def solve_spd(self, a: Array, b: Array) -> Array:
        return self.jax.scipy.linalg.solve(a, b, assume_a="pos")


TOOLKITS: dict[str, Callable[[], Toolkit]] = {
    "ours": lambda: Ours(Mlx()),
    "portable": lambda: Ours(Mlx()),
    "torch": lambda: WithTorch(Torch()),
    "jax": lambda: WithJax(Jax()),
}
