"""Time whole jobs, and the calls that they are made of, beside PyTorch and JAX.

Each job is written once, in the calls of toolkits.py, and checked against NumPy in float64. Its
data are seeded draws from the job's own model. Exits with 1 if a result of ours is wrong.
"""

import argparse
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from contenders import GIVEN, OTHER_TARGETS, TARGET, Contender
from libraries import Array, Function, Library, Steps
from problems import Checked
from records import Row, Run, contenders_of
from report import TITLES, markdown, milliseconds, number, table
from timing import Entry, Rules, measure
from toolkits import TOOLKITS, Toolkit

Data = list[NDArray[Any]]
SECONDS = 0.05
STATES, MEASURED, STEPS = 9, 3, 16


def normal(*shape: int, seed: int = 0) -> NDArray[np.float32]:
    return np.random.default_rng([seed, *shape]).standard_normal(shape, np.float32)


def surface(n: int) -> Data:
    """Hyperparameters, squared distances of points in space, noisy heights, and the identity."""
    x = normal(n, 3)
    heights = np.sin(2 * x[:, 0]) * np.cos(x[:, 1]) + 0.3 * normal(n)
    return [np.array([0, 0, -1.5]), ((x[:, None] - x) ** 2).sum(-1), heights, np.eye(n)]


def covariance(n: int) -> Data:
    _, distances, heights, identity = surface(n)
    return [np.exp(-4 * distances) + identity / 2, heights[:, None]]


def features(*shape: int) -> NDArray[np.float32]:
    """Columns in different units, each correlated with its neighbour."""
    noise = normal(*shape)
    return (noise + 0.7 * np.roll(noise, 1, -1)) * np.exp(normal(shape[-1]) / 2)


def regression(*shape: int, targets: int = 1) -> Data:
    x = features(*shape)
    return [x, x @ normal(shape[-1], targets) + normal(*shape[:-1], targets)]


def wide(m: int, n: int) -> Data:
    return [np.ascontiguousarray(features(n, m).T), normal(m, 1)]


def basis(qr: tuple[Array, Array]) -> Array:
    """With the signs that make the triangle's diagonal positive."""
    q, r = qr
    return q * r.diagonal() / abs(r.diagonal())


def clusters(points: int, components: int = 64, n: int = 39) -> Data:
    means, roots = normal(components, n) / 2, np.eye(n) + normal(components, n, n) / n
    x = means[np.arange(points) % components] + normal(points, n)
    return [x, means, roots @ roots.mT, np.eye(n)]


def shares(points: int, components: int, n: int) -> Data:
    """Points, the components' weights for each, and their centers."""
    return [features(points, n), np.exp(normal(components, points)), normal(components, n)]


def tracks(count: int) -> Data:
    """Positions, velocities and accelerations in space. Each track's sensor has its own noise."""
    motion = np.kron([[1, 0.1, 0.005], [0, 1, 0.1], [0, 0, 1]], np.eye(MEASURED))
    roots = 0.3 * np.eye(MEASURED) + 0.05 * normal(count, MEASURED, MEASURED)
    states = [normal(count, STATES, 1)]
    for step in range(STEPS):
        states.append(motion @ states[-1] + 0.1 * normal(count, STATES, 1, seed=step + 1))
    seen = np.array(states[1:])[:, :, :MEASURED] + roots @ normal(STEPS, count, MEASURED, 1)
    return [seen, roots @ roots.mT, motion, np.tile(np.eye(STATES), (count, 1, 1))]


def gaussian_process(k: Toolkit, *data: Array) -> Array:
    def likelihood(logs: Array, distances: Array, y: Array, identity: Array) -> Array:
        signal = k.xp.exp(logs[0] - distances * k.xp.exp(logs[1]) / 2)
        return k.logpdf(y, signal + k.xp.exp(logs[2]) * identity)

    return k.grad(likelihood)(*data)


def ridge(k: Toolkit, x: Array, y: Array, penalty: Array) -> Array:
    return k.solve_spd(k.gram(x) + penalty, k.matmul(x.T, y))


def em_step(k: Toolkit, x: Array, means: Array, covs: Array, identity: Array) -> Array:
    weights = k.softmax(k.densities(x, means, covs, identity))
    weights = weights / weights.sum(1)[:, None]
    means = k.matmul(weights, x)
    return k.weighted_gram(x, weights, means)


