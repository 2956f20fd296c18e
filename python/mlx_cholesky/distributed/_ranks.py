"""Collectives that keep the ranks in step, even when one of them raises.

MLX matches collectives by their order alone. So before each one, the ranks check in: they gather a
short note from everyone. A rank that has raised checks in with its error instead, and all the
others raise too. That leaves no collective half done, and the next call starts clean.
"""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import mlx.core as mx
import numpy as np
from numpy.typing import NDArray

from ._memory import Memory

NOTE_BYTES = 512

# An error is raised on the other ranks as the first of these that it is an instance of, so that
# all ranks take the same `except` clause. Any other becomes a RuntimeError.
SHARED_ERRORS = (RuntimeError, ValueError, TypeError, KeyError, IndexError, OSError, MemoryError)


class Ranks:
    """The group, for the length of one call."""

    # After a collective has failed, MLX's next one would wait for ever.
    _is_cut_off = False

    def __init__(self, group: mx.distributed.Group | None) -> None:
        self.group = mx.distributed.init() if group is None else group
        self.rank, self.size = self.group.rank(), self.group.size()
        self.memory = Memory()
        self._all_raise = False

    @contextmanager
    def together(self) -> Iterator[None]:
        """Either every rank finishes the body, or every rank raises."""
        if self.size > 1 and Ranks._is_cut_off:
            raise RuntimeError("[distributed] An earlier call lost a rank. Restart all the ranks.")
        try:
            yield
            self.agree("the end of a call")
        except BaseException as error:
            if self.size > 1 and not (self._all_raise or Ranks._is_cut_off):
                kinds = (i for i, kind in enumerate(SHARED_ERRORS) if isinstance(error, kind))
                self._check_in(1 + next(kinds, 0), f"{type(error).__name__}: {error}")
            raise

    def agree(self, step: str) -> None:
        """Raises on every rank, unless all of them have come to this same step."""
        if self.size == 1:
            return
        notes = self._check_in(0, step)
        self._all_raise = True
        for rank, (kind, text) in enumerate(notes):
            if kind:
                raise SHARED_ERRORS[kind - 1](f"[distributed] Rank {rank} raised {text}")
        for rank, (_, text) in enumerate(notes):
            if text != notes[0][1]:
                raise ValueError(
                    "[distributed] Every rank must make the same call, but rank 0 is at "
                    f"{notes[0][1]} and rank {rank} is at {text}."
                )
        self._all_raise = False

    def gather_rows(self, mine: mx.array, count: int) -> mx.array:
        """The matrix of `count` rows, whose row i is on rank i mod P."""
        if self.size == 1:
            return mine
        height, columns = -(-count // self.size), mine.shape[1]
        if len(mine) < height:
            mine = mx.concatenate([mine, mx.zeros((1, columns), mine.dtype)])
        shares = self._exchange(mx.distributed.all_gather, _words(mine)).view(mine.dtype)
        rows = shares.reshape(self.size, height, columns).swapaxes(0, 1)
        return self.memory.settle(rows.reshape(height * self.size, columns)[:count])

    def sum(self, part: mx.array) -> mx.array:
        """The sum over the ranks. Its last bits may differ from one rank to the next."""
        if self.size == 1 or part.size == 0:
            return part
        return self._exchange(mx.distributed.all_sum, part)

    def broadcast(self, array: mx.array, root: int = 0) -> mx.array:
        """The root's array, bit for bit. Only the shape and the type of the others are used."""
        if self.size == 1 or array.size == 0:
            return self.memory.start(array)
        # MLX has no broadcast. A sum of integers, all but one of them zero, is exact.
        words = _words(array if self.rank == root else mx.zeros(array.shape, array.dtype))
        words = self._exchange(mx.distributed.all_sum, words)
        if array.itemsize < 4:
            words = words.astype(mx.int8 if array.itemsize == 1 else mx.int16)
        return self.memory.settle(words.view(array.dtype).reshape(array.shape))

    def common(self, array: mx.array, name: str, *, was_about_one: bool = False) -> mx.array:
        """Rank 0's array. Raises on every rank if another's differs by more than rounding.

        That is half of the digits of the largest entry. A parameter that an optimizer has taken
        near zero still carries the roundings of the larger values that it had before.
        """
        first = self.broadcast(array)
        if self.rank > 0:
            mine, theirs = _as_float64(array), _as_float64(first)
            epsilon = float(mx.finfo(array.dtype).eps)
            size = np.abs(theirs).max(initial=0, where=np.isfinite(theirs))
            allowed = epsilon**0.5 * size + 32 * epsilon * was_about_one
            if not np.allclose(mine, theirs, rtol=0, atol=allowed, equal_nan=True):
                raise ValueError(
                    f"[distributed] Every rank must hold the same data, but {name} differs "
                    f"between ranks 0 and {self.rank}. Seed random numbers alike on all ranks."
                )
        return first

    def _exchange(self, collective: Callable[..., mx.array], array: mx.array) -> mx.array:
        # Evaluated first: it may raise, and Metal waits only a few seconds for another stream.
        array = self.memory.settle(mx.contiguous(array))
        self.agree(f"an exchange of {array.shape} entries")
        return self._run(collective, array)

    def _check_in(self, kind: int, text: str) -> list[tuple[int, str]]:
        """Every rank's note: 0 or the kind of its error, and a text."""
        data = text.encode(errors="replace")
        if len(data) >= NOTE_BYTES:
            digest = f"... (digest {hashlib.sha256(data).hexdigest()[:16]})".encode()
            data = data[: NOTE_BYTES - 1 - len(digest)] + digest
        note = np.frombuffer((bytes([kind]) + data).ljust(NOTE_BYTES, b"\0"), np.int32)
        notes = np.array(self._run(mx.distributed.all_gather, mx.array(note)))
        rows = [row.tobytes() for row in notes.reshape(self.size, -1)]
        return [(row[0], row[1:].rstrip(b"\0").decode(errors="replace")) for row in rows]

    def _run(self, collective: Callable[..., mx.array], array: mx.array) -> mx.array:
        try:
            result = collective(array, group=self.group)
            mx.eval(result)
        except BaseException as error:
            Ranks._is_cut_off = True
            if not isinstance(error, Exception):
                raise
            raise RuntimeError(
                f"[distributed] Rank {self.rank} lost contact with another rank: {error}"
            ) from error
        return result


def _as_float64(array: mx.array) -> NDArray[np.float64]:
    wide = array.astype(mx.float64, stream=mx.cpu)
    mx.eval(wide)  # an exception cannot pass through NumPy's conversion
    return np.asarray(wide)


def _words(array: mx.array) -> mx.array:
    """The same bits as int32, which every backend carries."""
    array = array if array.ndim else array[None]
    if array.itemsize < 4:
        return array.view(mx.int8 if array.itemsize == 1 else mx.int16).astype(mx.int32)
    return array.view(mx.int32)
