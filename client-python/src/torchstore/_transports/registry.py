"""The one list of the transports. Puts, gets, offers and groups all go by it."""

from torchstore import _stats
from torchstore._transports.base import Transport
from torchstore._transports.cuda_ipc.client import CudaIpc
from torchstore._transports.grpc.client import Grpc
from torchstore._transports.shm.client import Shm
from torchstore._transports.tcp.client import Tcp
from torchstore._transports.ucx.client import Ucx
from torchstore._transports.ucx.worker import has_rdma

__all__ = ["has_rdma"]

TCP, GRPC = Tcp(), Grpc()
"""Every holder has the first, and every volume both."""
TRANSPORTS: tuple[Transport, ...] = (CudaIpc(), Shm(), Ucx(), TCP, GRPC)
"""Fastest first."""
OF_PYTORCH = ("nccl", "gloo")
"""What only a group's sends can use."""

BY_NAME = {each.name: each for each in TRANSPORTS}
_stats.names += (*BY_NAME, "staging", *OF_PYTORCH)


def spelt(name: str) -> str:
    return name.strip().lower().replace("_", "-")


def mapping(on_gpu: bool) -> Transport:
    """The best one that maps such memory."""
    return next(each for each in TRANSPORTS if each.maps == ("gpu" if on_gpu else "host"))
