"""Shares GPU memory that has no IPC handle, as with expandable_segments, by its descriptors."""

import functools
import hmac
import os
import secrets
import socket
from collections.abc import Sequence
from contextlib import suppress

from torchstore import _background
from torchstore._copy import cuda, virtual
from torchstore._errors import TransportUnavailable
from torchstore._net import forks, local
from torchstore._process import when_collected
from torchstore.v1.handles_pb2 import CudaIpcHandle, OfferHandle

_PATIENCE_SECONDS = 20.0


class Handout:
    """Owns the socket, for as long as it exists. Each chunk is a device and an address."""

    def __init__(self, chunks: Sequence[tuple[int, int]]) -> None:
        self.socket = b"\0torchstore-" + secrets.token_hex(8).encode()
        self.secret = secret = secrets.token_bytes(32)
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        forks.keep_from_children(listener)
        listener.bind(self.socket)
        listener.listen()
        when_collected(self, lambda: local.hang_up(listener))
        _background.start("chunks", lambda: _accept(listener, secret, chunks))


def _accept(listener: socket.socket, secret: bytes, chunks: Sequence[tuple[int, int]]) -> None:
    with listener, suppress(OSError):
        while True:
            reader = listener.accept()[0]
            _background.start("chunks", functools.partial(_hand_out, reader, secret, chunks))


def _hand_out(reader: socket.socket, secret: bytes, chunks: Sequence[tuple[int, int]]) -> None:
    with reader, suppress(OSError, cuda.CudaError):
        reader.settimeout(_PATIENCE_SECONDS)
        for device, address in (
            chunks if hmac.compare_digest(reader.recv(len(secret)), secret) else ()
        ):
            descriptor = virtual.export(address, device)
            try:
                socket.send_fds(reader, [b"."], [descriptor])
            finally:
                os.close(descriptor)


def mapped(
    offer: OfferHandle, blocks: Sequence[CudaIpcHandle], device: int
) -> dict[int, virtual.Mapped]:
    """By their places among the blocks: those that have chunks."""
    found = {}
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as writer:
            writer.settimeout(_PATIENCE_SECONDS)
            writer.connect(offer.socket)
            writer.send(offer.secret)
            for index, block in enumerate(blocks):
                if block.chunk_bytes:
                    found[index] = virtual.Mapped(block.size_bytes, device)
                for nbytes in block.chunk_bytes:
                    if not (descriptors := socket.recv_fds(writer, 1, 1)[1]):
                        raise ConnectionError("it gave no descriptor")
                    try:
                        found[index].append(descriptors[0], nbytes)
                    finally:
                        os.close(descriptors[0])
    except (OSError, cuda.CudaError) as error:
        raise OutOfReach(f"the writer's memory cannot be mapped ({error})") from error
    return found


class OutOfReach(TransportUnavailable):
    """As from another network namespace. The writer can still make a copy with an IPC handle."""
