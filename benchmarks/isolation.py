"""Keeps Ray and ucx_perftest, which look for or listen on outside addresses, off the network."""

import fcntl
import os
import shutil
import socket
import struct
import subprocess
import sys

_SIOCSIFFLAGS = 0x8914
_IFF_UP = 1


def enter_private_network() -> bool:
    """Runs this program again where there is only loopback. Returns False if it cannot."""
    if "BENCHMARK_ISOLATED" in os.environ:
        with socket.socket() as any_socket:
            fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sH22x", b"lo", _IFF_UP))
        return True
    unshare = ["unshare", "--net", *(["--map-root-user"] if os.getuid() else [])]
    if (
        not shutil.which("unshare")
        or subprocess.run([*unshare, "true"], capture_output=True).returncode
    ):
        return False
    return os.execvpe(
        "unshare", [*unshare, sys.executable, *sys.argv], {**os.environ, "BENCHMARK_ISOLATED": "1"}
    )