def smoother(k: Toolkit, seen: Array, noise: Array, motion: Array, prior: Array) -> Array:
    """A filter and a Rauch-Tung-Striebel smoother. Returns the first mean and covariance."""
    mean, cov, past = 0 * prior[:, :, :1], prior, []
    for step in range(STEPS):
        moved = k.matmul(motion, cov)
        ahead = k.matmul(motion, mean), k.matmul(moved, motion.T) + 0.01 * prior
        past.append((mean, cov, moved, *ahead))
        rows = ahead[1][:, :MEASURED]
        gain = k.solve_spd(rows[:, :, :MEASURED] + noise, rows).swapaxes(-1, -2)
        mean = ahead[0] + k.matmul(gain, seen[step] - ahead[0][:, :MEASURED])
        cov = ahead[1] - k.matmul(gain, rows)
    for old_mean, old_cov, moved, ahead_mean, ahead_cov in reversed(past):
        transposed = k.solve_spd(ahead_cov, moved)
        gain = transposed.swapaxes(-1, -2)
        mean = old_mean + k.matmul(gain, mean - ahead_mean)
        cov = old_cov + k.matmul(k.matmul(gain, cov - ahead_cov), transposed)
    return k.xp.concatenate([mean, cov], axis=-1)


@dataclass(frozen=True)
class Job:
    name: str
    data: Callable[[int], Data]  # with its long axes divided by the argument
    run: Function  # of a toolkit and the data
    peers: tuple[str, ...] = ("torch",)
    tidy: Function = lambda result: result  # to the form that is checked; not timed


def call(name: str) -> Function:
    return lambda k, *data: getattr(k, name)(*data)


