"""Who writes or reads together, and the name of their run."""

import hashlib
import os
import secrets
import threading
import time
import weakref
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch.distributed as dist

from torchstore import _limits
from torchstore._call import Call
from torchstore._errors import InvalidInput, Unavailable, quoted
from torchstore._net.connection import Connection
from torchstore._process import PerProcess, identity, parent_and_start
from torchstore._values.dtensor import is_sharded_tensor
from torchstore.v1.controller_pb2 import Member, Put

_RUN_NAME_BYTES = 256
# Some sandboxes report no start time.
_started_at = PerProcess(
    lambda: (
        parent_and_start(os.getpid())[1] / os.sysconf("SC_CLK_TCK")
        or time.clock_gettime(time.CLOCK_BOOTTIME)
    )
)
_last_jobs: PerProcess[dict[str, str]] = PerProcess(dict)
# A forked child must not speak on its parent's connection to the job's key-value store.
_inherited: list[object] = []
os.register_at_fork(after_in_child=lambda: _inherited.append(dist.group.WORLD))


@dataclass(frozen=True)
class Ranks:
    """One of `size` processes that share no process group.

    The store tells two starts of a job apart by their processes. A `start` that all ranks give
    does that in its place, so that they may be replaced one by one.
    """

    name: str
    rank: int
    size: int
    start: str | None = None

    def __post_init__(self) -> None:
        if not _limits.text("the run's name", self.name, _RUN_NAME_BYTES):
            raise InvalidInput("the run's name must not be empty")
        if self.start is not None and not _limits.text("the run's start", self.start):
            raise InvalidInput("the run's start must not be empty, or all starts would be one")
        _limits.integer(
            "rank", self.rank, 0, _limits.integer("size", self.size, 1, _limits.WRITERS) - 1
        )


class Group(NamedTuple):
    rank: int
    size: int
    name: str
    """The run's name, or for ranks of a process group what follows the job's own run id."""
    is_of_job: bool
    start: str | None = None
    process_group: dist.ProcessGroup | None = None

    def member(self, connection: Connection, call: Call) -> Member:
        run = _run_id(connection, call) + self.name if self.is_of_job else self.name
        return Member(run=run, rank=self.rank, size=self.size)


def identify(put: Put, group: Group | None, connection: Connection, call: Call) -> None:
    """Says whose put it is, so that the store can fence a writer that has been replaced."""
    if group:
        put.writer.CopyFrom(group.member(connection, call))
    if group and group.start is not None:
        put.instance = hashlib.sha256(group.start.encode()).hexdigest()[:32]
    elif group and group.is_of_job:
        put.instance = _run_id(connection, call)
    elif not group and put.HasField("step") and (job := _last_job(connection, call)):
        put.instance = job
    elif group or put.HasField("step"):
        put.instance, put.age_millis = f"{identity.value:016x}", int(_age_millis())


def _last_job(connection: Connection, call: Call) -> str:
    """The ranks of one job that each put alone are one run, also after they have left the group."""
    if dist.is_initialized() and dist.group.WORLD not in _inherited:
        with suppress(Unavailable):  # Its first rank may have ended, and taken its store along.
            _last_jobs.value[connection.name] = _run_id(connection, call)
    return _last_jobs.value.get(connection.name, "")


def _age_millis() -> float:
    return (time.clock_gettime(time.CLOCK_BOOTTIME) - _started_at.value) * 1000


def given(what: str, group: object) -> Group:
    if isinstance(group, Ranks):
        return Group(int(group.rank), int(group.size), group.name, False, group.start)
    if not isinstance(group, dist.ProcessGroup):
        raise InvalidInput(f"{what} must be a Ranks or a ProcessGroup, not {quoted(group)}")
    try:
        return _of_job(dist.get_process_group_ranks(group))._replace(process_group=group)
    except (KeyError, ValueError):
        raise InvalidInput(
            f"torch.distributed does not know the group in {what}: use Ranks"
        ) from None


def _of_job(ranks: Iterable[int]) -> Group:
    ordered = sorted(ranks)
    if dist.get_rank() not in ordered:
        raise InvalidInput(f"rank {dist.get_rank()} is not among the group's ranks")
    whole = len(ordered) == dist.get_world_size()
    name = "" if whole else "/" + hashlib.sha256(repr(ordered).encode()).hexdigest()[:12]
    return Group(
        ordered.index(dist.get_rank()),
        len(ordered),
        name,
        True,
        None,
        dist.group.WORLD if whole else None,
    )


def of_dtensors(dtensors: Sequence[Any], is_state_dict: bool) -> Group | None:
    """The writers that DTensors and ShardedTensors imply, or None for a lone one."""
    if not dtensors:
        return None
    groups = {each._process_group for each in dtensors if is_sharded_tensor(each)}
    dtensors = [each for each in dtensors if not is_sharded_tensor(each)] if groups else dtensors
    if not (is_state_dict or groups) and all(p.is_replicate() for p in dtensors[0].placements):
        return None
    meshes = {id(each.device_mesh): each.device_mesh for each in dtensors}.values()
    ranks = {rank for mesh in meshes for rank in mesh.mesh.flatten().tolist()}
    ranks.update(*(dist.get_process_group_ranks(each or dist.group.WORLD) for each in groups))
    if is_state_dict and len(ranks) < dist.get_world_size():
        raise InvalidInput(
            f"its meshes span {len(ranks)} of {dist.get_world_size()} ranks, so the others may "
            "hold other stages or other copies. Pass writers= to say which ranks make one version."
        )
    return _of_job(ranks)


_run_ids: weakref.WeakKeyDictionary[object, dict[str, str]] = weakref.WeakKeyDictionary()
_last_run_ids: dict[str, str] = {}
_agreeing = PerProcess(threading.Lock)


def _run_id(connection: Connection, call: Call) -> str:
    with call.holding(_agreeing.value):
        # A put in the background may outlast its process group.
        if (world := dist.group.WORLD) is not None:
            known = _run_ids.setdefault(world, {})
            if connection.name not in known:
                known[connection.name] = _agree_on_run(connection, call)
            _last_run_ids[connection.name] = known[connection.name]
        if connection.name not in _last_run_ids:
            raise InvalidInput("its process group has been destroyed")
        return _last_run_ids[connection.name]


def _agree_on_run(connection: Connection, call: Call) -> str:
    """Agrees without a collective, in the job's key-value store.

    That store outlives a torchrun restart. So an id carries its creation time on the controller's
    clock, and a process that started after that time replaces it.
    """
    now = connection.describe(call).now_millis
    started = now - _age_millis()
    shared: Any = dist.distributed_c10d._get_default_store()
    mine, seen = f"{now}-{secrets.token_hex(4)}", ""
    try:
        while True:
            seen = shared.compare_set(f"torchstore/run/{connection.name}", seen, mine).decode()
            if seen == mine or int(seen.partition("-")[0]) >= started:
                return str(seen)
    except dist.DistError as error:
        raise Unavailable(
            f"the process group's key-value store is out of reach: {error}"
        ) from error
