"""Gets and puts by an RDMA device, in which the peer's processor has no part."""

from ctypes import byref

from torchstore._ucx import library
from torchstore._ucx.library import CUDA_MEMORY, HOST_MEMORY, IN_PROGRESS, OK, RequestParams, ucp
from torchstore._ucx.wire import Operation, Registration, Wire
from torchstore.v1.handles_pb2 import UcxHandle


class Verbs(Wire):
    operation_bytes = 8 << 20
    window_bytes = 128 << 20

    def __init__(self, context: library.Context, server: int) -> None:
        self._context = context
        self._address = library.address_of(server)

    def register(self, address: int, nbytes: int, on_gpu: bool) -> Registration:
        memory, key = self._context.map(address, nbytes, CUDA_MEMORY if on_gpu else HOST_MEMORY)
        handle = UcxHandle(worker=self._address, key=key, address=address, size_bytes=nbytes)
        return Registration(handle, memory, lambda: self._context.unmap(memory))

    def start(self, operation: Operation, endpoint: int, key: int) -> None:
        on_gpu, registration = operation.local
        params = RequestParams(
            RequestParams.MEMORY_TYPE | (RequestParams.MEMORY if registration else 0),
            memory_type=CUDA_MEMORY if on_gpu else HOST_MEMORY,
            memory=registration and registration.memory,
        )
        there = operation.remote.address + operation.offset
        move = ucp().ucp_put_nbx if operation.puts else ucp().ucp_get_nbx
        request = move(endpoint, operation.address, operation.nbytes, there, key, byref(params))
        operation.requests, operation.status = [request], OK
        if operation.puts and request >= 0:  # A put completes when its bytes have left.
            operation.requests.append(ucp().ucp_ep_flush_nbx(endpoint, byref(RequestParams())))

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
