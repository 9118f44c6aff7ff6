"""A volume's GPU arenas, as this process maps them from descriptors passed over its socket."""

import functools
import os

from torchstore._call import Call
from torchstore._copy import cuda, virtual
from torchstore._errors import TransportUnavailable
from torchstore._net.session import HolderSession
from torchstore._transports.mapped import GpuMapping
from torchstore.v1.handles_pb2 import CudaIpcHandle


def attached(session: HolderSession, arena: int, device: int, call: Call) -> virtual.Mapped:
    """For one device. The arena's own need not be visible."""
    attach = functools.partial(_map, session, device, call)
    return session.attached("cuda-ipc", arena, device, attach, call)


def _map(session: HolderSession, device: int, call: Call, packet: bytes) -> virtual.Mapped:
    handle = CudaIpcHandle.FromString(packet)
    mapping = GpuMapping(of=handle.gpu, by=cuda.uuids()[device])
    if not handle.id:
        raise _setback(session, mapping, "the volume is of an earlier release")
    descriptor = session.descriptor_for(packet, call)
    try:
        arena = virtual.Mapped(handle.size_bytes, device, writable=True)
        arena.append(descriptor, handle.size_bytes)
    except cuda.CudaError as error:
        raise _setback(session, mapping, str(error)) from error
    finally:
        os.close(descriptor)
    return arena


def _setback(session: HolderSession, mapping: GpuMapping, detail: str) -> TransportUnavailable:
    cause = f"GPU {mapping.by:.8} cannot map the volume's memory on GPU {mapping.of:.8} ({detail})"
    if mapping.by != mapping.of:
        cause += ". Between two GPUs that needs peer access, and in a container both devices"
    session.setbacks.note(mapping, cause)
    session.setbacks.note(GpuMapping(mapping.of), cause)
    return TransportUnavailable(cause)
