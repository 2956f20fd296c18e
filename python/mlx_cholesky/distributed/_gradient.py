"""The gradient of a Gaussian's log density in the parameters of its covariance K.

In K it is (alpha alpha^T - K^-1) / 2, with alpha = K^-1 y. As each panel of K^-1 appears, it is
fed in pieces to the VJP of the caller's kernel. Only K's lower triangle is read, so an entry below
the diagonal also counts for its image.
"""

from collections.abc import Callable

import mlx.core as mx

from ._blocks import checked, pieces
from ._factor import Triangle
from ._inverse import invert_panel
from ._progress import Progress
from ._ranks import Ranks

Kernel = Callable[[list[mx.array], slice, slice], mx.array]

# A VJP keeps all of the kernel's intermediates, and the whole triangle is in memory by now.
VJP_PARTS = 16


def gradient(
    kernel: Kernel, leaves: list[mx.array], t: Triangle, alpha: mx.array, ranks: Ranks
) -> list[mx.array]:
    """One array for each leaf. `t` holds L on entry, and K^-1 on return."""
    layout = t.layout
    totals = [mx.zeros(leaf.shape, _sum_type(leaf)) for leaf in leaves]

    def add(inverse: mx.array, rows: slice, cols: slice) -> None:
        weights = alpha[rows, None] * alpha[cols] - inverse
        if rows.start < cols.stop:
            above = rows.start - cols.start
            weights = (mx.tril(weights, above) + mx.tril(weights, above - 1)) / 2
        _, terms = mx.vjp(
            lambda *leaves: checked(kernel(list(leaves), rows, cols), rows, cols, t.dtype),
            leaves,
            [weights],
        )
        totals[:] = [total + term for total, term in zip(totals, terms, strict=True)]

    with Progress(f"gradient, n = {layout.n}", ranks.rank) as progress:
        for index, panel in reversed(list(enumerate(layout.panels))):
            invert_panel(t, index, ranks)
            shares = [(t.below[index], panel.rows_below)]
            if ranks.rank == panel.owner:
                shares.append((t.tiles[index], panel.cols))
            for inverse, all_rows in shares:
                for rows, place in pieces(all_rows, layout, VJP_PARTS):
                    add(inverse[place], rows, panel.cols)
                    ranks.memory.settle_all(totals)
            progress.show((1 - panel.cols.start / layout.n) ** 3)
    return [
        ranks.broadcast(ranks.sum(total).astype(leaf.dtype))
        for total, leaf in zip(totals, leaves, strict=True)
    ]


def _sum_type(leaf: mx.array) -> mx.Dtype:
    return mx.float64 if leaf.dtype == mx.float64 else mx.float32
