"""Maps and pins this node's arenas before the first sync, which would take longer than a copy."""

import atexit
import logging
import threading
import time
import weakref
from collections.abc import Callable, Collection
from typing import NamedTuple

from torchstore import _background
from torchstore._call import Call
from torchstore._copy import cuda
from torchstore._copy.families import HOST
from torchstore._errors import TorchStoreError
from torchstore._net.connection import Connection
from torchstore._net.session import HolderSession
from torchstore._net.stubs import Volume
from torchstore._process import PerProcess
from torchstore._transports import registry
from torchstore._transports.choice import Choice
from torchstore.v1.volume_pb2 import PrepareRequest

LEAST_BYTES = 64 << 20
"""A smaller model has nothing to gain."""

# Any of a node's ranks may get any of its arenas. What is beyond theirs is some other model's.
_RANKS_OF_A_NODE = 8
_LOOK_SECONDS = 0.5
_LONGEST_SECONDS = 1800.0
_log = logging.getLogger("torchstore")
# CUDA is not to be shut down under a thread that is in the driver.
_in_driver = PerProcess(threading.Lock)
atexit.register(lambda: _in_driver.value.acquire(timeout=10))


class Need(NamedTuple):
    """The memory that a writer's next puts will take."""

    volume: HolderSession
    gpu: str
    series: int
    nbytes: int
    pieces: int


class Warming:
    """Owns a thread, which works until the first syncs have been counted, or this is collected."""

    def __init__(
        self,
        connection: Connection,
        devices: Collection[int],
        nbytes: int,
        call: Call,
        find_need: Callable[[Call], Need | None] = lambda _: None,
    ) -> None:
        self.syncs = 0
        if nbytes >= LEAST_BYTES and Choice.of(connection.strategy).reads_locally:
            first_syncs = connection.surroundings(call).info.keep_versions + 1
            work = _Work(weakref.ref(self), connection, devices, first_syncs, nbytes)
            _background.start("warming", lambda: work.run(find_need))


class _Work:
    def __init__(
        self,
        owner: weakref.ref[Warming],
        connection: Connection,
        devices: Collection[int],
        first_syncs: int,
        nbytes: int,
    ) -> None:
        self._owner = owner
        self._connection = connection
        self._devices = devices
        self._first_syncs = first_syncs
        self._room = _RANKS_OF_A_NODE * first_syncs * nbytes
        self._call = Call(_LONGEST_SECONDS)
        self._done: set[tuple[str, int]] = set()

    def _syncs(self) -> int:
        return owner.syncs if (owner := self._owner()) else self._first_syncs

    def _is_wanted(self) -> bool:
        return self._syncs() < self._first_syncs and self._call.remaining() > 0

    def run(self, find_need: Callable[[Call], Need | None]) -> None:
        """Whatever fails here fails again in a sync, whose caller is told."""
        gpus = set(self._devices) - {HOST}
        pools = {"", *(cuda.uuids()[each] for each in gpus)}
        try:
            for device in gpus:
                with _in_driver.value:
                    cuda.load_kernels(device)
            if need := find_need(self._call):
                self._grow(need)
            while self._is_wanted() and (volumes := self._connection.local_sessions(self._call)):
                for volume in volumes:
                    for gpu in pools & {pool.gpu for pool in volume.info.pools}:
                        self._warm(volume, PrepareRequest(caller=volume.caller, gpu=gpu))
                time.sleep(_LOOK_SECONDS)
        except TorchStoreError as error:
            _log.debug("Memory is not prepared for the first syncs: %s", error)

    def _grow(self, need: Need) -> None:
        """A piece at a time, so that the first is soon ready. Puts that come take their own."""
        request = PrepareRequest(
            caller=need.volume.caller, gpu=need.gpu, series=need.series, size_bytes=need.nbytes
        )
        while request.pieces < need.pieces and not self._syncs():
            request.pieces += 1
            self._warm(need.volume, request)

    def _warm(self, volume: HolderSession, request: PrepareRequest) -> None:
        transport = registry.mapping(bool(request.gpu))
        for extent in volume.ask(Volume.Prepare, request, self._call, background=True).arenas:
            name = volume.info.ref.id, extent.arena
            if name not in self._done and extent.size_bytes <= self._room and self._is_wanted():
                with _in_driver.value:
                    transport.warm(volume, extent.arena, self._devices, self._call)
                self._done.add(name)
                self._room -= extent.size_bytes
