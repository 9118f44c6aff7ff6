"""What moves a send's bytes, once the two ranks have agreed on it."""

from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from torchstore import _workers
from torchstore._group.backends import Backends
from torchstore._group.link import Link
from torchstore._group.mailbox import (
    CHUNK_BYTES,
    CHUNKS,
    RING_AT,
    RING_CHUNKS,
    SOURCE_BYTES,
    TAKEN,
    Mailbox,
)
from torchstore._group.mesh import SLOW, Steps
from torchstore._group.operations import Recv, Send
from torchstore._group.routes import Route, copy, interruptible, reach
from torchstore._group.signals import WORDS_PER_RANK
from torchstore._group.tensors import flat_bytes, write_back
from torchstore._ucx.wire import Registration
from torchstore._ucx.worker import Move

# Keeps these apart from the sends that the caller makes through the same process group.
_TAG = 0x7453


@dataclass(slots=True)
class Errand:
    operation: Send | Recv
    sends: bool
    tensor: torch.Tensor
    """Dense by the time that a carrier has it."""
    link: Link
    forced: str
    timeout: float
    exposed: tuple[Registration, torch.Tensor] | None = None

    def withdraw(self) -> None:
        if self.exposed:
            self.exposed[0].close()
            self.exposed = None


@dataclass(slots=True)
class Finish:
    """What a batch leaves until all its offers are answered, so that none holds another up."""

    together: list[Any] = field(default_factory=list)
    awaited: list[Steps[None]] = field(default_factory=list)
    first: list[Callable[[], object]] = field(default_factory=list)
    last: list[Callable[[], object]] = field(default_factory=list)

    def run(self) -> Steps[None]:
        if self.together or self.first:
            yield SLOW
        for work in dist.batch_isend_irecv(self.together) if self.together else ():
            work.wait()
        for steps in self.awaited:
            yield from steps
        for task in self.first + self.last:
            task()


class Carrier:
    """`offer` and `accept` may raise TransportUnavailable, and another carrier is then tried."""

    is_quick = False
    """Whether an event loop can run it for a small tensor in host memory."""

    def __init__(self, box: Mailbox) -> None:
        self._box = box

    def route(self, link: Link) -> Route:
        """For the offer, which must not overtake the bytes that go with it."""
        return self._box.quickest[link.rank]

    def offer(self, errand: Errand) -> str:
        return ""

    def accept(self, errand: Errand, details: str, finish: Finish) -> None:
        """Before the reply."""

    def send(self, errand: Errand, finish: Finish) -> Steps[None]:
        """After the reply, as is `receive`."""
        yield from ()

    def receive(self, errand: Errand) -> Steps[None]:
        yield from ()


