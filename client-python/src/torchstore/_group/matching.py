"""Matches each send with its recv, and has the two agree on a backend.

The sender offers, and the receiver replies: with nothing if it takes the offer, with another
backend, or with a refusal that both then raise. Each direction has one offer under way.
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
from torchstore._group import backends
from torchstore._mesh import mailbox
from torchstore._mesh.backend import Epilogue, Transfer
from torchstore._mesh.mailbox import OFFER_AT, OFFERS, REPLIES, REPLY_AT, SOURCE_BYTES, Mailbox
from torchstore._mesh.mesh import QUICK_BYTES, SLOW, Steps
from torchstore._mesh.operations import Recv, Send
from torchstore._mesh.routes import Route
from torchstore._mesh.signals import WORDS_PER_RANK
from torchstore._mesh.tensors import (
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


class _Channel:
    """Operations take it in the order in which they were called."""

    def __init__(self) -> None:
        self.tickets = itertools.count()
        self.turn = 0
        self.offers = 0


class Matcher:
    def __init__(self, box: Mailbox, choice: backends.Backends) -> None:
        self._box = box
        self._mesh = box.mesh
        self._choice = choice
        self._backends = choice.by_name
        self._channels = {kind: [_Channel() for _ in box.mesh.links] for kind in (False, True)}

    def batch(self, operations: Any, timeout: float) -> Steps[None]:
        """All go on at once. A refusal is raised when the others have ended."""
        if not isinstance(operations, list | tuple):
            raise InvalidInput(f"a batch is a list of Send and Recv, not {quoted(operations)}")
        transfers = [self._transfer(each, timeout) for each in operations]
        if len(transfers) > 1:
            _copy_what_is_overwritten(transfers)
        epilogue = Epilogue()
        running = [
            self._in_turn(transfer, channel, next(channel.tickets), epilogue)
            for transfer in transfers
            for channel in (self._channels[transfer.sends][transfer.link.rank],)
        ]
        if sum(transfer.tensor.nbytes for transfer in transfers) > QUICK_BYTES:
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
        yield from epilogue.run()
        if refusals:
            raise refusals[0]

    def _transfer(self, operation: Any, timeout: float) -> Transfer:
        if not isinstance(operation, Send | Recv):
            raise InvalidInput(f"a batch is a list of Send and Recv, not of {quoted(operation)}")
        sends = isinstance(operation, Send)
        tensor = (checked if sends else writable)("the tensor", operation.tensor)
        peer = _limits.integer("peer", operation.peer, 0, self._mesh.size - 1)
        forced = backends.named(operation.backend) or self._choice.forced
        forced = "" if peer == self._mesh.rank else forced
        return Transfer(operation, sends, tensor, self._mesh.links[peer], forced, timeout)

    def _in_turn(
        self, transfer: Transfer, channel: _Channel, ticket: int, epilogue: Epilogue
    ) -> Steps[Exception | None]:
        while channel.turn != ticket:
            yield transfer.link.alone
        try:
            steps = self._send if transfer.sends else self._receive
            refusal = yield from steps(transfer, channel, epilogue)
        finally:
            transfer.withdraw()
        channel.turn += 1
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

    def _send(
        self, transfer: Transfer, channel: _Channel, epilogue: Epilogue
    ) -> Steps[Exception | None]:
        link, mesh, given, forced = transfer.link, self._mesh, transfer.tensor, transfer.forced
        backend = self._choice.choose(link, given.is_cuda, forced)
        replies = link.rank * WORDS_PER_RANK + REPLIES
        while True:
            if not backend.is_fallback or given.is_cuda:
                yield SLOW
            mesh.check_present(link.alone)
            transfer.tensor = dense(transfer.tensor)
            obstacle = backend.obstacle(link, given.is_cuda)
            try:
                details = "" if obstacle else backend.offer(transfer)
            except TransportUnavailable as error:
                obstacle, details = str(error), ""
            offer = described(given), backend.name, bool(forced), obstacle, details
            channel.offers += 1
            text = _encoded_offer(offer)
            self._write(
                backend.route_of_offers(link),
                text,
                OFFER_AT,
                OFFERS,
                channel.offers,
                transfer.timeout,
            )
            while self._box.words[replies] < 2 * channel.offers:
                yield link.alone
            if self._box.words[replies] == 2 * channel.offers:
                yield from backend.send(transfer, epilogue)
                mesh.written[backend.name] += given.nbytes
                transfer.operation._used = backend.name
                return None
            transfer.withdraw()
            kind, words = self._read(link.rank, REPLY_AT)
            if kind not in self._backends:
                return _refusal(kind, words)
            if words:
                _stats.fell_back(kind, words)
            backend = self._backends[kind]

    def _receive(
        self, transfer: Transfer, channel: _Channel, epilogue: Epilogue
    ) -> Steps[Exception | None]:
        link, given = transfer.link, transfer.tensor
        if given.is_cuda:
            yield SLOW
        if not is_dense(given):
            transfer.tensor = torch.empty(given.shape, dtype=given.dtype, device=given.device)
        while True:
            channel.offers += 1
            while self._box.words[link.rank * WORDS_PER_RANK + OFFERS] < channel.offers:
                yield link.alone
            offer = self._read(link.rank, OFFER_AT)
            name, is_forced, _, details = offer[1:]
            backend = self._backends[name]
            if not backend.is_fallback:
                yield SLOW
            reply = self._objection(transfer, offer)
            if not reply:
                try:
                    backend.accept(transfer, details, epilogue)
                except TransportUnavailable as error:
                    reply = self._instead(transfer, name, is_forced, str(error))
            text = _encoded(reply) if reply else b""
            value = 2 * channel.offers + bool(reply)
            route = self._box.quickest[link.rank]
            self._write(route, text, REPLY_AT, REPLIES, value, transfer.timeout)
            if not reply:
                yield from backend.receive(transfer)
                if transfer.tensor is not given:
                    epilogue.last.append(functools.partial(write_back, given, transfer.tensor))
                self._mesh.read[name] += given.nbytes
                transfer.operation._used = backend.name
                return None
            if reply[0] not in self._backends:
                return _refusal(*reply)

    def _objection(self, transfer: Transfer, offer: Sequence[Any]) -> tuple[str, str] | None:
        form, name, is_forced, obstacle, _ = offer
        tensor, peer, rank = transfer.tensor, transfer.link.rank, self._mesh.rank
        if form != (own := described(tensor)):
            return "input", f"rank {peer} sends {form}, and rank {rank} receives into {own}"
        if transfer.forced and transfer.forced != name:
            if is_forced:
                return (
                    "input",
                    f"rank {peer} sends by {name}, and rank {rank} receives by {transfer.forced}",
                )
            return transfer.forced, ""
        backend = self._backends[name]
        if not (is_forced or transfer.forced or backend.suits(transfer.link, tensor.is_cuda)):
            return self._choice.fallback(transfer.link).name, ""
        obstacle = obstacle or backend.obstacle(transfer.link, tensor.is_cuda)
        return self._instead(transfer, name, is_forced, obstacle) if obstacle else None

    def _instead(
        self, transfer: Transfer, backend: str, is_forced: bool, why: str
    ) -> tuple[str, str]:
        why = why[:_REFUSAL_CHARS]
        if is_forced or transfer.forced:
            return "transport", f"{backend} is forced, but {why}"
        return self._choice.fallback(transfer.link).name, why


def _copy_what_is_overwritten(transfers: list[Transfer]) -> None:
    """A send gives the values from before its batch, even if a recv of that batch replaces them."""
    filled = [span(each.tensor) for each in transfers if not each.sends]
    for transfer in transfers:
        if transfer.sends:
            own = span(transfer.tensor)
            if any(own.start < other.stop and other.start < own.stop for other in filled):
                transfer.tensor = transfer.tensor.detach().clone()


def _refusal(kind: str, words: str) -> Exception:
    return (InvalidInput if kind == "input" else TransportUnavailable)(words)
