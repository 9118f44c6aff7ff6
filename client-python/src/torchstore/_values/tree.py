"""Nested dicts and lists as flat, named entries, and back."""

import operator
from collections.abc import Iterable, Mapping, MutableMapping
from typing import Any

import torch

from torchstore._errors import InvalidInput, quoted
from torchstore._layout import Schema, key_of
from torchstore._limits import INT64_MAX
from torchstore._lru import Lru
from torchstore._values import wrappers
from torchstore._values.shards import LocalShard, LocalShards
from torchstore.v1.layout_pb2 import Node

TENSOR_TYPES = (torch.Tensor, LocalShard, LocalShards)
MOST_DEPTH = 100
ENTRY = Node.CONTAINER_UNSPECIFIED


def label(name: str) -> str:
    return f"entry {quoted(name)}" if name else "the value"


def _is_key(key: object) -> bool:
    return isinstance(key, str) or (type(key) is int and abs(key) <= INT64_MAX)


def _holds(container: Any, types: tuple[type, ...]) -> bool:
    pending, seen = [container], {id(container): container}
    while pending:
        for each in _children(pending.pop()):
            if isinstance(each, types):
                return True
            if isinstance(each, Mapping | list | tuple) and id(each) not in seen:
                seen[id(each)] = each
                pending.append(each)
    return False


def _children(container: Any) -> Iterable[Any]:
    return container.values() if isinstance(container, Mapping) else container


def _keys(container: Any) -> list[Any]:
    return list(container if isinstance(container, Mapping) else range(len(container)))


def _kind(value: object) -> Node.Container:
    """Dicts are opened. A list of plain values, such as an optimizer's betas, stays one object."""
    if isinstance(value, Mapping):
        return Node.DICT if all(map(_is_key, value)) or _holds(value, TENSOR_TYPES) else ENTRY
    if isinstance(value, list | tuple) and _holds(value, (*TENSOR_TYPES, Mapping)):
        return Node.LIST if isinstance(value, list) else Node.TUPLE
    return ENTRY


def is_one_object(value: object) -> bool:
    return not isinstance(value, TENSOR_TYPES) and _kind(value) == ENTRY


_Node = tuple[int, str | int, Node.Container]
_recent_flat: Lru[tuple[list[str], list[_Node]]] = Lru(4)


def _flat_nodes(root: _Node, keys: list[str]) -> list[_Node]:
    """A plain call usually has the names of the last. Nobody may change the list."""
    known = _recent_flat.get(len(keys))
    if known is None or known[0] != keys:
        known = _recent_flat.put(len(keys), (keys, [root, *((0, key, ENTRY) for key in keys)]))
    return known[1]


