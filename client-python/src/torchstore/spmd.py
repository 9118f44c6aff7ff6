"""Starting a store under torchrun."""

from torchstore._awaited import initialize_spmd as initialize
from torchstore._hosts.spmd_env import SPMDEnv

__all__ = ["SPMDEnv", "initialize"]
