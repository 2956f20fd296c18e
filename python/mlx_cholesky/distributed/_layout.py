"""Which rank holds what.

The lower triangle is cut into column panels. A panel is a square tile on the diagonal, and the
rows below it. Row i lives on rank i mod P, so every rank has an even share of every panel. The
tiles are dealt out whole, in turn.
"""

from dataclasses import dataclass

import mlx.core as mx

# Narrower panels leave products waiting for memory, and wider ones gain nothing.
NARROWEST, WIDEST = 256, 4096


def default_width(n: int, ranks: int) -> int:
    """Narrower on more ranks, which have less of the triangle beside their panels.

    Several ranks need the same width, whatever their hardware. A GPU on its own takes wider
    panels: it loses more by waiting between steps than by computing the tiles' upper halves.
    """
    panels = 8 if ranks == 1 and mx.default_device().type == mx.gpu else 8 * (ranks + 1)
    # MPI counts the entries of a gathered panel in 32 bits.
    width = min(n / panels, WIDEST, 2**30 / max(n, 1))
    return max(round(width / 128) * 128, NARROWEST)


def length(rows: slice) -> int:
    return len(range(rows.start, rows.stop, rows.step or 1))


@dataclass(frozen=True)
class Panel:
    cols: slice
    owner: int  # the rank that keeps the tile
    rows: slice  # this rank's rows, in the tile and below it
    rows_below: slice

    @property
    def width(self) -> int:
        return length(self.cols)

    @property
    def tile_rows(self) -> int:
        """How many of this rank's rows cross the tile."""
        return length(self.rows) - length(self.rows_below)


class Layout:
    def __init__(self, n: int, width: int | None, rank: int, ranks: int) -> None:
        self.n, self.rank, self.ranks = n, rank, ranks
        # A multiple of P, so that every panel starts on a row of rank 0.
        self.width = -(-(width or default_width(n, ranks)) // ranks) * ranks
        self.panels = [
            Panel(
                cols=slice(left, min(left + self.width, n)),
                owner=index % ranks,
                rows=slice(left + rank, n, ranks),
                rows_below=slice(left + self.width + rank, n, ranks),
            )
            for index, left in enumerate(range(0, n, self.width))
        ]

    def mine(self, start: int = 0) -> slice:
        """This rank's rows from `start` on, which is the first row of a panel."""
        return slice(start + self.rank, None, self.ranks)
