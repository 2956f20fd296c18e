"""Inline the quoted includes of Metal files, since Metal's run-time compiler has no include path.

MLX decodes a source as ASCII, so Apple's copyright sign is respelt. Angle includes name Metal's own
library and stay.
"""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

QUOTED_INCLUDE = re.compile(r'\s*#\s*include\s*"([^"]+)"')
PRAGMA_ONCE = re.compile(r"\s*#\s*pragma\s+once\b")


class FlattenError(Exception):
    """The sources do not make one self-contained ASCII string."""


def flatten(files: Sequence[Path], search: Sequence[Path]) -> list[str]:
    """Return the files as one text, in pieces that end at each include and with each file.

    An include is sought beside its file, and then in `search`.
    """
    included_once: set[Path] = set()

    def expand(path: Path, parents: Sequence[Path]) -> Iterator[str]:
        if path in included_once:
            return
        if path in parents:
            raise FlattenError(f"{path} includes itself and has no #pragma once")
        text = path.read_text(encoding="utf-8").replace("\N{COPYRIGHT SIGN}", "(c)")
        piece = ""
        for number, line in enumerate(text.splitlines(), start=1):
            if not line.isascii():
                raise FlattenError(f"{path}:{number}: Metal source must be ASCII")
            if PRAGMA_ONCE.match(line):
                included_once.add(path)
            elif include := QUOTED_INCLUDE.match(line):
                candidates = (folder / include[1] for folder in (path.parent, *search))
                found = next((file for file in candidates if file.is_file()), None)
                if found is None:
                    raise FlattenError(f'{path}:{number}: cannot find "{include[1]}"')
                yield piece
                piece = ""
                yield from expand(found.resolve(), (*parents, path))
            else:
                piece += line + "\n"
        yield piece

    return [piece for file in files for piece in expand(file.resolve(), ()) if piece]
