"""The client's threads."""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from torchstore._process import PerProcess

T = TypeVar("T")


class Workers:
    """A pool of daemon threads, started as needed.

    ThreadPoolExecutor joins its threads at exit, so a pending wait would keep a program alive.
    """

    def __init__(self, name: str, most: int) -> None:
        self._name = name
        self._tasks: SimpleQueue[tuple[Future[Any], Callable[[], Any]]] = SimpleQueue()
        self._idle = threading.Semaphore(0)
        self._unstarted = threading.Semaphore(most)

    def submit(self, task: Callable[[], T]) -> Future[T]:
        future: Future[T] = Future()
        self._tasks.put((future, task))
        if not self._idle.acquire(blocking=False) and self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._work, name=self._name, daemon=True).start()
        return future

    def _work(self) -> None:
        while True:
            self._run(*self._tasks.get())

    def _run(self, future: Future[T], task: Callable[[], T]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(task())
            except BaseException as error:
                future.set_exception(error)
        self._idle.release()


# Waits have threads of their own, so that they cannot crowd out the puts that would end them.
calls = PerProcess(lambda: Workers("torchstore-call", 64))
waits = PerProcess(lambda: Workers("torchstore-wait", 4096))
helpers = PerProcess(lambda: Workers("torchstore-copy", 32))
# The C library keeps what a thread has freed for that thread, so few should handle big messages.
chunk_helpers = PerProcess(lambda: Workers("torchstore-chunk", 4))


def run_all(
    tasks: Sequence[Callable[[], object]], threads: int, pool: PerProcess[Workers] = helpers
) -> None:
    """Runs the tasks here and on helpers. Nothing is still running when it returns or raises."""
    pending = iter(tasks)
    errors: list[BaseException] = []

    def drain() -> None:
        try:
            for task in pending:
                if errors:
                    return
                task()
        except BaseException as error:
            errors.append(error)

    started = [pool.value.submit(drain) for _ in range(min(threads, len(tasks)) - 1)]
    drain()
    while started:
        try:
            if not started[-1].cancel():
                started[-1].result()
            started.pop()
        except KeyboardInterrupt as interrupt:
            errors.append(interrupt)
    if errors:
        try:
            raise errors[0]
        finally:
            errors.clear()
