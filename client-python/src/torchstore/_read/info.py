"""What a version says about itself."""

import json
from dataclasses import dataclass
from typing import Any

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


def info_of(version: wire.VersionInfo) -> VersionInfo:
    return VersionInfo(
        version=version.number,
        step=version.step if version.HasField("step") else None,
        run=version.run or None,
        metadata=json.loads(version.metadata or "{}"),
        nbytes=version.size_bytes,
        pinned=version.pinned,
    )
