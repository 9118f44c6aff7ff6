"""cuda-ipc between the ranks of a group. In a send, the receiver's stream copies from the sender.

The sender's stream raises READY, and the receiver's waits for that, copies and raises DONE, which
the sender's waits for. Each wait is queued only after what it waits for, so none can deadlock.
"""

import functools
import json
from collections import OrderedDict
from typing import Any

from torchstore import _process, _stats
from torchstore._copy import cuda
from torchstore._errors import TransportUnavailable
from torchstore._lru import Lru
from torchstore._mesh.backend import Backend, Epilogue, GroupOptions, PeerPart, Transfer
from torchstore._mesh.link import Link
from torchstore._mesh.mailbox import DONE, READY, Mailbox
from torchstore._mesh.mesh import Steps
from torchstore._mesh.region import GpuBlock, Region
from torchstore._mesh.routes import Route
from torchstore._mesh.signals import WORDS_PER_RANK, Shared
from torchstore._mesh.streams import Queue

_MOST_OPENED = 64


class _PeerState:
    def __init__(self) -> None:
        self.sent = self.done = 0
        """Counts of its offers: all, and up to the last that was taken."""
        self.last: dict[int, tuple[tuple[int, int], int]] = {}
        """By word, the GPU and stream that last raised it, and to what."""
        self.opened: OrderedDict[int, tuple[cuda.Opened, int, int]] = OrderedDict()
        """By allocation's id, with its start and end in the sender. The latest used is last."""
        self.stage: GpuBlock | None = None


class _Streamed(Route):
    transport = "cuda-ipc"

    def __init__(self, queue: Queue, shared: Shared, data: int, opened: cuda.Opened | None) -> None:
        shared.pad.pin(queue.device)
        self._kept = shared, opened
        self._queue, self._data, self._pad = queue, data, shared.pad.address
        self.device = queue.device

    def put(
        self, source: int, nbytes: int, offset: int, word: int, value: int, timeout: float
    ) -> None:
        queue = self._queue
        stream = queue.stream()
        queue.copy(stream, self._data + offset, source, nbytes)
        queue.signal(stream, self._pad + 8 * word, value)


