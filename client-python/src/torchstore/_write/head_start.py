"""Lets a put's kernel run while the put is being opened, by guessing where it will go."""

from collections.abc import Callable
from contextlib import suppress

from torchstore._call import Call
from torchstore._errors import TorchStoreError
from torchstore._net.connection import Connection
from torchstore._net.lease import Lease
from torchstore._transports.base import Access
from torchstore._transports.choice import CUDA_IPC, Choice
from torchstore._write.outgoing import Outgoing
from torchstore.v1.controller_pb2 import OpenReply
from torchstore.v1.volume_pb2 import Grant, ReserveRequest

# A wrong guess costs a copy. Ranks that race for replicated boxes would make many.
_MOST_MISSES = 2


def _place(opened: OpenReply) -> object:
    piece = opened.piece
    return opened.volume.ref, piece.holders[0].gpu, piece.size_bytes, list(piece.skipped)


class HeadStart:
    """Guesses that a piece goes where the last one did."""

    def __init__(self, outgoing: Outgoing) -> None:
        self._outgoing = outgoing
        self._last: OpenReply | None = None
        self._misses = 0

    def note(self, opened: OpenReply) -> None:
        self._misses += self._last is not None and _place(self._last) != _place(opened)
        self._last = opened

    def run(
        self,
        connection: Connection,
        choice: Choice,
        open_: Callable[[Call], OpenReply],
        reserve: Callable[[Lease, OpenReply], Grant],
        behind: Callable[[], None],
        call: Call,
    ) -> tuple[OpenReply, Lease, Grant] | None:
        """The opened piece with its tensors in place, or None if the put must go the long way.

        `behind` may be called once all the copies that count are queued.
        """
        last = self._last
        if last is None or self._misses >= _MOST_MISSES or choice.forced not in (None, CUDA_IPC):
            return None
        links = [link for link in connection.local_links(call) if link.info.ref == last.volume.ref]
        if not (links and last.piece.size_bytes and last.piece.holders[0].gpu):
            return None
        lease, won = Lease(links[0]), []

        def meanwhile() -> None:
            # One attempt: a put that waited here could hold the memory that it is waiting for.
            with suppress(TorchStoreError):
                opened = open_(call.within(0))
                if _place(opened) == _place(last):
                    won.append((opened, lease, reserve(lease, opened)))
            if won and len(access.plan.devices) == 1:
                behind()

        try:
            spare = ReserveRequest(
                lease=lease.ref, size_bytes=last.piece.size_bytes, gpu=last.piece.holders[0].gpu
            )
            grant = lease.link.ask("Reserve", spare, Grant, call)
            call.do_chores()
            if not grant.extents:
                lease.ended_by_volume()
                return None
            access = Access(lease, grant, self._outgoing.plan(last.piece.skipped)[0])
            copy = choice.prepare([access], False, self._outgoing.programs, call)
            call.chores.put(meanwhile)
            copy(call)
            call.do_chores()
        except BaseException:
            won.clear()
            raise
        finally:
            if not won:
                lease.release()
        return won[0] if won else None
