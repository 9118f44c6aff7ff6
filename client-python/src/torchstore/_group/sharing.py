"""Makes a symmetric buffer: ranks compare their parts, and each finds its way to the others."""

import itertools
import math
import os
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch

from torchstore import _limits, _stats
from torchstore._copy.families import HOST
from torchstore._errors import InvalidInput, TorchStoreError, TransportUnavailable, quoted
from torchstore._group.backends import Backends
from torchstore._group.calls import Calls
from torchstore._group.symmetric import Symmetric
from torchstore._mesh.backend import PeerPart
from torchstore._mesh.link import Link
from torchstore._mesh.mailbox import Mailbox
from torchstore._mesh.mesh import SLOW, Steps
from torchstore._mesh.region import Region
from torchstore._mesh.routes import Route
from torchstore._mesh.signals import Shared, pad_bytes
from torchstore._mesh.tensors import checked, described, flat_bytes, is_dense

Part = tuple[torch.Tensor, Region]


class Sharing:
    def __init__(self, mailbox: Mailbox, calls: Calls, backends: Backends) -> None:
        self._mailbox = mailbox
        self._mesh = mailbox.mesh
        self._calls = calls
        self._backends = backends
        self._ids = itertools.count(1)
        self._pad_bytes = pad_bytes(self._mesh.size)

    def allocated(self, shape: Any, dtype: Any, device: Any) -> Part:
        sizes = shape if isinstance(shape, tuple | list) else (shape,)
        sizes = [_limits.integer("each size of the shape", each) for each in sizes]
        if not isinstance(dtype, torch.dtype):
            raise InvalidInput(f"dtype must be a torch.dtype, not {quoted(dtype)}")
        nbytes = math.prod(sizes) * dtype.itemsize
        try:
            index = checked("the buffer", torch.empty(0, device=device)).get_device()
        except (RuntimeError, AssertionError, TypeError) as error:
            raise InvalidInput(f"it cannot use the device {quoted(device)}: {error}") from None
        # The kernel would find the pages only as they are touched, and kill the process then.
        if index == HOST and nbytes > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"):
            raise InvalidInput(f"{nbytes:,} bytes are more than its host has")
        with torch.inference_mode(False):
            region = Region.allocate(self._pad_bytes, nbytes, index, self._mesh.bell)
            return region.flat.view(dtype).view(sizes), region

    def registered(self, tensor: Any) -> Part:
        if not is_dense(checked("the tensor", tensor)):
            raise InvalidInput("the tensor is not contiguous, or is a conjugate or negated view")
        flat = flat_bytes(tensor)
        if flat.is_cpu:
            flat.numpy()  # PyTorch then refuses to resize its storage.
        return tensor, Region(Shared.make(self._pad_bytes, len(flat)), self._mesh.bell, flat)

    def make(self, part: Callable[[], Part], timeout: float) -> Steps[Symmetric]:
        self._calls.begin("empty or register")
        # Another thread may go on from here, to which "cuda" means another GPU.
        current = torch.cuda.current_device() if torch.cuda.is_initialized() else -1

        def on_the_callers_gpu() -> Part:
            with torch.cuda.device(current) if current >= 0 else nullcontext():
                return part()

        try:
            yield SLOW
            yield from self._calls.meet(timeout)
            return (yield from self.share(on_the_callers_gpu))
        finally:
            self._calls.turn.release()

    def share(self, part: Callable[[], Part]) -> Steps[Symmetric]:
        """For ranks that have met. It succeeds on all of them, or raises on all."""
        id_, mesh, files = next(self._ids), self._mesh, []
        try:
            try:
                tensor, region = part()
                offer, file = self._offer(tensor, region), region.shared.file
            except (TorchStoreError, OSError) as error:
                offer, file = _refusal(error), None
            heard = yield from mesh.exchange(f"offer {id_}", offer, file)
            files = [its for _, its in heard]
            _compare([each for each, _ in heard])
            region.shared.close_file()
            mesh.targets[id_] = region
            try:
                ways = [self._route(link, id_, region, *heard[link.rank]) for link in mesh.links]
                found: Any = [way.device != HOST for way in ways]
            except (TorchStoreError, OSError) as error:
                found = _refusal(error)
            by_stream = [each for each, _ in (yield from mesh.exchange(f"routes {id_}", found))]
            _raise_refusal(by_stream)
        except BaseException:
            mesh.targets.pop(id_, None)
            raise
        finally:
            for unused in itertools.chain(*files):
                os.close(unused)
        comes_by_stream = [each[mesh.rank] for each in by_stream]
        return Symmetric(self._mailbox, id_, tensor, region, ways, comes_by_stream)

    def _offer(self, tensor: torch.Tensor, region: Region) -> dict[str, Any]:
        backends, on_gpu = self._backends, tensor.is_cuda
        if on_gpu:
            # What is queued for the tensor must not overwrite a peer's first put.
            torch.cuda.current_stream(region.device).synchronize()
            region.shared.pad.pin(region.device)
        ways: dict[str, Any] = {}
        for link in self._mesh.peers:
            backend = backends.choose(link, on_gpu, backends.forced)
            if (obstacle := backend.obstacle(link, on_gpu)) and backends.forced:
                raise TransportUnavailable(f"{backend.name} is forced, but {obstacle}")
            try:
                if obstacle:
                    raise TransportUnavailable(obstacle)
                ways[str(link.rank)] = {"exposed": backend.expose(region, link)}
            except TransportUnavailable as error:
                ways[str(link.rank)] = {"obstacle": str(error)}
        return {
            "form": f"{described(tensor)} on {tensor.device.type}",
            "backend": backends.forced,
            "in_file": region.is_in_file,
            "ways": ways,
        }

    def _route(
        self, link: Link, id_: int, own: Region, offer: dict[str, Any], files: list[int]
    ) -> Route:
        def map_file() -> Shared:
            return Shared.of_peer(files.pop(), self._pad_bytes, own.nbytes)

        backends, rank = self._backends, self._mesh.rank
        part = PeerPart(link, id_, own, link.rank == rank, offer["in_file"], map_file)
        backend = backends.choose(link, own.device != HOST, backends.forced)
        way = offer["ways"].get(str(rank), {})
        try:
            if "obstacle" in way:
                raise TransportUnavailable(way["obstacle"])
            return backend.route(part, way.get("exposed"))
        except TransportUnavailable as error:
            if backends.forced:
                raise TransportUnavailable(f"{backend.name} is forced, but {error}") from None
            backend = backends.fallback(link)
            _stats.fell_back(backend.name, str(error))
            return backend.route(part, None)


def _refusal(error: Exception) -> dict[str, Any]:
    return {"refusal": str(error), "of_transport": isinstance(error, TransportUnavailable)}


def _raise_refusal(said: list[Any]) -> None:
    for rank, each in enumerate(said):
        if "refusal" in each:
            kind = TransportUnavailable if each["of_transport"] else InvalidInput
            raise kind(f"on rank {rank}, {each['refusal']}")


def _compare(offers: list[dict[str, Any]]) -> None:
    _raise_refusal(offers)
    for field, what in (("form", "has"), ("backend", "forces the backend")):
        values = [each[field] or "none" for each in offers]
        usual = max(values, key=values.count)
        for rank, value in enumerate(values):
            if value != usual:
                raise InvalidInput(
                    f"rank {rank} {what} {value}, and rank {values.index(usual)} {what} {usual}"
                )
