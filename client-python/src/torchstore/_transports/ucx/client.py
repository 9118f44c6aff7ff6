"""The ucx transport: the receiver reads, by RDMA where there is a device for it.

A reader gets from the holder's memory, and a volume from the writer's. Only what the holder must
pack is put, and then into a staging buffer.
"""

import functools
import itertools
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack
from typing import NamedTuple

from torchstore import _stats
from torchstore._call import Call
from torchstore._copy import parts, staging
from torchstore._copy.families import HOST, CopyFamily, PieceCopies, Span, batches, packed, placed
from torchstore._copy.programs import Programs
from torchstore._errors import TransportUnavailable
from torchstore._net import reports
from torchstore._net.stubs import Volume
from torchstore._transports.base import Access, Copy, Transport
from torchstore._transports.ucx import buffers, contact, gets
from torchstore._transports.ucx.backend import UcxBackend
from torchstore._transports.ucx.exporter import UcxExporter
from torchstore._transports.ucx.gets import Task
from torchstore._transports.ucx.wire import Registration
from torchstore._transports.ucx.worker import Remote, Worker, has_rdma
from torchstore.transport import TransportType
from torchstore.v1 import volume_pb2 as wire
from torchstore.v1.handles_pb2 import OfferHandle
from torchstore.v1.report_pb2 import DIRECTION_OUT

_NAME = "ucx"
_TASKS_IN_FLIGHT = 4
# Each run that is written in place takes a call of its own.
_LEAST_IN_PLACE_BYTES = 4 << 20
_MOST_IN_PLACE_BYTES = 32 << 20


class Ucx(Transport):
    name = _NAME
    forced_by = TransportType.Ucx
    preferred_by = (
        TransportType.MonarchRDMA,
        TransportType.TorchComms,
        TransportType.TorchCommsRDMA,
    )
    exporter = UcxExporter
    backend = UcxBackend

    def why_not_chosen(self, access: Access) -> str:
        both_have = access.lease.session.info.has_rdma and has_rdma()
        return "" if both_have else "one end has no RDMA device"

    def obstacle(self, access: Access) -> str:
        return contact.obstacle(access.lease.session)

    def prepare(
        self, accesses: Sequence[Access], reading: bool, programs: Programs, call: Call
    ) -> Copy:
        by_holder: list[list[Task]] = []
        unwitnessed: list[Access] = []
        for access in accesses:
            got: list[CopyFamily] = []
            for worker, families in _by_worker(access).items():
                if reading:
                    by_holder.append(list(_reads(access, worker, families, got, call)))
                else:
                    _locate(access, worker, [], call)  # It fails while there is still a choice.
                    by_holder.append(list(_writes(access, worker, families)))
            if got and not access.lease.session.offer:
                unwitnessed.append(access._replace(copies=PieceCopies(got)))
        tasks = [task for turn in itertools.zip_longest(*by_holder) for task in turn if task]
        confirmations = [functools.partial(_account_for, access) for access in unwitnessed]
        threads = max(_TASKS_IN_FLIGHT, len(by_holder))

        def copy(call: Call) -> None:
            for step in (tasks, confirmations):
                call.run_all([functools.partial(task, call) for task in step], threads)

        return copy


def _account_for(got: Access, call: Call) -> None:
    """A local lease cannot lapse, so only the metrics need hear of these gets."""
    session = got.lease.session
    if session.is_local:
        reports.moved_unseen(session.reports_to, _NAME, DIRECTION_OUT, got.copies.nbytes)
    else:
        got.confirm(_NAME, call)


def _by_worker(access: Access) -> dict[Worker, list[CopyFamily]]:
    """Host tensors go with a GPU's, which saves opening further devices."""
    session, copies = access.lease.session, access.copies
    found: dict[Worker, list[CopyFamily]] = {}
    for device in copies.devices:
        worker = contact.worker_toward(session, copies.devices[-1] if device == HOST else device)
        found.setdefault(worker, []).extend(copies.on(device))
    return {worker: PieceCopies(families).families for worker, families in found.items()}


class _Arena:
    def __init__(self, worker: Worker, handle: bytes) -> None:
        self.remote = worker.reach(handle) if handle else None
        self.is_connected = False


class _Offer:
    def __init__(self, worker: Worker, handle: bytes) -> None:
        offer = OfferHandle.FromString(handle)
        self.remotes = list(map(worker.reach, offer.blocks))
        table = parts.table_in(offer.parts)
        table[:, parts.ADDRESS] += table[:, parts.BLOCK] * gets.REMOTE_SPAN
        self.parts = parts.Parts(table)


class _Located(NamedTuple):
    remotes: list[Remote]
    placed: list[CopyFamily]
    """Among the remotes, as `gets.tasks` takes them."""
    beyond: list[CopyFamily]
    """What gets cannot reach, still at its offsets in the piece."""


