"""Substitution with a distributed L. Right-hand sides and results are whole, on every rank.

A tile's owner solves for that tile's rows and tells the others, so all ranks get the same bits.
"""

import mlx.core as mx

from .. import linalg
from ._factor import Triangle
from ._products import subtract_product
from ._ranks import Ranks


def forward(l: Triangle, b: mx.array, ranks: Ranks) -> list[mx.array]:
    """L^-1 B, cut into the panels' rows."""
    rest, z = b[l.layout.mine()], []
    for index, panel in enumerate(l.layout.panels):
        top = ranks.gather_rows(rest[: panel.tile_rows], panel.width)
        if ranks.rank == panel.owner:
            top = linalg.solve_triangular(l.tiles[index], top)
        z.append(ranks.broadcast(top, panel.owner))
        rest = subtract_product(rest[panel.tile_rows :], l.below[index], z[-1])
    return z


def backward(l: Triangle, z: list[mx.array], ranks: Ranks) -> mx.array:
    """L^-T Z, from the result of `forward`."""
    x: list[mx.array] = []
    known = mx.zeros((0, z[0].shape[1]), l.dtype)  # this rank's rows of X, below the tile
    for index, panel in reversed(list(enumerate(l.layout.panels))):
        top = z[index] - ranks.sum(linalg.matmul(l.below[index].T, known))
        if ranks.rank == panel.owner:
            top = linalg.solve_triangular(l.tiles[index].T, top, upper=True)
        x.insert(0, ranks.broadcast(top, panel.owner))
        known = mx.concatenate([x[0][l.layout.mine()], known])
    return ranks.memory.settle(mx.concatenate(x))
