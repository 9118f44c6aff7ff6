"""What a version says about itself."""

import json
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import torch

from torchstore._plan.contents import Contents
from torchstore.v1 import controller_pb2 as wire


@dataclass(frozen=True)
class VersionInfo:
    """One committed version of a key. `run` is its writer group's, or None for a lone writer."""

    version: int
    step: int | None
    run: str | None
    metadata: dict[str, Any]
    nbytes: int
    pinned: bool


@dataclass(frozen=True)
class EntryInfo:
    """One entry of a version, with its global shape. A pickled object has no `dtype`."""

    shape: torch.Size
    dtype: torch.dtype | None


def entries_of(contents: Contents) -> dict[str, EntryInfo]:
    infos = {
        form: EntryInfo(torch.Size(form.shape), None if form.is_object else form.dtype)
        for form in set(contents.forms.values())
    }
    return {name: infos[form] for name, form in contents.forms.items()}


def files_of(info: VersionInfo, contents: Contents) -> dict[str, str]:
    """A model's `config.json` and the like, as `import` or a publisher has stored them."""
    sources = [info.metadata]
    found: dict[str, str] = {}
    with suppress(ValueError):  # An attachment may be any text.
        sources.append(json.loads(contents.schemas[0].attachment))
    for extras in sources:
        files = extras.get("files") if isinstance(extras, dict) else None
        found |= files if isinstance(files, dict) else {}
    return found


def info_of(version: wire.VersionInfo) -> VersionInfo:
    return VersionInfo(
        version=version.number,
        step=version.step if version.HasField("step") else None,
        run=version.run or None,
        metadata=json.loads(version.metadata or "{}"),
        nbytes=version.size_bytes,
        pinned=version.pinned,
    )
