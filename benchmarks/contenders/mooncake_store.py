"""Mooncake Store, by its batched calls on registered memory, with a key for each tensor."""

import contextlib
import ctypes
import math
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path

import torch
from mooncake.store import MooncakeDistributedStore

from contenders.base import Contender, Side, Step
from contenders.daemons import serving
from contenders.packing import Loader, Tensors, narrowed, writers_boxes
from workloads import sizes_of

_MASTER_PORT, _NODE_PORT = 50051, 50052
_MASTER = f"127.0.0.1:{_MASTER_PORT}"
_SPARE_BYTES = 128 << 20


def _checked(*codes: int) -> None:
    if min(codes) < 0:
        raise RuntimeError(f"Mooncake answered with the code {min(codes)}")


def _places(tensors: Tensors) -> tuple[list[int], list[int]]:
    return [each.data_ptr() for each in tensors], [each.nbytes for each in tensors]


class Mooncake(Contender):
    """`mooncake_client` holds the store's memory. A process on its host keeps its tensors in a pool
    that both map, so that each transfer is one memcpy.
    """

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        os.environ |= {"MC_STORE_MEMCPY": "1", "MC_TCP_ENABLE_CONNECTION_POOL": "1"}
        programs = Path(sys.executable).parent
        size = int(1.5 * self.workload.nbytes) + _SPARE_BYTES
        with (
            serving(_MASTER_PORT, programs / "mooncake_master", f"--rpc_port={_MASTER_PORT}"),
            serving(
                _NODE_PORT,
                programs / "mooncake_client",
                "--host=127.0.0.1",
                f"--port={_NODE_PORT}",
                f"--master_server_address={_MASTER}",
                "--metadata_server=P2PHANDSHAKE",
                f"--global_segment_size={size}",
                "--threads=8",
            ),
        ):
            yield

    def connect(self, writes: bool, rank: int) -> None:
        workload = self.workload
        self._store = store = MooncakeDistributedStore()
        self._stored: list[str] = []
        share = (1 + 2 * workload.casts) / workload.writers if writes else 1 + workload.reshards / 2
        size = int(share * workload.nbytes) + _SPARE_BYTES
        if workload.transport == "shm" or (writes and workload.writer_is_near):
            _checked(store.setup_dummy(size, _SPARE_BYTES, f"127.0.0.1:{_NODE_PORT}"))
            address = store.alloc_from_mem_pool(size)
            self._pool = torch.frombuffer(
                (ctypes.c_byte * size).from_address(address), dtype=torch.uint8
            )
        else:
            _checked(store.setup("127.0.0.1", "P2PHANDSHAKE", 0, _SPARE_BYTES, "tcp", "", _MASTER))
            self._pool = torch.empty(size, dtype=torch.uint8)
        _checked(store.register_buffer(self._pool.data_ptr(), size))
        self._landing = self.empty([512], torch.bfloat16, "cpu")

    def empty(self, shape: Sequence[int], dtype: torch.dtype, device: str) -> torch.Tensor:
        nbytes = math.prod(shape) * dtype.itemsize
        taken, self._pool = self._pool[:nbytes], self._pool[nbytes + -nbytes % 64 :]
        return taken.view(dtype).view(*shape)

    def before_round(self, side: Side) -> None:
        if self._stored:
            _checked(*self._store.batch_remove(self._stored, force=True))
        self._stored = []

    def _keys(self, rank: int) -> list[str]:
        return [f"{rank}.{name}" for name in self.workload.shapes]

    def writer(self, side: Side) -> Step:
        tensors, narrow = narrowed(side, self.empty)
        keys, places = self._keys(side.rank), _places(tensors)

        def write() -> None:
            narrow()
            _checked(*self._store.batch_put_from(keys, *places))
            self._stored = keys
            side.tell(None)

        return write

    def reader(self, side: Side) -> Step:
        """A reader of columns gets each writer's rows whole, and then cuts them."""
        workload, loader = self.workload, Loader(self.workload, side)
        keys = [key for rank in range(workload.writers) for key in self._keys(rank)]
        landings = [list(side.tensors.values())]
        if workload.reshards:
            landings = [
                [self.empty(sizes_of(box), torch.bfloat16, "cpu") for box in boxes]
                for boxes in writers_boxes(workload)
            ]
        places = _places([tensor for each in landings for tensor in each])

        def read() -> None:
            side.hear()
            _checked(*self._store.batch_get_into(keys, *places))
            if workload.reshards:
                loader.load(landings)

        return read

    def put_one(self, key: str, tensor: torch.Tensor) -> object:
        _checked(self._store.put_from(key, tensor.data_ptr(), tensor.nbytes))
        self._stored.append(key)
        return key

    def get_one(self, handle: str) -> torch.Tensor:
        _checked(self._store.get_into(handle, self._landing.data_ptr(), self._landing.nbytes))
        return self._landing
