"""One rank's end of a group: its links, what arrives on them, and whether the group still works."""

import functools
import json
import os
import socket
import threading
from collections import Counter
from collections.abc import Callable, Generator, Sequence
from typing import Any, Protocol, TypeVar

from torchstore import _background
from torchstore._errors import DeadlineExceeded, GroupFailed, InvalidInput, TorchStoreError
from torchstore._mesh.link import FRAME, Kind, Link
from torchstore._mesh.signals import Bell
from torchstore._net.stream import Stream

T = TypeVar("T")
Steps = Generator[Sequence[int], None, T]
"""A call that yields the ranks that it waits for, or none just before it does something slow."""

SLOW = ()
QUICK_BYTES = 64 << 10
"""Moving more than this counts as slow."""
_SAY_SECONDS = 60.0
_LAST_WORDS_SECONDS = 1.0
_LANDING_SECONDS = 10.0
_JSON_BYTES = 1 << 20


class Disagreement(GroupFailed, InvalidInput):
    """Ranks made calls that do not match, and were found out too late to go on."""


class GroupTimedOut(GroupFailed, DeadlineExceeded):
    """A rank gave a call up that the others count on."""

    retryable = False


_FAILURES = {each.__name__: each for each in (GroupFailed, Disagreement, GroupTimedOut)}


class Target(Protocol):
    def land(
        self, kind: int, stream: Stream, offset: int, nbytes: int, word: int, value: int
    ) -> None:
        """Takes bytes that follow on the stream or have come by another way, and then signals."""


class Mesh:
    """Owns a thread for each peer, which lands what that sends."""

    def __init__(self, name: str, rank: int, links: list[Link], bell: Bell) -> None:
        self.name = name
        self.rank = rank
        self.size = len(links)
        self.links = links
        self.peers = [link for link in links if link.rank != rank]
        self.bell = bell
        self.failure: tuple[type[TorchStoreError], str] | None = None
        self.is_forked = False
        self.targets: dict[int, Target] = {}
        self.written: Counter[str] = Counter()
        self.read: Counter[str] = Counter()
        self.when_ended: list[Callable[[], object]] = []
        """Run once, on a thread of their own."""
        self.interrupts: set[Callable[[], object]] = set()
        """Ways to end a wait that the bell does not."""
        self._ending = threading.Lock()
        self.told = threading.Event()
        """Set once the peers have been told of its end."""
        self.ended = threading.Event()
        if sum(link.is_local for link in links) > len(os.sched_getaffinity(0)):
            bell.spin_nanos = 0

    def start(self) -> None:
        for link in self.peers:
            self.spawn(functools.partial(self._listen, link))

    def spawn(self, task: Callable[[], object]) -> threading.Thread:
        """A thread whose failure ends the group."""
        return _background.start("group", task, self.thread_failed)

    def thread_failed(self, error: Exception) -> None:
        self.fail(GroupFailed, f"a thread of rank {self.rank} failed: {error!r}")

    def check(self) -> None:
        if self.failure:
            raise self.failure[0](self.failure[1])

    def check_present(self, ranks: Sequence[int]) -> None:
        for rank in ranks:
            if self.links[rank].has_left:
                self.fail(GroupFailed, f"rank {rank} has left the group")
        self.check()

    def fail(self, kind: type[GroupFailed], cause: str) -> TorchStoreError:
        """Ends the group on every rank. Returns the first cause, to be raised."""
        self._end(kind, cause, Kind.FAIL)
        assert self.failure
        return self.failure[0](self.failure[1])

    def lost(self, link: Link, error: BaseException) -> TorchStoreError:
        if isinstance(error, TimeoutError):
            return self.fail(GroupTimedOut, f"rank {link.rank} is silent ({error})")
        # Its last frames may say why.
        link.is_heard_out.wait(_LAST_WORDS_SECONDS)
        gone = "has left the group" if link.has_left else f"has died or is cut off ({error})"
        return self.fail(GroupFailed, f"rank {link.rank} {gone}")

    def leave(self) -> None:
        self._end(GroupFailed, "the group is closed", Kind.LEAVE)

    def _end(self, kind: type[GroupFailed], cause: str, telling: Kind) -> None:
        with self._ending:
            if self.failure:
                return
            self.failure = kind, cause
        self.bell.ring()
        for interrupt in list(self.interrupts):
            interrupt()

        def wind_up() -> None:
            try:
                for link in self.peers:
                    link.part(telling, [kind.__name__, cause])
                for link in self.peers:
                    link.close()
                self.told.set()
                for link in self.peers:
                    link.is_heard_out.wait(_LANDING_SECONDS)
                while self.when_ended:
                    self.when_ended.pop()()
                self.targets.clear()
            finally:
                self.ended.set()

        try:
            _background.start("group", wind_up)
        except RuntimeError:  # The interpreter is exiting.
            wind_up()

    def _listen(self, link: Link) -> None:
        stream, header = link.incoming, memoryview(bytearray(FRAME.size))
        assert stream
        try:
            while not link.has_left:
                stream.await_peer()
                stream.fill(header)
                kind, buffer, offset, nbytes, word, value = FRAME.unpack(header)
                if kind <= Kind.WRITTEN:
                    self.targets[buffer].land(kind, stream, offset, nbytes, word, value)
                else:
                    stream.fill(text := memoryview(bytearray(min(nbytes, _JSON_BYTES))))
                    self._hear(link, kind, json.loads(bytes(text)), has_file=bool(value))
        except OSError as error:
            self.fail(GroupFailed, f"rank {link.rank} has died or is cut off ({error})")
        except Exception as error:
            self.fail(GroupFailed, f"rank {self.rank} cannot take from rank {link.rank}: {error!r}")
        finally:
            stream.close()
            link.is_heard_out.set()

    def _hear(self, link: Link, kind: int, value: Any, has_file: bool) -> None:
        if kind == Kind.SAY:
            files = []
            if has_file and link.local:
                files = socket.recv_fds(link.local, 1, 1)[1]
                os.set_inheritable(files[0], False)
            link.said[value[0]] = value[1], files
        elif kind == Kind.FAIL:
            self.fail(_FAILURES.get(value[0], GroupFailed), value[1])
        else:
            link.has_left = True
        self.bell.ring()

    def exchange(
        self, topic: str, value: object, file: int | None = None, needs_all: bool = True
    ) -> Steps[list[tuple[Any, list[int]]]]:
        """What each rank says on a topic, which is used once, with a local peer's descriptor."""
        for link in self.peers:
            try:
                if not link.has_left:
                    link.send_json(Kind.SAY, [topic, value], _SAY_SECONDS, file)
            except OSError as error:
                if needs_all:
                    raise self.lost(link, error) from None
        heard: list[tuple[Any, list[int]]] = []
        for link in self.links:
            while link.rank != self.rank and topic not in link.said:
                if link.has_left and not needs_all:
                    break
                yield link.alone
            heard.append(link.said.pop(topic, (value, [])))
        return heard
