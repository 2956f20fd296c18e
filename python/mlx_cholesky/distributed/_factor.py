"""The factorization: left-looking, one panel at a time.

For a panel with tile rows 1 and rows 2 below them, and the columns 0 to its left:

    [S11; S21] = [A11; A21] - [L10; L20] L10^T    each rank its own rows, with L10 gathered
    L11 = cholesky(S11)                           the tile's owner alone, who tells the others
    L21 = S21 L11^-T                              each rank its own rows

Every entry of L is computed on one rank only. So ranks that round differently still hold parts of
one and the same factor.
"""

import math
from dataclasses import dataclass, field

import mlx.core as mx

from .. import linalg
from ._blocks import Block, checked, compare_samples, matrix_type, pieces
from ._layout import Layout, Panel
from ._products import subtract_product
from ._progress import Progress
from ._ranks import Ranks

# A block is a quarter of a full panel, which leaves room for 16 intermediates of its size.
BLOCK_PARTS = 4


@dataclass
class Triangle:
    """One rank's share of a lower triangle, by panel."""

    layout: Layout
    dtype: mx.Dtype
    tiles: dict[int, mx.array] = field(default_factory=dict)  # those that this rank owns
    below: list[mx.array] = field(default_factory=list)

    def tile(self, index: int) -> mx.array:
        """The tile on its owner, and a placeholder of its shape on the other ranks."""
        width = self.layout.panels[index].width
        return self.tiles[index] if index in self.tiles else mx.zeros((width, width), self.dtype)


def factorize(block: Block, layout: Layout, ranks: Ranks) -> tuple[Triangle, int, float]:
    """L, info and log det A. After a failed pivot, L is empty."""
    dtype = matrix_type(block, layout.n, ranks)
    compare_samples(block, layout.n, dtype, ranks)
    ranks.memory.plan(layout, dtype, stores_triangle=True)
    l = Triangle(layout, dtype)
    logs = []
    with Progress(f"factoring n = {layout.n}", ranks.rank) as progress:
        for panel in layout.panels:
            corner, log = _add_panel(l, block, panel, ranks)
            if corner < 0:
                return Triangle(layout, dtype), panel.cols.start - int(corner), math.nan
            logs.append(log)
            done = panel.cols.stop / layout.n
            progress.show(done**2 * (3 - 2 * done))
    return l, 0, float(ranks.broadcast(mx.array(2 * math.fsum(logs), dtype)))


def _add_panel(l: Triangle, block: Block, panel: Panel, ranks: Ranks) -> tuple[float, float]:
    """Returns L11's first entry, or -info if it failed, and log det L11."""
    s = _schur_complement(l, block, panel, ranks)
    tile = ranks.gather_rows(s[: panel.tile_rows], panel.width)
    if ranks.rank == panel.owner:
        tile, info = linalg.cholesky_ex(tile)
        tile = mx.where(info > 0, -info.astype(l.dtype), tile)
    tile = ranks.broadcast(tile, panel.owner)
    if ranks.rank == panel.owner:
        l.tiles[len(l.below)] = tile
    below = linalg.solve_triangular(tile, s[panel.tile_rows :].T).T
    # New arrays: on CUDA, reading a view from the host would move the whole tile out of the GPU.
    corner, log = tile[0, 0] + 0, mx.log(tile.reshape(-1)[:: panel.width + 1]).sum()
    ranks.memory.settle_all([below, corner, log])
    l.below.append(below)
    return float(corner), float(log)


def _schur_complement(l: Triangle, block: Block, panel: Panel, ranks: Ranks) -> mx.array:
    s = _read(block, panel, l, ranks)
    # This rank's rows of each earlier panel, from this panel's first row down.
    lefts = [below[len(below) - len(s) :] for below in l.below]
    # Waiting leaves a GPU idle. But each product that is queued holds scratch memory of about its
    # operands' size, so only two panels' worth go together.
    together = max(2 * l.layout.n // (len(s) + panel.width), 1)
    for index, top in enumerate(_tile_rows(lefts, panel, ranks)):
        if index and index % together == 0:
            ranks.memory.settle(s)
        s = subtract_product(s, lefts[index], top.T)
    return ranks.memory.start(s)


def _read(block: Block, panel: Panel, l: Triangle, ranks: Ranks) -> mx.array:
    parts = [
        ranks.memory.start(checked(block(rows, panel.cols), rows, panel.cols, l.dtype))
        for rows, _ in pieces(panel.rows, l.layout, BLOCK_PARTS)
    ]
    return mx.concatenate(parts) if parts else mx.zeros((0, panel.width), l.dtype)


def _tile_rows(lefts: list[mx.array], panel: Panel, ranks: Ranks) -> list[mx.array]:
    """L10, from all ranks, cut into the earlier panels."""
    tops = [left[: panel.tile_rows] for left in lefts]
    if ranks.size == 1 or not tops:
        return tops
    return list(mx.split(ranks.gather_rows(mx.concatenate(tops, 1), panel.width), len(tops), 1))