class Tree:
    """A value, flattened. A plain value is one entry with the empty name.

    A tensor subclass with several parts is a container of those.
    """

    def __init__(self, value: object, is_state_dict: bool, attachment: bytes = b"") -> None:
        self.root: Any = value
        self.attachment = attachment
        self.nodes: list[_Node] = []
        """Each one's parent, key and kind, as in a schema."""
        self.entries: dict[str, Any] = {}
        self.wrappers: dict[str, Any] = {}
        """Those subclasses, by name."""
        self._containers: dict[int, tuple[Any, list[Any], list[Any]]] = {}
        if not is_state_dict and wrappers.has_parts(value):
            self._open(self._parts("", value), (0, "", Node.DICT), "", 0)
        elif not is_state_dict:
            self.nodes.append((0, "", ENTRY))
            self.entries[""] = value
        elif isinstance(value, Mapping):
            self._open(value, (0, "", Node.DICT), "", 0)
        else:
            raise InvalidInput(f"a state dict must be a dict, not {type(value).__name__}")

    def _parts(self, name: str, wrapper: Any) -> wrappers.Parts:
        self.wrappers[name] = wrapper
        return wrappers.Parts(wrapper)

    def _open(
        self, container: Any, node: tuple[int, Any, Node.Container], prefix: str, depth: int
    ) -> None:
        if depth > MOST_DEPTH:
            raise InvalidInput(f"{label(prefix)} is nested over {MOST_DEPTH} deep, or holds itself")
        index = len(self.nodes)
        self.nodes.append(node)
        keys, values = _keys(container), list(_children(container))
        self._containers[index] = container, keys, values
        if not index and set(map(type, values)) <= wrappers.PLAIN and set(map(type, keys)) == {str}:
            self.entries.update(container)
            self.nodes = _flat_nodes(node, keys)
            return
        for key, value in zip(keys, values, strict=True):
            if type(key) is not str and not _is_key(key):
                raise InvalidInput(
                    f"the key {quoted(key)} in {quoted(prefix)} is no string or integer"
                )
            name = prefix + key if isinstance(key, str) else f"{prefix}{key}"
            kind = ENTRY if isinstance(value, TENSOR_TYPES) else _kind(value)
            if kind != ENTRY:
                self._open(value, (index, key, kind), name + ".", depth + 1)
            elif type(value) not in wrappers.PLAIN and wrappers.has_parts(value):
                self._open(self._parts(name, value), (index, key, Node.DICT), name + ".", depth + 1)
            elif name in self.entries:
                raise InvalidInput(f"two values would both be {label(name)}")
            else:
                self.nodes.append((index, key, ENTRY))
                self.entries[name] = value

    def outline(self) -> "Tree":
        """Its nodes and names, which may be added to, and none of its values."""
        bare = Tree({}, is_state_dict=True, attachment=self.attachment)
        bare.nodes, bare.entries = list(self.nodes), dict.fromkeys(self.entries)
        bare.wrappers = dict.fromkeys(self.wrappers)
        return bare

    def is_current(self) -> bool:
        """Whether every container still holds the very same things."""
        return all(
            len(container) == len(values)
            and all(map(operator.is_, _children(container), values))
            and _keys(container) == keys
            for container, keys, values in self._containers.values()
        )

    def assign(self, replacements: Mapping[str, object]) -> Any:
        """Puts new values in the caller's containers. A tuple is made anew, in its parent."""
        return self._assign(self.root, "", replacements) if replacements else self.root

    def _assign(self, container: Any, prefix: str, replacements: Mapping[str, object]) -> Any:
        changes = {}
        for key, value in zip(_keys(container), _children(container), strict=True):
            name = prefix + key if isinstance(key, str) else f"{prefix}{key}"
            if name in self.entries and self.entries[name] is value:
                new = replacements.get(name, value)
            elif name in self.wrappers:
                new = value
            else:
                new = self._assign(value, name + ".", replacements)
            if new is not value:
                changes[key] = new
        if not changes:
            return container
        if isinstance(container, tuple):
            return tuple(changes.get(index, each) for index, each in enumerate(container))
        changed: Any = (
            container if isinstance(container, MutableMapping | list) else dict(container)
        )
        for key, new in changes.items():
            changed[key] = new
        return changed


class _Branch(dict[str | int, Any]):
    def __init__(self, kind: Node.Container, given: object = None) -> None:
        self.kind = kind
        self._given = given

    def finished(self) -> Any:
        if self._given is not None:
            return self._given
        items = {k: v.finished() if isinstance(v, _Branch) else v for k, v in self.items()}
        if isinstance(items.get(wrappers.RECIPE), wrappers.StoredRecipe):
            return items.pop(wrappers.RECIPE).made_of(items)
        if self.kind == Node.DICT:
            return items
        ordered = [items[index] for index in sorted(items)]
        return ordered if self.kind == Node.LIST else tuple(ordered)


def rebuild(schemas: Iterable[Schema], values: Mapping[str, object]) -> Any:
    """The stored value, nested as its writers had it. `values` may have subclasses whole."""
    root = _Branch(Node.DICT)
    for schema in schemas:
        if not schema.is_state_dict:
            return values[""]
        branches = {0: root}
        for index, node in enumerate(schema.nodes[1:], start=1):
            parent, key = branches[node.parent], key_of(node)
            if node.container:
                is_whole = f"{schema.names[index]}.{wrappers.RECIPE}" in schema.entries
                given = values.get(schema.names[index]) if is_whole else None
                branches[index] = parent.setdefault(key, _Branch(node.container, given))
            else:
                parent[key] = values[schema.names[index]]
    return root.finished()
