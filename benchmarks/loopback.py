"""Ranks of MLX's ring on 127.0.0.1, which stay up and run one function after another.

mlx.launch exits with 0 when a rank fails. Here each rank answers for itself.
"""

import json
import multiprocessing
import os
import socket
import tempfile
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack
from dataclasses import dataclass
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any
from unittest import mock


@dataclass(frozen=True)
class Failure:
    """What a rank answers when the function raised. The kind is None if the process ended."""

    kind: str | None
    message: str
    trace: str = ""


def _serve(connection: Connection) -> None:
    while True:
        try:
            function, arguments = connection.recv()
        except EOFError:
            return
        try:
            connection.send(function(*arguments))
        except Exception as error:
            connection.send(Failure(type(error).__name__, str(error), traceback.format_exc()))


def free_addresses(count: int) -> list[str]:
    with ExitStack() as stack:
        held = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [f"127.0.0.1:{server.getsockname()[1]}" for server in held]


class Loopback:
    """`size` processes with one BLAS thread each. Close it, or use it in a `with` statement."""

    def __init__(self, size: int, seconds: float = 120) -> None:
        self.size, self._seconds = size, seconds
        self._folder = tempfile.TemporaryDirectory()
        hosts = Path(self._folder.name, "hosts.json")
        hosts.write_text(json.dumps([[address] for address in free_addresses(size)]))
        context = multiprocessing.get_context("spawn")
        self._processes, self._connections = [], []
        for rank in range(size):
            ring = {"MLX_RANK": str(rank), "MLX_HOSTFILE": str(hosts)} if size > 1 else {}
            threads = {"OPENBLAS_NUM_THREADS": "1", "VECLIB_MAXIMUM_THREADS": "1"}
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs,), daemon=True)
            with mock.patch.dict(os.environ, ring | threads):
                process.start()
            theirs.close()
            self._processes.append(process)
            self._connections.append(ours)

    def __enter__(self) -> "Loopback":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        for process, connection in zip(self._processes, self._connections, strict=True):
            process.kill()
            process.join()
            connection.close()
        self._folder.cleanup()

    def attempt(self, function: Callable[..., Any], *arguments: object) -> list[Any]:
        """Each rank's result or Failure. If one hangs, all are ended and this raises."""
        for connection in self._connections:
            connection.send((function, arguments))
        deadline = time.monotonic() + self._seconds
        answers = []
        for rank, connection in enumerate(self._connections):
            if not connection.poll(max(deadline - time.monotonic(), 0)):
                self.close()
                raise TimeoutError(f"rank {rank} did not answer in {self._seconds} s")
            try:
                answers.append(connection.recv())
            except (EOFError, ConnectionError):
                answers.append(Failure(None, "the process ended"))
        return answers

    def run(self, function: Callable[..., Any], *arguments: object) -> list[Any]:
        """Each rank's result. Raises if any rank failed."""
        answers = self.attempt(function, *arguments)
        for rank, answer in enumerate(answers):
            if isinstance(answer, Failure):
                raise RuntimeError(f"rank {rank} failed: {answer.trace or answer.message}")
        return answers
