"""Where each piece of a version is read from, and the leases that keep it there."""

import functools
import threading
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from torchstore._call import Call
from torchstore._errors import KeyNotFound, TorchStoreError, Unavailable, VersionEvicted
from torchstore._net.connection import Connection
from torchstore._net.lease import Lease
from torchstore._net.rpc import wait_millis
from torchstore._net.session import HolderSession
from torchstore._net.silence import PATIENCE_SECONDS
from torchstore._net.stubs import Volume
from torchstore._transports.choice import Choice
from torchstore.v1 import controller_pb2 as controller
from torchstore.v1 import volume_pb2 as volume

HOLDERS_AT_ONCE = 8
HOLDER_FAILED = (Unavailable, VersionEvicted)
# How long a holder may be silent when there is another.
BRIEF_PATIENCE_SECONDS = 5.0


class Source(NamedTuple):
    lease: Lease
    grant: volume.Grant
    patience: float


def _keepers(located: controller.Located) -> list[str]:
    return [each.volume for piece in located.pieces for each in piece.holders if not each.is_copy]


class Sources:
    """Pieces go by their place in `located.pieces`. A holder that has failed is not asked again."""

    def __init__(
        self,
        connection: Connection,
        key: str,
        located: controller.Located,
        *,
        open_ended: bool,
        inline: bool,
        fans_out: bool,
    ) -> None:
        self.before_release: Callable[[], object] | None = None
        self.needs_memory = False
        """Whether the pieces are to be mapped, and so cannot stay on a volume's disk."""
        self.leased: dict[int, Source] = {}
        self.inline: dict[int, bytes] = {}
        self._connection = connection
        self._key = key
        self._open_ended = open_ended
        self._goes_inline = inline
        # What no version has, as a take's items, is for one reader.
        self._fans_out = fans_out and not inline and located.HasField("version")
        self._failed: dict[str, TorchStoreError] = {}
        self._without_copy: set[tuple[str, int]] = set()
        self._lock = threading.Lock()
        self._learn(located)

    def _learn(self, located: controller.Located) -> None:
        self._located = located
        self._volumes = {info.ref.id: info for info in located.volumes}
        self._turns = {name: turn for turn, name in enumerate(located.turns)}

    def lease(self, wanted: Mapping[int, int], call: Call) -> None:
        """Takes how many bytes of each piece will be read."""
        with call.holding(self._lock):
            has_fetched = has_relocated = False
            while missing := [i for i in wanted if i not in self.leased and i not in self.inline]:
                holders = {index: self._holders(index, call) for index in missing}
                if lacking := [index for index, sessions in holders.items() if not sessions]:
                    if not self._follow_drain(lacking[0], call):
                        self._relocate(lacking[0], has_relocated, call)
                        has_relocated = True
                    continue
                far = {
                    index: wanted[index]
                    for index, sessions in holders.items()
                    if not any(
                        it.offer or (it.is_local and self._keeps(it, index)) for it in sessions
                    )
                }
                if far and self._fans_out and not has_fetched:
                    self._fetch_here(far, call)
                    has_fetched = True
                else:
                    self._lease_from(holders, call)

    def _holders(self, index: int, call: Call) -> list[HolderSession]:
        """Best first: this node, the one whose turn it is, and then any, so that readers spread."""
        piece = self._located.pieces[index]
        relays = piece.relays if self._fans_out else ()
        sessions = [
            self._connection.session(self._volumes[name], call)
            for name in {*(holder.volume for holder in piece.holders), *relays}
            if name not in self._failed and (name, index) not in self._without_copy
        ]
        if len(sessions) > 1:
            # Each client keeps to its choice, which has its base for a delta.
            sessions.sort(key=lambda it: hash((self._connection.client_id, it.info.ref.id, index)))
            if relays and (turn := self._turn(call)) is not None:
                planned = [each.volume for each in piece.holders if not each.is_copy] + [*relays]
                in_turn = planned[(turn + index) % len(planned)]
                sessions.sort(key=lambda it: it.info.ref.id != in_turn)
            sessions.sort(key=lambda it: self._rank(it, piece))
        return sessions

    def _rank(self, session: HolderSession, piece: controller.PieceInfo) -> tuple[bool, ...]:
        """Of this node's replicas, one that can be mapped comes first, and then one on a GPU."""
        name = session.info.ref.id
        if not session.is_local:
            return True, self._volumes[name].away
        gpu = next((each.gpu for each in piece.holders if each.volume == name), "")
        suits = Choice.of(self._connection.strategy).suits(session, gpu)
        return False, self._volumes[name].away, not suits, not gpu

    def _turn(self, call: Call) -> int | None:
        """This node's, if the relays were planned with it in mind."""
        own = (each.info.ref.id for each in self._connection.local_sessions(call))
        return next((self._turns[name] for name in own if name in self._turns), None)

    def _keeps(self, session: HolderSession, index: int) -> bool:
        holders = self._located.pieces[index].holders
        return any(each.volume == session.info.ref.id and not each.is_copy for each in holders)

    def _failure(self, index: int) -> TorchStoreError:
        """The first holder's says most: the others have only copies, which come and go."""
        first = self._located.pieces[index].holders[0].volume
        return self._failed.get(first) or VersionEvicted("the last copy of a piece was evicted")

    def _follow_drain(self, index: int, call: Call) -> bool:
        """Returns whether pieces have moved since the version was located."""
        before = self._located
        first = before.pieces[index].holders[0].volume
        is_fixed = self._volumes[first].offer or not before.HasField("version")
        if is_fixed or not isinstance(self._failure(index), VersionEvicted):
            return False
        with suppress(KeyNotFound):
            self._learn(self._connection.locate(self._key, before.version.number, call))
        if has_moved := _keepers(self._located) != _keepers(before):
            self._failed.clear()
        else:
            self._learn(before)
        return has_moved

    def _relocate(self, index: int, has_relocated: bool, call: Call) -> None:
        """Other nodes may have made copies since the version was located."""
        first = self._located.pieces[index].holders[0]
        error = self._failure(index)
        session = self._connection.session(self._volumes[first.volume], call)
        is_final = has_relocated or not self._located.HasField("version")
        if is_final or session.is_local or session.offer or not isinstance(error, Unavailable):
            raise error
        self._learn(self._connection.locate(self._key, self._located.version.number, call))

    def _fetch_here(self, wanted: Mapping[int, int], call: Call) -> None:
        """Has this node's volume pull the pieces, where that spares the network."""
        sessions = self._connection.local_sessions(call)
        if sessions and sessions[0].info.ref.id not in self._failed:
            with suppress(Unavailable):
                self._fetch(sessions[0], wanted, PATIENCE_SECONDS, call)

    def _fetch(
        self, session: HolderSession, wanted: Mapping[int, int], patience: float, call: Call
    ) -> None:
        """Leases what the volume has of them or pulls, and so fails for no copy that it lacks."""
        lease = Lease(session, self.before_release)
        request = volume.FetchRequest(
            lease=lease.ref,
            open_ended=self._open_ended,
            wait_millis=wait_millis(call),
            key=self._key,
        )
        indices = {}
        for index, nbytes in wanted.items():
            piece = self._located.pieces[index]
            indices[piece.id] = index
            request.pieces.add(
                piece=piece.id,
                layout=piece.layout,
                size_bytes=piece.size_bytes,
                wanted_bytes=nbytes,
                relayed=self._fans_out and session.info.ref.id in piece.relays,
            )
        try:
            grants = session.ask(Volume.Fetch, request, call, patience=patience, waits=True).grants
        except BaseException:
            lease.release()
            raise
        if not grants:
            lease.release()
        for grant in grants:
            self.leased[indices[grant.piece]] = Source(lease, grant, patience)

    def _lease_from(self, holders: Mapping[int, list[HolderSession]], call: Call) -> None:
        together: dict[tuple[HolderSession, bool], list[int]] = {}
        for index, (first, *_) in holders.items():
            is_copy = not (self._goes_inline or self._keeps(first, index))
            together.setdefault((first, is_copy), []).append(index)
        tasks = [
            functools.partial(
                self._lease_copies_at if is_copy else self._lease_at,
                session,
                indices,
                all(len(holders[i]) > 1 for i in indices),
                call,
            )
            for (session, is_copy), indices in together.items()
        ]
        call.run_all(tasks, HOLDERS_AT_ONCE)

    def _lease_copies_at(
        self, session: HolderSession, indices: list[int], has_others: bool, call: Call
    ) -> None:
        patience = BRIEF_PATIENCE_SECONDS if has_others else PATIENCE_SECONDS
        try:
            self._fetch(session, dict.fromkeys(indices, 0), patience, call)
        except VersionEvicted:
            pass
        except Unavailable as error:
            self._failed[session.info.ref.id] = error
        lacking = (index for index in indices if index not in self.leased)
        self._without_copy.update((session.info.ref.id, index) for index in lacking)

    def _lease_at(
        self, session: HolderSession, indices: list[int], has_others: bool, call: Call
    ) -> None:
        patience = BRIEF_PATIENCE_SECONDS if has_others else PATIENCE_SECONDS
        lease = Lease(session, self.before_release)
        request = volume.LeaseRequest(
            lease=lease.ref,
            pieces=[self._located.pieces[index].id for index in indices],
            open_ended=self._open_ended,
            inline=self._goes_inline,
            may_stay_on_disk=not self.needs_memory,
        )
        try:
            reply = session.ask(
                Volume.Lease, request, call, patience=patience, waits=not has_others
            )
        except BaseException as error:
            lease.release()
            if not isinstance(error, HOLDER_FAILED):
                raise
            self._failed[session.info.ref.id] = error
            return
        if self._goes_inline:
            lease.ended_by_volume()
            self.inline.update(zip(indices, reply.data, strict=True))
        else:
            sources = (Source(lease, grant, patience) for grant in reply.grants)
            self.leased.update(zip(indices, sources, strict=True))

    def give_up(
        self, session: HolderSession, indices: Iterable[int], error: TorchStoreError
    ) -> None:
        """The next `lease` of these pieces goes elsewhere, or raises."""
        self._failed[session.info.ref.id] = error
        for index in indices:
            self.leased.pop(index, None)

    def release(self) -> None:
        for source in self.leased.values():
            source.lease.release()
        self.forget()

    def forget(self) -> None:
        """Leaves each lease to end with the last tensor that uses it."""
        self.leased.clear()
        self._failed.clear()
