"""Opens a writer's piece at the controller, fills it, and seals it."""

import functools
import hashlib
from collections.abc import Callable, Sequence

import numpy as np
import numpy.typing as npt

from torchstore import _stats, _strategy
from torchstore._call import Call
from torchstore._copy import cuda
from torchstore._copy.families import HOST, PieceCopies
from torchstore._copy.programs import Programs
from torchstore._errors import TransportUnavailable, Unavailable
from torchstore._layout import Layout, Schema
from torchstore._limits import CHUNK_BYTES, LEAST_DELTA_BYTES
from torchstore._net import reports
from torchstore._net.connection import Connection
from torchstore._net.lease import Lease
from torchstore._net.rpc import BlobMissing, wait_millis
from torchstore._net.stubs import Controller, Volume
from torchstore._transports import inline, registry
from torchstore._transports.base import Access
from torchstore._transports.choice import Choice
from torchstore._transports.mapped import GpuMapping
from torchstore._transports.registry import GRPC
from torchstore._write.filling import Manner
from torchstore._write.prepared import PreparedPut
from torchstore.v1 import controller_pb2 as controller
from torchstore.v1 import volume_pb2 as volume
from torchstore.v1.report_pb2 import DIRECTION_IN

_INLINE_BLOB_BYTES = 64 << 10
_UPLOADS = 3


def series_of(put: controller.Put) -> int:
    """What one rank's puts of a key have in common."""
    name = repr((put.key.space, put.key.name, put.writer.rank))
    return int.from_bytes(hashlib.sha256(name.encode()).digest()[:8])


