"""Picks the transport for each piece, and reports what was used."""

import functools
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import NamedTuple

from torchstore import _stats
from torchstore._call import Call
from torchstore._copy import cuda
from torchstore._copy.families import Span
from torchstore._copy.programs import Programs
from torchstore._errors import (
    InvalidInput,
    TorchStoreError,
    TransportUnavailable,
    Unavailable,
    quoted,
)
from torchstore._limits import INLINE_BYTES
from torchstore._net import reports
from torchstore._net.session import HolderSession
from torchstore._strategy import TorchStoreStrategy
from torchstore._transports import registry
from torchstore._transports.base import Access, Copy, Transport, Window
from torchstore._transports.mapped import GpuMapping
from torchstore._transports.registry import BY_NAME, GRPC, TCP, TRANSPORTS
from torchstore.transport import TransportType
from torchstore.v1.report_pb2 import (
    DIRECTION_DIRECT,
    DIRECTION_IN,
    DIRECTION_OUT,
    WHOLE_CAUSE_UNFIT,
    Direction,
)
from torchstore.v1.volume_pb2 import Delta, DeltaRequest


class _Route(NamedTuple):
    transports: tuple[Transport, ...]
    """Those worth trying, best first."""
    cause: str
    """Why a better one is not among them."""


class _Ready(NamedTuple):
    transport: Transport
    cause: str
    copy: Copy
    nbytes: int
    accesses: Sequence[Access]
    """Several only if all are of this node's volumes, or of one holder."""
    setbacks: int


def _setbacks(accesses: Sequence[Access]) -> int:
    return sum(access.lease.session.setbacks.count for access in accesses)


def _reported(
    transport: Transport, access: Access, reading: bool
) -> tuple[reports.Collector, str, Direction]:
    session = access.lease.session
    direction = DIRECTION_DIRECT if session.offer else DIRECTION_OUT if reading else DIRECTION_IN
    return session.reports_to, transport.name, direction


def _check_leases(accesses: Sequence[Access], reading: bool) -> None:
    for access in accesses if reading else ():
        access.lease.check()


def _failed(
    transport: Transport, access: Access, reading: bool, error: TorchStoreError, began: float
) -> None:
    reports.failed(*_reported(transport, access, reading))
    if isinstance(error, Unavailable) and time.monotonic() - began >= access.patience:
        access.lease.session.silence.note(access.patience)


def _run(ready: _Ready, reading: bool, call: Call) -> None:
    """Copies, and notes for the store's metrics what no volume can see."""
    transport, cause, move, nbytes, accesses, _ = ready
    way = _reported(transport, accesses[0], reading)
    began = time.monotonic()
    try:
        _check_leases(accesses, reading)
        move(call)
        _check_leases(accesses, reading)
    except TorchStoreError as error:
        _failed(transport, accesses[0], reading, error, began)
        raise
    if not nbytes:
        return
    reports.took(*way, time.monotonic() - began)
    if cause:
        reports.fell_back(*way)
    if way[2] == DIRECTION_DIRECT:
        reports.moved_unseen(*way, nbytes)
    elif transport.maps:
        for access in accesses:
            reports.moved_unseen(*_reported(transport, access, reading), access.copies.nbytes)


