"""Lets a put's kernel run while the put is being opened, by guessing where it will go."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from torchstore._call import Call
from torchstore._errors import TorchStoreError
from torchstore._net.connection import Connection
from torchstore._net.lease import Lease
from torchstore._net.stubs import Volume
from torchstore._plan.write import WritePlan
from torchstore._transports.base import Access
from torchstore._transports.choice import Choice
from torchstore._transports.mapped import GpuMapping
from torchstore.v1.controller_pb2 import OpenReply
from torchstore.v1.volume_pb2 import Grant, ReserveRequest

# A wrong guess costs a copy. Ranks that race for replicated boxes would make many.
_MOST_MISSES = 2


def _place(opened: OpenReply) -> object:
    piece = opened.piece
    return opened.volume.ref, piece.holders[0].gpu, piece.size_bytes, list(piece.skipped)


class Speculation:
    """Guesses that a piece goes where the last one did."""

    def __init__(self, plan: WritePlan, is_possible: bool) -> None:
        self._plan = plan
        self._last: OpenReply | None = None
        self._misses = 0 if is_possible else _MOST_MISSES

    def note(self, opened: OpenReply) -> None:
        self._misses += self._last is not None and _place(self._last) != _place(opened)
        self._last = opened

    def run(
        self,
        connection: Connection,
        choice: Choice,
        open_: Callable[[Call], OpenReply],
        reserve: Callable[[Lease, OpenReply], Grant],
        write: Callable[[Access, Sequence[int]], None],
        after_queued: Callable[[], None],
        call: Call,
    ) -> tuple[OpenReply, Lease, Grant] | None:
        """The opened piece with its tensors in place, or None if the put must go the long way.

        `after_queued` may be called once all the copies that count are queued.
        """
        last = self._last
        is_barred = choice.forced and choice.must_map != "gpu"
        if last is None or self._misses >= _MOST_MISSES or is_barred:
            return None
        sessions = [
            session
            for session in connection.local_sessions(call)
            if session.info.ref == last.volume.ref
        ]
        if not (sessions and last.piece.size_bytes and (gpu := last.piece.holders[0].gpu)):
            return None
        if sessions[0].setbacks.cause(GpuMapping(gpu)):
            return None
        lease, won = Lease(sessions[0]), []

        def meanwhile() -> None:
            # One attempt: a put that waited here could hold the memory that it is waiting for.
            with suppress(TorchStoreError):
                opened = open_(call.within(0))
                if _place(opened) == _place(last):
                    won.append((opened, lease, reserve(lease, opened)))
            if won and len(access.copies.devices) == 1:
                after_queued()

        try:
            spare = ReserveRequest(lease=lease.ref, size_bytes=last.piece.size_bytes, gpu=gpu)
            grant = lease.session.ask(Volume.Reserve, spare, call)
            call.run_deferred()
            if not grant.extents:
                lease.ended_by_volume()
                return None
            access = Access(lease, grant, self._plan.copies(last.piece.skipped)[0])
            call.deferred.put(meanwhile)
            write(access, last.piece.skipped)
            call.run_deferred()
        except BaseException:
            won.clear()
            raise
        finally:
            if not won:
                lease.release()
        return won[0] if won else None
