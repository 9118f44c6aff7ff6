"""Which of this host's devices UCX is to use."""

import ipaddress
import os
import socket
from collections.abc import Sequence
from pathlib import Path

from torchstore import _native
from torchstore._errors import TransportUnavailable

_RDMA_TRANSPORTS = ("all", "ib", "rc", "dc", "ud", "srd")
_interface_with = _native.function("ts_interface_with", 1)


def rdma_ports(root: Path = Path("/")) -> list[str]:
    """The fastest active ports, such as "mlx5_0:1", that this process may open and UCX may use.

    They have one link layer, the commonest. Other ports are for storage or management.
    """
    transports = os.environ.get("UCX_TLS", "all")
    if transports.startswith("^"):
        if {"ib", "rc"} & set(transports[1:].split(",")):
            return []
    elif not any(each.startswith(_RDMA_TRANSPORTS) for each in transports.split(",")):
        return []
    allowed = os.environ.get("UCX_NET_DEVICES", "all")
    listed = allowed.removeprefix("^").split(",")
    alike: dict[tuple[float, str], list[str]] = {}
    # A container sees the host's devices in sysfs, whether or not it was given them.
    for verbs in root.glob("sys/class/infiniband_verbs/uverbs*"):
        if os.access(root / "dev/infiniband" / verbs.name, os.R_OK | os.W_OK):
            device = _text(verbs / "ibdev")
            for port in root.glob(f"sys/class/infiniband/{device}/ports/*"):
                name = f"{device}:{port.name}"
                is_allowed = allowed == "all" or (name in listed) != allowed.startswith("^")
                if is_allowed and _text(port / "state").endswith(" ACTIVE"):
                    gigabits = float("0" + _text(port / "rate").partition(" ")[0])
                    alike.setdefault((gigabits, _text(port / "link_layer")), []).append(name)
    best = max(sorted(alike), key=lambda kind: (kind[0], len(alike[kind])), default=None)
    return sorted(alike[best]) if best else []


def nearest(ports: Sequence[str], gpu: str, root: Path = Path("/")) -> str:
    """The port that shares the most PCI bridges with the GPU at a bus address, else its NUMA node.

    GPUs that have several as near take one each in turn.
    """
    place = (root / "sys/bus/pci/devices" / gpu).resolve()

    def closeness(port: str) -> tuple[int, bool]:
        card = (root / "sys/class/infiniband" / port.split(":")[0] / "device").resolve()
        shared = len(Path(os.path.commonpath([place, card])).parts)
        return shared, _text(card / "numa_node") == _text(place / "numa_node")

    best = max(map(closeness, ports))
    tied = [port for port in ports if closeness(port) == best]
    earlier = sum(each.name < gpu for each in root.glob("sys/bus/pci/drivers/nvidia/*:*"))
    return tied[earlier % len(tied)]


def has_gpudirect(root: Path = Path("/")) -> bool:
    """Whether the kernel lets a NIC reach GPU memory: by a peer module, or by dma-buf."""
    return any(
        (root / "sys/module" / module).exists() for module in ("nvidia_peermem", "nv_peer_mem")
    ) or "Open Kernel Module" in _text(root / "proc/driver/nvidia/version")


def _text(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:
        return ""


def interface_toward(host: str) -> str:
    """The network interface that has the address from which this process reaches a host."""
    try:
        family, kind, _, _, target = socket.getaddrinfo(host, 9, type=socket.SOCK_DGRAM)[0]
        with socket.socket(family, kind) as probe:
            probe.connect(target)  # It only looks the route up.
            own = ipaddress.ip_address(probe.getsockname()[0].partition("%")[0])
    except OSError as error:
        raise TransportUnavailable(f"there is no route to {host} ({error})") from None
    if own.is_loopback:
        return "lo"
    if (index := _interface_with(str(own).encode())) < 0:
        raise TransportUnavailable(f"{own} is the address of no interface: set UCX_NET_DEVICES")
    return socket.if_indextoname(index)
