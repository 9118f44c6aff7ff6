"""Deltas from a volume, against what the destination still has of an earlier piece."""

import functools
import hashlib
import secrets
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Mapping
from contextlib import suppress

import torch

from torchstore import _native
from torchstore._call import Call
from torchstore._copy import host, staging
from torchstore._copy.families import CopyFamily, PieceCopies, batches, packed
from torchstore._copy.programs import Programs
from torchstore._errors import TorchStoreError
from torchstore._limits import DELTA_BYTES, LEAST_DELTA_BYTES
from torchstore._net import reports
from torchstore._net.stubs import Volume
from torchstore._plan.read import ReadPlan
from torchstore._read.deltas.choosing import Backoff, LinkSpeed, mode
from torchstore._read.snapshot import Snapshot
from torchstore._read.sources import HOLDER_FAILED
from torchstore._transports.base import Access, Copy
from torchstore.v1 import report_pb2 as report
from torchstore.v1.report_pb2 import WholeCause
from torchstore.v1.volume_pb2 import Delta, DeltaRequest, KeepBaseRequest

SAVED = report.WHOLE_CAUSE_UNSPECIFIED
_LEAST_STREAMS = 4

_apply = _native.function("ts_delta_apply", 5)


class NetworkDeltas:
    """Owns the ids of the pieces that one destination was last filled from."""

    def __init__(self) -> None:
        self._name = secrets.token_bytes(16)
        self._bases: dict[bytes, int] = {}
        self._speed = LinkSpeed()
        self._backoff = Backoff()

    def prepare(self, snapshot: Snapshot, plan: ReadPlan, call: Call) -> Copy:
        whole, wanted = snapshot.prepare(plan, call), mode()
        is_forced = wanted == "always" and not snapshot.choice.must_map
        far = {
            index: copies
            for index, copies in snapshot.copies(plan).items()
            if (source := snapshot.sources.leased.get(index))
            and not (session := source.lease.session).offer
            and (
                is_forced or (copies.nbytes >= LEAST_DELTA_BYTES and not snapshot.is_near(session))
            )
        }

        def copy(call: Call) -> None:
            series = {index: self._series(snapshot, index) for index in far}
            bases = {i: self._bases[it] for i, it in series.items() if it in self._bases}
            if (cause := self._why_whole(wanted, bases)) != SAVED:
                nbytes, began = sum(each.nbytes for each in far.values()), time.monotonic()
                whole(call)
                self._speed.note(nbytes, time.monotonic() - began)
                reports.delta(snapshot.connection.reports_to, cause, False, nbytes)
            else:
                backoff = self._backoff if wanted == "auto" else None
                left = _Read(snapshot, far, bases, backoff).run(call)
                rest = {i: it for i, it in snapshot.copies(plan).items() if i not in far}
                for some, programs in ((left, Programs()), (rest, plan.programs)):
                    if some:
                        snapshot.prepare_copies(some, programs, call)(call)
            self._bases = {it: snapshot.located.pieces[i].id for i, it in series.items()}
            if wanted == "always" or (wanted == "auto" and not self._speed.is_fast):
                tasks = [functools.partial(_keep, snapshot, *each, call) for each in series.items()]
                call.run_all(tasks, _LEAST_STREAMS)

        return copy if far else whole

    def _series(self, snapshot: Snapshot, index: int) -> bytes:
        """The same for pieces whose bytes have the same order."""
        piece = snapshot.located.pieces[index]
        return hashlib.sha256(self._name + piece.layout + repr(piece.skipped).encode()).digest()

    def _why_whole(self, wanted: str, bases: Mapping[int, int]) -> WholeCause:
        if wanted == "never":
            return report.WHOLE_CAUSE_OFF
        if not bases:
            return report.WHOLE_CAUSE_NO_BASE
        is_fast = wanted == "auto" and self._speed.should_go_whole()
        return report.WHOLE_CAUSE_FAST_LINK if is_fast else SAVED


def _keep(snapshot: Snapshot, index: int, series: bytes, call: Call) -> None:
    """If it fails, the next version comes whole at worst."""
    access = snapshot.access(index, PieceCopies([]))
    if access.grant.has_deltas:
        request = KeepBaseRequest(lease=access.lease.ref, piece=access.grant.piece, series=series)
        with suppress(TorchStoreError):
            access.ask(Volume.KeepBase, request, call)


