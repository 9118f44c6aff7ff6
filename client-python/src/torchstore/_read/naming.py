"""Refuses a destination whose names do not go with a version's, and says how they differ."""

import math
import re
from collections.abc import Mapping, Sequence

from torchstore._errors import InvalidInput, quoted
from torchstore._plan.contents import Contents
from torchstore._values.holdings import Held
from torchstore._values.tree import label
from torchstore._values.wrappers import RECIPE

_NAMES_SHOWN = 5
_NAMES_TRIED = 32
# What torch.compile, DDP, FSDP1 and activation checkpointing put into names.
_WRAPPING = re.compile(
    r"(?<![^.])(_orig_mod|module|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
)


def of_other_kind(name: str) -> str:
    return (
        f"{label(name)} is a subclass with several parts, such as a quantized tensor, on one side "
        "only. Quantize both alike."
    )


def check(
    contents: Contents,
    held: Mapping[str, Held],
    unknown: Sequence[str],
    others: Sequence[str],
    entries: int,
    strict: object,
) -> None:
    """Of the destination's `entries`, `unknown` are not stored. `others` are only stored."""
    stored, mark = contents.forms, "." + RECIPE
    for name in unknown:
        if name + mark in stored or (name.endswith(mark) and name.removesuffix(mark) in stored):
            raise InvalidInput(of_other_kind(name.removesuffix(mark)))
    filled = {each for name, each in held.items() if name in stored} if unknown else set()
    unfilled = [
        name
        for name in unknown
        if name not in held or held[name] not in filled or not math.prod(held[name][0].shape)
    ]
    if not unfilled:
        if others and strict is True:
            raise InvalidInput(
                f"the names differ: {_listed('the destination lacks', others)} "
                'strict="subset" loads only the destination\'s.'
            )
        return
    fills_nothing = not filled if held else len(unknown) == entries
    unwrapped = {_WRAPPING.sub("", name): name for name in others}
    wrapped = [name for name in unfilled if _WRAPPING.sub("", name) in unwrapped]
    if not (strict or fills_nothing or wrapped):
        return
    pair = (
        (wrapped[0], unwrapped[_WRAPPING.sub("", wrapped[0])])
        if wrapped
        else _alike(unfilled, others)
    )
    sentences = [
        "it would fill nothing:" if fills_nothing and not strict else "the names differ:",
        _listed("the version lacks", unfilled),
        _listed("the destination lacks", others if strict != "subset" else []),
        _renaming(*pair) if pair else "",
    ]
    raise InvalidInput(" ".join(filter(None, sentences)))


def _middles(ours: str, theirs: str) -> tuple[str, str]:
    """What is left of each without the components that both begin and end with."""
    first, second = ours.split("."), theirs.split(".")
    for end in (-1, 0):
        while first and second and first[end] == second[end]:
            del first[end], second[end]
    return "".join(each + "." for each in first), "".join(each + "." for each in second)


def _alike(unfilled: Sequence[str], others: Sequence[str]) -> tuple[str, str] | None:
    """Two names of which one is the other with a prefix."""
    pairs = (
        (ours, theirs)
        for ours in unfilled[:_NAMES_TRIED]
        for theirs in others
        if ours.endswith("." + theirs) or theirs.endswith("." + ours)
    )
    return min(pairs, key=lambda pair: abs(len(pair[0]) - len(pair[1])), default=None)


def _renaming(ours: str, theirs: str) -> str:
    extra = " and ".join(map(quoted, filter(None, _middles(ours, theirs))))
    return (
        f"The destination has {quoted(ours)} where the version has {quoted(theirs)}: "
        f"they differ by {extra}, so rename them or pass the module within."
    )


def _listed(who: str, names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN} more" if len(names) > _NAMES_SHOWN else ""
    return f"{who} {', '.join(map(quoted, names[:_NAMES_SHOWN]))}{more}." if names else ""
