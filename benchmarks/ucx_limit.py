"""What UCX's own benchmark gets from another process on this host."""

import os
import socket
import subprocess
import time
from pathlib import Path

import psutil

_MESSAGE_BYTES = 4 << 20
_SECONDS = 300


def _environment() -> dict[str, str]:
    """The transports and devices that the client takes for a store on loopback."""
    found = Path("/sys/class/infiniband").glob("*/ports/*")
    ports = ",".join(f"{port.parents[1].name}:{port.name}" for port in found)
    chosen = {"UCX_TLS": "^sm,self,cuda" if ports else "tcp", "UCX_NET_DEVICES": ports or "lo"}
    return chosen | dict(os.environ)


def perftest_bytes_per_second(nbytes: int = 1 << 30) -> float:
    """Gets so many bytes in large messages with `ucx_perftest`, from Debian's ucx-utils.

    Its server listens on every address until its client comes, and cannot be told otherwise.
    """
    with socket.create_server(("127.0.0.1", 0)) as free:
        command = ["ucx_perftest", "-p", str(free.getsockname()[1])]
    count = max(1, nbytes // _MESSAGE_BYTES)
    test = ["-t", "ucp_get", "-s", str(_MESSAGE_BYTES), "-n", str(count), "-w", "16", "-f", "-v"]
    with psutil.Popen(command, env=_environment(), stdout=subprocess.DEVNULL) as server:
        try:
            deadline = time.monotonic() + _SECONDS
            while not server.net_connections():
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError("the server of ucx_perftest did not start")
                time.sleep(0.01)
            table = subprocess.check_output(
                [*command, "127.0.0.1", *test], env=_environment(), text=True, timeout=_SECONDS
            )
        finally:
            if server.poll() is None:
                server.kill()
    return float(table.splitlines()[-1].split(",")[5]) * (1 << 20)
