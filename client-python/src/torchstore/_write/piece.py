"""Opens a writer's piece at the controller, fills it, and seals it."""

import functools
from collections.abc import Callable

import numpy as np
import numpy.typing as npt

from torchstore import _stats, _strategy
from torchstore._call import Call
from torchstore._copy import cuda
from torchstore._copy.plan import HOST, Plan
from torchstore._copy.programs import Programs
from torchstore._errors import TransportUnavailable, Unavailable
from torchstore._layout import Layout, Schema
from torchstore._limits import CHUNK_BYTES
from torchstore._net import reports
from torchstore._net.connection import Connection
from torchstore._net.lease import Lease
from torchstore._net.rpc import BlobMissing, wait_millis
from torchstore._transports import chunks
from torchstore._transports.base import Access
from torchstore._transports.choice import CUDA_IPC, GRPC, SHM, Choice
from torchstore._write.head_start import HeadStart
from torchstore._write.outgoing import Outgoing
from torchstore.v1 import controller_pb2 as controller
from torchstore.v1 import volume_pb2 as volume
from torchstore.v1.common_pb2 import Done
from torchstore.v1.report_pb2 import DIRECTION_IN

_INLINE_BLOB_BYTES = 64 << 10
_UPLOADS = 3


class PieceWriter:
    def __init__(
        self,
        connection: Connection,
        outgoing: Outgoing,
        objects: npt.NDArray[np.uint8] | None,
        call: Call,
    ) -> None:
        self.connection = connection
        self._outgoing = outgoing
        self._objects = objects
        self._call = call
        self._choice = Choice.of(connection.strategy)
        self._filled: tuple[Lease, volume.Grant] | None = None

    def open_and_copy(
        self, request: controller.OpenRequest, start: HeadStart, behind: Callable[[], None]
    ) -> controller.OpenReply:
        open_ = functools.partial(self.open, request)
        if early := start.run(
            self.connection, self._choice, open_, self._reserve, behind, self._call
        ):
            opened, self._filled = early[0], early[1:]
        else:
            opened = open_(self._call)
        start.note(opened)
        return opened

    def open(self, request: controller.OpenRequest, call: Call) -> controller.OpenReply:
        connection, layout = self.connection, self._outgoing.layout
        request.client_id = connection.client_id
        request.layout = layout.hash
        request.object_bytes = 0 if self._objects is None else self._objects.size
        is_offer = request.HasField("offer")
        request.placement.CopyFrom(self._offered_from() if is_offer else self._hints())
        request.wait_millis = wait_millis(call)
        blobs: list[Schema | Layout] = [layout.schema, layout]
        if not connection.sent.get(layout.hash):
            request.blobs.extend(
                each.blob for each in blobs if len(each.blob) <= _INLINE_BLOB_BYTES
            )
        for _ in range(_UPLOADS):
            try:
                reply = connection.controller.ask("Open", request, controller.OpenReply, call)
            except BlobMissing:
                for blob in blobs:
                    self._upload(blob)
                continue
            connection.store_id = reply.store_id
            connection.sent.put(layout.hash, True)
            if request.placement.gpu and not reply.piece.holders[0].gpu:
                _stats.fell_back(SHM.name, "the volume has no room on the writer's GPU")
                reports.fell_back(connection.controller, SHM.name, DIRECTION_IN)
            return reply
        raise Unavailable("the controller is too busy to keep this value's layout")

    def _offered_from(self) -> controller.PlacementHints:
        # A local volume relays the call, and tells the controller if this process dies.
        self.connection.local_links(self._call)
        device = self._outgoing.main_device
        return controller.PlacementHints(gpu="" if device in (None, HOST) else cuda.uuids()[device])

    def _hints(self) -> controller.PlacementHints:
        links = self.connection.local_links(self._call)
        hints = _strategy.hints(self.connection.strategy, [link.info.ref.id for link in links])
        forced, device = self._choice.forced, self._outgoing.main_device
        has_gpu_memory = any(pool.gpu for link in links for pool in link.info.pools)
        hints.only_local = forced is SHM
        hints.only_gpu = forced is CUDA_IPC
        if forced is CUDA_IPC:
            if not cuda.uuids():
                raise TransportUnavailable("cuda-ipc is forced, and this process can use no GPU")
            hints.gpu = cuda.uuids()[self._call.device if device in (None, HOST) else device]
        elif not forced and device is not None and device != HOST and has_gpu_memory:
            hints.gpu = cuda.uuids()[device]
        return hints

    def _upload(self, blob: Schema | Layout) -> None:
        """Goes on from what the controller holds, which other ranks may have sent."""
        chunk = controller.BlobChunk(hash=blob.hash, size_bytes=len(blob.blob))
        while chunk.offset < len(blob.blob):
            if not self._call.remaining():
                raise self._call.expired()
            progress = self.connection.controller.ask(
                "PutBlob", chunk, controller.BlobProgress, self._call
            )
            chunk.offset = progress.held_bytes
            chunk.data = blob.blob[chunk.offset : chunk.offset + CHUNK_BYTES]

    def _reservation(self, lease: Lease, opened: controller.OpenReply) -> volume.ReserveRequest:
        return volume.ReserveRequest(
            lease=lease.ref,
            piece=opened.piece.id,
            size_bytes=opened.piece.size_bytes,
            gpu=opened.piece.holders[0].gpu,
            after_order=opened.after_order,
            wait_millis=wait_millis(self._call),
        )

    def _reserve(self, lease: Lease, opened: controller.OpenReply) -> volume.Grant:
        return lease.link.ask("Reserve", self._reservation(lease, opened), volume.Grant, self._call)

    def fill_and_seal(
        self, opened: controller.OpenReply, sealing: Callable[[], volume.SealRequest]
    ) -> None:
        call, piece = self._call, opened.piece
        tensors, objects_offset = self._outgoing.plan(piece.skipped)
        plans = [tensors]
        if objects_offset is not None and self._objects is not None:
            plans.append(Plan.of_bytes(objects_offset, self._objects))
        lease, grant = self._filled or (Lease(self.connection.link(opened.volume, call)), None)
        link = lease.link
        if grant:
            plans[0] = Plan([])

        def seal() -> volume.SealRequest:
            request = sealing()
            request.MergeFrom(volume.SealRequest(lease=lease.ref, piece=piece.id))
            return request

        try:
            if not piece.size_bytes or self._choice.goes_inline(
                piece.size_bytes, bool(piece.holders[0].gpu)
            ):
                reserve = self._reservation(lease, opened)
                data = chunks.pack_inline(plans, piece.size_bytes, call)
                link.ask(
                    "Store",
                    volume.StoreRequest(reserve=reserve, seal=seal(), data=data),
                    Done,
                    call,
                )
                self._choice.report(GRPC, False, sum(plan.nbytes for plan in plans))
            else:
                grant = grant or self._reserve(lease, opened)
                # The objects lie somewhere new each time, so their programs are not worth keeping.
                for plan, programs in zip(
                    plans, (self._outgoing.programs, Programs()), strict=False
                ):
                    self._choice.prepare([Access(lease, grant, plan)], False, programs, call)(call)
                link.ask("Seal", seal(), Done, call)
            lease.ended_by_volume()
        finally:
            lease.release()
