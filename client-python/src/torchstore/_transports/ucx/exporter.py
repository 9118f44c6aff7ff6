"""Serves an offer over UCX: long boxes for readers to get, and the rest packed on request."""

import ctypes
from collections.abc import Sequence

import numpy as np

from torchstore._call import Call
from torchstore._copy import staging
from torchstore._copy.families import HOST, CopyFamily, batches, packed
from torchstore._copy.parts import ADDRESS, BLOCK, KIND, SIZE
from torchstore._errors import TransportUnavailable
from torchstore._limits import LEASE_SECONDS
from torchstore._lru import Lru
from torchstore._transports.base import Exporter
from torchstore._transports.exposed import Export, Exposed
from torchstore._transports.ucx import buffers
from torchstore._transports.ucx.wire import Local
from torchstore._transports.ucx.worker import Move, Remote, has_rdma, worker_for
from torchstore.v1.handles_pb2 import OfferHandle, UcxHandle

# Each takes a registration and a remote key.
_LEAST_BLOCK_BYTES = 1 << 20
_READERS_BUFFERS = 4096


class _UcxExport:
    """Lasts for one offer: an address may have other pages behind it by the next.

    The first block holds no part. A reader tries its connection on it.
    """

    def __init__(self, exposed: Exposed, reader_host: str) -> None:
        self._beacon = ctypes.c_char()
        worker = worker_for(reader_host, max(exposed.copies.devices, default=HOST))
        self._registrations = [worker.register(ctypes.addressof(self._beacon), 1, False)]
        table = exposed.parts.table
        rows = [table[:0]]
        for row in table[table[:, SIZE] >= _LEAST_BLOCK_BYTES]:
            dtype, stored_dtype, device = exposed.kinds[row[KIND]]
            if dtype == stored_dtype and device in (HOST, worker.direct_gpu):
                try:
                    memory = worker.register(int(row[ADDRESS]), int(row[SIZE]), device != HOST)
                except TransportUnavailable:  # Such as a file that is mapped read-only.
                    continue
                row[BLOCK], row[ADDRESS] = len(self._registrations), 0
                self._registrations.append(memory)
                rows.append(row[None])
        self.handle = OfferHandle(
            blocks=[each.handle for each in self._registrations],
            dtypes=exposed.dtype_names,
            parts=np.concatenate(rows).tobytes(),
        ).SerializeToString()

    def refresh(self) -> None:
        pass

    def withdraw(self) -> bool:
        for registration in self._registrations:
            registration.close()
        return False

    def is_intact(self) -> bool:
        return True


class UcxExporter(Exporter):
    """It keeps the endpoints to recent readers open."""

    def __init__(self, has_tls: bool) -> None:
        super().__init__(has_tls)
        self._remotes: Lru[Remote] = Lru(_READERS_BUFFERS)

    def export(self, exposed: Exposed, reader_host: str) -> Export:
        if self._has_tls and not has_rdma():
            raise TransportUnavailable("there is no RDMA device, and UCX's TCP port has no TLS")
        return _UcxExport(exposed, reader_host)

    def transfer(self, families: Sequence[CopyFamily], handle: bytes, reader_host: str) -> None:
        worker = worker_for(reader_host, HOST, not UcxHandle.FromString(handle).ticket)
        remote = self._remotes.make(handle, lambda: worker.reach(handle))
        call, done = Call(LEASE_SECONDS), 0
        for batch in batches(families, buffers.BUFFER_BYTES):
            nbytes = sum(family.nbytes for family in batch)
            with buffers.buffer(worker, call, buffers.serving) as (buffer, registration):
                staging.run(packed(batch, buffer.address), False, buffer)
                move = Move(remote, done, buffer.address, nbytes)
                worker.put([move], call, LEASE_SECONDS, Local(registration=registration))
            done += nbytes
