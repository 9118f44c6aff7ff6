"""Starts a store under torchrun: the controller beside rank 0, and a volume on each host.

The first rank of each host meets rank 0 in the job's key-value store. That store outlives a
restart, so each greets with a new random name, and takes only the answer to that name.
"""

import json
import os
import secrets
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, TypeVar

import torch.distributed as dist
from torch._C._distributed_c10d import PrefixStore, TCPStore

from torchstore._call import Call
from torchstore._errors import DeadlineExceeded, Unavailable
from torchstore._hosts.spmd_env import SPMDEnv
from torchstore._net import addresses, directory, private
from torchstore._net.private import Launch, Record
from torchstore._strategy import TorchStoreStrategy

T = TypeVar("T")

_POLL_SECONDS = 0.05
# Rank 0 may be serving these to a process group that has yet to begin.
_meeting_places: dict[tuple[str, int], Any] = {}


def _poll(find: Callable[[], T | None], missed: Callable[[], str], call: Call) -> T:
    while not (found := find()):
        if not call.remaining():
            raise DeadlineExceeded(f"{missed()} within {call.timeout:g} s")
        call.cancelled.wait(_POLL_SECONDS)
        call.check_cancelled()
    return found


class Start:
    """One rank's part. `job` is the same on all ranks, and new for each store."""

    def __init__(
        self,
        name: str,
        job: str,
        env: SPMDEnv,
        options: Sequence[str],
        strategy: TorchStoreStrategy,
        call: Call,
    ) -> None:
        self._name = name
        self._job = job
        self._env = env
        self._options = options
        self._strategy = strategy
        self._call = call

    def run(self) -> Record:
        """Returns once every host's volume has joined."""
        env = self._env
        if env.local_rank:
            record = _poll(
                self._hosts_record, lambda: "this host's first rank started no store", self._call
            )
            self._await_volumes(record, lambda _: None)
            return record
        if env.num_hosts == 1:
            return self._launch(Launch(("serve", *self._options), self._job))
        try:
            return self._join() if env.rank else self._lead()
        except dist.DistError as error:
            where = f"{env.master_addr}:{env.master_port}"
            raise Unavailable(f"the ranks cannot meet at {where}: {error}") from error

    def _hosts_record(self) -> Record | None:
        return next((each for each in private.records(self._name) if each.job == self._job), None)

    def _launch(self, launch: Launch) -> Record:
        return directory.start(self._name, launch, self._strategy, self._call)

    def _meeting_place(self) -> Any:
        env = self._env
        where = env.master_addr, env.master_port
        if where not in _meeting_places:
            _meeting_places[where] = TCPStore(
                *where,
                is_master=not env.rank and os.environ.get("TORCHELASTIC_USE_AGENT_STORE") != "True",
                timeout=timedelta(seconds=self._call.attempt_seconds()),
                wait_for_workers=False,
                multi_tenant=True,
            )
        return PrefixStore(f"torchstore/start/{self._name}/{self._job}", _meeting_places[where])

    def _lead(self) -> Record:
        shared = self._meeting_place()
        _, other = _poll(lambda: _read(shared, "host/1"), lambda: "host 1 did not come", self._call)
        host = addresses.own(facing=other)
        record = self._launch(Launch(("serve", f"--host={host}", *self._options), self._job))

        def answer(absent: list[int]) -> None:
            for greeting in filter(None, (_read(shared, f"host/{each}") for each in absent)):
                shared.set(f"answer/{greeting[0]}", json.dumps([record.address, record.token]))

        return self._await_volumes(record, answer)

    def _join(self) -> Record:
        shared, mine, number = self._meeting_place(), secrets.token_hex(8), self._env.group_rank
        shared.set(
            f"host/{number}", json.dumps([mine, addresses.own(facing=self._env.master_addr)])
        )
        address, token = _poll(
            lambda: _read(shared, f"answer/{mine}"), lambda: "rank 0 started no store", self._call
        )
        shared.delete_key(f"answer/{mine}")
        record = self._launch(Launch.of_volume(number, address, token, self._options, self._job))
        return self._await_volumes(record, lambda _: None)

    def _await_volumes(self, record: Record, invite: Callable[[list[int]], None]) -> Record:
        absent: list[int] = []
        try:
            with directory.visiting(record.target()) as connection:

                def is_whole() -> bool:
                    there = {volume.ref.id for volume in connection.describe(self._call).volumes}
                    absent[:] = (n for n in range(self._env.num_hosts) if str(n) not in there)
                    invite(absent)
                    return not absent

                _poll(is_whole, lambda: f"the volumes of hosts {absent} did not join", self._call)
        except BaseException:
            directory.shutdown(self._name)
            raise
        return record


def _read(shared: Any, key: str) -> Any:
    return json.loads(shared.get(key)) if shared.check([key]) else None
