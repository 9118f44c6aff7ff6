"""Matches each send with its recv, and has the two agree on a backend.

The sender offers, and the receiver replies: with nothing if it takes the offer, with another
backend, or with a refusal that both then raise. A lane has one offer under way at a time.
"""

import ctypes
import functools
import itertools
import json
from collections.abc import Sequence
from typing import Any

import torch

from torchstore import _limits, _stats
from torchstore._copy.raw import address_of
from torchstore._errors import InvalidInput, TransportUnavailable, quoted
from torchstore._group import backends, mailbox
from torchstore._group.carriers import Carrier, Errand, Finish
from torchstore._group.mailbox import OFFER_AT, OFFERS, REPLIES, REPLY_AT, SOURCE_BYTES, Mailbox
from torchstore._group.mesh import QUICK_BYTES, SLOW, Steps
from torchstore._group.operations import Recv, Send
from torchstore._group.routes import Route
from torchstore._group.signals import WORDS_PER_RANK
from torchstore._group.tensors import (
    checked,
    dense,
    described,
    is_dense,
    span,
    writable,
    write_back,
)

_LENGTH_BYTES = 8
_REFUSAL_CHARS = 1000


def _encoded(value: object) -> bytes:
    text = json.dumps(value).encode()
    return len(text).to_bytes(_LENGTH_BYTES, "little") + text


_encoded_offer = functools.lru_cache(maxsize=1024)(_encoded)
_decoded = functools.lru_cache(maxsize=1024)(json.loads)


class _Lane:
    """Operations take it in the order in which they were called."""

    def __init__(self) -> None:
        self.tickets = itertools.count()
        self.turn = 0
        self.offers = 0