class PieceWriter:
    """One put's calls to the controller and its volume. Leaving it ends an unsealed lease."""

    def __init__(
        self,
        connection: Connection,
        prepared: PreparedPut,
        objects: npt.NDArray[np.uint8] | None,
        manner: Manner,
        call: Call,
    ) -> None:
        self._manner = manner
        self._connection = connection
        self._prepared = prepared
        self._plan = prepared.plan
        self._objects = objects
        self._call = call
        self._choice = Choice.of(connection.strategy)
        self._writer_gpu, self._series = "", 0
        self._why_on_host = ""
        """Why the piece is better off in host memory, which shm reaches."""
        self._lease: Lease | None = None
        self._filled: volume.Grant | None = None
        """The piece's memory, if the tensors are there before `fill`."""
        self._inline: tuple[bytes, int] | None = None
        """A small piece that goes with its seal, and how many of its bytes are no padding."""

    def __enter__(self) -> "PieceWriter":
        return self

    def __exit__(self, *_: object) -> None:
        if self._lease:
            self._lease.release()

    def open_early(
        self, request: controller.OpenRequest, after_queued: Callable[[], None]
    ) -> controller.OpenReply:
        """As `open`, and copies meanwhile where it can. `after_queued` may follow the copies."""
        speculation, open_ = self._prepared.speculation, functools.partial(self.open, request)
        if early := speculation.run(
            self._connection,
            self._choice,
            open_,
            self._reserve,
            self._write,
            after_queued,
            self._call,
        ):
            opened, self._lease, self._filled = early
        else:
            opened = open_(self._call)
        speculation.note(opened)
        return opened

    def open(self, request: controller.OpenRequest, call: Call) -> controller.OpenReply:
        connection, layout = self._connection, self._plan.layout
        request.client_id = connection.client_id
        request.layout = layout.hash
        request.object_bytes = 0 if self._objects is None else self._objects.size
        is_offer = request.HasField("offer")
        request.placement.CopyFrom(self._offered_from() if is_offer else self._hints())
        request.wait_millis = wait_millis(call)
        blobs: list[Schema | Layout] = [layout.schema, layout]
        del request.blobs[:]
        if not connection.sent.get(layout.hash):
            request.blobs.extend(
                each.blob for each in blobs if len(each.blob) <= _INLINE_BLOB_BYTES
            )
        for _ in range(_UPLOADS):
            try:
                reply = connection.controller.ask(Controller.Open, request, call)
            except BlobMissing:
                for blob in blobs:
                    self._upload(blob)
                continue
            connection.store_id = reply.store_id
            is_large = reply.piece.size_bytes >= LEAST_DELTA_BYTES
            self._prepared.last_volume = reply.volume.ref.id if is_large else ""
            connection.sent.put(layout.hash, True)
            self._writer_gpu, self._series = request.placement.gpu, series_of(request.put)
            return reply
        raise Unavailable("the controller is too busy to keep this value's layout")

    def _offered_from(self) -> controller.PlacementHints:
        # A local volume relays the call, and tells the controller if this process dies.
        self._connection.local_sessions(self._call)
        device = self._plan.main_device
        return controller.PlacementHints(gpu="" if device in (None, HOST) else cuda.uuids()[device])

    def _hints(self) -> controller.PlacementHints:
        sessions = self._connection.local_sessions(self._call)
        hints = _strategy.hints(
            self._connection.strategy, [session.info.ref.id for session in sessions]
        )
        hints.preferred_volume = hints.preferred_volume or self._prepared.last_volume
        forced, device = self._choice.forced, self._plan.main_device
        gpus = {pool.gpu for session in sessions for pool in session.info.pools if pool.gpu}
        hints.only_local = self._choice.must_map == "host"
        hints.only_gpu = self._choice.must_map == "gpu"
        if forced and hints.only_gpu:
            if not cuda.uuids():
                raise TransportUnavailable(
                    f"{forced.name} is forced, and this process can use no GPU"
                )
            own = cuda.in_use() or [self._call.device]
            hints.gpu = cuda.uuids()[own[0] if device is None or device == HOST else device]
        elif not forced and device is not None and device != HOST and gpus:
            gpu = cuda.uuids()[device]
            causes = (each.setbacks.cause(GpuMapping(gpu)) for each in sessions)
            absent = "" if gpu in gpus else "no local volume has memory on the writer's GPU"
            self._why_on_host = next(filter(None, causes), absent)
            hints.gpu = "" if self._why_on_host else gpu
        return hints

    def _upload(self, blob: Schema | Layout) -> None:
        """Goes on from what the controller holds, which other ranks may have sent."""
        chunk = controller.BlobChunk(hash=blob.hash, size_bytes=len(blob.blob))
        while chunk.offset < len(blob.blob):
            if not self._call.remaining():
                raise self._call.expired()
            progress = self._connection.controller.ask(Controller.PutBlob, chunk, self._call)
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
            writer_gpu=self._writer_gpu,
            series=self._series,
        )

    def _reserve(self, lease: Lease, opened: controller.OpenReply) -> volume.Grant:
        return lease.session.ask(Volume.Reserve, self._reservation(lease, opened), self._call)

    def _write(self, access: Access, skipped: Sequence[int]) -> None:
        self._prepared.filling.run(access, skipped, self._manner, self._choice, self._call)

    def fill(self, opened: controller.OpenReply) -> None:
        call, piece = self._call, opened.piece
        call.run_deferred()
        tensors, objects_offset = self._plan.copies(piece.skipped)
        objects = []
        if objects_offset is not None and self._objects is not None:
            objects.append(PieceCopies.of_bytes(objects_offset, self._objects))
        lease = self._lease = self._lease or Lease(self._connection.session(opened.volume, call))
        on_gpu = bool(piece.holders[0].gpu)
        is_small = self._choice.goes_inline(piece.size_bytes, on_gpu) and not self._plan.scaled
        if is_small or not piece.size_bytes:
            data = inline.pack([tensors, *objects], piece.size_bytes, call)
            self._inline = data, sum(copies.nbytes for copies in (tensors, *objects))
            self._note_place(on_gpu)
            return
        grant = self._filled or self._reserve(lease, opened)
        self._note_place(bool(grant.gpu))
        if not self._filled:
            self._write(Access(lease, grant, tensors), piece.skipped)
        # The objects lie somewhere new each time, so their programs are not worth keeping.
        for copies in objects:
            self._choice.prepare([Access(lease, grant, copies)], False, Programs(), call)(call)

    def _note_place(self, on_gpu: bool) -> None:
        if (self._writer_gpu or self._why_on_host) and not on_gpu:
            name = registry.mapping(on_gpu=False).name
            _stats.fell_back(
                name, self._why_on_host or "the volume has no room on the writer's GPU"
            )
            reports.fell_back(self._connection.reports_to, name, DIRECTION_IN)

    def seal(self, opened: controller.OpenReply, request: volume.SealRequest) -> None:
        lease = self._lease
        assert lease, "it has not been filled"
        request.lease.CopyFrom(lease.ref)
        request.piece = opened.piece.id
        if self._inline:
            data, nbytes = self._inline
            reserve = self._reservation(lease, opened)
            store = volume.StoreRequest(reserve=reserve, seal=request, data=data)
            lease.session.ask(Volume.Store, store, self._call)
            self._choice.report(GRPC, False, nbytes)
        else:
            lease.session.ask(Volume.Seal, request, self._call)
        lease.ended_by_volume()
