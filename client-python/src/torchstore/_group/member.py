"""One rank of a group, put together, from its joining to its end."""

import multiprocessing.util
import os
import threading
import time
import weakref
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch.distributed as dist

from torchstore import _limits, _stats
from torchstore._call import Call, Work
from torchstore._errors import GroupFailed, InvalidInput, TorchStoreError, quoted
from torchstore._group import backends, joining, progress
from torchstore._group.calls import Calls
from torchstore._group.matching import Matcher
from torchstore._group.reducing import Reducing
from torchstore._group.sharing import Sharing
from torchstore._limits import Seconds
from torchstore._mesh.backend import GroupOptions
from torchstore._mesh.link import Link
from torchstore._mesh.mailbox import Mailbox
from torchstore._net import directory, reports
from torchstore._net.connection import Connection
from torchstore._net.directory import DEFAULT_NAME
from torchstore._net.stubs import Controller
from torchstore.v1 import controller_pb2 as wire
from torchstore.v1.report_pb2 import DIRECTION_DIRECT

# The controller lists a group for three times as long.
_HEARTBEAT_SECONDS = 5.0
_ATTEMPT_SECONDS = 0.8
# A rank that exits on an error may have a stream that waits for a peer that waits for it.
_CLOSING_SECONDS = 10.0
_members: weakref.WeakSet["Member"] = weakref.WeakSet()


class Member:
    """Owns the thread that tells the store of the group, which no call waits for."""

    def __init__(
        self,
        connection: Connection,
        name: str,
        rank: int,
        links: list[Link],
        forced: str,
        process_group: dist.ProcessGroup | None,
    ) -> None:
        self._connection = connection
        self.mailbox = box = Mailbox(name, rank, links)
        self.mesh = mesh = box.mesh
        has_tls = connection.target.credentials.ca is not None
        choice = backends.Backends(box, forced, GroupOptions(has_tls, process_group))
        self.calls = Calls(box)
        self.sharing = Sharing(box, self.calls, choice)
        self.reducing = Reducing(mesh, self.calls, self.sharing)
        self.matcher = Matcher(box, choice)
        self._counted: tuple[Counter[str], Counter[str]] = Counter(), Counter()
        self._counting = threading.Lock()
        _members.add(self)
        _stats.sources.add(self)
        connection.groups.add(self)
        # Unlike atexit, this also runs in a child of multiprocessing, and before the last report.
        self._at_exit = multiprocessing.util.Finalize(None, self.close, exitpriority=1)
        self._heartbeats = mesh.spawn(self._beat)

    def count(self) -> None:
        """Passes on what the calls have only added up."""
        with self._counting:
            for reading, totals in enumerate((self.mesh.written, self.mesh.read)):
                for backend, total in dict(totals).items():
                    if nbytes := total - self._counted[reading][backend]:
                        self._counted[reading][backend] = total
                        _stats.moved(backend, bool(reading), nbytes)
                        if not reading:
                            controller = self._connection.reports_to
                            reports.moved_unseen(controller, backend, DIRECTION_DIRECT, nbytes)

    def _beat(self) -> None:
        mesh = self.mesh
        request = wire.GroupHeartbeat(
            group=self._connection.key(mesh.name),
            id=mesh.links[0].about["id"],
            size=mesh.size,
            rank=wire.GroupRank(rank=mesh.rank, host=mesh.links[mesh.rank].about["host"]),
        )
        while not request.has_left:
            request.has_left = mesh.told.is_set()
            self.count()
            request.rank.bytes_written = sum(dict(mesh.written).values())
            with suppress(TorchStoreError):
                call = Call(_ATTEMPT_SECONDS)
                self._connection.controller.ask(Controller.Attend, request, call, background=True)
            mesh.told.wait(_HEARTBEAT_SECONDS)
        self._at_exit.cancel()

    def close(self) -> None:
        """What it has queued on a GPU ends first, since peers may be waiting for that."""
        if not self.mesh.is_forked:
            self.mailbox.watch.last_deadline = time.monotonic() + _CLOSING_SECONDS
            with suppress(RuntimeError):
                self.mailbox.watch.settle()
            self.mesh.leave()
            self.mesh.ended.wait()
            self._heartbeats.join()


def _in_child() -> None:
    """Its memory is not mapped here."""
    for member in list(_members):
        member.mesh.is_forked = True
        member.mesh.failure = GroupFailed, "a forked process is no rank of its parent's group"
        _stats.sources.discard(member)


os.register_at_fork(after_in_child=_in_child)


def _checked_process_group(given: Any, rank: int, size: int) -> None:
    if given is not None and not isinstance(given, dist.ProcessGroup):
        raise InvalidInput(f"process_group must be a ProcessGroup, not {quoted(given)}")
    if given is not None and (given.rank(), given.size()) != (rank, size):
        raise InvalidInput(
            f"this process is rank {given.rank()} of {given.size()} in process_group, and must be "
            f"rank {rank} of {size} there too"
        )


def group(
    name: str,
    rank: int,
    size: int,
    *,
    backend: str | None = None,
    process_group: dist.ProcessGroup | None = None,
    socket_dir: str | os.PathLike[str] | None = None,
    store_name: str = DEFAULT_NAME,
    timeout: Seconds | None = None,
) -> Work[Member]:
    """Returns once `size` processes have come with that name, each with a rank of its own."""

    def work(call: Call) -> Member:
        if not _limits.text("the group's name", name):
            raise InvalidInput("the group's name must not be empty")
        ranks = _limits.integer("size", size, 1, joining.MOST_RANKS)
        own = _limits.integer("rank", rank, 0, ranks - 1)
        _checked_process_group(process_group, own, ranks)
        forced, connection = backends.of_group(backend), directory.connection(store_name)
        folder = None if socket_dir is None else Path(socket_dir).absolute()
        links = joining.join(connection, name, own, ranks, folder, call)
        member = Member(connection, name, own, links, forced, process_group)
        progress.run(member.mesh, "join", member.mailbox.open(), joining.PATIENCE_SECONDS, call)
        return member

    return Work(f"join group {quoted(name)}", Call(timeout), work, waits=True)
