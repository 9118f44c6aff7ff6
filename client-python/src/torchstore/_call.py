"""One call of the API: its deadline, its cancellation, and the caller's CUDA streams."""

import asyncio
import functools
import threading
import time
from collections.abc import Callable, Coroutine, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Generic, ParamSpec, TypeVar

import torch

from torchstore import _limits, _workers
from torchstore._errors import DeadlineExceeded, TorchStoreError
from torchstore._process import PerProcess

P = ParamSpec("P")
T = TypeVar("T")
U = TypeVar("U")

DEFAULT_TIMEOUT_SECONDS = 600.0
# What stands in for no timeout: locks and gRPC take no infinity.
LONGEST_SECONDS = 365 * 24 * 3600.0
_LEAST_ATTEMPT_SECONDS = 0.25


class Cancelled(BaseException):
    """Unwinds the thread of a call whose task was cancelled."""


class _Flag:
    """As threading.Event, at a tenth of the cost of making one. It is never cleared."""

    def __init__(self) -> None:
        self._is_set = False
        self._until_set = threading.Lock()
        self._until_set.acquire()

    def is_set(self) -> bool:
        return self._is_set

    def set(self) -> None:
        """One thread at a time may call it."""
        if not self._is_set:
            self._is_set = True
            self._until_set.release()

    def wait(self, seconds: float) -> bool:
        if self._until_set.acquire(timeout=max(seconds, 0)):
            self._until_set.release()
        return self._is_set


class Call:
    """Made on the caller's thread, and then used from any."""

    def __init__(self, timeout: _limits.Seconds | None) -> None:
        given = DEFAULT_TIMEOUT_SECONDS if timeout is None else _limits.seconds("timeout", timeout)
        self.timeout = min(given, LONGEST_SECONDS)
        self._deadline = time.monotonic() + self.timeout
        self.dirty = False
        self.deferred: SimpleQueue[Callable[[], object]] = SimpleQueue()
        """What must be done before the call returns, and can be while it waits for others.

        `run_deferred` does it: while a relayed RPC or a GPU's copy is under way, or at the end.
        """
        self.cancelled = _Flag()
        self.interrupts: set[Callable[[], object]] = set()
        """Ways to end what it is waiting for."""
        self._lock = threading.Lock()
        self._touching = 0
        self.device = 0
        self._streams: list[torch.cuda.Stream] = []
        if torch.cuda.is_initialized():
            self.device = torch.cuda.current_device()
            current = map(torch.cuda.current_stream, range(torch.cuda.device_count()))
            self._streams = [stream for stream in current if stream.cuda_stream]

    def remaining(self) -> float:
        return max(0.0, self._deadline - time.monotonic())

    def _twin(self) -> "Call":
        twin = object.__new__(Call)
        vars(twin).update(vars(self))
        return twin

    def within(self, seconds: float) -> "Call":
        """For a request of this call that must be answered sooner."""
        sooner = self._twin()
        sooner._deadline = min(self._deadline, time.monotonic() + seconds)
        return sooner

    def on(self, streams: Iterable[torch.cuda.Stream]) -> "Call":
        """For work of this call that `as_caller` is to run on other streams."""
        other = self._twin()
        other._streams = [*self._streams, *streams]
        return other

    def attempt_seconds(self) -> float:
        """A call with no time left still gets one attempt, so timeout=0 finds what is there."""
        return max(self.remaining(), _LEAST_ATTEMPT_SECONDS)

    def expired(self) -> DeadlineExceeded:
        return DeadlineExceeded(f"the timeout of {self.timeout:g} s passed")

    def check_cancelled(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled

    @contextmanager
    def touching(self) -> Iterator[None]:
        """Surrounds each use of the caller's memory, which a cancelled task waits out."""
        with self._lock:
            self.check_cancelled()
            self._touching += 1
        try:
            yield
        finally:
            with self._lock:
                self._touching -= 1

    @contextmanager
    def holding(self, lock: threading.Lock) -> Iterator[None]:
        if not lock.acquire(timeout=self.remaining()):
            raise self.expired()
        try:
            yield
        finally:
            lock.release()

    def run_deferred(self) -> None:
        while not self.deferred.empty():
            with suppress(Empty):
                self.deferred.get_nowait()()

    def as_caller(self, task: Callable[[], T]) -> T:
        """Runs a task with the caller's CUDA streams current."""
        if not self._streams:
            return task()
        with ExitStack() as stack:
            for stream in self._streams:
                # Alone, a stream's exit would make a context on this thread's GPU, which is 0.
                stack.enter_context(torch.cuda.device(stream.device))
                stack.enter_context(torch.cuda.stream(stream))
            return task()

    def on_its_device(self, task: Callable[[], T]) -> T:
        """Runs the caller's own code with the caller's GPU current."""
        if not torch.cuda.is_initialized():
            return task()
        with torch.cuda.device(self.device):
            return task()

    def run_all(
        self,
        tasks: Sequence[Callable[[], object]],
        threads: int,
        pool: PerProcess[_workers.Workers] = _workers.helpers,
    ) -> None:
        _workers.run_all([functools.partial(self.as_caller, task) for task in tasks], threads, pool)

    def interrupt(self) -> None:
        for interrupt in list(self.interrupts):
            interrupt()

    async def cancel(self) -> None:
        """Returns once the call will not touch the caller's memory again."""
        with self._lock:
            self.cancelled.set()
        self.interrupt()
        while self._touching:
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0.001)