class CudaIpcBackend(Backend):
    def __init__(self, name: str, box: Mailbox, options: GroupOptions) -> None:
        super().__init__(name, box, options)
        self._peers = [_PeerState() for _ in box.mesh.links]
        self._exported: Lru[tuple[int, int, bytes]] = Lru(1024)
        box.mesh.when_ended.append(self._let_go)

    def suits(self, link: Link, on_gpu: bool) -> bool:
        return on_gpu and link.is_local

    def obstacle(self, link: Link, on_gpu: bool) -> str:
        rank = self._box.mesh.rank
        on_host = "" if on_gpu else f"the tensor of rank {rank} is not on a GPU"
        return link.why_not_local(rank) or on_host

    def expose(self, region: Region, link: Link) -> dict[str, Any]:
        if not region.nbytes:
            return {"address": 0}
        try:
            base, _, handle = cuda.export_allocation(region.address, region.device)
        except cuda.CudaError:
            raise TransportUnavailable(cuda.UNEXPORTABLE) from None
        return {"handle": handle.hex(), "offset": region.address - base, "address": region.address}

    def route(self, part: PeerPart, exposed: Any) -> Route:
        queue = self._box.watch.queue(part.own.device)
        if part.is_own:
            return _Streamed(queue, part.shared, part.own.address, None)
        # A process cannot open a handle of its own.
        if "handle" not in exposed or part.link.about["process"] == _process.identity.value:
            return _Streamed(queue, part.shared, exposed["address"], None)
        opened = cuda.Opened(bytes.fromhex(exposed["handle"]), queue.device)
        return _Streamed(queue, part.shared, opened.address + exposed["offset"], opened)

    def _let_go(self) -> None:
        self._box.watch.settle()
        self._peers = [_PeerState() for _ in self._peers]

    def _queue(self, transfer: Transfer) -> Queue:
        return self._box.watch.queue(transfer.tensor.get_device())

    def _signal(self, queue: Queue, transfer: Transfer, word: int, count: int) -> None:
        pad, stream = self._box.local[transfer.link.rank][0].pad, queue.stream()
        pad.pin(queue.device)
        address, last = (
            pad.address + 8 * (self._box.own_word + word),
            self._peers[transfer.link.rank].last,
        )
        if word in last and last[word][0] != (queue.device, stream):
            # The count before it, on another stream, must not come second.
            queue.wait(stream, address, last[word][1])
        queue.signal(stream, address, count)
        last[word] = (queue.device, stream), count

    def _wait(self, queue: Queue, transfer: Transfer, word: int, count: int) -> None:
        box, peer = self._box, transfer.link.rank
        box.watch.wait(
            queue, box.shared, peer * WORDS_PER_RANK + word, count, peer, transfer.timeout
        )

    def _export(self, address: int, device: int) -> list[int | str]:
        (id_,) = cuda.allocation_ids([address], device)
        export = functools.partial(cuda.export_allocation, address, device)
        base, nbytes, handle = self._exported.make(id_, export)
        return [address, id_, base, base + nbytes, handle.hex()]

    def offer(self, transfer: Transfer) -> str:
        tensor, peer = transfer.tensor, self._peers[transfer.link.rank]
        if not tensor.nbytes:
            return ""
        queue, address = self._queue(transfer), tensor.data_ptr()
        try:
            is_own = transfer.link.about["process"] == _process.identity.value
            where = [address] if is_own else self._export(address, queue.device)
        except cuda.CudaError:
            # The last send's copy out of the stage comes first.
            self._wait(queue, transfer, DONE, peer.done)
            if not peer.stage or peer.stage.nbytes < tensor.nbytes:
                self._box.watch.settle()
                peer.stage = GpuBlock(tensor.nbytes, queue.device)
            queue.copy(queue.stream(), peer.stage.address, address, tensor.nbytes)
            _stats.staged(tensor.nbytes, cuda.UNEXPORTABLE)
            where = self._export(peer.stage.address, queue.device)
        peer.sent += 1
        self._signal(queue, transfer, READY, peer.sent)
        return json.dumps([peer.sent, *where])

    def _reach(self, peer: _PeerState, device: int, address: int, *allocation: Any) -> int:
        if not allocation:
            return address
        id_, base, end, handle = allocation
        if id_ not in peer.opened:
            # One that overlaps it has been freed, and this mapping alone keeps its memory.
            stale = [each for each, (_, b, e) in peer.opened.items() if b < end and base < e]
            if stale := stale or list(peer.opened)[: len(peer.opened) // _MOST_OPENED]:
                self._box.watch.settle()
            for each in stale:
                del peer.opened[each]
            peer.opened[id_] = cuda.Opened(bytes.fromhex(handle), device), base, end
        peer.opened.move_to_end(id_)
        return peer.opened[id_][0].address + address - int(base)

    def accept(self, transfer: Transfer, details: str, epilogue: Epilogue) -> None:
        if details:
            count, *where = json.loads(details)
            queue, tensor = self._queue(transfer), transfer.tensor
            source = self._reach(self._peers[transfer.link.rank], queue.device, *where)
            self._wait(queue, transfer, READY, count)
            queue.copy(queue.stream(), tensor.data_ptr(), source, tensor.nbytes)
            self._signal(queue, transfer, DONE, count)

    def send(self, transfer: Transfer, epilogue: Epilogue) -> Steps[None]:
        if transfer.tensor.nbytes:
            peer = self._peers[transfer.link.rank]
            peer.done = peer.sent
            queue = self._queue(transfer)
            # Left to the end, so that this rank's own copies run beside the peer's.
            epilogue.first.append(functools.partial(self._wait, queue, transfer, DONE, peer.done))
        yield from ()
