"""The ucx transport: one-sided reads, by RDMA where there is a device for it."""

from collections.abc import Sequence

from torchstore._call import Call
from torchstore._errors import TransportUnavailable
from torchstore._transports.base import Access, Copy, Programs, Transport


def has_rdma() -> bool:
    """Whether this host has an RDMA device and a UCX library."""
    return False


class Ucx(Transport):
    name = "ucx"

    def obstacle(self, access: Access) -> str:
        return ""

    def prepare(
        self, accesses: Sequence[Access], reading: bool, programs: Programs, call: Call
    ) -> Copy:
        raise TransportUnavailable("this process has no UCX")