def weighted(points: int, n: int, components: int) -> Job:
    name = f"weighted `gram`: {points} x {n}, {components} components"
    return Job(name, lambda d: shares(points // d, components, n), call("weighted_gram"), BOTH)


def pairs(count: int, columns: int) -> Data:
    return [normal(count, STATES, STATES), normal(count, STATES, columns, seed=1)]


BOTH = ("torch", "jax")
JOBS = [
    Job("Gaussian process: 4096 points", lambda d: surface(4096 // d), gaussian_process, BOTH),
    Job("mixture's EM step: 200000 x 39", lambda d: clusters(200000 // d), em_step, BOTH),
    Job("Kalman smoother: 16384 tracks", lambda d: tracks(16384 // d), smoother, BOTH),
    Job(
        "ridge: 32768 x 4096, 256 targets",
        lambda d: [*regression(32768 // d, 4096 // d, targets=256), 10 * np.eye(4096 // d)], ridge,
    ),
    Job("`gram`: 32768 x 4096", lambda d: [features(32768 // d, 4096 // d)], call("gram")),
    Job("`lstsq`: 32768 x 4096", lambda d: regression(32768 // d, 4096 // d), call("lstsq")),
    Job("`gram`: 100000 x 256", lambda d: [features(100000 // d, 256)], call("gram")),
    Job("`lstsq`: 100000 x 256", lambda d: regression(100000 // d, 256), call("lstsq")),
    Job("`gram`: 1000000 x 64", lambda d: [features(1000000 // d, 64)], call("gram")),
    Job("`gram`: 200000 of 32 x 3", lambda d: [features(200000 // d, 32, 3)], call("gram")),
    Job("`gram`: 100000 of 128 x 3", lambda d: [features(100000 // d, 128, 3)], call("gram")),
    weighted(200000, 39, 64),
    weighted(500000, 13, 10),
    weighted(100000, 64, 16),
    Job("`matmul`: 262144 of 9 x 9 by 9 x 9", lambda d: pairs(262144 // d, 9), call("matmul")),
    Job("`matmul`: 262144 of 9 x 9 by 9 x 1", lambda d: pairs(262144 // d, 1), call("matmul")),
    Job("`lstsq`: 1000 of 500 x 20", lambda d: regression(1000 // d, 500, 20), call("lstsq")),
    Job("`lstsq`: 200000 of 32 x 3", lambda d: regression(200000 // d, 32, 3), call("lstsq"), ()),
    Job("`lstsq`: 100000 x 64", lambda d: regression(100000 // d, 64), call("lstsq")),
    Job("`lstsq`: 64 x 100000", lambda d: wide(64, 100000 // d), call("lstsq"), ()),
    Job("`lstsq`: 20000 x 1000", lambda d: regression(20000 // d, 1000 // d), call("lstsq")),
    Job("`lstsq`: 1000 x 20000", lambda d: wide(1000 // d, 20000 // d), call("lstsq"), ()),
    Job(
        "`cholesky_qr`: 32768 x 256", lambda d: [features(32768 // d, 256)], call("qr"), tidy=basis,
    ),
    Job(
        "`cholesky_qr`: 8192 x 2048", lambda d: [features(8192 // d, 2048 // d)], call("qr"),
        tidy=basis,
    ),
    Job("`solve_spd`'s gradient: 4096", lambda d: covariance(4096 // d), call("solve_gradient")),
    Job("mixture's densities: 200000 x 39", lambda d: clusters(200000 // d), call("densities")),
    Job(
        "one factor of 1000, 1024 sides of 8 columns",
        lambda d: [np.linalg.cholesky(covariance(1000 // d)[0]), normal(1024 // d, 1000 // d, 8)],
        call("solve_triangular"),
    ),
]  # fmt: skip


class Prepared(Checked):
    wrong = 1e-3  # relative error; the Gaussian process's condition number is about 1e4

    def __init__(self, job: Job, shrink: int, reference: Toolkit) -> None:
        self.seeds = [np.asarray(x, np.float32) for x in job.data(shrink)]
        self.want = job.tidy(job.run(reference, *(x.astype(np.float64) for x in self.seeds)))

    def check(self, samples: list[NDArray[Any]], upper: bool) -> float:
        return float(np.linalg.norm(samples[0] - self.want) / np.linalg.norm(self.want))


def entry(job: Job, name: str, kit: Toolkit) -> Entry:
    settings = {TARGET: OTHER_TARGETS[name]} if name in OTHER_TARGETS else GIVEN
    contender = Contender(name, kit.library, {}, name not in job.peers, settings)
    call = kit.compile(partial(job.run, kit))
    return Entry(contender, lambda: Steps(lambda *data: data, call, lambda x: (job.tidy(x),)))


def as_table(run: Run) -> str:
    names, queued = contenders_of(run.rows, True) + contenders_of(run.rows, False), run.queue > 0
    lines = [["job", *(TITLES.get(name, name) for name in names), "speed-up"]]
    for row in run.rows:
        times = (milliseconds(row.timings.get(name), queued).replace("*", r"\*") for name in names)
        lines.append([row.case, *times, number(row.speedup("ours", queued), ".2f")])
    return table(lines)


def main(
    jobs: list[Job] = JOBS,
    toolkits: Mapping[str, Callable[[], Toolkit]] = TOOLKITS,
    reference: type[Toolkit] = Toolkit,
) -> int:
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    add = parser.add_argument
    add("--contenders", nargs="+", choices=toolkits, default=["ours"])
    add("--only", default="", metavar="TEXT", help="the jobs with this in their names")
    add("--shrink", type=int, default=1, help="divide the long axes by this, for a small machine")
    add("--queue", type=int, default=0, metavar="CALLS", help="time this many calls in flight")
    add("--json", type=Path, metavar="FILE", help="write the results")
    arguments = parser.parse_args()
    if arguments.queue < 0:
        parser.error("--queue cannot be negative")
    kits = {name: toolkits[name]() for name in arguments.contenders}
    ours = ("ours", *OTHER_TARGETS)
    versions = {"mlx" if name in ours else name: kit.library.version for name, kit in kits.items()}
    run = Run(versions=versions, queue=arguments.queue)
    for job in (job for job in jobs if arguments.only in job.name):
        print(job.name, file=sys.stderr, flush=True)
        entries = [entry(job, name, kit) for name, kit in kits.items() if name in ours + job.peers]
        problem = Prepared(job, arguments.shrink, reference(Library()))
        timings = measure(problem, entries, Rules(SECONDS, run.queue))
        run.rows.append(Row("jobs", job.name, timings))
        if arguments.json:
            run.save(arguments.json)
    print(markdown(run, as_table(run)))
    return run.has_failed


if __name__ == "__main__":
    sys.exit(main())