@contextmanager
def explaining(what: str) -> Iterator[None]:
    """Begins the message of an error with what could not be done, unless it already says."""
    try:
        yield
    except TorchStoreError as error:
        explain(error, what)
        raise


def explain(error: TorchStoreError, what: str) -> None:
    if not str(error).startswith("cannot "):
        error.args = (f"cannot {what}: {error}",)


@dataclass(slots=True)
class Work(Generic[T]):
    """A call's blocking work, which runs on the caller's thread or beside its event loop."""

    what: str
    call: Call
    body: Callable[[Call], T]
    waits: bool = False

    def run(self) -> T:
        try:
            return self.body(self.call)
        except TorchStoreError as error:
            explain(error, self.what)
            error.destination_dirty = self.call.dirty
            raise

    async def run_async(self) -> T:
        workers = (_workers.waits if self.waits else _workers.calls).value
        loop = asyncio.get_running_loop()
        outcome: asyncio.Future[T] = loop.create_future()

        def settle(how: Callable[[Any], None], value: object) -> None:
            if not outcome.done():
                how(value)

        # The work runs even if the task is cancelled first, since it may have a turn to pass on.
        def work() -> None:
            try:
                result = self.call.as_caller(self.run)
                loop.call_soon_threadsafe(settle, outcome.set_result, result)
            except BaseException as error:
                loop.call_soon_threadsafe(settle, outcome.set_exception, error)

        workers.submit(work)
        try:
            return await outcome
        except asyncio.CancelledError:
            await self.call.cancel()
            raise


def blocking(operation: Callable[P, Work[T]]) -> Callable[P, T]:
    @functools.wraps(operation)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return operation(*args, **kwargs).run()

    call.__module__ = "torchstore.sync"  # Pickle finds a function by its module and its name.
    return call


def awaitable(operation: Callable[P, Work[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(operation)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return await operation(*args, **kwargs).run_async()

    call.__module__ = "torchstore"
    return call


def wrapping(operation: Callable[P, Work[T]], wrapper: Callable[[T], U]) -> Callable[P, Work[U]]:
    """The same operation, with its result passed through a wrapper."""

    @functools.wraps(operation)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> Work[U]:
        work = operation(*args, **kwargs)
        return Work(work.what, work.call, lambda call: wrapper(work.body(call)), work.waits)

    return wrapped