class Ring(Carrier):
    """Through the receiver's mailbox. The first chunk goes with the offer."""

    is_quick = True

    def __init__(self, box: Mailbox, by_tcp: bool, counts: tuple[list[int], list[int]]) -> None:
        super().__init__(box)
        self._by_tcp = by_tcp
        self._sent, self._taken = counts
        """By peer, the chunks after the first of each send, over both kinds of ring."""

    def route(self, link: Link) -> Route:
        return (self._box.by_tcp if self._by_tcp else self._box.quickest)[link.rank]

    def _put(self, errand: Errand, chunk: int, value: int) -> None:
        box, tensor, start = self._box, errand.tensor, chunk * CHUNK_BYTES
        nbytes = min(CHUNK_BYTES, tensor.nbytes - start)
        if tensor.is_cuda:
            tensor, start = flat_bytes(tensor)[start : start + nbytes].cpu(), 0
        at = box.own_at + RING_AT + chunk % RING_CHUNKS * CHUNK_BYTES
        address, word = tensor.data_ptr() + start, box.own_word + CHUNKS
        self.route(errand.link).put(address, nbytes, at, word, value, errand.timeout)

    def _take(self, errand: Errand, chunk: int) -> None:
        box, tensor, start = self._box, errand.tensor, chunk * CHUNK_BYTES
        nbytes = min(CHUNK_BYTES, tensor.nbytes - start)
        at = errand.link.rank * SOURCE_BYTES + RING_AT + chunk % RING_CHUNKS * CHUNK_BYTES
        if tensor.is_cuda:
            write_back(flat_bytes(tensor)[start : start + nbytes], box.bytes[at : at + nbytes])
        else:
            copy(tensor.data_ptr() + start, box.shared.data.address + at, nbytes)
        # The end of the group empties the ring.
        box.mesh.check()

    def offer(self, errand: Errand) -> str:
        self._put(errand, 0, self._sent[errand.link.rank])
        return ""

    def accept(self, errand: Errand, details: str, finish: Finish) -> None:
        self._take(errand, 0)

    def send(self, errand: Errand, finish: Finish) -> Steps[None]:
        peer, words = errand.link.rank, self._box.words
        taken = peer * WORDS_PER_RANK + TAKEN
        for chunk in range(1, -(-errand.tensor.nbytes // CHUNK_BYTES)):
            while words[taken] <= self._sent[peer] - RING_CHUNKS:
                yield errand.link.alone
            self._sent[peer] += 1
            self._put(errand, chunk, self._sent[peer])
        while words[taken] < self._sent[peer]:
            yield errand.link.alone

    def receive(self, errand: Errand) -> Steps[None]:
        box, peer = self._box, errand.link.rank
        for chunk in range(1, -(-errand.tensor.nbytes // CHUNK_BYTES)):
            self._taken[peer] += 1
            while box.words[peer * WORDS_PER_RANK + CHUNKS] < self._taken[peer]:
                yield errand.link.alone
            self._take(errand, chunk)
            box.quickest[peer].put(0, 0, 0, box.own_word + TAKEN, self._taken[peer], errand.timeout)


class Ucx(Carrier):
    """The receiver reads the sender's tensor. A GPU's passes through host memory."""

    def __init__(self, box: Mailbox, backends: Backends) -> None:
        super().__init__(box)
        self._backends = backends

    def offer(self, errand: Errand) -> str:
        worker, source = self._backends.worker(errand.link), errand.tensor.detach().cpu()
        if not source.nbytes:
            return ""
        errand.exposed = worker.register(source.data_ptr(), source.nbytes, False), source
        return errand.exposed[0].handle.hex()

    def accept(self, errand: Errand, details: str, finish: Finish) -> None:
        worker, tensor = self._backends.worker(errand.link), errand.tensor
        if details:
            remote = reach(worker, bytes.fromhex(details))
            target = tensor if tensor.is_cpu else torch.empty_like(tensor, device="cpu")
            with interruptible(self._box.mesh, errand.link, errand.timeout) as call:
                move = Move(remote, 0, target.data_ptr(), target.nbytes)
                worker.get([move], call, errand.timeout)
            write_back(tensor, target)

    def send(self, errand: Errand, finish: Finish) -> Steps[None]:
        errand.withdraw()
        yield from ()


class OfPyTorch(Carrier):
    """Through the group's process group, as bytes, so that every dtype goes."""

    def __init__(self, box: Mailbox, backends: Backends, backend: str) -> None:
        super().__init__(box)
        self._group = backends.process_group
        self._is_nccl = backend == "nccl"

    def _start(self, errand: Errand, finish: Finish) -> None:
        flat, link, group = flat_bytes(errand.tensor), errand.link, self._group
        if not len(flat):
            return
        if self._is_nccl:
            # NCCL's sends and receives wait for each other unless they start as one.
            kind = dist.isend if errand.sends else dist.irecv
            finish.together.append(dist.P2POp(kind, flat, group=group, group_peer=link.rank))
            return
        on_host = flat.cpu()
        work: Any
        if errand.sends:
            work = dist.isend(on_host, group=group, tag=_TAG, group_dst=link.rank)
        else:
            work = dist.irecv(on_host, group=group, tag=_TAG, group_src=link.rank)

        # Only its own wait ends a gloo operation, and that notices neither a signal nor this group.
        mesh, limit = self._box.mesh, timedelta(seconds=errand.timeout + 1)
        waiting = _workers.waits.value.submit(lambda: work.wait(limit))
        waiting.add_done_callback(lambda _: mesh.bell.ring())

        def end() -> Steps[None]:
            while not waiting.done():
                # The peer may leave as soon as its own end is done.
                yield (mesh.rank,)
            if error := waiting.exception():
                raise mesh.lost(link, error) from None
            if not errand.sends:
                write_back(flat, on_host)

        finish.awaited.append(end())

    def accept(self, errand: Errand, details: str, finish: Finish) -> None:
        self._start(errand, finish)

    def send(self, errand: Errand, finish: Finish) -> Steps[None]:
        self._start(errand, finish)
        yield from ()
