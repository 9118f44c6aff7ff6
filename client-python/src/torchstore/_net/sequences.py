"""Numbers a client's puts of small values, so that each applies once, and in their order."""

import uuid

from torchstore._call import Call
from torchstore._errors import AccessDenied, InvalidInput, Unavailable, Unsupported
from torchstore._net.rpc import RpcClient
from torchstore._net.session import HolderSession
from torchstore._net.stubs import Controller, Volume
from torchstore.v1.controller_pb2 import Sequence, Stored
from torchstore.v1.volume_pb2 import PutRequest


class Sequences:
    """Owns a session for each put that is under way at one time."""

    def __init__(self, controller: RpcClient) -> None:
        self._controller = controller
        self._idle: list[tuple[str, int]] = []
        self._in_doubt: set[tuple[str, int]] = set()

    def put(self, volume: HolderSession, request: PutRequest, call: Call) -> Stored:
        try:
            session, last = self._idle.pop()
        except IndexError:
            session, last = uuid.uuid4().hex, 0
        request.sequence.session, request.sequence.number = sequence = session, last + 1
        try:
            try:
                stored = volume.ask(Volume.Put, request, call)
            except Unavailable:
                stored = self._controller.ask(Controller.Settle, request.sequence, call)
        except (AccessDenied, InvalidInput, Unsupported):
            raise
        except BaseException:
            self._in_doubt.add(sequence)
            raise
        self._idle.append(sequence)
        return stored

    def settle(self, call: Call) -> None:
        """A put that has failed may still be on its way, and must not overtake the next."""
        for session, number in list(self._in_doubt):
            self._controller.ask(Controller.Settle, Sequence(session=session, number=number), call)
            self._in_doubt.discard((session, number))
