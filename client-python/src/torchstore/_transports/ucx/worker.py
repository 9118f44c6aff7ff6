"""Registers this process's memory for peers, and gets from and puts to theirs."""

import ctypes
import functools
import os
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import torch

from torchstore._call import Call
from torchstore._copy import cuda
from torchstore._copy.families import HOST
from torchstore._errors import TorchStoreError, TransportUnavailable, Unavailable
from torchstore._process import PerProcess, when_collected
from torchstore._transports.ucx import devices, library
from torchstore._transports.ucx.endpoint import Batch
from torchstore._transports.ucx.messages import Messages
from torchstore._transports.ucx.progress import Progress
from torchstore._transports.ucx.verbs import Verbs
from torchstore._transports.ucx.wire import Local, Operation, Registration, Wire
from torchstore.v1.handles_pb2 import UcxHandle

_LIVENESS_SECONDS = 1.0


class Remote:
    """A peer's registered memory. The endpoint to that peer goes with the last of them."""

    def __init__(self, handle: UcxHandle, progress: Progress) -> None:
        self.handle = handle
        self.peer = peer = handle.worker
        self.nbytes = handle.size_bytes
        progress.count_remote(peer, 1)
        when_collected(self, lambda: progress.count_remote(peer, -1))


class Move(NamedTuple):
    remote: Remote
    offset: int
    address: int
    """In this process."""
    nbytes: int
    local: Local | None = None
    """In place of the call's."""


class Worker:
    """UCX on some devices, for any thread. `worker_for` makes them, and they last."""

    def __init__(self, net_devices: str, has_rdma: bool, gpu: int) -> None:
        # Shared memory and CUDA IPC have transports of their own.
        without = "cuda" if gpu == HOST else "cuda_ipc,gdr_copy"
        transports = f"^sm,self,{without}" if has_rdma else "tcp"
        self.has_rdma = has_rdma
        self.port = net_devices if has_rdma and "," not in net_devices else ""
        """Its RDMA port, if it has only one."""
        self._gpu = gpu
        with self._on_gpu():
            context = library.Context(net_devices, transports, has_rdma)
            server, caller = context.new_worker(), context.new_worker()
        self.direct_gpu = gpu if gpu != HOST and context.reaches_gpus() else None
        """The GPU whose memory it uses in place, if any."""
        self._wire: Wire = (
            Verbs(context, server, self.port) if has_rdma else Messages(server, caller)
        )
        self._progress = Progress(self._wire, server, caller, self._on_gpu())

    def _on_gpu(self) -> AbstractContextManager[None]:
        return nullcontext() if self._gpu == HOST else cuda.context(self._gpu)

    def _check_usable(self, on_gpu: bool) -> None:
        if failure := self._progress.failure:
            raise TransportUnavailable(f"UCX's progress thread failed: {failure!r}") from failure
        if not self._progress.is_running:
            raise TransportUnavailable("UCX has stopped in this process, which was forked or exits")
        if on_gpu and self.direct_gpu is None:
            raise TransportUnavailable("UCX has no GPUDirect here")

    def register(self, address: int, nbytes: int, on_gpu: bool) -> Registration:
        """The memory must outlive the registration."""
        self._check_usable(on_gpu)
        with self._on_gpu():
            return self._wire.register(address, nbytes, on_gpu)

    def reach(self, handle: bytes) -> Remote:
        """Sends nothing yet."""
        parsed = UcxHandle.FromString(handle)
        if not parsed.worker or not (parsed.key if self.has_rdma else parsed.ticket):
            raise TransportUnavailable("only one end has an RDMA device for UCX")
        versions = {parsed.version or library.load(), library.load()}
        if len(versions) > 1 and min(versions) < 116:
            # The older would fail an assertion, and abort its process.
            raise TransportUnavailable(
                "without RDMA, a UCX before 1.16 needs the same version at the other end"
            )
        return Remote(parsed, self._progress)

    def connect(self, remote: Remote, call: Call, patience: float) -> None:
        """Does what needs the peer's processor. After it, gets by RDMA need only its NIC."""
        byte = ctypes.c_char()
        self.get([Move(remote, 0, ctypes.addressof(byte), 1)], call, patience)

    def get(
        self, moves: Iterable[Move], call: Call, patience: float, local: Local | None = None
    ) -> None:
        """Reads from all the peers at once. When it returns or raises, nothing writes any more.

        It raises Unavailable if a peer is lost or is silent for `patience` seconds. The caller
        sees to `call.touching`, and to its CUDA streams.
        """
        self._run(False, moves, call, patience, local or Local())

    def put(
        self, moves: Iterable[Move], call: Call, patience: float, local: Local | None = None
    ) -> None:
        """As `get`, and returns once the bytes have landed. After an error, some may still."""
        self._run(True, moves, call, patience, local or Local())

    def _operations(self, puts: bool, moves: Sequence[Move], local: Local) -> Iterator[Operation]:
        step = self._wire.operation_bytes
        for remote, offset, address, nbytes, own in moves:
            for done in range(0, nbytes, step):
                size = min(step, nbytes - done)
                yield Operation(
                    puts, remote.handle, offset + done, address + done, size, own or local
                )

    def _run(
        self, puts: bool, moves: Iterable[Move], call: Call, patience: float, local: Local
    ) -> None:
        self._check_usable(local.on_gpu)
        by_peer: dict[bytes, list[Move]] = {}
        for move in moves:
            if not 0 <= move.offset <= move.remote.nbytes - move.nbytes:
                raise TorchStoreError("a copy reaches outside the memory that the peer registered")
            by_peer.setdefault(move.remote.peer, []).append(move)
        news: SimpleQueue[Batch | None] = SimpleQueue()
        wake = functools.partial(news.put, None)
        batches: list[Batch] = []
        call.interrupts.add(wake)
        try:
            for peer, its_moves in by_peer.items():
                batch = Batch(self._operations(puts, its_moves, local), patience, news.put)
                self._progress.submit(peer, batch)
                batches.append(batch)
            self._await(len(batches), news, call)
        except BaseException as error:
            self._end(batches, news, error)
            raise
        finally:
            call.interrupts.discard(wake)

    def _await(self, batches: int, news: SimpleQueue[Batch | None], call: Call) -> None:
        while batches:
            call.check_cancelled()
            try:
                batch = news.get(timeout=min(call.attempt_seconds(), _LIVENESS_SECONDS))
            except Empty:
                self._check_usable(on_gpu=False)
                if not call.remaining():
                    raise call.expired() from None
                continue
            if batch and batch.error:
                raise batch.error
            batches -= batch is not None

    def _end(
        self, batches: list[Batch], news: SimpleQueue[Batch | None], error: BaseException
    ) -> None:
        for batch in batches:
            self._progress.cancel(batch, Unavailable(str(error)))
        while self._progress.is_running and not all(batch.has_ended for batch in batches):
            with suppress(Empty, KeyboardInterrupt):
                news.get(timeout=_LIVENESS_SECONDS)


