"""Values that describe what to fetch."""

from dataclasses import dataclass

__all__ = ["TensorSlice"]


@dataclass(unsafe_hash=True)
class TensorSlice:
    """The box of `local_shape` at `offsets` in a tensor of `global_shape`.

    `coordinates` and `mesh_shape` are kept for the caller, and play no part in a get.
    """

    offsets: tuple[int, ...]
    coordinates: tuple[int, ...] | None
    global_shape: tuple[int, ...]
    local_shape: tuple[int, ...]
    mesh_shape: tuple[int, ...] | None
