"""all_reduce, by recursive doubling through a symmetric buffer."""

import functools
from collections.abc import Callable
from typing import Any

import torch

from torchstore._copy.families import HOST
from torchstore._errors import InvalidInput, quoted
from torchstore._group.calls import Calls
from torchstore._group.sharing import Sharing
from torchstore._group.symmetric import Symmetric
from torchstore._mesh.mesh import QUICK_BYTES, SLOW, Mesh, Steps
from torchstore._mesh.signals import WORDS_PER_RANK
from torchstore._mesh.tensors import dense, form_of, writable, write_back
from torchstore._transports.registry import BY_NAME

CHUNK_BYTES = 1 << 20
_OPERATIONS: dict[str, Callable[..., object]] = {
    "sum": torch.add,
    "max": torch.maximum,
    "min": torch.minimum,
}


@functools.lru_cache(maxsize=1024)
def _call(op: str, dtype: torch.dtype, shape: torch.Size, on_gpu: bool) -> str:
    try:
        sample = torch.zeros(1, dtype=dtype)
        _OPERATIONS[op](sample, sample, out=sample)
    except RuntimeError:
        raise InvalidInput(f"PyTorch has no {op} of {dtype}") from None
    return f"all_reduce with the {op} of {form_of(dtype, shape)} on {'cuda' if on_gpu else 'cpu'}"


class _Scratch:
    """Two chunks for each partner. One that sends a third has had the answer to its first."""

    def __init__(self, buffer: Symmetric) -> None:
        assert buffer.region
        self.buffer, self.region = buffer, buffer.region
        self.given = [0] * buffer.mesh.size
        self.taken = [0] * buffer.mesh.size
        self.is_local = all(BY_NAME[name].maps for name in buffer.transports)
        self.view = functools.lru_cache(maxsize=256)(functools.partial(_view, self.region.flat))


def _view(flat: torch.Tensor, at: int, dtype: torch.dtype, shape: torch.Size) -> torch.Tensor:
    return flat[at : at + shape.numel() * dtype.itemsize].view(dtype).view(shape)


class Reducing:
    def __init__(self, mesh: Mesh, calls: Calls, sharing: Sharing) -> None:
        self._mesh = mesh
        self._calls = calls
        self._sharing = sharing
        self._scratches: dict[bool, _Scratch] = {}
        mesh.when_ended.append(self._scratches.clear)

    def all_reduce(self, tensor: Any, op: str, timeout: float) -> Steps[None]:
        if not isinstance(op, str) or op not in _OPERATIONS:
            raise InvalidInput(f'op must be "sum", "max" or "min", not {quoted(op)}')
        on_gpu = writable("the tensor", tensor).is_cuda
        self._calls.begin(_call(op, tensor.dtype, tensor.shape, on_gpu))
        try:
            if self._mesh.size == 1:
                return
            scratch = self._scratches.get(on_gpu)
            if not (scratch and scratch.is_local and tensor.nbytes <= QUICK_BYTES):
                yield SLOW
            if not scratch:
                scratch = yield from self._prepare(tensor, timeout)
            result = whole = dense(tensor, scratch.region.device)
            if result.requires_grad or result.is_inference():
                whole = _plain_view(result)
            if whole.nbytes <= CHUNK_BYTES:
                yield from self._reduce(scratch, whole, op, timeout)
            else:
                for chunk in whole.view(-1).split(CHUNK_BYTES // whole.itemsize):
                    yield from self._reduce(scratch, chunk, op, timeout)
            write_back(tensor, result)
        finally:
            self._calls.turn.release()

    def _prepare(self, tensor: torch.Tensor, timeout: float) -> Steps[_Scratch]:
        yield from self._calls.meet(timeout)
        nbytes = 2 * CHUNK_BYTES * self._mesh.size.bit_length()
        part = functools.partial(self._sharing.allocated, nbytes, torch.uint8, tensor.device)
        self._scratches[tensor.is_cuda] = made = _Scratch((yield from self._sharing.share(part)))
        return made

    def _reduce(self, scratch: _Scratch, own: torch.Tensor, op: str, timeout: float) -> Steps[None]:
        mesh, calls, buffer, region = self._mesh, self._calls, scratch.buffer, scratch.region
        rank, nbytes, words = mesh.rank, own.nbytes, region.shared.words
        for peer, gives, takes, replaces in calls.rounds:
            # Partners differ in one bit, so both know the place.
            at = 2 * CHUNK_BYTES * ((rank ^ peer).bit_length() - 1)
            if gives:
                mesh.check_present((peer,))
                calls.tell(peer, timeout)
                route = buffer.routes[peer]
                source = own if route.device == region.device else own.cpu()
                scratch.given[peer] = count = scratch.given[peer] + 1
                to = at + count % 2 * CHUNK_BYTES
                route.put(source.data_ptr(), nbytes, to, rank * WORDS_PER_RANK, count, timeout)
                mesh.written[route.transport] += nbytes
            if takes:
                scratch.taken[peer] = count = scratch.taken[peer] + 1
                by_stream = buffer.comes_by_stream[peer]
                while not calls.has_told(peer) or (
                    not by_stream and words[peer * WORDS_PER_RANK] < count
                ):
                    yield (peer,)
                if by_stream:
                    buffer.queue_wait(region, peer, count, timeout)
                theirs = scratch.view(at + count % 2 * CHUNK_BYTES, own.dtype, own.shape)
                if replaces:
                    own.copy_(theirs)
                else:
                    # In the same order on both, so that even a NaN or a zero's sign is the same.
                    _OPERATIONS[op](*((own, theirs) if rank < peer else (theirs, own)), out=own)
                if region.device != HOST and not by_stream:
                    # The peer's next bytes will not wait their turn on this stream.
                    torch.cuda.current_stream(region.device).synchronize()


def _plain_view(tensor: torch.Tensor) -> torch.Tensor:
    """Of a dense tensor. Neither autograd nor inference mode objects to a write through it."""
    with torch.inference_mode(False):
        view = torch.empty(0, dtype=tensor.dtype, device=tensor.device)
        storage, offset = tensor.untyped_storage(), tensor.storage_offset()
        return view.set_(storage, offset, tensor.shape, tensor.stride())
