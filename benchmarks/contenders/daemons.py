"""A peer's own servers. A trial has a network to itself, so they take fixed ports."""

import contextlib
import socket
import subprocess
import time
from collections.abc import Iterator

_START_SECONDS = 60


@contextlib.contextmanager
def serving(port: int, *command: object) -> Iterator[None]:
    with subprocess.Popen(list(map(str, command))) as process:
        try:
            deadline = time.monotonic() + _START_SECONDS
            while not _listens(port):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start")
                time.sleep(0.1)
            yield
        finally:
            process.kill()


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
