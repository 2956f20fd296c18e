"""Time long series beside SciPy and JAX, from the arrays to the result.

SciPy gets the matrix in its own band storage, and a batch as one long series. JAX gets cuSPARSE's
tridiagonal solver for blocks of 1, and jitted cyclic reduction for the rest. Both get the normal
equations where we take a QR. Exits with 1 if a result of ours is wrong.
"""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import mlx.core as mx
import numpy as np
import scipy.linalg

import jobs
from jobs import Data, Job, call, normal
from libraries import Array, Mlx
from mlx_cholesky import banded
from peers import Jax, SciPy
from toolkits import Toolkit, WithJax

PENALTY = 1600


def as_bands(diagonal: Array, below: Array) -> Array:
    m = diagonal.shape[-1]
    ends = np.zeros_like(diagonal[..., :1, :, :])
    columns = np.concatenate([diagonal, np.concatenate([below, ends], -3), 0 * diagonal], -2)
    bands = [columns[..., j : j + 2 * m, j].reshape(-1, 2 * m) for j in range(m)]
    return np.stack(bands, 1).reshape(-1, 2 * m).T


def blocks(count: int, m: int, batch: tuple[int, ...], shrink: int) -> Data:
    """The blocks of A, a right-hand side, and A's bands."""
    count = max(2, count // shrink)
    noise = normal(*batch, count, m, m) / (4 * m**0.5)
    diagonal = noise + noise.mT + np.float32(4) * np.eye(m, dtype=np.float32)
    below = normal(*batch, count - 1, m, m, seed=1) / (4 * m**0.5)
    return [diagonal, below, normal(*batch, count * m, 1), as_bands(diagonal, below)]


def trend(n: int) -> Data:
    """The rows and the right-hand side of a Whittaker smoother, and its normal equations."""
    y = np.sin(np.arange(n) / 50) + normal(n)
    rows, bands = np.zeros((n, 2, 3)), np.zeros((3, n))
    rows[:, 0, 0], rows[:-2, 1] = 1, PENALTY**0.5 * np.array([1, -2, 1])
    for d in range(3):
        for j in range(3 - d):
            bands[d, j:] += (rows[: n - j, :, j] * rows[: n - j, :, j + d]).sum(1)
    return [rows, np.stack([y, 0 * y], 1).ravel(), bands, y]


def track(count: int) -> Data:
    """Positions and velocities in space: whitened rows for each sighting, and for each move."""
    motion = np.kron([[1, 0.1], [0, 1]], np.eye(3))
    rows, b = np.zeros((count, 9, 12)), np.zeros((count, 9))
    rows[:, :3, :3], rows[:-1, 3:] = np.eye(3), 3 * np.hstack([-motion, np.eye(6)])
    b[:, :3] = np.sin(np.arange(count)[:, None] / [50, 70, 90]) + normal(count, 3)
    return [rows, b.ravel()]


class Series(Toolkit):
    """SciPy's solver, and cyclic reduction for what that lacks. In float64 it is the reference."""

    def solve(self, diagonal: Array, below: Array, b: Array, bands: Array) -> Array:
        x = scipy.linalg.solveh_banded(bands, b.ravel(), lower=True, check_finite=False)
        return x.reshape(b.shape)

    def whittaker(self, rows: Array, b: Array, bands: Array, y: Array) -> Array:
        return scipy.linalg.solveh_banded(bands, y, lower=True, check_finite=False)

    def kalman(self, rows: Array, b: Array) -> Array:
        """Each step's mean beside its covariance."""
        terms = rows.mT @ self.xp.concatenate([rows, b.reshape(len(rows), -1, 1)], -1)
        own = terms[:, :6] + self.padded(self.xp.roll(terms[:-1, 6:, :12], 6, -1), 1, 0, 1)
        sides = own[..., 12:] + self.padded(terms[:-1, 6:, 12:], 1, 0)
        x, on, _ = self.reduce(own[..., :6], self.padded(terms[:-1, 6:, :6], 1, 1), sides, True)
        return self.xp.concatenate([x, on], -1)

    def likelihood(self, diagonal: Array, below: Array, b: Array, bands: Array) -> Array:
        factor = scipy.linalg.cholesky_banded(bands, lower=True)
        x = scipy.linalg.cho_solve_banded((factor, True), b)
        return 2 * np.log(factor[0]).sum() + (b * x).sum()

    def gradient(self, diagonal: Array, below: Array, b: Array, bands: Array) -> Array:
        sides = b.reshape(len(diagonal), -1, 1)
        x, on, under = self.reduce(diagonal, self.padded(below, 1, 1), sides, True)
        parts = on - x @ x.mT, 2 * (under[1:-1] - x[1:] @ x[:-1].mT), 2 * x
        return np.concatenate([part.ravel() for part in parts])

    def padded(self, x: Array, before: int, after: int, columns: int = 0) -> Array:
        """With blocks of zeros at the ends of the series, and so many more columns."""
        return self.xp.pad(x, [(0, 0)] * (x.ndim - 3) + [(before, after), (0, 0), (0, columns)])

    def reduce(self, diagonal: Array, below: Array, b: Array, inverts: bool) -> tuple[Any, ...]:
        """The solution and, if asked for, the inverse's blocks. `below` has zeros at both ends."""
        xp, count, m = self.xp, diagonal.shape[-3], diagonal.shape[-1]
        if count == 0:
            return b, diagonal, below
        identity = xp.eye(m, dtype=diagonal.dtype)
        if count % 2 == 0:
            diagonal = xp.concatenate([diagonal, identity + 0 * diagonal[..., :1, :, :]], -3)
            below, b = self.padded(below, 0, 1), self.padded(b, 0, 1)
        even, odd, head, tail = (
            (..., part, slice(None), slice(None))
            for part in (slice(0, None, 2), slice(1, None, 2), slice(-1), slice(1, None))
        )
        left, right = below[even], below[odd].mT
        given = [left, right, b[even], *[identity + 0 * left] * inverts]
        solved = self.solve_spd(diagonal[even], xp.concatenate(given, -1))
        h, g, y = solved[..., :m], solved[..., m : 2 * m], solved[..., 2 * m : 2 * m + 1]
        x, on, under = self.reduce(
            diagonal[odd] - (right.mT @ g)[head] - (left.mT @ h)[tail],
            -right.mT @ h,
            b[odd] - (right.mT @ y)[head] - (left.mT @ y)[tail],
            inverts,
        )

        def woven(evens: Array, odds: Array, length: int) -> Array:
            pairs = xp.stack([evens, odds], -3)
            return pairs.reshape(*evens.shape[:-3], -1, *evens.shape[-2:])[..., :length, :, :]

        after = self.padded(x, 0, 1)
        x = woven(y - h @ self.padded(x, 1, 0) - g @ after, after, count)
        if not inverts:
            return x, None, None
        after = self.padded(on, 0, 1)
        to_left, to_right = -h @ self.padded(on, 1, 0) - g @ under, -h @ under.mT - g @ after
        own = solved[..., -m:] - to_left @ h.mT - to_right @ g.mT
        return x, woven(own, after, count), woven(to_left, to_right.mT, count + 1)


class SeriesWithJax(WithJax, Series):
    def solve(self, diagonal: Array, below: Array, b: Array, bands: Array) -> Array:
        below = self.padded(below, 1, 1)
        if diagonal.shape[-1] == 1:
            lines = below[:-1, 0, 0], diagonal[:, 0, 0], below[1:, 0, 0]
            return self.jax.lax.linalg.tridiagonal_solve(*lines, b)
        sides = b.reshape(*diagonal.shape[:-1], 1)
        return self.reduce(diagonal, below, sides, False)[0].reshape(b.shape)


def our_likelihood(diagonal: Array, below: Array, b: Array) -> Array:
    factor = banded.cholesky_blocks(diagonal, below)
    return factor.logdet() + (b * factor.solve(b)).sum()


class OurSeries(Series):
    def solve(self, diagonal: Array, below: Array, b: Array, bands: Array) -> Array:
        return banded.cholesky_blocks(diagonal, below).solve(b)

    def whittaker(self, rows: Array, b: Array, bands: Array, y: Array) -> Array:
        return banded.qr(rows).lstsq(b)

    def kalman(self, rows: Array, b: Array) -> Array:
        factor = banded.qr(rows, 6)
        return mx.concatenate([factor.lstsq(b).reshape(-1, 6, 1), factor.inverse_blocks()[0]], -1)

    def likelihood(self, diagonal: Array, below: Array, b: Array, bands: Array) -> Array:
        return our_likelihood(diagonal, below, b)

    def gradient(self, diagonal: Array, below: Array, b: Array, bands: Array) -> Array:
        parts = mx.grad(our_likelihood, (0, 1, 2))(diagonal, below, b)
        return mx.concatenate([part.flatten() for part in parts])


BOTH = ("scipy", "jax")


def solve(count: int, m: int, *batch: int, peers: tuple[str, ...] = BOTH) -> Job:
    name = f"solve: {''.join(f'{each} series of ' for each in batch)}{count} blocks of {m}"
    return Job(name, partial(blocks, count, m, batch), call("solve"), peers)


JOBS = [
    solve(4194304, 1),
    solve(262144, 4),
    solve(32768, 16),
    solve(512, 128),
    solve(256, 2, 4096),
    Job("Whittaker smoother: 1000000", lambda d: trend(1000000 // d), call("whittaker"), BOTH[:1]),
    Job("Kalman smoother: 100000 x 6", lambda d: track(100000 // d), call("kalman"), BOTH[1:]),
    solve(32768, 17, peers=()),
    *(
        Job(f"{what}: 262144 blocks of 4", partial(blocks, 262144, 4, ()), call(what), ())
        for what in ("likelihood", "gradient")
    ),
]
TOOLKITS: dict[str, Callable[[], Toolkit]] = {
    "ours": lambda: OurSeries(Mlx()),
    "portable": lambda: OurSeries(Mlx()),
    "scipy": lambda: Series(SciPy()),
    "jax": lambda: SeriesWithJax(Jax()),
}


def main() -> int:
    return jobs.main(JOBS, TOOLKITS, Series)


if __name__ == "__main__":
    sys.exit(main())