def _locate(access: Access, worker: Worker, families: list[CopyFamily], call: Call) -> _Located:
    """Maps offsets in a piece to registered memory, and connects to it."""
    if access.lease.session.offer:
        return _locate_offered(access, worker, families, call)
    remotes: list[Remote] = []
    spans = []
    for extent in access.grant.extents:
        make = functools.partial(_Arena, worker)
        arena = access.lease.session.attached(
            _NAME, extent.arena, worker, make, call, access.patience, port=worker.port
        )
        if arena.remote is None:
            return _Located([], [], families)
        if not arena.is_connected:
            _connect(access, worker, arena.remote, call)
            arena.is_connected = True
        spans.append(Span(len(remotes) * gets.REMOTE_SPAN + extent.offset, extent.size_bytes))
        remotes.append(arena.remote)
    return _Located(remotes, list(placed(families, spans)), [])


def _locate_offered(
    access: Access, worker: Worker, families: list[CopyFamily], call: Call
) -> _Located:
    grant, make = access.grant, functools.partial(_Offer, worker)
    offer = access.lease.session.attached(
        _NAME, grant.extents[0].arena, worker, make, call, access.patience, edition=grant.piece
    )
    _connect(access, worker, offer.remotes[0], call)
    located = _Located(offer.remotes, [], [])
    for family in families:
        for kind, run, rows in offer.parts.runs(family):
            if kind == parts.NOWHERE:
                located.beyond.append(run)
            else:
                there = parts.source(run.stored, rows, run.stored.dtype)
                located.placed.append(CopyFamily(run.shape, there, run.local, run.device))
    return located


def _connect(access: Access, worker: Worker, remote: Remote, call: Call) -> None:
    with contact.first(access, worker, call):
        worker.connect(remote, call, access.patience)


def _reads(
    access: Access, worker: Worker, families: list[CopyFamily], got: list[CopyFamily], call: Call
) -> Iterator[Task]:
    """Adds to `got` what the holder will have no part in."""
    short = [family for family in families if gets.has_short_rows(family)]
    long = [family for family in families if not gets.has_short_rows(family)]
    located = _locate(access, worker, long, call)
    got += located.placed
    yield from gets.tasks(worker, located.remotes, located.placed, access.patience)
    for batch in batches(PieceCopies(short + located.beyond).families, buffers.BUFFER_BYTES):
        yield functools.partial(_read_packed, access, worker, batch)


def _writes(access: Access, worker: Worker, families: Iterable[CopyFamily]) -> Iterator[Task]:
    staged = []
    for family in families:
        if gets.goes_in_place(family, worker, _LEAST_IN_PLACE_BYTES):
            for runs in family.with_rank(1).cut_members(_MOST_IN_PLACE_BYTES):
                for member in range(runs.members):
                    run = runs.picked(slice(member, member + 1))
                    yield functools.partial(_write_in_place, access, worker, run)
        else:
            staged.append(family)
    for batch in batches(staged, buffers.BUFFER_BYTES):
        yield functools.partial(_write_packed, access, worker, batch)


def _transfer(
    access: Access,
    worker: Worker,
    batch: list[CopyFamily],
    write: bool,
    memory: Registration,
    call: Call,
) -> None:
    if not call.remaining():
        raise call.expired()
    remote = wire.Handle(transport=_NAME, data=memory.handle)
    request = wire.TransferRequest(chunk=access.chunk(batch), write=write, remote=remote)
    with contact.by_holder(access, worker, call):
        access.ask(Volume.Transfer, request, call)


def _read_packed(access: Access, worker: Worker, batch: list[CopyFamily], call: Call) -> None:
    with buffers.buffer(worker, call) as (buffer, registration):
        _transfer(access, worker, batch, False, registration, call)
        with call.touching():
            staging.run(packed(batch, buffer.address), True, buffer)


def _write_packed(access: Access, worker: Worker, batch: list[CopyFamily], call: Call) -> None:
    with buffers.buffer(worker, call) as (buffer, registration):
        with call.touching():
            staging.run(packed(batch, buffer.address), False, buffer)
        _transfer(access, worker, batch, True, registration, call)


def _write_in_place(access: Access, worker: Worker, run: CopyFamily, call: Call) -> None:
    """A cancelled task withdraws the tensor at once, and does not wait for the volume's answer."""
    exposed, lock = ExitStack(), threading.Lock()

    def withdraw() -> None:
        with lock:
            exposed.close()

    try:
        exposed.enter_context(call.touching())
        gets.await_stream(run.device)
        try:
            memory = worker.register(int(run.local.starts[0]), run.nbytes, run.device != HOST)
        except TransportUnavailable:
            withdraw()
            _stats.staged(run.nbytes, gets.UNREGISTERED)
            for batch in batches([run], buffers.BUFFER_BYTES):
                _write_packed(access, worker, batch, call)
            return
        exposed.callback(memory.close)
        call.interrupts.add(withdraw)
        _transfer(access, worker, [run], True, memory, call)
    finally:
        call.interrupts.discard(withdraw)
        withdraw()
