"""What the two ways to carry out gets and puts have in common."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

from torchstore._process import when_collected
from torchstore._transports.ucx.library import IN_PROGRESS
from torchstore.v1.handles_pb2 import UcxHandle


class Registration:
    """Memory that peers with its handle can read and write, until it is closed or collected."""

    def __init__(self, handle: UcxHandle, memory: int, end: Callable[[], object]) -> None:
        self.handle = handle.SerializeToString()
        self.memory = memory
        self._end = when_collected(self, end)

    def close(self) -> None:
        """Once it returns, no peer touches the memory, whatever that peer has begun."""
        self._end()


class Local(NamedTuple):
    """What is known of this process's side of some operations."""

    on_gpu: bool = False
    registration: Registration | None = None


@dataclass(slots=True, eq=False)
class Operation:
    """One get or put."""

    puts: bool
    remote: UcxHandle
    offset: int
    address: int
    nbytes: int
    local: Local
    requests: list[int] = field(default_factory=list)
    status: int = IN_PROGRESS


class Wire(ABC):
    """All but `register` is for the progress thread."""

    operation_bytes: int
    window_bytes: int
    """The most that is under way with one peer."""

    @abstractmethod
    def register(self, address: int, nbytes: int, on_gpu: bool) -> Registration: ...

    @abstractmethod
    def start(self, operation: Operation, endpoint: int, key: int) -> None: ...

    @abstractmethod
    def status(self, operation: Operation) -> int:
        """OK once the bytes have landed. Once it is final, local memory is left alone."""

    @abstractmethod
    def abandon(self, operation: Operation) -> bool:
        """Leaves local memory alone from now on, or says that only closing the endpoint would."""

    @abstractmethod
    def lose(self, operation: Operation) -> None:
        """Its endpoint has been closed."""

    @abstractmethod
    def tidy(self) -> None:
        """Frees what is no longer needed."""
