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

    def start(self, array: mx.array) -> mx.array:
        """Starts to evaluate `array`, and waits for it only if memory is short."""
        self._start([array])
        if self._is_short():
            self._finish([array])
        return array

    def settle(self, array: mx.array) -> mx.array:
        self.settle_all([array])
        return array

    def settle_all(self, arrays: list[mx.array]) -> None:
        """Evaluates `arrays`, and waits until MLX has let go of all that went into them.

        Until then MLX also holds `arrays`, and the next product could not take over a buffer.
        """
        self._start(arrays)
        self._finish(arrays)

    def _start(self, arrays: list[mx.array]) -> None:
        # Unlike mx.eval, this refuses to run under mx.grad, whose result would be wrong.
        mx.async_eval(arrays)  # type: ignore[no-untyped-call]
        self._trim()  # while the device is busy

    def _finish(self, arrays: list[mx.array]) -> None:
        mx.eval(arrays)
        mx.synchronize()
        self._trim()

    def _trim(self) -> None:
        # MLX reuses a buffer only for one of the same size, and no two panels have the same size.
        if self._is_short():
            mx.clear_cache()

    def _is_short(self) -> bool:
        return mx.get_active_memory() - self._at_entry + mx.get_cache_memory() > self._allowance
