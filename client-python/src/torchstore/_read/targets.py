"""What each kind of get wants of a version: which tensors to fill, and what to return."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import torch

from torchstore._errors import InvalidInput, KeyNotFound, quoted
from torchstore._plan.casting import patterns
from torchstore._plan.contents import Contents
from torchstore._read import naming
from torchstore._values import tree as trees
from torchstore._values.holdings import Holdings, checked_box
from torchstore._values.shards import LocalShard
from torchstore._values.tree import TENSOR_TYPES, Tree, label
from torchstore._values.wrappers import RECIPE, has_parts
from torchstore.transport.types import TensorSlice

Strict = bool | Literal["subset"]


@dataclass(frozen=True)
class Target:
    given: Holdings
    """The caller's tensors that are to be filled."""
    made: Holdings
    """New tensors."""
    object_names: list[str]
    finish: Callable[[Mapping[str, object]], Any]
    """Takes the objects, and gives the call's result."""
    recipes: Mapping[str, str] = field(default_factory=dict)
    """How the subclasses among the caller's tensors describe themselves."""

    def check(self, found: Mapping[str, Any]) -> None:
        """Parts of the same shapes can mean other values, as when they are packed otherwise."""
        for name, description in self.recipes.items():
            if found[name].description != description:
                raise InvalidInput(
                    f"{label(name.rpartition('.')[0])} is a {found[name].description}, and its "
                    f"destination is a {description}"
                )


def new_tensors(
    contents: Contents, names: Iterable[str], device: torch.device | str = "cpu"
) -> dict[str, torch.Tensor]:
    """One for each name that is not an object's. Tied entries get the same one."""
    by_tie: dict[object, torch.Tensor] = {}
    made = {}
    for name in names:
        if not (form := contents.forms[name]).is_object:
            if (tie := contents.tie(name)) not in by_tie:
                by_tie[tie] = torch.empty(form.shape, dtype=form.dtype, device=device)
            made[name] = by_tie[tie]
    return made


def _holdings(entries: Mapping[str, object]) -> Holdings:
    return Holdings(entries, writable=True)


def whole(contents: Contents) -> Target:
    made = new_tensors(contents, contents.forms)
    names = [name for name in contents.forms if name not in made]
    return Target(
        _holdings({}),
        _holdings(made),
        names,
        lambda found: trees.rebuild(contents.schemas, {**made, **found}),
    )


def one_value(contents: Contents, entry: str | None, destination: object, box: object) -> Target:
    if box is None and (f"{entry}.{RECIPE}" if entry else RECIPE) in contents.forms:
        return _subclass(contents, entry, destination)
    if entry is None and contents.is_state_dict:
        if destination is not None or box is not None:
            raise InvalidInput("it is a state dict: name an entry=, or call get_state_dict()")
        return whole(contents)
    name = entry or ""
    if name not in contents.forms or (entry is not None and not contents.is_state_dict):
        raise KeyNotFound(f"it has no entry {quoted(entry)}")
    if destination is not None and not isinstance(destination, TENSOR_TYPES):
        raise InvalidInput(
            f"the destination must be a tensor or a shard, not {type(destination).__name__}"
        )
    if has_parts(destination):
        raise InvalidInput(naming.of_other_kind(name))
    form = contents.forms[name]
    if form.is_object:
        if destination is not None or box is not None:
            raise InvalidInput(f"{label(name)} is stored as an object, so it cannot fill a tensor")
        return Target(_holdings({}), _holdings({}), [name], lambda found: found[name])
    if box is None:
        result = filled = (
            new_tensors(contents, [name])[name] if destination is None else destination
        )
    else:
        filled = _sliced(box, form.dtype, destination)
        result = filled.tensor
    holdings = _holdings({name: filled}), _holdings({})
    return Target(*(holdings[::-1] if destination is None else holdings), [], lambda _: result)


