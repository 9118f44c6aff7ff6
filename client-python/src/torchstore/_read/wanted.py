"""The version that a read asks for: by number, by step, or the newest."""

from collections.abc import Sequence
from typing import NamedTuple

from torchstore import _limits
from torchstore._call import Call
from torchstore._errors import InvalidInput, KeyNotFound, VersionEvicted
from torchstore._net.connection import Connection
from torchstore.v1 import controller_pb2 as wire


class Wanted(NamedTuple):
    version: int | None = None
    step: int | None = None

    def checked(self) -> "Wanted":
        if self.step is None:
            return (
                self if self.version is None else Wanted(_limits.integer("version", self.version))
            )
        if self.version is not None:
            raise InvalidInput("give a version or a step, and not both")
        return Wanted(step=_limits.step(self.step))

    def locate(self, connection: Connection, key: str, call: Call) -> wire.Located:
        version, step = self.checked()
        if step is not None:
            version = _number_of(connection.versions(key, call).versions, step)
        return connection.locate(key, version, call)


def last_up_to(versions: Sequence[wire.VersionInfo], step: int) -> wire.VersionInfo | None:
    """The newest with that step or a lower one. Those before it that have the step were undone."""
    stepped = (each for each in reversed(versions) if each.HasField("step"))
    return next((each for each in stepped if each.step <= step), None)


def _number_of(versions: Sequence[wire.VersionInfo], step: int) -> int:
    found = last_up_to(versions, step)
    if found and found.step == step:
        return found.number
    if not versions:
        raise KeyNotFound("there is no such key")
    steps = [each.step for each in versions if each.HasField("step")]
    if step in steps:
        raise KeyNotFound(
            f"its trainer has gone back to step {steps[-1]}, and has not put step {step} since"
        )
    kind = VersionEvicted if steps and step < steps[-1] else KeyNotFound
    raise kind(f"the store does not hold step {step} of it, only {steps or 'versions with none'}")
