"""What the calls do with the arguments that they share."""

from collections.abc import Callable, Iterable
from typing import TypeVar

import torch

from torchstore import _limits
from torchstore._call import Call, Work, explain
from torchstore._errors import InvalidInput, quoted
from torchstore._limits import Seconds
from torchstore._net import directory
from torchstore._net.connection import Connection
from torchstore._net.groups import Ranks

T = TypeVar("T")
Group = Ranks | torch.distributed.ProcessGroup


def on_store(
    what: str,
    store_name: str,
    timeout: Seconds | None,
    work: Callable[[Connection, Call], T],
    waits: bool = False,
) -> Work[T]:
    return Work(
        what, Call(timeout), lambda call: work(directory.connection(store_name), call), waits
    )


def key_list(what: str, keys: object) -> list[str]:
    if isinstance(keys, str | bytes) or not isinstance(keys, Iterable):
        raise InvalidInput(f"cannot {what}: keys must be a list of strings, not {quoted(keys)}")
    try:
        return [_limits.text("a key", key) for key in keys]
    except InvalidInput as error:
        explain(error, what)
        raise
