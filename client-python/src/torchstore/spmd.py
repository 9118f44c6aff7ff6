"""Starting a store under torchrun."""

from torchstore._async import initialize_spmd as initialize
from torchstore._lifecycle import SPMDEnv

__all__ = ["SPMDEnv", "initialize"]
