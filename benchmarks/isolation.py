"""Namespaces for a trial. The peers and ucx_perftest look for or listen on outside addresses."""

import fcntl
import functools
import os
import shutil
import socket
import struct
import subprocess

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


@functools.cache
def prefix() -> list[str]:
    """Gives a command only loopback, and ends all that it starts. Empty if this user cannot."""
    unshare = ["unshare", "--net", "--pid", "--kill-child", "--mount-proc"]
    unshare += ["--map-root-user"] if os.getuid() else []
    works = (
        shutil.which("unshare")
        and not subprocess.run([*unshare, "true"], capture_output=True).returncode
    )
    return unshare if works else []


def raise_loopback() -> None:
    """For the command itself, which is the first process of its namespace."""
    if os.getpid() == 1:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
