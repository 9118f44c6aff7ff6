"""What a publisher or a subscriber was given, looked at anew for each of its calls."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from itertools import compress
from typing import Any, NamedTuple

import torch

from torchstore._errors import InvalidInput
from torchstore._values import wrappers
from torchstore._values.dtensor import is_dtensor
from torchstore._values.holdings import Holdings
from torchstore._values.owners import Owners
from torchstore._values.prepared import Prepared
from torchstore._values.slots import Slots
from torchstore._values.tree import Tree, label

Model = torch.nn.Module | Callable[[], Mapping[Any, Any]] | Mapping[Any, Any]


class Seen(NamedTuple):
    """To be kept only for one call, or it would keep memory that the model gives up."""

    tree: Tree
    holdings: Holdings
    lasts: bool = False
    """Whether the tree may be kept, and comes again for as long as nothing moves."""
    after_filling: Callable[[Any], object] = lambda state_dict: None


class Followed(ABC):
    def __init__(self, writable: bool) -> None:
        self._writable = writable
        self._recurs = False

    @property
    def is_materialized(self) -> bool:
        return True

    @abstractmethod
    def look(self) -> Seen: ...

    def _seen(self, state_dict: object) -> Seen:
        tree = Tree(state_dict, is_state_dict=True)
        recurs, self._recurs = self._recurs, True
        return Seen(tree, Holdings(tree.entries, self._writable, recurs))


def follow(model: object, writable: bool) -> Followed:
    if isinstance(model, torch.nn.Module):
        return _Module(model, writable)
    if isinstance(model, Mapping):
        return _Dict(model, writable)
    if callable(model):
        return _Function(model, writable)
    raise InvalidInput(
        "it takes a module, a state dict or a function that returns one, not "
        + type(model).__name__
    )


class Buffered(Followed):
    """A module with copies of its buffers, which a forward pass may change. A look fills them."""

    def __init__(self, module: torch.nn.Module) -> None:
        super().__init__(writable=False)
        self._module = module
        self._copies: dict[str, Any] = {}

    @staticmethod
    def is_needed(model: object) -> bool:
        return isinstance(model, torch.nn.Module) and any(
            each._buffers.keys() - each._non_persistent_buffers_set for each in model.modules()
        )

    @torch.no_grad()
    def look(self) -> Seen:
        state_dict = self._module.state_dict(keep_vars=True)
        buffers = set(map(id, self._module.buffers()))
        for name in [name for name, each in state_dict.items() if id(each) in buffers]:
            buffer, copy = state_dict[name], self._copies.get(name)
            if copy is None or _kind(copy) != _kind(buffer):
                with torch.inference_mode(False):
                    copy = self._copies[name] = torch.empty_like(buffer)
            state_dict[name] = copy.copy_(buffer)
        return self._seen(state_dict)


def _kind(tensor: torch.Tensor) -> object:
    return tensor.shape, tensor.dtype, tensor.device, getattr(tensor, "placements", None)


class _Dict(Followed):
    def __init__(self, state_dict: object, writable: bool) -> None:
        super().__init__(writable)
        self._state_dict = state_dict
        self._owners = Owners()
        self._prepared: Prepared | None = None

    def look(self) -> Seen:
        prepared = self._prepared
        if prepared is None or not prepared.is_current():
            prepared = Prepared(self._state_dict, self._writable, recurs=prepared is not None)
        if prepared is not self._prepared or not self._owners.are_unchanged():
            self._owners.check(prepared.tree.entries)
        self._prepared = prepared
        return Seen(prepared.tree, prepared.holdings, lasts=True)


class _Function(Followed):
    def __init__(self, function: Callable[[], object], writable: bool) -> None:
        super().__init__(writable)
        self._function = function
        self._checked: object = None

    def look(self) -> Seen:
        seen = self._seen(self._function())
        if self._writable and (layout := (seen.tree.nodes, seen.holdings.by_name)) != self._checked:
            self._check_lasts(seen, self._seen(self._function()))
            self._checked = layout
        return seen

    @staticmethod
    def _check_lasts(first: Seen, second: Seen) -> None:
        """What differs between two results was made for the call, and nobody else has it."""
        held = first.holdings.by_name
        for name in first.tree.entries:
            if name in held:
                lasts = held[name] == second.holdings.by_name.get(name)
            else:
                lasts = name.endswith(wrappers.RECIPE) or first.tree.root is second.tree.root
            if not lasts:
                raise InvalidInput(
                    f"the function makes {label(name)} anew each time, so filling it would change "
                    "nothing. Return the model's own tensors, or pass the module."
                )


class _Module(Followed):
    """Asks for the module's state dict only if that has more than its parameters and buffers."""

    def __init__(self, module: torch.nn.Module, writable: bool) -> None:
        super().__init__(writable)
        self._module = module
        self._slots: Slots | None = None
        self._names: list[str] = []
        self._places: list[int] = []
        self._last: _Unmoved | None = None

    @property
    def is_materialized(self) -> bool:
        return not any(each.is_meta for each in self._module.parameters())

    def look(self) -> Seen:
        if self._slots is None or not self._slots.are_current():
            self._slots = self._last = None
            state_dict = self._module.state_dict(keep_vars=True)
            slots = Slots(self._module)
            held = slots.contents()
            places = {id(each): i for i, each in enumerate(held) if each is not None}
            if not places.keys() >= set(map(id, state_dict.values())):
                return self._seen(state_dict)._replace(after_filling=self._module.load_state_dict)
            self._slots, self._names = slots, list(state_dict)
            self._places = [places[id(each)] for each in state_dict.values()]
        tensors = list(map(self._slots.contents().__getitem__, self._places))
        if self._last and (seen := self._last.again(tensors)):
            return seen
        seen = self._seen(dict(zip(self._names, tensors, strict=True)))
        is_watchable = seen.holdings.is_watchable and not seen.tree.wrappers
        self._last = _Unmoved(seen, tensors) if is_watchable and seen.holdings.fingerprint else None
        return seen


class _Unmoved:
    """How a module's tensors lay, without the tensors. It holds while the slots are current."""

    def __init__(self, seen: Seen, tensors: list[Any]) -> None:
        self._tree = Tree(dict.fromkeys(seen.tree.entries), is_state_dict=True)
        self._are_dtensors = list(map(is_dtensor, tensors)) if seen.holdings.dtensors else []
        self._local_ids = list(map(id, self._split(tensors)[0])) if self._are_dtensors else []
        self._holdings = seen.holdings.over([], [])

    def _split(self, tensors: list[Any]) -> tuple[list[Any], list[Any]]:
        """The plain tensors, and the DTensors that some of those are within."""
        plain = [getattr(each, "_local_tensor", each) for each in tensors]
        return plain, list(compress(tensors, self._are_dtensors))

    def again(self, tensors: list[Any]) -> Seen | None:
        plain, dtensors = self._split(tensors) if self._are_dtensors else (tensors, [])
        fingerprint = self._holdings.fingerprint
        if (dtensors and list(map(id, plain)) != self._local_ids) or not (
            fingerprint and fingerprint.matches()
        ):
            return None
        return Seen(self._tree, self._holdings.over(plain, dtensors), lasts=True)
