"""Which entries a put stores in another dtype."""

import fnmatch
import functools
import re
from collections.abc import Callable, Iterable, Mapping
from typing import NamedTuple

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
