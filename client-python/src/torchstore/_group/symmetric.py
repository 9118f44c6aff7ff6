"""A buffer that every rank of a group has, and the puts and waits on it."""

import threading
import time
from contextlib import suppress
from typing import Any

import torch

from torchstore import _limits
from torchstore._copy.families import HOST
from torchstore._errors import DeadlineExceeded, InvalidInput, TorchStoreError, quoted
from torchstore._group import progress
from torchstore._limits import Seconds
from torchstore._mesh.mailbox import Mailbox
from torchstore._mesh.mesh import SLOW, Steps
from torchstore._mesh.region import Region
from torchstore._mesh.routes import Route
from torchstore._mesh.signals import MOST_SIGNAL, WORDS_PER_RANK
from torchstore._mesh.tensors import checked, dense


class Symmetric:
    """Each peer has one signal here, which only that peer writes."""

    def __init__(
        self,
        mailbox: Mailbox,
        id_: int,
        tensor: torch.Tensor,
        region: Region,
        routes: list[Route],
        comes_by_stream: list[bool],
    ) -> None:
        self._mailbox = mailbox
        self.mesh = mesh = mailbox.mesh
        self._id = id_
        self.tensor: torch.Tensor | None = tensor
        self.region: Region | None = region
        self.routes = routes
        self.transports = [route.transport for route in routes]
        self.comes_by_stream = comes_by_stream
        self._dtype, self._count = tensor.dtype, tensor.numel()
        self._queue = mailbox.watch.queue(region.device) if tensor.is_cuda else None
        self._sent = [0] * mesh.size
        self._turns = [threading.Lock() for _ in range(mesh.size)]
        self._own_word = mesh.rank * WORDS_PER_RANK
        mesh.when_ended.append(self._let_peers_go)

    def _let_peers_go(self) -> None:
        self._mailbox.watch.settle()
        self.routes = []
        if self.region:
            self.region.close()

    def _checked(self, peer: Any, value: Any) -> tuple[int, int]:
        if not self.region:
            raise InvalidInput("the buffer was released")
        peer = _limits.integer("peer", peer, 0, self.mesh.size - 1)
        return peer, _limits.integer("value", value, 0, MOST_SIGNAL - 1)

    def put(
        self, source: Any, peer: int, value: int, op: str, offset: int, timeout: Seconds | None
    ) -> None:
        mesh, routes = self.mesh, self.routes
        try:
            is_plain = type(peer) is type(value) is int and 0 <= peer < len(routes) and value >= 0
            if not is_plain or mesh.failure or mesh.links[peer].has_left:
                peer, value = self._checked(peer, value)
                mesh.check_present((peer,))
            if op not in ("set", "add"):
                raise InvalidInput(f'op must be "set" or "add", not {quoted(op)}')
            route, address, nbytes = routes[peer], 0, 0
            if type(offset) is not int or offset < 0:
                offset = _limits.integer("offset", offset)
            if self._queue and route.device == HOST:
                # The signal may tell the peer that this stream is done with what it has put.
                torch.cuda.current_stream(self._queue.device).synchronize()
            if source is not None:
                source = self._fitted(source, offset, route.device, peer)
                address, nbytes = source.data_ptr(), source.nbytes
            at = offset * self._dtype.itemsize if nbytes else 0
            with self._turns[peer]:
                if op == "add":
                    value += self._sent[peer]
                if value >= MOST_SIGNAL:
                    self._checked(peer, value)
                route.put(address, nbytes, at, self._own_word, value, progress.seconds(timeout))
                self._sent[peer] = value
            mesh.written[route.transport] += nbytes
        except BaseException as error:
            progress.give_up(mesh, f"put to rank {quoted(peer)}", error)

    def _fitted(self, source: object, offset: int, device: int, peer: int) -> torch.Tensor:
        fitted = dense(checked("the source", source), device)
        if fitted.dtype != self._dtype:
            raise InvalidInput(f"the source is {fitted.dtype}, and the buffer {self._dtype}")
        if offset + fitted.numel() > self._count:
            raise InvalidInput(
                f"{fitted.numel()} elements at offset {offset} do not fit {self._count}"
            )
        if peer != self.mesh.rank or not self.region:
            return fitted
        self.region.check_in_place(self.tensor)
        return fitted.clone()  # It may overlap its target.

    def wait(self, peer: int, value: int, timeout: Seconds | None) -> None:
        mesh, region = self.mesh, self.region
        try:
            is_plain = type(peer) is type(value) is int and 0 <= peer < mesh.size
            if not (is_plain and 0 <= value < MOST_SIGNAL and region):
                peer, value = self._checked(peer, value)
                assert region
            if mesh.failure and (self._queue or mesh.is_forked):
                mesh.check()
            region.check_in_place(self.tensor)
            if self._queue and self.comes_by_stream[peer]:
                self.queue_wait(region, peer, value, progress.seconds(timeout))
                return
            if self._has_come(region, peer, value, timeout):
                if self._queue:
                    mesh.check()
                return
        except TorchStoreError as error:
            progress.give_up(mesh, f"wait for rank {quoted(peer)}", error)
        # No other rank counts on this call, so the group goes on.
        raise DeadlineExceeded(
            f"cannot wait for rank {peer} in group {quoted(mesh.name)}: its signal is "
            f"{region.shared.words[peer * WORDS_PER_RANK]} and not {value} after "
            f"{progress.seconds(timeout):g} s"
        )

    def queue_wait(self, region: Region, peer: int, value: int, timeout: float) -> None:
        assert self._queue
        word = peer * WORDS_PER_RANK
        self._mailbox.watch.wait(self._queue, region.shared, word, value, peer, timeout)

    def _has_come(self, region: Region, peer: int, value: int, timeout: Seconds | None) -> bool:
        words, word, mesh = region.shared.words, peer * WORDS_PER_RANK, self.mesh
        rings, deadline = mesh.bell.rings, 0.0
        while True:
            seen = rings[0]
            if words[word] >= value:
                return True
            now = time.monotonic()
            deadline = deadline or now + progress.seconds(timeout)
            if now >= deadline:
                mesh.check()
                return False
            progress.pause(mesh, (peer,), seen)

    def release(self) -> Steps[None]:
        """When a peer says so, all its puts have landed, and it makes no more."""
        yield SLOW
        if self.region:
            self._mailbox.watch.settle()
            self.routes = []
            try:
                yield from self.mesh.exchange(f"release {self._id}", None, needs_all=False)
            finally:
                self.forget()

    def forget(self) -> None:
        if self.region:
            self.region.close()
        self.region = self.tensor = None
        self.mesh.targets.pop(self._id, None)
        with suppress(ValueError):
            self.mesh.when_ended.remove(self._let_peers_go)
