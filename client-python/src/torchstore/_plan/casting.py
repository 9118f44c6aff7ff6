"""Which entries a put stores in another dtype."""

import fnmatch
import functools
import re
from collections.abc import Callable, Container, Iterable, Mapping
from typing import NamedTuple

import torch

from torchstore import _limits
from torchstore._copy import fp8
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


class BlockFP8:
    """Stores each 2-D float entry whose name matches a pattern as float8_e4m3fn.

    Beside "w" comes a float32 "w_scale_inv", with a scale for each block of 128 x 128.
    """

    def __init__(self, names: Iterable[str]) -> None:
        self.names = patterns("the names to quantize", names)

    def __repr__(self) -> str:
        return f"BlockFP8({list(self.names)})"


class Casting(NamedTuple):
    dtype: torch.dtype | None = None
    keep: tuple[str, ...] = ()
    quantize: tuple[str, ...] = ()
    is_streamed: bool = False
    """A scale and its quantized tensor may then fall into different batches."""

    @staticmethod
    def checked(
        transfer_dtype: object, keep_dtype: object, quantize: object, is_direct: bool
    ) -> "Casting":
        if not (quantize is None or (isinstance(quantize, BlockFP8) and quantize.names)):
            raise InvalidInput(
                f"quantize must be a BlockFP8 with some names, not {quoted(quantize)}"
            )
        if quantize and is_direct:
            raise InvalidInput(
                "direct_rdma=True offers the tensors as they are, and cannot quantize them"
            )
        if transfer_dtype is not None and not (
            isinstance(transfer_dtype, torch.dtype) and transfer_dtype in CASTABLE
        ):
            raise InvalidInput(
                f"transfer_dtype must be one of {CASTABLE}, not {quoted(transfer_dtype)}"
            )
        return Casting(
            transfer_dtype, patterns("keep_dtype", keep_dtype), quantize.names if quantize else ()
        )

    def names_to_quantize(self, name: str) -> bool:
        return bool(matching(self.quantize)(name) and not matching(self.keep)(name))

    def quantized(self, held: Mapping[str, Held]) -> list[str]:
        return [
            name
            for name, (geometry, _) in (held.items() if self.quantize else ())
            if len(geometry.shape) == 2
            and geometry.dtype in fp8.SOURCES
            and self.names_to_quantize(name)
        ]

    def rule(
        self, tree: Tree, held: Mapping[str, Held], quantized: Container[str]
    ) -> Callable[[str], torch.dtype]:
        """Gives an entry's stored dtype. Scalars and quantized tensors' scales keep theirs."""
        is_kept = matching(self.keep)

        def is_scale(name: str) -> bool:
            if tree.wrappers and name.rpartition(".")[0] in tree.wrappers:
                return True
            scaled, is_named_so, _ = name.rpartition("_scale")
            if self.is_streamed or not (is_named_so and scaled in held):
                return self.is_streamed and bool(is_named_so)
            return scaled in quantized or held[scaled][0].dtype not in CASTABLE

        def stored(name: str) -> torch.dtype:
            geometry = held[name][0]
            if name in quantized:
                return fp8.DTYPE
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
