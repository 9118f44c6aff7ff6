"""The names under which a module is published, and those by which it loads a version."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Literal

import torch

from torchstore._errors import InvalidInput, quoted
from torchstore._models import conversions, lora
from torchstore._models.conversions import Conversion
from torchstore._models.lora import Lora
from torchstore._models.wrapping import Unwrapped, without_inner
from torchstore._plan.casting import Casting
from torchstore._plan.contents import Contents
from torchstore._plan.renaming import Renaming, Use
from torchstore._values.followed import Seen
from torchstore._values.holdings import Held

LoraMode = Literal["merged", "adapter"]
Uses = dict[str, Sequence[Use]]


def _uses(names: Mapping[str, str | None], of_name: Mapping[str, Sequence[Use]]) -> Uses:
    return {key: of_name.get(name, [Use(name)]) if name else [] for key, name in names.items()}


def _changed(every: Uses) -> Uses:
    return {key: uses for key, uses in every.items() if uses != [Use(key)]}


class _Naming:
    """Traces a Transformers model again only when its names or shapes have changed."""

    def __init__(self, model: object) -> None:
        self._module = model if isinstance(model, torch.nn.Module) else None
        self._traced: tuple[object, Conversion] | None = None

    def _conversion(self, model: Any, names: Mapping[str, str | None], seen: Seen) -> Conversion:
        if not conversions.is_pretrained(model):
            return Conversion({}, [])
        held = seen.holdings.by_name
        shapes = {name: held[key][0].shape for key, name in names.items() if name and key in held}
        if self._traced is None or self._traced[0] != shapes:
            self._traced = shapes, conversions.trace(model, shapes)
        return self._traced[1]


class Export(_Naming):
    """A module goes without its wrappers' names, and a Transformers model as its checkpoint."""

    def __init__(self, model: object, mode: object, casting: Casting) -> None:
        super().__init__(model)
        if mode not in ("merged", "adapter"):
            raise InvalidInput(f'lora must be "merged" or "adapter", not {quoted(mode)}')
        self._adapter = Lora(model).active_adapter() if mode == "adapter" else ""
        self._casting = casting
        self._made_from: object = None
        self._named: tuple[Any, dict[str, Held]] | None = None
        self.renaming = Renaming({})
        self.is_computed = False
        """Whether some entries are no views of the model's tensors, and must come from `pairs`."""

    def named(self, seen: Seen) -> Seen:
        """As it is if it `is_computed`."""
        if self._module is None:
            return seen
        made_from = seen.tree.nodes, seen.holdings.by_name
        if made_from != self._made_from or not self._is_current():
            self._learn(Unwrapped(self._module), seen)
        elif seen.lasts and self._named:
            return seen._replace(tree=self._named[0], holdings=seen.holdings.named(self._named[1]))
        self._made_from, self._named = made_from, None
        if self.is_computed:
            return seen
        tree, holdings = self.renaming.apply(seen.tree, seen.holdings)
        if seen.lasts:  # Any other tree would keep the model's memory.
            self._named = tree, holdings.by_name
        return seen._replace(tree=tree, holdings=holdings)

    def _is_current(self) -> bool:
        return self._lora.is_current() and self._settings == conversions.settings(self._model)

    def _learn(self, unwrapped: Unwrapped, seen: Seen) -> None:
        model, keys = unwrapped.model, seen.tree.root
        self._model, self._lora = model, Lora(model)
        self._settings = copy.deepcopy(conversions.settings(model))
        plain = {key: unwrapped.name(key) for key in keys}
        if self._adapter:
            in_file = lora.adapter_names(self._adapter, plain.values())
            self._names = {key: in_file.get(name) for key, name in plain.items()}
            conversion, files = (
                Conversion({}, []),
                {lora.CONFIG: lora.adapter_config(model, self._adapter)},
            )
        else:
            merged = self._lora.merged_name if self._lora else str
            self._names = {key: merged(name) for key, name in plain.items()}
            files = {}
            if conversions.is_pretrained(model):
                self._drop_tied(seen.holdings.by_name)
            conversion = self._conversion(model, self._names, seen)
            if conversions.is_pretrained(model):
                entries = (
                    it.entry for each in _uses(self._names, conversion.uses).values() for it in each
                )
                files = conversions.files(model, self._casting, entries)
        self._computed = set(conversion.computed)
        self.is_computed = bool(self._computed or (self._lora and not self._adapter))
        viewed = {key: name for key, name in self._names.items() if name not in self._computed}
        attachment = json.dumps({"files": files}).encode() if files else b""
        self.renaming = Renaming(_changed(_uses(viewed, conversion.uses)), attachment)

    def _drop_tied(self, held: Mapping[str, Held]) -> None:
        keys = {name: key for key, name in self._names.items()}
        for name, source in conversions.ties(self._model).items():
            if self._lora.changes(name) or self._lora.changes(source):
                raise InvalidInput(
                    f"{quoted(name)} is tied to {quoted(source)}, and its adapter changes them "
                    'apart, which a merged model cannot hold. Pass lora="adapter".'
                )
            if name in keys and source in keys and held.get(keys[name]) == held.get(keys[source]):
                self._names[keys[name]] = None

    def pairs(self) -> Iterator[tuple[str, Any]]:
        """What `renaming` makes the entries of, with few new tensors alive at a time."""
        assert self._module
        waiting: dict[str, dict[str, Any]] = {}
        for key, value in self._module.state_dict().items():
            if (name := self._names[key]) in self._computed:
                waiting.setdefault(_layer_of(name), {})[name] = value
            elif name is not None:
                yield key, self._lora.merged(name, value)
        for group in waiting.values():
            whole = {name: _gathered(self._lora.merged(name, it)) for name, it in group.items()}
            yield from conversions.saved(self._model, whole).items()