class _Read:
    """One sync's deltas, a chunk at a time."""

    def __init__(
        self,
        snapshot: Snapshot,
        by_piece: Mapping[int, PieceCopies],
        bases: Mapping[int, int],
        backoff: Backoff | None,
    ) -> None:
        self._snapshot = snapshot
        self._accesses = {index: snapshot.access(index, it) for index, it in by_piece.items()}
        self._bases = dict(bases)
        self._backoff = backoff
        self._last_cause = report.WHOLE_CAUSE_DENSE
        self._left: defaultdict[int, list[CopyFamily]] = defaultdict(list)
        self._counts: Counter[WholeCause] = Counter()
        self._lock = threading.Lock()

    def run(self, call: Call) -> dict[int, PieceCopies]:
        """Returns the copies that must be made whole."""
        tasks = []
        for index, access in self._accesses.items():
            families = access.copies.families
            self._leave(index, [it for it in families if _loses_bits(it)], report.WHOLE_CAUSE_UNFIT)
            for batch in batches((it for it in families if not _loses_bits(it)), DELTA_BYTES):
                tasks.append(functools.partial(self._chunk, index, batch, call))
        call.run_all(tasks, max(host.threads(), _LEAST_STREAMS))
        for cause, nbytes in self._counts.items():
            reports.delta(self._snapshot.connection.reports_to, cause, False, nbytes)
        return {index: PieceCopies(each) for index, each in self._left.items() if each}

    def _leave(self, index: int, batch: list[CopyFamily], cause: WholeCause) -> None:
        with self._lock:
            self._left[index] += batch
            self._counts[cause] += sum(each.nbytes for each in batch)

    def _chunk(self, index: int, batch: list[CopyFamily], call: Call) -> None:
        access, backoff = self._accesses[index], self._backoff
        if (base := self._bases.get(index)) is None:
            return self._leave(index, batch, report.WHOLE_CAUSE_NO_BASE)
        if backoff and backoff.skips():
            return self._leave(index, batch, self._last_cause)
        delta = self._ask(index, access, DeltaRequest(chunk=access.chunk(batch), base=base), call)
        cause = delta.refusal or (
            SAVED if _patch(batch, delta, call) else report.WHOLE_CAUSE_MISMATCH
        )
        if cause == report.WHOLE_CAUSE_NO_BASE:
            self._bases.pop(index, None)
        elif backoff:
            backoff.note(has_paid=cause == SAVED)
            self._last_cause = cause or self._last_cause
        if cause != SAVED:
            return self._leave(index, batch, cause)
        with self._lock:
            self._counts[SAVED] += sum(each.nbytes for each in batch) - len(delta.data)
        return None

    def _ask(self, index: int, access: Access, request: DeltaRequest, call: Call) -> Delta:
        try:
            return self._snapshot.choice.delta(access, request, call)
        except HOLDER_FAILED as error:
            self._snapshot.sources.give_up(access.lease.session, [index], error)
            return Delta(refusal=report.WHOLE_CAUSE_NO_BASE)


def _loses_bits(family: CopyFamily) -> bool:
    """Whether the stored values cannot be had back from the destination."""
    stored, local = family.stored.dtype, family.local.dtype
    return family.casts and torch.promote_types(stored, local) != local


def _patch(batch: list[CopyFamily], delta: Delta, call: Call) -> bool:
    """Returns whether the destination then has the piece's values."""
    nbytes, data = sum(each.nbytes for each in batch), delta.data

    def apply(address: int) -> bool:
        return _apply(address, nbytes, data, len(data), delta.checksum) == 1

    with call.touching():
        if len(batch) == 1 and batch[0].is_one_host_run:
            return apply(int(batch[0].local.starts[0]))
        with staging.buffer(DELTA_BYTES) as buffer:
            families = packed(batch, buffer.address)
            staging.run(families, False, buffer)
            if is_right := apply(buffer.address):
                staging.run(families, True, buffer)
            return is_right