def _sliced(box: object, dtype: torch.dtype, destination: object) -> LocalShard:
    if not isinstance(box, TensorSlice):
        raise InvalidInput(f"tensor_slice_spec must be a TensorSlice, not {type(box).__name__}")
    (offsets, sizes), shape = checked_box(box.offsets, box.local_shape, box.global_shape, dtype)
    if destination is None:
        destination = torch.empty(sizes, dtype=dtype, device="cpu")
    if not isinstance(destination, torch.Tensor) or destination.shape != sizes:
        raise InvalidInput(
            f"the slice has shape {list(sizes)}, so its destination must be a tensor of that shape"
        )
    return LocalShard(destination, offsets, shape)


def checked_strict(strict: object) -> Strict:
    if isinstance(strict, bool):
        return strict
    if strict == "subset":
        return "subset"
    raise InvalidInput(f'strict must be True, False or "subset", not {quoted(strict)}')


def checked_padded(padded: object) -> tuple[str, ...]:
    return ("*",) * padded if isinstance(padded, bool) else patterns("padded", padded)


def check_is_state_dict(contents: Contents) -> None:
    if not contents.is_state_dict:
        raise InvalidInput("it was stored with put(), not as a state dict: call get()")


def state_dict(contents: Contents, tree: Tree, holdings: Holdings, strict: Strict) -> Target:
    """`holdings` has all the tensors of `tree`."""
    check_is_state_dict(contents)
    stored, entries = contents.forms, tree.entries
    # Names in the stored order, as a model's own are, are compared without a lookup.
    is_same = list(stored) == list(entries)
    unknown = [] if is_same else [name for name in entries if name not in stored]
    others = [] if is_same else [name for name in stored if name not in entries]
    if unknown or others:
        naming.check(contents, holdings.by_name, unknown, others, len(entries), strict)
    if unknown and not strict:
        holdings = _holdings({name: value for name, value in entries.items() if name in stored})
    recipes = {
        name: entries[name][0]
        for name in (f"{each}.{RECIPE}" if each else RECIPE for each in tree.wrappers)
        if name in stored
    }
    # Where the destination has no tensor, whatever is stored takes the place of what it has.
    are_all_held = is_same and len(holdings.by_name) == len(entries)
    replaced = (
        []
        if are_all_held
        else [name for name in entries if name not in holdings.by_name and name in stored]
    )
    fetched = replaced if strict else replaced + others
    made = new_tensors(contents, fetched)

    def finish(found: Mapping[str, object]) -> Any:
        new = {**made, **found}
        filled = tree.assign({name: new[name] for name in replaced if name not in recipes})
        if strict:
            return filled
        return trees.rebuild(contents.schemas, {**entries, **new, **tree.wrappers})

    objects = [name for name in fetched if name not in made]
    return Target(holdings, _holdings(made), objects, finish, recipes)


def _subclass(contents: Contents, entry: str | None, destination: object) -> Target:
    """One entry that is stored as its parts."""
    if destination is None:
        prefix = f"{entry}." if entry else ""
        parts = [name for name in contents.forms if name.startswith(prefix)]
        made = new_tensors(contents, parts)
        return Target(
            _holdings({}),
            _holdings(made),
            [name for name in parts if name not in made],
            lambda found: _made_of({**made, **found}, prefix),
        )
    tree = Tree({entry: destination} if entry else destination, is_state_dict=bool(entry))
    if not tree.wrappers:
        raise InvalidInput(naming.of_other_kind(entry or ""))
    target = state_dict(contents, tree, _holdings(tree.entries), "subset")
    return replace(target, finish=lambda _: destination)


def _made_of(values: Mapping[str, Any], prefix: str) -> Any:
    keys = {name[len(prefix) :].partition(".")[0] for name in values if name.startswith(prefix)}
    parts = {
        key: values[prefix + key] if prefix + key in values else _made_of(values, f"{prefix}{key}.")
        for key in keys
    }
    return parts.pop(RECIPE).made_of(parts)
