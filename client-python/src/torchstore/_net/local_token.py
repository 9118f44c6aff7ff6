"""Finds the token that one of this user's services made for itself, having been given none.

LocalToken.java describes the files.
"""

import hashlib
import math
import os
import re
import time
from contextlib import suppress

from torchstore._net import user_folders
from torchstore._process import parent_and_start


def _find(address: str) -> tuple[str, str]:
    """The token and its maker's folder in /proc, or nothing unless that is running."""
    place = hashlib.sha256(address.encode()).hexdigest() if "/" in address else address.lower()
    for folder in user_folders.within("/tmp"):
        with suppress(OSError, ValueError):
            network = os.stat("/proc/self/ns/net").st_ino
            token = (folder / f"{network}-{place}.token").read_text().strip()
            pid, start, _ = token.split("-")
            if parent_and_start(int(pid))[1] == int(start):
                return token, f"/proc/{pid}"
    return "", ""


class LocalToken:
    def __init__(self, named: str) -> None:
        """Takes host:port, or the path of a socket."""
        self.address = named
        """Where to connect. "localhost" has two addresses, of which another user may hold one."""
        if this_host := re.fullmatch(r"(?:localhost|0\.0\.0\.0)(:\d+)", named, re.IGNORECASE):
            both = [host + this_host[1] for host in ("127.0.0.1", "[::1]")]
            self.address = next((each for each in both if _find(each)[0]), both[0])
        self._found = _find(self.address)
        self._changed_at = -math.inf

    def token(self) -> str:
        token, maker = self._found
        return token if token and os.access(maker, os.F_OK) else ""

    def has_changed(self, since: float) -> bool:
        """Looks again, for a service that may have restarted."""
        if (found := _find(self.address)) != self._found:
            self._changed_at, self._found = math.inf, found
            self._changed_at = time.monotonic()
        return self._changed_at >= since
