"""ucx between the ranks of a group. A GPU's bytes pass through host memory."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch

from torchstore._call import Call, Cancelled
from torchstore._copy.families import HOST
from torchstore._errors import DeadlineExceeded, TorchStoreError, TransportUnavailable, Unavailable
from torchstore._lru import Lru
from torchstore._mesh.backend import Backend, Epilogue, PeerPart, Transfer
from torchstore._mesh.link import Kind, Link
from torchstore._mesh.mesh import Mesh, Steps
from torchstore._mesh.region import Region
from torchstore._mesh.routes import Announced, Route
from torchstore._mesh.tensors import write_back
from torchstore._transports.ucx.wire import Registration
from torchstore._transports.ucx.worker import Move, Remote, Worker, worker_for

# Two hosts may each have RDMA, and no fabric in common.
_REACH_SECONDS = 30.0
_reached: Lru[Remote] = Lru(1024)


def _reach(worker: Worker, handle: bytes) -> Remote:
    """Keeps the endpoint to that process open. UCX over TCP leaks a closed one's sockets."""
    remote = worker.reach(handle)
    return _reached.put((worker, remote.peer), remote)


@contextmanager
def _interruptible(mesh: Mesh, link: Link, timeout: float) -> Iterator[Call]:
    """For a call of UCX's, which may not notice that its peer has died."""
    call = Call(timeout)

    def stop() -> None:
        call.cancelled.set()
        call.interrupt()

    mesh.interrupts.add(stop)
    try:
        mesh.check()
        yield call
    except (TorchStoreError, Cancelled) as error:
        raise mesh.lost(link, error) from None
    finally:
        mesh.interrupts.discard(stop)


class _Written(Announced):
    transport = "ucx"
    _KIND = Kind.WRITTEN

    def __init__(self, mesh: Mesh, link: Link, buffer: int, worker: Worker, handle: bytes) -> None:
        super().__init__(mesh, link, buffer)
        self._worker, self._remote = worker, _reach(worker, handle)
        try:
            worker.connect(self._remote, Call(_REACH_SECONDS), _REACH_SECONDS)
        except (Unavailable, DeadlineExceeded) as error:
            raise TransportUnavailable(f"UCX does not reach rank {link.rank}: {error}") from None

    def _write(self, source: int, nbytes: int, offset: int, timeout: float) -> None:
        with _interruptible(self._mesh, self._link, timeout) as call:
            self._worker.put([Move(self._remote, offset, source, nbytes)], call, timeout)


class UcxBackend(Backend):
    """A put writes into the peer's buffer, and a receiver reads the sender's tensor."""

    def suits(self, link: Link, on_gpu: bool) -> bool:
        mesh = self._box.mesh
        return bool(link.about["rdma"] and mesh.links[mesh.rank].about["rdma"])

    def obstacle(self, link: Link, on_gpu: bool) -> str:
        is_plain = self._options.has_tls and not self.suits(link, on_gpu)
        return "with no RDMA device it would be plain TCP, with no TLS" if is_plain else ""

    def _worker(self, link: Link) -> Worker:
        return worker_for(link.about["host"], peer_has_rdma=self.suits(link, False))

    def expose(self, region: Region, link: Link) -> str:
        """A key for that part alone. A GPU's bytes arrive on its stage."""
        worker = self._worker(link)
        memory = region.registrations.get(worker)
        if not isinstance(memory, Registration):
            in_place = region.device == HOST and region.nbytes
            address = region.address if in_place else region.shared.data.address
            memory = worker.register(address, max(region.nbytes, 1), False)
            region.registrations[worker] = memory
        return memory.handle.hex()

    def route(self, part: PeerPart, exposed: Any) -> Route:
        worker = self._worker(part.link)
        return _Written(self._box.mesh, part.link, part.buffer, worker, bytes.fromhex(exposed))

    def offer(self, transfer: Transfer) -> str:
        worker, source = self._worker(transfer.link), transfer.tensor.detach().cpu()
        if not source.nbytes:
            return ""
        memory = worker.register(source.data_ptr(), source.nbytes, False)

        def undo(_source: object = source) -> None:
            memory.close()

        transfer.undo = undo
        return memory.handle.hex()

    def accept(self, transfer: Transfer, details: str, epilogue: Epilogue) -> None:
        worker, tensor = self._worker(transfer.link), transfer.tensor
        if details:
            remote = _reach(worker, bytes.fromhex(details))
            target = tensor if tensor.is_cpu else torch.empty_like(tensor, device="cpu")
            with _interruptible(self._box.mesh, transfer.link, transfer.timeout) as call:
                move = Move(remote, 0, target.data_ptr(), target.nbytes)
                worker.get([move], call, transfer.timeout)
            write_back(tensor, target)

    def send(self, transfer: Transfer, epilogue: Epilogue) -> Steps[None]:
        transfer.withdraw()
        yield from ()
