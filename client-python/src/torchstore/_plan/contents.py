"""The entries of a version, over all its writers."""

import functools
from collections.abc import Sequence

from torchstore._layout import Box, Form, Layout, Schema


class Contents:
    def __init__(self, layouts: Sequence[Layout]) -> None:
        self.layouts = layouts
        """One for each piece."""
        self.schemas = list({layout.schema.hash: layout.schema for layout in layouts}.values())
        self.is_state_dict = self.schemas[0].is_state_dict
        self.memory_bytes = sum(each.memory_bytes for each in self.schemas)
        self.memory_bytes += sum(each.memory_bytes for each in set(layouts))
        self.forms: dict[str, Form] = {}
        self._holders: dict[str, list[Schema]] = {}
        for schema in self.schemas:
            for name, entry in schema.entries.items():
                self.forms[name] = schema.forms[entry.form]
                if len(self.schemas) > 1:
                    self._holders.setdefault(name, []).append(schema)

    def holders(self, name: str) -> list[Schema]:
        return self._holders.get(name, self.schemas)

    def tie(self, name: str) -> tuple[object, ...]:
        """Equal for entries that share their bytes in every piece."""
        holders = self.holders(name)
        if len(holders) > 1:
            holders = [
                it for it in holders if self._boxes[it.hash][it.entries[name].form]
            ] or holders
        return tuple((schema.hash, schema.entries[name]) for schema in holders)

    def shadowed(self, schema: Schema, name: str) -> frozenset[Box]:
        """The boxes that writers of an earlier schema store too. Those are the ones to read."""
        earlier = []
        for holder in self.holders(name):
            if holder.hash == schema.hash:
                break
            earlier.append(self._boxes[holder.hash][holder.entries[name].form])
        return earlier[0] if len(earlier) == 1 else frozenset().union(*earlier)

    @functools.cached_property
    def _boxes(self) -> dict[bytes, list[frozenset[Box]]]:
        found: dict[bytes, list[set[Box]]] = {
            s.hash: [set() for _ in s.forms] for s in self.schemas
        }
        for layout in self.layouts:
            for boxes, more in zip(found[layout.schema.hash], layout.boxes, strict=True):
                boxes.update(more)
        return {schema: list(map(frozenset, forms)) for schema, forms in found.items()}
