"""Seeded, well-conditioned banded matrices, and what their factors should give, in float64."""

from dataclasses import dataclass
from typing import Literal

import mlx.core as mx
import numpy as np
from numpy.typing import DTypeLike

from .. import banded
from .inputs import Batch, Matrices, gaussian, only_triangle, positive_definite, t

METHODS = ("solve", "logdet", "diagonal", "below", "lstsq")


@dataclass(frozen=True)
class Series:
    """`count` steps: of blocks of `step`, of `width` bands, or of `height` x `width` rows."""

    form: Literal["blocks", "bands", "upper bands", "rows"]
    count: int
    step: int = 1
    width: int = 1
    height: int = 1
    batch: Batch = ()

    def __str__(self) -> str:
        shape = {"blocks": f"{self.step}", "rows": f"{self.height}x{self.width}/{self.step}"}
        return f"{self.count} {self.form} {shape.get(self.form, self.width)}"

    @property
    def methods(self) -> tuple[str, ...]:
        return METHODS if self.form == "rows" else METHODS[:-1]

    def inputs(self, dtype: DTypeLike = np.float32) -> list[Matrices]:
        count, m, width = self.count, self.step, self.width
        if self.form == "blocks":
            below = gaussian(*self.batch, count - 1, m, m) / (4 * m**0.5)
            arrays = [positive_definite(m, (*self.batch, count)) + np.eye(m), below]
        elif self.form == "rows":
            arrays = [gaussian(*self.batch, count, self.height, width) / width**0.5]
            arrays[0][..., :m, :m] += 4 * np.eye(m)
        else:
            arrays = [gaussian(*self.batch, width, count) / (2 * width**0.5)]
            arrays[0][..., 0 if self.form == "bands" else -1, :] += 4
        return [x.astype(dtype) for x in arrays]

    def right_hand_side(self, method: str, columns: int = 3) -> Matrices:
        return gaussian(self.count * (self.height if method == "lstsq" else self.step), columns)

    def places(self) -> tuple[Matrices, Matrices]:
        """The row and the column of each entry of the bands, or of the rows."""
        if self.form == "rows":
            steps, rows, across = np.indices((self.count, self.height, self.width))
            return steps * self.height + rows, steps * self.step + across
        band, along = np.indices((self.width, self.count))
        return along, along + band - (self.form == "upper bands") * (self.width - 1)

    def poisoned(self, inputs: list[Matrices]) -> list[Matrices]:
        """With NaN wherever they must not be read."""
        if self.form == "blocks":
            return [only_triangle(inputs[0], upper=False), inputs[1]]
        columns = self.places()[1]
        return [np.where((columns >= 0) & (columns < self.count * self.step), inputs[0], np.nan)]

    def dense(self, *inputs: Matrices) -> Matrices:
        """A, or for rows M. Blocks on the diagonal are made symmetric, as derivatives take them."""
        count, m, n = self.count, self.step, self.count * self.step
        if self.form == "blocks":
            batch = np.broadcast_shapes(*(x.shape[:-3] for x in inputs))
            a = np.zeros((*batch, count, m, count, m))
            for i in range(count):
                a[..., i, :, i, :] = inputs[0][..., i, :, :] / 2
            for i in range(count - 1):
                a[..., i + 1, :, i, :] = inputs[1][..., i, :, :]
            a = a.reshape(*batch, n, n)
            return np.asarray(a + t(a))
        rows, columns = self.places()
        inside = (columns >= 0) & (columns < n)
        a = np.zeros((*inputs[0].shape[: -rows.ndim], count * self.height, n))
        a[..., rows[inside], columns[inside]] = inputs[0][..., inside]
        return a if self.form == "rows" else a + t(a) - a * np.eye(n)

    def factor(self, *arrays: mx.array) -> banded.Factor:
        if self.form == "blocks":
            return banded.cholesky_blocks(*arrays)
        if self.form == "rows":
            return banded.qr(arrays[0], self.step)
        return banded.cholesky(arrays[0], upper=self.form == "upper bands")

    def result(self, method: str, b: mx.array, *arrays: mx.array) -> mx.array:
        factor = self.factor(*arrays)
        if method in ("diagonal", "below"):
            return factor.inverse_blocks()[method == "below"]
        return factor.logdet() if method == "logdet" else getattr(factor, method)(b)

    def reference(self, method: str, b: Matrices, *inputs: Matrices) -> Matrices:
        given = self.dense(*(x.astype(np.float64) for x in inputs))
        a = t(given) @ given if self.form == "rows" else given
        if method == "logdet":
            return np.asarray(np.linalg.slogdet(a)[1])
        if method in ("solve", "lstsq"):
            return np.linalg.solve(a, t(given) @ b if method == "lstsq" else b)
        blocks = np.linalg.inv(a).reshape(*a.shape[:-2], *(self.count, self.step) * 2)
        return np.moveaxis(blocks.diagonal(-(method == "below"), -4, -2), -1, -3)