class Choice(NamedTuple):
    """What the user asked for."""

    forced: Transport | None
    preferred: Transport | None

    @staticmethod
    def of(strategy: TorchStoreStrategy) -> "Choice":
        variable = os.environ.get("TORCHSTORE_TRANSPORT", "")
        return _choice(variable, strategy.default_transport_type)

    @property
    def reads_locally(self) -> bool:
        """Whether this node's volume is a better source than any other."""
        return self.forced is None or bool(self.forced.maps)

    @property
    def must_map(self) -> str:
        """The kind of this node's memory that a piece has to be in, if any."""
        return self.forced.maps if self.forced else ""

    def suits(self, session: HolderSession, gpu: str) -> bool:
        """Whether a local volume's piece on that GPU, or else on its host, can be mapped."""
        if self.forced:
            return bool(gpu) == (self.must_map == "gpu")
        return not gpu or bool(cuda.in_use() and not session.setbacks.cause(GpuMapping(gpu)))

    def goes_inline(self, nbytes: int, on_gpu: bool) -> bool:
        return nbytes <= INLINE_BYTES and not on_gpu and self.forced in (None, GRPC)

    def report(self, transport: Transport, reading: bool, nbytes: int, cause: str = "") -> None:
        """`cause` says why no better transport was used."""
        _stats.moved(transport.name, reading, nbytes)
        if cause and nbytes:
            _stats.fell_back(transport.name, cause)

    def _route(self, access: Access) -> _Route:
        if access.grant.on_disk and not (self.forced and self.forced.reads_files):
            readers = tuple(each for each in TRANSPORTS if each.reads_files)
            return _Route(readers, "the volume's memory has no room, so it reads from its disk")
        if self.forced:
            cause = self.forced.obstacle(access)
            return _Route(() if cause else (self.forced,), cause)
        transports: list[Transport] = []
        cause = ""
        for each in dict.fromkeys((self.preferred, *TRANSPORTS)) if self.preferred else TRANSPORTS:
            if drawback := each.why_not_chosen(access):
                if each is self.preferred:
                    cause = f"{each.name} is preferred, and {drawback}"
            elif not (obstacle := each.side_effect(access) or each.obstacle(access)):
                transports.append(each)
            elif not transports:
                cause = cause or obstacle
        return _Route(tuple(transports), cause)

    def prepare(
        self, accesses: Sequence[Access], reading: bool, programs: Programs, call: Call
    ) -> Copy:
        ready = self._prepare_all(accesses, reading, programs, call)

        def copy(call: Call) -> None:
            for each in ready:
                try:
                    _run(each, reading, call)
                except TransportUnavailable:
                    if _setbacks(each.accesses) == each.setbacks:
                        raise
                    self.prepare(each.accesses, reading, programs, call)(call)
                else:
                    self.report(each.transport, reading, each.nbytes, each.cause)
            # Whatever carried them, only the writer knows whether its tensors changed meanwhile.
            for access in {
                each.lease: each for each in accesses if each.lease.session.offer
            }.values():
                access.confirm(ready[0].transport.name if ready else "", call)

        return copy

    def _prepare_all(
        self, accesses: Sequence[Access], reading: bool, programs: Programs, call: Call
    ) -> list[_Ready]:
        batches: dict[_Route, list[Access]] = {}
        for access in accesses:
            if access.copies.nbytes:
                batches.setdefault(self._route(access), []).append(access)
        return [
            each
            for route, batch in batches.items()
            for each in self._prepare(route, batch, reading, programs, call)
        ]

    def _prepare(
        self, route: _Route, accesses: list[Access], reading: bool, programs: Programs, call: Call
    ) -> list[_Ready]:
        cause, began, setbacks = route.cause, time.monotonic(), _setbacks(accesses)
        for transport in route.transports:
            try:
                copy = transport.prepare(accesses, reading, programs, call)
            except TransportUnavailable as error:
                if _setbacks(accesses) != setbacks:  # It may concern only some of the pieces.
                    return self._prepare_all(accesses, reading, programs, call)
                cause = cause or str(error)
                continue
            except TorchStoreError as error:
                _failed(transport, accesses[0], reading, error, began)
                raise
            rest = [each for access in accesses for each in transport.left_out(access, call)]
            total, left = (sum(each.copies.nbytes for each in some) for some in (accesses, rest))
            ready = [_Ready(transport, cause, copy, total - left, accesses, setbacks)]
            if rest:
                by_tcp = TCP.prepare(rest, reading, programs, call)
                ready.append(_Ready(TCP, "", by_tcp, left, rest, setbacks))
            return ready
        last = route.transports[-1] if route.transports else self.forced or TCP
        reports.failed(*_reported(last, accesses[0], reading))
        name = f"{self.forced.name} is forced, but" if self.forced else "no transport works:"
        raise TransportUnavailable(f"{name} {cause}")

    def write_mapped(
        self,
        access: Access,
        device: int,
        nbytes: int,
        queue: Callable[[tuple[Span, ...]], None],
        call: Call,
    ) -> bool:
        """Has a kernel of the caller's write so much of the piece, if that can be mapped."""
        for transport in self._route(access).transports[:1]:
            with suppress(TransportUnavailable):
                spans = transport.spans(access, device, call)
                with call.touching():
                    queue(spans)
                self.report(transport, False, nbytes)
                reports.moved_unseen(*_reported(transport, access, False), nbytes)
                return True
        return False

    def delta(self, access: Access, request: DeltaRequest, call: Call) -> Delta:
        for transport in self._route(access).transports if access.grant.has_deltas else ():
            began = time.monotonic()
            try:
                delta = transport.delta(access, request, call)
            except TransportUnavailable:
                continue
            except TorchStoreError as error:
                _failed(transport, access, True, error, began)
                raise
            self.report(transport, True, len(delta.data))
            return delta
        return Delta(refusal=WHOLE_CAUSE_UNFIT)

    def window(self, access: Access, call: Call) -> Window:
        best = self.forced or registry.mapping(bool(access.grant.gpu))
        session = access.lease.session
        if cause := session.why_not_local if session.offer else best.obstacle(access):
            raise TransportUnavailable(f"a view needs {best.name}, but {cause}")
        return best.window(access, call)


@functools.lru_cache(maxsize=64)
def _choice(variable: str, kind: TransportType) -> Choice:
    name = registry.spelt(variable)
    if name and name not in BY_NAME:
        raise InvalidInput(
            f"TORCHSTORE_TRANSPORT is {quoted(name)}, not one of {', '.join(BY_NAME)}"
        )
    if forced := BY_NAME.get(name) or next((t for t in TRANSPORTS if t.forced_by is kind), None):
        return Choice(forced, None)
    return Choice(None, next((each for each in TRANSPORTS if kind in each.preferred_by), None))
