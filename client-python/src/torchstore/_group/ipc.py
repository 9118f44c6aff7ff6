"""A send by CUDA IPC: the receiver's stream copies straight from the sender's tensor.

The sender's stream raises READY, and the receiver's waits for that, copies and raises DONE, which
the sender's waits for. Each wait is queued only after what it waits for, so none can deadlock.
"""

import functools
import json
from collections import OrderedDict
from typing import Any

from torchstore import _process, _stats
from torchstore._copy import cuda
from torchstore._group.carriers import Carrier, Errand, Finish
from torchstore._group.mailbox import DONE, READY, Mailbox
from torchstore._group.mesh import Steps
from torchstore._group.region import GpuBlock
from torchstore._group.signals import WORDS_PER_RANK
from torchstore._group.streams import Queue
from torchstore._lru import Lru

_MOST_OPENED = 64


class _Peer:
    def __init__(self) -> None:
        self.sent = self.done = 0
        """Counts of its offers: all, and up to the last that was taken."""
        self.last: dict[int, tuple[tuple[int, int], int]] = {}
        """By word, the GPU and stream that last raised it, and to what."""
        self.opened: OrderedDict[int, tuple[cuda.Opened, int, int]] = OrderedDict()
        """By allocation's id, with its start and end in the sender. The latest used is last."""
        self.stage: GpuBlock | None = None


class Ipc(Carrier):
    def __init__(self, box: Mailbox) -> None:
        super().__init__(box)
        self._peers = [_Peer() for _ in box.mesh.links]
        self._exported: Lru[tuple[int, int, bytes]] = Lru(1024)
        box.mesh.when_ended.append(self._let_go)

    def _let_go(self) -> None:
        self._box.watch.settle()
        self._peers = [_Peer() for _ in self._peers]

    def _queue(self, errand: Errand) -> Queue:
        return self._box.watch.queue(errand.tensor.get_device())

    def _signal(self, queue: Queue, errand: Errand, word: int, count: int) -> None:
        pad, stream = self._box.local[errand.link.rank][0].pad, queue.stream()
        pad.pin(queue.device)
        address, last = (
            pad.address + 8 * (self._box.own_word + word),
            self._peers[errand.link.rank].last,
        )
        if word in last and last[word][0] != (queue.device, stream):
            # The count before it, on another stream, must not come second.
            queue.wait(stream, address, last[word][1])
        queue.signal(stream, address, count)
        last[word] = (queue.device, stream), count

    def _wait(self, queue: Queue, errand: Errand, word: int, count: int) -> None:
        box, peer = self._box, errand.link.rank
        box.watch.wait(queue, box.shared, peer * WORDS_PER_RANK + word, count, peer, errand.timeout)

    def _export(self, address: int, device: int) -> list[int | str]:
        (id_,) = cuda.allocation_ids([address], device)
        export = functools.partial(cuda.export_allocation, address, device)
        base, nbytes, handle = self._exported.make(id_, export)
        return [address, id_, base, base + nbytes, handle.hex()]

    def offer(self, errand: Errand) -> str:
        tensor, peer = errand.tensor, self._peers[errand.link.rank]
        if not tensor.nbytes:
            return ""
        queue, address = self._queue(errand), tensor.data_ptr()
        try:
            is_own = errand.link.about["process"] == _process.identity.value
            where = [address] if is_own else self._export(address, queue.device)
        except cuda.CudaError:
            # The last send's copy out of the stage comes first.
            self._wait(queue, errand, DONE, peer.done)
            if not peer.stage or peer.stage.nbytes < tensor.nbytes:
                self._box.watch.settle()
                peer.stage = GpuBlock(tensor.nbytes, queue.device)
            queue.copy(queue.stream(), peer.stage.address, address, tensor.nbytes)
            _stats.staged(tensor.nbytes, cuda.UNEXPORTABLE)
            where = self._export(peer.stage.address, queue.device)
        peer.sent += 1
        self._signal(queue, errand, READY, peer.sent)
        return json.dumps([peer.sent, *where])

    def _reach(self, peer: _Peer, device: int, address: int, *allocation: Any) -> int:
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

    def accept(self, errand: Errand, details: str, finish: Finish) -> None:
        if details:
            count, *where = json.loads(details)
            queue, tensor = self._queue(errand), errand.tensor
            source = self._reach(self._peers[errand.link.rank], queue.device, *where)
            self._wait(queue, errand, READY, count)
            queue.copy(queue.stream(), tensor.data_ptr(), source, tensor.nbytes)
            self._signal(queue, errand, DONE, count)

    def send(self, errand: Errand, finish: Finish) -> Steps[None]:
        if errand.tensor.nbytes:
            peer = self._peers[errand.link.rank]
            peer.done = peer.sent
            queue = self._queue(errand)
            # Left to the end, so that this rank's own copies run beside the peer's.
            finish.first.append(functools.partial(self._wait, queue, errand, DONE, peer.done))
        yield from ()
