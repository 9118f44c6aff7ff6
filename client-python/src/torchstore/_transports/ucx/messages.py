"""Gets and puts as active messages, for hosts with no RDMA device. handles.proto says why and how.

UCX is given copies, never the caller's memory. So no endpoint has to be closed to end an operation,
which over TCP would cut a message short on a connection that UCX goes on using.
"""

import ctypes
import itertools
import secrets
import struct
import threading

from torchstore._copy.raw import address_of
from torchstore._transports.ucx import library
from torchstore._transports.ucx.library import IN_PROGRESS, OK
from torchstore._transports.ucx.wire import Operation, Registration, Wire
from torchstore.v1.handles_pb2 import UcxHandle

_GET, _PUT, _DATA, _REFUSED = 1, 2, 3, 4
_HEADER = struct.Struct("<5q")
# With its headers, it fills one of the segments in which UCX receives from a socket.
_FRAGMENT_BYTES = (64 << 10) - 128


class Messages(Wire):
    operation_bytes = 1 << 20
    window_bytes = 4 << 20

    def __init__(self, server: int, caller: int) -> None:
        self._address = library.address_of(server)
        self._exposed: dict[int, tuple[int, int]] = {}
        # A finalizer may close a registration on a thread that holds it.
        self._exposed_lock = threading.RLock()
        self._ids = itertools.count()
        self._awaited: dict[int, Operation] = {}
        self._unsent: list[tuple[int, object]] = []
        self._handlers = [library.MessageHandler(each) for each in (self._serve, self._receive)]
        for worker, handler in zip((server, caller), self._handlers, strict=True):
            library.handle_messages(worker, handler)

    def register(self, address: int, nbytes: int, on_gpu: bool) -> Registration:
        ticket = secrets.randbits(63) | 1
        self._exposed[ticket] = address, nbytes

        def end() -> None:
            with self._exposed_lock:
                del self._exposed[ticket]

        handle = UcxHandle(
            worker=self._address, size_bytes=nbytes, ticket=ticket, version=library.load()
        )
        return Registration(handle, 0, end)

    def _send(
        self, endpoint: int, kind: int, id_: int, ticket: int, start: int, end: int, data: bytes
    ) -> int:
        asks = kind in (_GET, _PUT)
        address, request, kept = address_of(data), OK, [data]
        for done in range(0, len(data) or 1, _FRAGMENT_BYTES):
            kept.append(header := _HEADER.pack(kind, id_, ticket, start + done, end))
            size = min(_FRAGMENT_BYTES, len(data) - done)
            if request:  # They leave in order, so the last stands for all.
                library.forget(request)
            request = library.send(endpoint, header, len(header), address + done, size, asks)
            if request < 0:
                return request
        if request:
            self._unsent.append((request, kept))
        return OK

    def _serve(self, header: int, size: int, data: int, nbytes: int, asker: int | None) -> None:
        if size != _HEADER.size or not asker:
            return
        kind, id_, ticket, start, end = _HEADER.unpack(ctypes.string_at(header, size))
        with self._exposed_lock:
            address, limit = self._exposed.get(ticket, (0, -1))
            fits = 0 <= start <= end - nbytes and end <= min(limit, start + self.operation_bytes)
            if fits and kind == _GET:
                answer = _DATA, id_, 0, start, end, ctypes.string_at(address + start, end - start)
            elif fits and kind == _PUT:
                ctypes.memmove(address + start, data, nbytes)
                if start + nbytes < end:
                    return
                answer = _DATA, id_, 0, end, end, b""
            else:
                answer = _REFUSED, id_, 0, 0, 0, b""
        self._send(asker, *answer)

    def _receive(self, header: int, size: int, data: int, nbytes: int, _: int | None) -> None:
        if size != _HEADER.size:
            return
        kind, id_, _, start, _ = _HEADER.unpack(ctypes.string_at(header, size))
        if operation := self._awaited.get(id_):
            done = start - operation.offset
            if kind != _DATA or not 0 <= done <= operation.nbytes - nbytes:
                self._finish(operation, library.REJECTED)
                return
            if operation.address and not operation.puts:
                ctypes.memmove(operation.address + done, data, nbytes)
            if done + nbytes == operation.nbytes:
                self._finish(operation, OK)

    def _finish(self, operation: Operation, status: int) -> None:
        if operation.status == IN_PROGRESS:
            operation.status = status
            del self._awaited[operation.requests[0]]

    def start(self, operation: Operation, endpoint: int, key: int) -> None:
        id_, start, nbytes = next(self._ids), operation.offset, operation.nbytes
        operation.requests, operation.status = [id_], IN_PROGRESS
        self._awaited[id_] = operation
        kind = _PUT if operation.puts else _GET
        data = ctypes.string_at(operation.address, nbytes) if operation.puts else b""
        ticket = operation.remote.ticket
        if status := self._send(endpoint, kind, id_, ticket, start, start + nbytes, data):
            self._finish(operation, status)

    def status(self, operation: Operation) -> int:
        return operation.status

    def abandon(self, operation: Operation) -> bool:
        operation.address = 0
        return True

    def lose(self, operation: Operation) -> None:
        self._finish(operation, library.CANCELED)

    def tidy(self) -> None:
        if self._unsent:
            self._unsent = [e for e in self._unsent if library.outcome(e[0]) == IN_PROGRESS]
