"""Vineyard. A state dict is one blob, which spares it the metadata of an object for each tensor."""

import contextlib
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch
import vineyard

from contenders.base import Contender, Side, Step
from contenders.daemons import serving
from contenders.packing import Flat, Loader, writers_boxes

_PORT = 9600


def _tensor(blob: Any) -> torch.Tensor:
    return torch.frombuffer(memoryview(blob), dtype=torch.bfloat16)


class Vineyard(Contender):
    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        size = int(2.2 * self.workload.nbytes) + (128 << 20)
        self._socket = str(self.folder / "vineyard")
        options = f"--socket={self._socket}", f"--size={size}", f"--rpc_socket_port={_PORT}"
        with serving(
            _PORT, sys.executable, "-m", "vineyard", "--meta=local", "--reserve_memory", *options
        ):
            yield

    def connect(self, writes: bool, rank: int) -> None:
        workload = self.workload
        self._is_near = workload.transport == "shm" or (writes and workload.writer_is_near)
        self._client = (
            vineyard.connect(self._socket)
            if self._is_near
            else vineyard.connect("127.0.0.1", _PORT)
        )
        # It would otherwise compress what crosses TCP, which costs more than loopback saves.
        self._client.compression = False
        warnings.filterwarnings("ignore", "The given buffer is not writable")
        self._stored: list[Any] = []
        self._staging = torch.empty(0, dtype=torch.bfloat16)

    def before_round(self, side: Side) -> None:
        if self._stored:
            self._client.delete(self._stored, force=True)
        self._stored = []

    def _put(self, flat: Flat, tensors: list[torch.Tensor]) -> int:
        if self._is_near:
            blob = self._client.create_blob(flat.nbytes)
            torch._foreach_copy_(flat.views(_tensor(blob)), tensors)
            stored = blob.seal(self._client)
        else:
            staging = self._staging.resize_(flat.nbytes // 2)
            torch._foreach_copy_(flat.views(staging), tensors)
            blob = vineyard.RemoteBlobBuilder.wrap(staging.data_ptr(), flat.nbytes)
            stored = self._client.create_remote_blob(blob)
        self._stored.append(stored.id)
        return int(stored.id)

    def _get(self, handle: int) -> torch.Tensor:
        get = self._client.get_blob if self._is_near else self._client.get_remote_blob
        return _tensor(get(vineyard.ObjectID(handle)))

    def writer(self, side: Side) -> Step:
        flat, tensors = Flat(side.boxes.values()), list(side.tensors.values())
        return lambda: side.tell(self._put(flat, tensors))

    def reader(self, side: Side) -> Step:
        self._loader = Loader(self.workload, side)
        flats = list(map(Flat, writers_boxes(self.workload)))
        return lambda: self._loader.take(list(map(Flat.views, flats, map(self._get, side.hear()))))

    def before_check(self, side: Side) -> None:
        self._loader.before_check()

    def put_one(self, key: str, tensor: torch.Tensor) -> object:
        return self._put(Flat([(slice(0, len(tensor)),)]), [tensor])

    get_one = _get