def _layer_of(name: str) -> str:
    """Up to its first number. Tensors that are converted together have the same."""
    parts = name.split(".")
    return ".".join(parts[: next((i + 1 for i, it in enumerate(parts) if it.isdecimal()), 0)])


def _gathered(tensor: Any) -> Any:
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


class Import(_Naming):
    """A module loads its checkpoint or its adapter, or else a plain state dict of it."""

    def named_as(self, contents: Contents, seen: Seen) -> tuple[Seen, bool]:
        """Also whether the version has nothing more that the model would load."""
        stored, keys = contents.forms, seen.tree.root
        if self._module is None:
            return seen, False
        unwrapped = Unwrapped(self._module)
        model, layers = unwrapped.model, Lora(unwrapped.model)
        plain = {key: unwrapped.name(key) for key in keys}
        is_pretrained = conversions.is_pretrained(model)
        spell = conversions.spelling(model) if is_pretrained else str
        spelled = {spell(without_inner(name)): name for name in stored}

        def as_stored(use: Use) -> Use:
            return (
                use
                if use.entry in stored
                else use._replace(entry=spelled.get(spell(use.entry), use.entry))
            )

        def lacking(uses: Uses) -> float:
            entries = [use.entry for key in keys for use in uses.get(key, [Use(key)])]
            return sum(each not in stored for each in entries) / (len(entries) or 1)

        computed: list[str] = []
        if layers:
            in_file = lora.adapter_names(layers.active_adapter(), plain.values())
            checkpoint = _uses({key: in_file.get(name) for key, name in plain.items()}, {})
        else:
            of_name, computed = self._conversion(model, plain, seen)
            checkpoint = _uses(plain, of_name)
        choices = checkpoint, _uses(plain, {})
        ways = [
            _changed({key: list(map(as_stored, it)) for key, it in each.items()})
            for each in choices
        ]
        uses = min(*ways, {}, key=lacking)
        if computed and (uses is ways[0] or lacking(uses)):
            raise InvalidInput(
                f"Transformers reorders {quoted(computed[0])} as it loads it, which cannot be done "
                "in place. Make the model anew, with torchstore.integrations.transformers.load()."
            )
        tree, holdings = Renaming(uses, lists_absent=True).apply(seen.tree, seen.holdings)

        def after_filling(filled: Mapping[str, Any]) -> object:
            whole = {key: filled[it[0].entry] for key, it in uses.items() if it and not it[0].view}
            return seen.after_filling({**keys, **whole} if uses else filled)

        has_all = is_pretrained and conversions.ignores(model, stored.keys() - tree.entries.keys())
        return Seen(tree, holdings, seen.lasts, after_filling), has_all
