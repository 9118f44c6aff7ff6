"""The operations of a batch."""

from dataclasses import dataclass

import torch

from torchstore._mesh.tensors import described


@dataclass(eq=False, repr=False)
class _Operation:
    tensor: torch.Tensor
    peer: int
    backend: str | None = None

    def __post_init__(self) -> None:
        self._used = ""

    def __repr__(self) -> str:
        tensor, backend = self.tensor, self.backend or "auto"
        is_tensor = isinstance(tensor, torch.Tensor)
        buffer = f"{described(tensor)} on {tensor.device}" if is_tensor else type(tensor).__name__
        backend += f" ({self._used})" if self._used and not self.backend else ""
        return f"{type(self).__name__}({buffer}, peer={self.peer}, backend={backend})"


class Send(_Operation):
    """Gives a tensor's values to the peer's next `Recv` from this rank."""


class Recv(_Operation):
    """Fills a tensor from the peer's next `Send` to this rank."""
