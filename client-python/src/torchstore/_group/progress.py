"""The progress loop: runs a call's steps, and waits for the bell between them."""

import asyncio
import time
from collections.abc import Sequence
from typing import Any, NoReturn, TypeVar

from torchstore import _limits
from torchstore._call import DEFAULT_TIMEOUT_SECONDS, LONGEST_SECONDS, Call, Work
from torchstore._errors import (
    GroupFailed,
    InvalidInput,
    TorchStoreError,
    TransportUnavailable,
    quoted,
)
from torchstore._limits import Seconds
from torchstore._mesh.mesh import GroupTimedOut, Mesh, Steps

T = TypeVar("T")

# How often a coroutine spins before it gives its call to a thread.
_SPINS = 4
_TELLING_SECONDS = 2.0


def seconds(timeout: Seconds | None) -> float:
    if timeout is None:
        return DEFAULT_TIMEOUT_SECONDS
    if isinstance(timeout, int | float) and 0 <= timeout <= LONGEST_SECONDS:
        return timeout
    return min(_limits.seconds("timeout", timeout), LONGEST_SECONDS)


def pause(mesh: Mesh, awaited: Sequence[int], seen: int) -> None:
    """Waits for the bell, unless those ranks will never ring it."""
    for rank in awaited:
        # What a peer sent before the end has rung the bell, and is looked at first.
        if (mesh.failure or mesh.links[rank].has_left) and mesh.bell.rings[0] == seen:
            mesh.check_present(awaited)
    mesh.bell.wait(seen)


def give_up(mesh: Mesh, what: str, error: BaseException) -> NoReturn:
    """Other ranks count on a call that has begun, unless all of them refuse it alike."""
    if not isinstance(error, InvalidInput | TransportUnavailable | GroupFailed):
        cause = f"rank {mesh.rank} could not {what}: {str(error) or type(error).__name__}"
        mesh.fail(GroupFailed, cause)
    if mesh.failure and not mesh.is_forked:
        # The process may exit on this error, and the others would then only see it die.
        mesh.told.wait(_TELLING_SECONDS)
    if isinstance(error, TorchStoreError) and not str(error).startswith("cannot "):
        error.args = (f"cannot {what} in group {quoted(mesh.name)}: {error}",)
    raise error


def run(mesh: Mesh, what: str, steps: Steps[T], timeout: float, call: Call | None = None) -> T:
    deadline = 0.0
    try:
        if mesh.failure and not call:
            mesh.check()
        rings = mesh.bell.rings
        while True:
            seen = rings[0]
            if call:
                with call.touching():
                    awaited = next(steps)
            else:
                awaited = next(steps)
            if not awaited:
                continue
            now = time.monotonic()
            if not deadline:
                deadline = now + timeout
            elif now > deadline:
                cause = f"rank {mesh.rank} waited {timeout:g} s to {what}, for ranks {[*awaited]}"
                raise mesh.fail(GroupTimedOut, cause)
            pause(mesh, awaited, seen)
    except StopIteration as finished:
        result: T = finished.value
        return result
    except BaseException as error:
        steps.close()
        give_up(mesh, what, error)


async def run_async(mesh: Mesh, what: str, steps: Steps[T], timeout: float) -> T:
    """A call whose peers are ready ends here, since a thread's turn costs more than the call."""
    try:
        mesh.check()
        for _ in range(_SPINS):
            seen = mesh.bell.rings[0]
            if not next(steps):
                break
            mesh.bell.spin(seen)
    except StopIteration as finished:
        result: T = finished.value
        return result
    except BaseException as error:
        give_up(mesh, what, error)
    work: Work[Any] = Work(
        what, Call(None), lambda call: run(mesh, what, steps, timeout, call), True
    )
    try:
        result = await work.run_async()
    except asyncio.CancelledError:
        mesh.fail(GroupFailed, f"rank {mesh.rank} cancelled its call to {what}")
        raise
    return result
