"""Which backend two ranks use."""

import os

import torch.distributed as dist

from torchstore._errors import InvalidInput, TransportUnavailable, quoted
from torchstore._group.link import Link
from torchstore._group.mesh import Mesh
from torchstore._ucx.worker import Worker, worker_for

TRANSPORTS = ("cuda-ipc", "shm", "ucx", "tcp")
OF_PYTORCH = ("nccl", "gloo")


def named(backend: object, allowed: tuple[str, ...] = TRANSPORTS + OF_PYTORCH) -> str:
    """Empty for none."""
    if backend is None:
        return ""
    name = backend.strip().lower().replace("_", "-") if isinstance(backend, str) else ""
    if name == "grpc":
        raise TransportUnavailable("ranks serve no grpc to each other: use tcp")
    if name not in allowed:
        raise InvalidInput(f"the backend is {quoted(backend)}, not one of {', '.join(allowed)}")
    return name


def of_group(backend: object) -> str:
    forced = os.environ.get("TORCHSTORE_TRANSPORT", "").strip() or None
    return named(forced if backend is None else backend, TRANSPORTS)


class Backends:
    def __init__(
        self, mesh: Mesh, forced: str, process_group: dist.ProcessGroup | None, has_tls: bool
    ) -> None:
        self._mesh = mesh
        self.forced = forced
        self.process_group = process_group
        self._has_tls = has_tls

    def _have_rdma(self, link: Link) -> bool:
        return bool(link.about["rdma"] and self._mesh.links[self._mesh.rank].about["rdma"])

    def for_host(self, link: Link) -> str:
        return "shm" if link.is_local else "ucx" if self._have_rdma(link) else "tcp"

    def choose(self, link: Link, on_gpu: bool, forced: str) -> str:
        """A rank reaches itself by a plain copy, whatever is forced."""
        if forced and link.rank != self._mesh.rank:
            return forced
        return "cuda-ipc" if on_gpu and link.is_local else self.for_host(link)

    def obstacle(self, backend: str, link: Link, on_gpu: bool) -> str:
        """What this rank can tell without trying."""
        if backend in ("cuda-ipc", "shm") and not link.is_local:
            pair = sorted((self._mesh.rank, link.rank))
            return f"ranks {pair[0]} and {pair[1]} do not reach each other's Unix sockets"
        if backend in ("cuda-ipc", "nccl") and not on_gpu:
            return f"the tensor of rank {self._mesh.rank} is not on a GPU"
        if backend == "ucx" and self._has_tls and not self._have_rdma(link):
            return "with no RDMA device it would be plain TCP, with no TLS"
        group = self.process_group
        if backend in OF_PYTORCH and not (group and backend in dist.get_backend_config(group)):
            return f"rank {self._mesh.rank} gave the group no process_group that has {backend}"
        return ""

    def worker(self, link: Link) -> Worker:
        return worker_for(link.about["host"], peer_has_rdma=self._have_rdma(link))