class _Workers:
    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.by_devices: dict[tuple[str, int], Worker | str] = {}
        """Or why it could not start."""
        self.by_request: dict[tuple[str, int, bool], Worker] = {}
        self.has_rdma: bool | None = None


_workers = PerProcess(_Workers)
_started_in: set[int] = set()


def _obstacle() -> str:
    # The child would share the one thread's descriptors on which UCX waits for all connections.
    if _started_in - {os.getpid()}:
        return 'UCX does not survive a fork: start this process with the "spawn" method'
    try:
        library.load()
    except TransportUnavailable as error:
        return str(error)
    return ""


def has_rdma() -> bool:
    """Whether this host has an RDMA device and a UCX library. Without the first, none is loaded."""
    workers = _workers.value
    if workers.has_rdma is None:
        workers.has_rdma = bool(devices.rdma_ports()) and not _obstacle()
    return workers.has_rdma


def worker_for(host: str, device: int = HOST, peer_has_rdma: bool = True) -> Worker:
    """The worker for memory on a device, and for peers at a host. Raises TransportUnavailable.

    With RDMA at both ends it has the NIC nearest a GPU, or all for host memory. Otherwise it has
    TCP, on the one interface that leads to the host.
    """
    workers, request = _workers.value, (host, device, peer_has_rdma)
    if request not in workers.by_request:
        if obstacle := _obstacle():
            raise TransportUnavailable(obstacle)
        by_rdma = peer_has_rdma and has_rdma()
        chosen = _ports_for(device) if by_rdma else (_interface_toward(host), HOST)
        with workers.lock:
            if chosen not in workers.by_devices:
                _started_in.add(os.getpid())
                try:
                    workers.by_devices[chosen] = Worker(chosen[0], by_rdma, chosen[1])
                except TransportUnavailable as error:
                    workers.by_devices[chosen] = str(error)
        if isinstance(worker := workers.by_devices[chosen], str):
            raise TransportUnavailable(worker)
        workers.by_request[request] = worker
    return workers.by_request[request]


def _interface_toward(host: str) -> str:
    return os.environ.get("UCX_NET_DEVICES") or devices.interface_toward(host)


def _ports_for(device: int) -> tuple[str, int]:
    """The ports, and the GPU that they can reach."""
    ports = devices.rdma_ports()
    if not ports:
        raise TransportUnavailable("no RDMA port is active any more")
    if device == HOST:
        # Before 1.16 UCX stripes no get, and with several ports it refuses a later one.
        return ",".join(ports if library.load() >= 116 else ports[:1]), HOST
    gpu: Any = torch.cuda.get_device_properties(device)  # Its stub lacks the PCI fields.
    address = f"{gpu.pci_domain_id:04x}:{gpu.pci_bus_id:02x}:{gpu.pci_device_id:02x}.0"
    return devices.nearest(ports, address), device if devices.has_gpudirect() else HOST
