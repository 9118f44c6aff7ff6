"""What a put says of its version, checked."""

import json
import math
import operator
from typing import Any, NamedTuple

from torchstore import _limits
from torchstore._errors import InvalidInput
from torchstore.v1.controller_pb2 import OpenRequest


class Labels(NamedTuple):
    """What a version says about itself, as the caller gave it."""

    step: Any = None
    metadata: Any = None
    ttl: Any = None
    durable: Any = False
    rollback: Any = False
    may_differ: Any = None

    def are_none(self) -> bool:
        return all(map(operator.is_, self, _NONE))

    def fill(self, request: OpenRequest, direct: bool) -> None:
        """With all but the step."""
        if self.metadata is not None:
            request.metadata = self.metadata_json()
        if self.ttl is not None:
            request.ttl_millis = self.ttl_millis()
        if self.durable:
            request.durable = self.is_durable(direct)
        if self.rollback:
            request.rollback = self.rolls_back()

    def checked_step(self) -> int | None:
        return None if self.step is None else _limits.step(self.step)

    def rolls_back(self) -> bool:
        if self.rollback and self.step is None:
            raise InvalidInput("rollback=True needs the step= that the run has gone back to")
        return bool(self.rollback)

    def is_durable(self, direct: bool) -> bool:
        if self.durable and direct:
            raise InvalidInput("direct_rdma=True stores nothing, so it cannot be durable")
        return bool(self.durable)

    def metadata_json(self) -> str:
        if not isinstance(self.metadata, dict | None):
            raise InvalidInput(f"metadata must be a dict, not {type(self.metadata).__name__}")
        try:
            text = (
                json.dumps(self.metadata, ensure_ascii=False, default=_plain)
                if self.metadata
                else ""
            )
        except (TypeError, ValueError, RecursionError) as error:
            raise InvalidInput(f"metadata must be JSON data: {error}") from None
        return _limits.text("the metadata", text, _limits.METADATA_BYTES)

    def ttl_millis(self) -> int:
        seconds = math.inf if self.ttl is None else _limits.seconds("ttl", self.ttl)
        if seconds == 0:
            raise InvalidInput("ttl must be above 0, or None to keep the value")
        return 0 if seconds > _limits.TTL_SECONDS else math.ceil(seconds * 1000)


_NONE = Labels()


def _plain(value: Any) -> Any:
    """A loss usually comes as a tensor or a NumPy number."""
    if (
        hasattr(value, "tolist")
        and math.prod(getattr(value, "shape", ())) <= _limits.METADATA_BYTES
    ):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")
