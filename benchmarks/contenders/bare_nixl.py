"""NIXL over UCX's TCP: one read from the writer's own tensors, which keeps no version."""

import atexit
import os
from typing import Any

from nixl_cu13._api import nixl_agent

from contenders.base import Contender, Side, Step


class Nixl(Contender):
    def connect(self, writes: bool, rank: int) -> None:
        os.environ |= {"UCX_TLS": "tcp", "UCX_NET_DEVICES": "lo"}
        self._agent = nixl_agent("writer" if writes else "reader")
        # Its destructor can crash once the peer has gone.
        atexit.register(os._exit, 0)

    def _registered(self, side: Side) -> Any:
        tensors = list(side.tensors.values())
        self._agent.register_memory(tensors)
        return self._agent.get_xfer_descs(tensors)

    def writer(self, side: Side) -> Step:
        tensors = self._agent.get_serialized_descs(self._registered(side))
        side.tell((self._agent.get_agent_metadata(), tensors))
        return lambda: side.tell(None)

    def reader(self, side: Side) -> Step:
        agent, own = self._agent, self._registered(side)
        ((metadata, theirs),) = side.hear()
        writer = agent.add_remote_agent(metadata)
        transfer = agent.initialize_xfer("READ", own, agent.deserialize_descs(theirs), writer)

        def read() -> None:
            side.hear()
            state = agent.transfer(transfer)
            while state == "PROC":
                os.sched_yield()
                state = agent.check_xfer_state(transfer)

        return read
