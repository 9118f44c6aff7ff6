"""The folders `torchstore-user-UID*` that only this user can enter.

The name has a random end only if another user took the plain one first.
"""

import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def _name() -> str:
    return f"torchstore-user-{os.geteuid()}"


def within(parent: str) -> Iterator[Path]:
    for folder in sorted({Path(parent, _name()), *Path(parent).glob(f"{_name()}-*")}):
        try:
            status = folder.lstat()
        except FileNotFoundError:
            continue
        if status.st_uid == os.geteuid() and status.st_mode & ~stat.S_ISGID == stat.S_IFDIR | 0o700:
            yield folder


def first(parent: str) -> Path:
    """The first of them, which is made if there is none."""
    if not any(within(parent)):
        with suppress(FileExistsError):
            Path(parent, _name()).mkdir(0o700)
    return next(within(parent), None) or Path(tempfile.mkdtemp(prefix=f"{_name()}-", dir=parent))
