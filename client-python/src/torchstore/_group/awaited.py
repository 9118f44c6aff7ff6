"""A group's calls as coroutines."""

import asyncio
from collections.abc import Sequence
from typing import Self

import torch

from torchstore._call import awaitable, wrapping
from torchstore._group import member
from torchstore._group.driving import run_async
from torchstore._group.faces import BufferFace, GroupFace
from torchstore._group.operations import Recv, Send
from torchstore._limits import Seconds


class SymmetricBuffer(BufferFace["Group"]):
    """A tensor on every rank of its `group`. Made by `Group.empty()` or `Group.register()`."""

    async def release(self, timeout: Seconds | None = None) -> None:
        """Every rank calls it. Once it returns, no peer writes to the tensor."""
        if plan := self._release(timeout):
            await run_async(*plan)


class Group(GroupFace):
    """This process's `rank` in the group `name` of `size` ranks. Made by `group()`."""

    async def empty(
        self,
        shape: Sequence[int] | int,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str | int = "cpu",
        *,
        timeout: Seconds | None = None,
    ) -> SymmetricBuffer:
        """Every rank calls it, and gets its part, filled with zeros."""
        plan = self._buffer(self._member.sharing.allocated, (shape, dtype, device), timeout)
        return SymmetricBuffer(self, await run_async(*plan))

    async def register(
        self, tensor: torch.Tensor, *, timeout: Seconds | None = None
    ) -> SymmetricBuffer:
        """Every rank calls it, with a contiguous tensor to be its part."""
        plan = self._buffer(self._member.sharing.registered, (tensor,), timeout)
        return SymmetricBuffer(self, await run_async(*plan))

    async def send(
        self,
        tensor: torch.Tensor,
        peer: int,
        backend: str | None = None,
        *,
        timeout: Seconds | None = None,
    ) -> None:
        """Returns once the peer has it. With cuda-ipc, the current stream waits for that."""
        await run_async(*self._batch("send", (Send(tensor, peer, backend),), timeout))

    async def recv(
        self,
        tensor: torch.Tensor,
        peer: int,
        backend: str | None = None,
        *,
        timeout: Seconds | None = None,
    ) -> torch.Tensor:
        """Fills the tensor from the peer's next send, and returns it."""
        await run_async(*self._batch("receive", (Recv(tensor, peer, backend),), timeout))
        return tensor

    async def batch(
        self, operations: Sequence[Send | Recv], *, timeout: Seconds | None = None
    ) -> None:
        """Runs them all at once, so that a ring or a swap cannot deadlock."""
        await run_async(*self._batch("run a batch", operations, timeout))

    async def all_reduce(
        self, tensor: torch.Tensor, op: str = "sum", *, timeout: Seconds | None = None
    ) -> torch.Tensor:
        """Gives every rank's tensor the same "sum", "max" or "min" of them all, and returns it."""
        await run_async(*self._all_reduce(tensor, op, timeout))
        return tensor

    async def barrier(self, *, timeout: Seconds | None = None) -> None:
        """Returns once every rank has called it."""
        await run_async(*self._barrier(timeout))

    async def close(self) -> None:
        """Leaves the group, as an exit does. The others go on until they need this rank."""
        await asyncio.to_thread(self._member.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


group = awaitable(wrapping(member.group, Group))
