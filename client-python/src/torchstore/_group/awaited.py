"""A group's calls as coroutines."""

import functools
from collections.abc import Sequence
from typing import Any, Self

import torch

from torchstore._call import Call, Work, awaitable, wrapping
from torchstore._errors import InvalidInput, quoted
from torchstore._group import member
from torchstore._group.progress import run_async, seconds
from torchstore._group.symmetric import Symmetric
from torchstore._limits import Seconds
from torchstore._mesh.operations import Recv, Send
from torchstore._mesh.tensors import described


class SymmetricBuffer:
    """A tensor on every rank of its `group`. Made by `Group.empty()` or `Group.register()`."""

    def __init__(self, group: "Group", symmetric: Symmetric) -> None:
        self.group = group
        self._symmetric = symmetric

    @property
    def tensor(self) -> torch.Tensor:
        """This rank's part, which peers write to."""
        if self._symmetric.tensor is None:
            raise InvalidInput("the buffer was released")
        return self._symmetric.tensor

    @property
    def backends(self) -> list[str]:
        """By rank, the transport of a put to it."""
        return list(self._symmetric.transports)

    def put_with_signal(
        self,
        source: torch.Tensor | None,
        peer: int,
        value: int,
        op: str = "set",
        *,
        offset: int = 0,
        timeout: Seconds | None = None,
    ) -> None:
        """Writes the source into the peer's part, and then sets or adds to its signal there."""
        self._symmetric.put(source, peer, value, op, offset, timeout)

    def wait_for_signal(self, peer: int, value: int, timeout: Seconds | None = None) -> None:
        """Waits until the peer's signal is at least `value`. On a GPU the current stream does."""
        self._symmetric.wait(peer, value, timeout)

    async def release(self, timeout: Seconds | None = None) -> None:
        """Every rank calls it. Once it returns, no peer writes to the tensor."""
        symmetric, mesh = self._symmetric, self._symmetric.mesh
        if not mesh.failure:
            await run_async(mesh, "release a buffer", symmetric.release(), seconds(timeout))
            return
        # In a group that has ended there is nobody to wait for.
        if not mesh.is_forked:
            mesh.ended.wait()
        symmetric.forget()

    def __repr__(self) -> str:
        tensor = self._symmetric.tensor
        form = "released" if tensor is None else f"{described(tensor)} on {tensor.device}"
        return f"SymmetricBuffer({form}, {self.group!r}, backends={self.backends})"


class Group:
    """This process's `rank` in the group `name` of `size` ranks. Made by `group()`."""

    def __init__(self, joined: member.Member) -> None:
        self._member = joined
        self._mesh = joined.mesh
        self.name: str = joined.mesh.name
        self.rank: int = joined.mesh.rank
        self.size: int = joined.mesh.size

    async def _buffer(self, part: Any, timeout: Seconds | None) -> SymmetricBuffer:
        steps = self._member.sharing.make(part, limit := seconds(timeout))
        return SymmetricBuffer(self, await run_async(self._mesh, "make a buffer", steps, limit))

    async def _batch(self, what: str, operations: Any, timeout: Seconds | None) -> None:
        steps = self._member.matcher.batch(operations, limit := seconds(timeout))
        await run_async(self._mesh, what, steps, limit)

    async def empty(
        self,
        shape: Sequence[int] | int,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str | int = "cpu",
        *,
        timeout: Seconds | None = None,
    ) -> SymmetricBuffer:
        """Every rank calls it, and gets its part, filled with zeros."""
        part = functools.partial(self._member.sharing.allocated, shape, dtype, device)
        return await self._buffer(part, timeout)

    async def register(
        self, tensor: torch.Tensor, *, timeout: Seconds | None = None
    ) -> SymmetricBuffer:
        """Every rank calls it, with a contiguous tensor to be its part."""
        return await self._buffer(
            functools.partial(self._member.sharing.registered, tensor), timeout
        )

    async def send(
        self,
        tensor: torch.Tensor,
        peer: int,
        backend: str | None = None,
        *,
        timeout: Seconds | None = None,
    ) -> None:
        """Returns once the peer has it. With cuda-ipc, the current stream waits for that."""
        await self._batch("send", (Send(tensor, peer, backend),), timeout)

    async def recv(
        self,
        tensor: torch.Tensor,
        peer: int,
        backend: str | None = None,
        *,
        timeout: Seconds | None = None,
    ) -> torch.Tensor:
        """Fills the tensor from the peer's next send, and returns it."""
        await self._batch("receive", (Recv(tensor, peer, backend),), timeout)
        return tensor

    async def batch(
        self, operations: Sequence[Send | Recv], *, timeout: Seconds | None = None
    ) -> None:
        """Runs them all at once, so that a ring or a swap cannot deadlock."""
        await self._batch("run a batch", operations, timeout)

    async def all_reduce(
        self, tensor: torch.Tensor, op: str = "sum", *, timeout: Seconds | None = None
    ) -> torch.Tensor:
        """Gives every rank's tensor the same "sum", "max" or "min" of them all, and returns it."""
        steps = self._member.reducing.all_reduce(tensor, op, limit := seconds(timeout))
        await run_async(self._mesh, "all_reduce", steps, limit)
        return tensor

    async def barrier(self, *, timeout: Seconds | None = None) -> None:
        """Returns once every rank has called it."""
        steps = self._member.calls.barrier(limit := seconds(timeout))
        await run_async(self._mesh, "pass a barrier", steps, limit)

    async def close(self) -> None:
        """Leaves the group, as an exit does. The others go on until they need this rank."""
        await Work("leave", Call(None), lambda _: self._member.close(), waits=True).run_async()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def __repr__(self) -> str:
        return f"Group({quoted(self.name)}, rank={self.rank}, size={self.size})"


group = awaitable(wrapping(member.group, Group))
