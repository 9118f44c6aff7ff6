"""Reads a piece that was leased over REST, with nothing of the client but its messages."""

import base64
import mmap
import os
import socket
import struct

from cuda.bindings import driver as cu

from torchstore.v1.data_port_pb2 import DataHello, DataRequest
from torchstore.v1.handles_pb2 import CudaIpcHandle, TcpHandle
from torchstore.v1.volume_pb2 import Hello, LeaseRef, LocalReply


def handle_of(volume, transport, arena):
    (found,) = (h for h in volume["handles"] if (h["transport"], h["arena"]) == (transport, arena))
    return base64.b64decode(found["data"])


def descriptor(volume, arena, token="", transport="shm"):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as sock:
        sock.connect(volume["socketPath"])
        sock.send(Hello(client_id=os.urandom(8).hex(), token=token).SerializeToString())
        if not sock.recv(4096):
            raise PermissionError
        sock.send(handle_of(volume, transport, arena))
        return socket.recv_fds(sock, 4096, 1)[1][0]


def by_shm(volume, piece, token=""):
    data = b""
    for extent in piece["extents"]:
        with open(descriptor(volume, extent["arena"], token), "rb") as file:
            arena = mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ)
        data += arena[extent["offset"] : extent["offset"] + extent["sizeBytes"]]
    return data[: piece["sizeBytes"]]


def by_cuda_ipc(volume, piece, token=""):
    """The first GPU's context must be current."""
    data = b""
    for extent in piece["extents"]:
        size = CudaIpcHandle.FromString(handle_of(volume, "cuda-ipc", extent["arena"])).size_bytes
        file = descriptor(volume, extent["arena"], token, "cuda-ipc")
        kind = cu.CUmemAllocationHandleType.CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
        _, allocation = cu.cuMemImportFromShareableHandle(file, kind)
        os.close(file)
        _, arena = cu.cuMemAddressReserve(size, 0, 0, 0)
        cu.cuMemMap(arena, size, 0, allocation, 0)
        access = cu.CUmemAccessDesc()
        access.location.type = cu.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        access.flags = cu.CUmemAccess_flags.CU_MEM_ACCESS_FLAGS_PROT_READ
        cu.cuMemSetAccess(arena, size, [access], 1)
        part = bytearray(extent["sizeBytes"])
        cu.cuMemcpyDtoH(part, int(arena) + extent["offset"], len(part))
        data += part
    return data[: piece["sizeBytes"]]


def on_data_port(volume, piece, token="", kind="read"):
    """The reply, and for a read that was granted the bytes."""
    handle = TcpHandle.FromString(handle_of(volume, "tcp", piece["extents"][0]["arena"]))
    request = DataRequest(token=token)
    chunk = getattr(request, kind)
    chunk.lease.CopyFrom(LeaseRef.FromString(base64.b64decode(volume["leaseRef"])))
    chunk.piece = piece["id"]
    chunk.regions.add(offsets=[0], run_bytes=piece["sizeBytes"])
    with (
        socket.create_connection((handle.host, handle.port)) as sock,
        sock.makefile("rb") as stream,
    ):
        for message in (DataHello(secret=handle.secret), request):
            sock.sendall(struct.pack(">I", message.ByteSize()) + message.SerializeToString())
        reply = LocalReply.FromString(stream.read(*struct.unpack(">I", stream.read(4))))
        return reply, None if reply.HasField("failure") else stream.read(piece["sizeBytes"])
