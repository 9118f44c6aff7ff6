"""The arguments of a put, checked."""

import fnmatch
import functools
import json
import math
import re
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

import torch

from torchstore import _limits
from torchstore._errors import InvalidInput, quoted
from torchstore._layout import CASTABLE
from torchstore._values.holdings import Held
from torchstore._values.tree import Tree


def patterns(what: str, given: object) -> tuple[str, ...]:
    if given is None:
        return ()
    if isinstance(given, str) or not isinstance(given, Iterable):
        given = (given,)
    return tuple(_limits.text(what, each) for each in given)


@functools.lru_cache(maxsize=64)
def matching(some: tuple[str, ...]) -> Callable[[str], object]:
    """Tells whether a name is one of them, or fits one as a pattern of the shell's kind."""
    either = [*map(fnmatch.translate, some), *(re.escape(each) + r"\Z" for each in some)]
    return re.compile("|".join(either) or "(?!)").match


class Casting(NamedTuple):
    """Which entries are stored in another dtype."""

    dtype: torch.dtype | None = None
    keep: tuple[str, ...] = ()

    @staticmethod
    def checked(transfer_dtype: object, keep_dtype: object) -> "Casting":
        if transfer_dtype is not None and not (
            isinstance(transfer_dtype, torch.dtype) and transfer_dtype in CASTABLE
        ):
            raise InvalidInput(
                f"transfer_dtype must be one of {CASTABLE}, not {quoted(transfer_dtype)}"
            )
        return Casting(transfer_dtype, patterns("keep_dtype", keep_dtype))

    def rule(self, tree: Tree, held: Mapping[str, Held]) -> Callable[[str], torch.dtype]:
        """Gives an entry's stored dtype. Scalars and quantized tensors' scales keep theirs."""
        is_kept = matching(self.keep)

        def is_scale(name: str) -> bool:
            if tree.wrappers and name.rpartition(".")[0] in tree.wrappers:
                return True
            scaled = held.get(name.rpartition("_scale")[0]) if "_scale" in name else None
            return scaled is not None and scaled[0].dtype not in CASTABLE

        def stored(name: str) -> torch.dtype:
            geometry = held[name][0]
            if (
                self.dtype is None
                or geometry.dtype not in CASTABLE
                or not geometry.shape
                or is_kept(name)
                or is_scale(name)
            ):
                return geometry.dtype
            return self.dtype

        return stored


class Labels(NamedTuple):
    """What a version says about itself, as the caller gave it."""

    step: Any = None
    metadata: Any = None
    ttl: Any = None
    durable: Any = False
    rollback: Any = False
    may_differ: Any = None

    def checked_step(self) -> int | None:
        return None if self.step is None else _limits.integer("step", self.step, -_limits.INT64_MAX)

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


def _plain(value: Any) -> Any:
    """A loss usually comes as a tensor or a NumPy number."""
    if (
        hasattr(value, "tolist")
        and math.prod(getattr(value, "shape", ())) <= _limits.METADATA_BYTES
    ):
        return value.tolist()
    raise TypeError(f"it holds a {type(value).__name__}")
