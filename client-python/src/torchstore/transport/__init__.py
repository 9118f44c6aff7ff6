"""The choice of a transport."""

from enum import Enum, auto

__all__ = ["TransportType"]


class TransportType(Enum):
    """`Unset` picks the fastest. The next five force one, and the others only prefer one."""

    Unset = auto()
    CudaIpc = auto()
    SharedMemory = auto()
    Ucx = auto()
    Tcp = auto()
    Grpc = auto()
    MonarchRDMA = auto()
    TorchComms = auto()
    TorchCommsRDMA = auto()
    Gloo = auto()
    MonarchRPC = auto()
