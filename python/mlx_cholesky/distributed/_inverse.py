"""From L to the lower triangle of Z = A^-1, in place and last panel first.

For a panel with tile rows 1 and rows 2 below them, Z22 is already there:

    W = L21 L11^-1,    Z21 = -Z22 W,    Z11 = (L11 L11^T)^-1 - W^T Z21
"""

import mlx.core as mx

from .. import linalg
from ._factor import Triangle
from ._products import add_product
from ._ranks import Ranks


def invert_panel(t: Triangle, index: int, ranks: Ranks) -> None:
    """Turns this panel of `t` from L's into Z's. The later panels are Z's already."""
    layout, panel, settle = t.layout, t.layout.panels[index], ranks.memory.settle
    tile = mx.zeros((panel.width, panel.width), t.dtype)
    if panel.cols.stop < layout.n:
        minus_w = _minus_w(t, index, ranks)
        t.below[index] = _trailing_product(t, index, minus_w, ranks)
        tile = ranks.sum(linalg.matmul(minus_w[layout.mine()].T, t.below[index]))
        settle(tile)
    if ranks.rank == panel.owner:
        t.tiles[index] = settle(linalg.cholesky_inv(t.tiles[index]))
        t.tiles[index] = settle(t.tiles[index] + (tile + tile.T) / 2)


def _minus_w(t: Triangle, index: int, ranks: Ranks) -> mx.array:
    """All of -W. It uses up L21."""
    panel = t.layout.panels[index]
    tile = ranks.broadcast(t.tile(index), panel.owner)
    mine = linalg.solve_triangular(-tile.T, t.below[index].T, upper=True).T
    t.below[index] = mx.zeros((0, panel.width), t.dtype)
    return ranks.gather_rows(ranks.memory.settle(mine), t.layout.n - panel.cols.stop)


def _trailing_product(z: Triangle, index: int, w: mx.array, ranks: Ranks) -> mx.array:
    """This rank's rows of Z22 W. Each stored entry below the tiles stands for two of Z22."""
    layout, settle = z.layout, ranks.memory.settle
    rest = _upper_product(z, index, w, ranks)
    done = []
    for later, panel in enumerate(layout.panels[index + 1 :], index + 1):
        top = (later - index - 1) * layout.width
        # A copy, as a view would keep all of `rest` alive.
        done.append(settle(mx.array(rest[: panel.tile_rows])))
        rest = add_product(rest[panel.tile_rows :], z.below[later], w[top : top + panel.width])
        settle(rest)
    return settle(mx.concatenate(done))


def _upper_product(z: Triangle, index: int, w: mx.array, ranks: Ranks) -> mx.array:
    """The part of that product which comes from the tiles and from above them."""
    layout, settle = z.layout, ranks.memory.settle
    parts = []
    for later, panel in enumerate(layout.panels[index + 1 :], index + 1):
        top = (later - index - 1) * layout.width
        part = linalg.matmul(z.below[later].T, w[layout.mine(top + layout.width)])
        if ranks.rank == panel.owner:
            part = add_product(part, z.tiles[later], w[top : top + panel.width])
        parts.append(settle(part))
    total = settle(mx.concatenate(parts))
    parts.clear()
    total = ranks.sum(total)
    return settle(mx.contiguous(total[layout.mine()]))
