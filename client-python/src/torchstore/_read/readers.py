"""How the ranks of a subscriber keep in step.

They meet at the controller. A collective could interleave with those of the engine that they serve.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from torchstore import _errors
from torchstore._call import Call
from torchstore._errors import DeadlineExceeded, TorchStoreError
from torchstore._net import groups
from torchstore._net.connection import Connection
from torchstore._net.stubs import Controller
from torchstore.v1 import controller_pb2 as wire

_MESSAGE_CHARS = 500


class Readers:
    def __init__(self, connection: Connection, key: str, readers: object, call: Call) -> None:
        self._key = key
        group = None if readers is None else groups.given("readers", readers)
        self._member = group.member(connection, call) if group and group.size > 1 else None

    @property
    def are_several(self) -> bool:
        return self._member is not None

    @property
    def is_first(self) -> bool:
        return self._member is None or self._member.rank == 0

    def meet(self, connection: Connection, stage: str, version: int, call: Call) -> list[int]:
        """Each rank's version, once all are at this stage. Raises on all if any has failed."""
        if self._member is None:
            return [version]
        words = self._exchange(connection, {"stage": stage, "version": version}, call)
        for rank, word in enumerate(words):
            if "error" in word:
                kind = vars(_errors).get(word["kind"])
                known = isinstance(kind, type) and issubclass(kind, TorchStoreError)
                raise (kind if known else TorchStoreError)(f"reader {rank} failed: {word['error']}")  # type: ignore[misc]
            if word["stage"] != stage:
                raise DeadlineExceeded(
                    f"reader {rank} gave up on this version, or is a call behind"
                )
        return [word["version"] for word in words]

    @contextmanager
    def sharing_failure(self, connection: Connection, call: Call) -> Iterator[None]:
        """Tells the other ranks of an error, at the meeting that this one would have come to."""
        try:
            yield
        except Exception as error:
            if self._member is not None and call.remaining():
                with suppress(TorchStoreError):
                    word = {"kind": type(error).__name__, "error": str(error)[:_MESSAGE_CHARS]}
                    self._exchange(connection, word, call)
            raise

    def _exchange(self, connection: Connection, word: dict[str, Any], call: Call) -> list[Any]:
        key = connection.key(self._key)
        request = wire.MeetRequest(key=key, topic="subscriber", member=self._member)
        return connection.meet(Controller.Meet, request, word, call)
