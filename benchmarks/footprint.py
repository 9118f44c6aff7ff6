"""The memory and the processor time that a process takes."""

import time
from pathlib import Path

import psutil

_SETTLE_SECONDS = 2
_IDLE_SECONDS = 5


def status_mebibytes(field: str, pid: int | str = "self") -> float:
    lines = Path(f"/proc/{pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) / 1024 for line in lines if line.startswith(field))


def idle_store() -> str:
    """Describes the private store of this process."""
    (store,) = (child for child in psutil.Process().children() if child.name() == "java")
    time.sleep(_SETTLE_SECONDS)
    share = store.cpu_percent(_IDLE_SECONDS)
    held = status_mebibytes("RssAnon", store.pid) + status_mebibytes("RssFile", store.pid)
    return f"Idle, the store held {held:.0f} MiB beyond its arenas and used {share:.1f}% of a core."
