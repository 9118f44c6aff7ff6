"""Which volume a writer uses."""

import enum
import os
from collections.abc import Sequence

from torchstore._errors import InvalidInput, quoted
from torchstore.transport import TransportType
from torchstore.v1.controller_pb2 import PlacementHints


class TorchStoreStrategy:
    """Uses the writer's own GPU, then its node, then the emptiest volume.

    A subclass chooses the volume itself by overriding `get_client_id`.
    """

    default_transport_type = TransportType.Unset

    def __init__(self, default_transport_type: TransportType = TransportType.Unset) -> None:
        if not isinstance(default_transport_type, TransportType):
            raise InvalidInput(f"{quoted(default_transport_type)} is not a TransportType")
        self.default_transport_type = default_transport_type

    @classmethod
    def get_client_id(cls) -> str | None:
        """The id of the only volume that this process may write to, or None for any."""
        return None

    def _preferred_volume(self, local: Sequence[str]) -> str:
        return ""


class LocalRankStrategy(TorchStoreStrategy):
    """Spreads a node's ranks over its volumes, by LOCAL_RANK or else RANK."""

    def _preferred_volume(self, local: Sequence[str]) -> str:
        rank = os.environ.get("LOCAL_RANK", os.environ.get("RANK", "")).strip()
        return local[int(rank) % len(local)] if local and rank.isdecimal() else ""


class HostStrategy(TorchStoreStrategy):
    """Uses the emptiest volume of the writer's node."""


class ControllerStorageVolumes(TorchStoreStrategy):
    """Has every writer use the first volume while it has room."""

    def _preferred_volume(self, local: Sequence[str]) -> str:
        return "0"


def hints(strategy: TorchStoreStrategy, local: Sequence[str]) -> PlacementHints:
    chosen = strategy.get_client_id()
    return PlacementHints(
        local_volumes=local,
        preferred_volume=strategy._preferred_volume(local),
        only_volume="" if chosen is None else str(chosen),
    )


class ClientType(enum.Enum):
    """Taken by `initialize`, as torchtitan passes it. Every client finds its pieces by itself."""

    ROUTING = "routing"


class RankRole(enum.Enum):
    """Taken by `client`. All ranks of a `PUBLISHER`'s job make each of its state dicts together."""

    PUBLISHER = "publisher"
    REQUESTER = "requester"
