"""Addresses of the form host:port, and this host's own."""

import ipaddress
import os
import socket

from torchstore._errors import Unavailable


def host_of(address: str) -> str:
    return address.rpartition(":")[0].strip("[]")


def is_loopback(address: str) -> bool:
    try:
        return ipaddress.ip_address(host_of(address)).is_loopback
    except ValueError:
        return host_of(address) == "localhost"


def own(facing: str) -> str:
    """TORCHSTORE_HOST, or the address from which this host reaches that one. Nothing is sent."""
    if chosen := os.environ.get("TORCHSTORE_HOST", "").strip().strip("[]"):
        return chosen
    try:
        found = socket.getaddrinfo(facing, 9, type=socket.SOCK_DGRAM)
        family, *_, peer = min(found, key=lambda each: each[0] != socket.AF_INET)
        with socket.socket(family, socket.SOCK_DGRAM) as probe:
            probe.connect(peer)
            return str(probe.getsockname()[0])
    except OSError as error:
        raise Unavailable(f"there is no route to {facing} ({error})") from None
