"""Gets and puts by an RDMA device, in which the peer's processor has no part."""

from torchstore._errors import TransportUnavailable
from torchstore._transports.ucx import library
from torchstore._transports.ucx.library import IN_PROGRESS, OK
from torchstore._transports.ucx.wire import Operation, Registration, Wire
from torchstore.v1.handles_pb2 import UcxHandle


def names_a_nic(key: bytes) -> bool:
    """UCX succeeds with none, and then imitates each get.

    A key has a bitmap of memory domains and a byte for the memory's type, and then for each domain
    a length and a key, which only a NIC's has.
    """
    return any(key[9 : 9 + int.from_bytes(key[:8]).bit_count()])


class Verbs(Wire):
    operation_bytes = 8 << 20
    window_bytes = 128 << 20

    def __init__(self, context: library.Context, server: int, port: str) -> None:
        self._port = port
        self._context = context
        self._address = library.address_of(server)

    def register(self, address: int, nbytes: int, on_gpu: bool) -> Registration:
        memory, key = self._context.map(address, nbytes, on_gpu)
        if not names_a_nic(key):
            self._context.unmap(memory)
            raise TransportUnavailable("no NIC could register that memory")
        handle = UcxHandle(
            worker=self._address, key=key, address=address, size_bytes=nbytes, port=self._port
        )
        return Registration(handle, memory, lambda: self._context.unmap(memory))

    def start(self, operation: Operation, endpoint: int, key: int) -> None:
        on_gpu, registration = operation.local
        there, memory = (
            operation.remote.address + operation.offset,
            registration and registration.memory,
        )
        request = library.move(
            endpoint,
            operation.puts,
            operation.address,
            operation.nbytes,
            there,
            key,
            on_gpu,
            memory,
        )
        operation.requests, operation.status = [request], OK
        if operation.puts and request >= 0:  # A put completes when its bytes have left.
            operation.requests.append(library.flush(endpoint))

    def status(self, operation: Operation) -> int:
        while operation.requests:
            if (status := library.outcome(operation.requests[-1])) == IN_PROGRESS:
                return IN_PROGRESS
            operation.requests.pop()
            operation.status = operation.status or status
        return operation.status

    def abandon(self, operation: Operation) -> bool:
        return False

    def lose(self, operation: Operation) -> None:
        # UCX fails its requests, but may pass a flush as done.
        operation.status = operation.status or library.CANCELED

    def tidy(self) -> None:
        pass
