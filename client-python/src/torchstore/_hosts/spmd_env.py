"""What torchrun tells each rank."""

import os
from dataclasses import dataclass

from torchstore import _limits
from torchstore._errors import InvalidInput, quoted


@dataclass(frozen=True)
class SPMDEnv:
    """This process's place in a torchrun job."""

    rank: int
    local_rank: int
    world_size: int
    local_world_size: int
    master_addr: str
    master_port: int

    def __post_init__(self) -> None:
        _limits.integer("rank", self.rank, 0, _limits.integer("world_size", self.world_size, 1) - 1)
        local_size = _limits.integer("local_world_size", self.local_world_size, 1)
        _limits.integer("local_rank", self.local_rank, 0, local_size - 1)
        if self.world_size % local_size:
            raise InvalidInput(
                f"world_size {self.world_size} is not divisible by local_world_size {local_size}"
            )

    @property
    def num_hosts(self) -> int:
        """How many hosts the job has."""
        return self.world_size // self.local_world_size

    @property
    def group_rank(self) -> int:
        """This host's place among them."""
        return self.rank // self.local_world_size

    @classmethod
    def from_env(cls, master_addr: str | None = None, master_port: int | None = None) -> "SPMDEnv":
        """Reads the variables that torchrun sets."""

        def text(name: str) -> str:
            if not (value := os.environ.get(name, "").strip()):
                raise InvalidInput(f"{name} is not set: start the program with torchrun")
            return value

        def number(name: str) -> int:
            if not text(name).isdecimal():
                raise InvalidInput(f"{name} must be a number, not {quoted(text(name))}")
            return int(text(name))

        return cls(
            rank=number("RANK"),
            local_rank=number("LOCAL_RANK"),
            world_size=number("WORLD_SIZE"),
            local_world_size=number("LOCAL_WORLD_SIZE"),
            master_addr=master_addr or text("MASTER_ADDR"),
            master_port=number("MASTER_PORT") if master_port is None else master_port,
        )
