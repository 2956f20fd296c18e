"""Evaluation within a memory budget that counts MLX's cache."""

import mlx.core as mx

from ._layout import Layout

# A call may take its share of the triangle and six panels. One step allocates at most three and a
# half of those, counting a GPU's scratch memory. The rest may wait in the cache.
SPARE_PANELS = 2.5


class Memory:
    def __init__(self) -> None:
        self._at_entry = mx.get_active_memory()
        self._allowance = float("inf")

    def plan(self, layout: Layout, dtype: mx.Dtype, stores_triangle: bool) -> None:
        triangle = layout.n**2 / (2 * layout.ranks) if stores_triangle else 0
        self._allowance = (triangle + SPARE_PANELS * layout.n * layout.width) * dtype.size
        self._trim()

    def settle(self, array: mx.array) -> mx.array:
        self.settle_all([array])
        return array

    def settle_all(self, arrays: list[mx.array]) -> None:
        """Evaluates `arrays`, and waits until MLX has let go of all that went into them.

        Until then MLX also holds `arrays`, and the next product could not take over a buffer.
        """
        # Unlike mx.eval, this refuses to run under mx.grad, whose result would be wrong.
        mx.async_eval(arrays)  # type: ignore[no-untyped-call]
        mx.eval(arrays)
        mx.synchronize()
        self._trim()

    def _trim(self) -> None:
        # MLX reuses a buffer only for one of the same size, and no two panels have the same size.
        if mx.get_active_memory() - self._at_entry + mx.get_cache_memory() > self._allowance:
            mx.clear_cache()