class Lanes:
    def __init__(
        self, box: Mailbox, choice: backends.Backends, carriers: dict[str, Carrier]
    ) -> None:
        self._box = box
        self._mesh = box.mesh
        self._choice = choice
        self._carriers = carriers
        self._lanes = {kind: [_Lane() for _ in box.mesh.links] for kind in (False, True)}

    def batch(self, operations: Any, timeout: float) -> Steps[None]:
        """All go on at once. A refusal is raised when the others have ended."""
        if not isinstance(operations, list | tuple):
            raise InvalidInput(f"a batch is a list of Send and Recv, not {quoted(operations)}")
        errands = [self._errand(each, timeout) for each in operations]
        if len(errands) > 1:
            _copy_what_is_overwritten(errands)
        finish = Finish()
        running = [
            self._in_turn(errand, lane, next(lane.tickets), finish)
            for errand in errands
            for lane in (self._lanes[errand.sends][errand.link.rank],)
        ]
        if sum(errand.tensor.nbytes for errand in errands) > QUICK_BYTES:
            yield SLOW
        refusals: list[Exception] = []
        while running:
            awaited: list[int] = []
            is_slow = False
            for steps in list(running):
                try:
                    ranks = next(steps)
                except StopIteration as ended:
                    running.remove(steps)
                    refusals += filter(None, [ended.value])
                else:
                    awaited += ranks
                    is_slow |= not ranks
            if running:
                yield SLOW if is_slow else awaited
        yield from finish.run()
        if refusals:
            raise refusals[0]

    def _errand(self, operation: Any, timeout: float) -> Errand:
        if not isinstance(operation, Send | Recv):
            raise InvalidInput(f"a batch is a list of Send and Recv, not of {quoted(operation)}")
        sends = isinstance(operation, Send)
        tensor = (checked if sends else writable)("the tensor", operation.tensor)
        peer = _limits.integer("peer", operation.peer, 0, self._mesh.size - 1)
        forced = backends.named(operation.backend) or self._choice.forced
        forced = "" if peer == self._mesh.rank else forced
        return Errand(operation, sends, tensor, self._mesh.links[peer], forced, timeout)

    def _in_turn(
        self, errand: Errand, lane: _Lane, ticket: int, finish: Finish
    ) -> Steps[Exception | None]:
        while lane.turn != ticket:
            yield errand.link.alone
        try:
            steps = self._send if errand.sends else self._receive
            refusal = yield from steps(errand, lane, finish)
        finally:
            errand.withdraw()
        lane.turn += 1
        self._mesh.bell.ring()
        return refusal

    def _write(
        self, route: Route, text: bytes, at: int, word: int, value: int, limit: float
    ) -> None:
        box = self._box
        route.put(address_of(text), len(text), box.own_at + at, box.own_word + word, value, limit)

    def _read(self, peer: int, at: int) -> Any:
        address = self._box.shared.data.address + peer * SOURCE_BYTES + at
        length = min(ctypes.c_uint64.from_address(address).value, mailbox.TEXT_BYTES)
        text = ctypes.string_at(address + _LENGTH_BYTES, length)
        self._mesh.check()
        return _decoded(text)

    def _send(self, errand: Errand, lane: _Lane, finish: Finish) -> Steps[Exception | None]:
        link, mesh, given, forced = errand.link, self._mesh, errand.tensor, errand.forced
        backend = self._choice.choose(link, given.is_cuda, forced)
        replies = link.rank * WORDS_PER_RANK + REPLIES
        while True:
            carrier = self._carriers[backend]
            if not carrier.is_quick or given.is_cuda:
                yield SLOW
            mesh.check_present(link.alone)
            errand.tensor = dense(errand.tensor)
            obstacle = self._choice.obstacle(backend, link, given.is_cuda)
            try:
                details = "" if obstacle else carrier.offer(errand)
            except TransportUnavailable as error:
                obstacle, details = str(error), ""
            offer = described(given), backend, bool(forced), obstacle, details
            lane.offers += 1
            text = _encoded_offer(offer)
            self._write(carrier.route(link), text, OFFER_AT, OFFERS, lane.offers, errand.timeout)
            while self._box.words[replies] < 2 * lane.offers:
                yield link.alone
            if self._box.words[replies] == 2 * lane.offers:
                yield from carrier.send(errand, finish)
                mesh.written[backend] += given.nbytes
                errand.operation._used = backend
                return None
            errand.withdraw()
            kind, words = self._read(link.rank, REPLY_AT)
            if kind not in self._carriers:
                return _refusal(kind, words)
            if words:
                _stats.fell_back(kind, words)
            backend = kind

    def _receive(self, errand: Errand, lane: _Lane, finish: Finish) -> Steps[Exception | None]:
        link, given = errand.link, errand.tensor
        if given.is_cuda:
            yield SLOW
        if not is_dense(given):
            errand.tensor = torch.empty(given.shape, dtype=given.dtype, device=given.device)
        while True:
            lane.offers += 1
            while self._box.words[link.rank * WORDS_PER_RANK + OFFERS] < lane.offers:
                yield link.alone
            offer = self._read(link.rank, OFFER_AT)
            backend, is_forced, _, details = offer[1:]
            carrier = self._carriers[backend]
            if not carrier.is_quick:
                yield SLOW
            reply = self._objection(errand, offer)
            if not reply:
                try:
                    carrier.accept(errand, details, finish)
                except TransportUnavailable as error:
                    reply = self._instead(errand, backend, is_forced, str(error))
            text = _encoded(reply) if reply else b""
            value = 2 * lane.offers + bool(reply)
            route = self._box.quickest[link.rank]
            self._write(route, text, REPLY_AT, REPLIES, value, errand.timeout)
            if not reply:
                yield from carrier.receive(errand)
                if errand.tensor is not given:
                    finish.last.append(functools.partial(write_back, given, errand.tensor))
                self._mesh.read[backend] += given.nbytes
                errand.operation._used = backend
                return None
            if reply[0] not in self._carriers:
                return _refusal(*reply)

    def _objection(self, errand: Errand, offer: Sequence[Any]) -> tuple[str, str] | None:
        form, backend, is_forced, obstacle, _ = offer
        tensor, peer, rank = errand.tensor, errand.link.rank, self._mesh.rank
        if form != (own := described(tensor)):
            return "input", f"rank {peer} sends {form}, and rank {rank} receives into {own}"
        if errand.forced and errand.forced != backend:
            if is_forced:
                return (
                    "input",
                    f"rank {peer} sends by {backend}, and rank {rank} receives by {errand.forced}",
                )
            return errand.forced, ""
        if backend == "cuda-ipc" and not (tensor.is_cuda or is_forced or errand.forced):
            return "shm", ""
        obstacle = obstacle or self._choice.obstacle(backend, errand.link, tensor.is_cuda)
        return self._instead(errand, backend, is_forced, obstacle) if obstacle else None

    def _instead(self, errand: Errand, backend: str, is_forced: bool, why: str) -> tuple[str, str]:
        why = why[:_REFUSAL_CHARS]
        if is_forced or errand.forced:
            return "transport", f"{backend} is forced, but {why}"
        return "shm" if errand.link.is_local else "tcp", why


def _copy_what_is_overwritten(errands: list[Errand]) -> None:
    """A send gives the values from before its batch, even if a recv of that batch replaces them."""
    filled = [span(each.tensor) for each in errands if not each.sends]
    for errand in errands:
        if errand.sends:
            own = span(errand.tensor)
            if any(own.start < other.stop and other.start < own.stop for other in filled):
                errand.tensor = errand.tensor.detach().clone()


def _refusal(kind: str, words: str) -> Exception:
    return (InvalidInput if kind == "input" else TransportUnavailable)(words)
