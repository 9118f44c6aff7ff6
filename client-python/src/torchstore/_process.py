"""State that belongs to one process and must not leak into a forked child."""

import functools
import os
import secrets
import socket
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Generic, TypeVar

T = TypeVar("T")


class PerProcess(Generic[T]):
    """A value that a forked child makes afresh, locks and all."""

    def __init__(self, make: Callable[[], T]) -> None:
        self.value = make()
        # Collecting a parent's gRPC channel in the child would act on the parent's connection.
        inherited: list[T] = []

        def renew() -> None:
            inherited.append(self.value)
            self.value = make()

        os.register_at_fork(after_in_child=renew)


identity = PerProcess(lambda: secrets.randbits(64))


@functools.cache
def boot_id() -> str:
    """The same in all of a host's containers."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def described() -> str:
    """What a person could find this process by."""
    return f"pid {os.getpid()} on {socket.gethostname()}".encode(errors="replace").decode()


def when_collected(owner: object, action: Callable[[], object]) -> Callable[[], object]:
    """Runs the action once, in this process only: when the owner goes, or when called."""
    pid = os.getpid()
    finalizer = weakref.finalize(owner, lambda: os.getpid() == pid and action())
    finalizer.atexit = False
    return finalizer


def parent_and_start(pid: int) -> tuple[int, int]:
    """A live process's parent, and its start in clock ticks since boot. Else raises OSError."""
    # The main thread's, since QEMU makes up another start for a process that reads its own.
    fields = Path(f"/proc/{pid}/task/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    if fields[0] == b"Z":
        raise ProcessLookupError(pid)
    return int(fields[1]), int(fields[19])
