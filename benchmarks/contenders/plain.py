"""Baselines that are no store."""

import contextlib
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import torch
from safetensors import safe_open
from safetensors.torch import save_file

from contenders.base import Contender, Side, Step


class Safetensors(Contender):
    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
            self._file = Path(folder, "weights.safetensors")
            yield

    def writer(self, side: Side) -> Step:
        def write() -> None:
            save_file(side.tensors, self._file)
            side.tell(None)

        return write

    def reader(self, side: Side) -> Step:
        def read() -> None:
            side.hear()
            with safe_open(self._file, "pt") as file:
                for name, tensor in side.tensors.items():
                    tensor.copy_(file.get_tensor(name))

        return read


class EmptyCall(Contender):
    """Calls a Python server that does nothing. The value goes as its own handle, off the clock."""

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        method: grpc.RpcMethodHandler[bytes, bytes]
        method = grpc.unary_unary_rpc_method_handler(lambda _request, _context: b"")
        handler = grpc.method_handlers_generic_handler("Empty", {"Call": method})
        server = grpc.server(ThreadPoolExecutor(1), [handler])
        self._port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield
        server.stop(None)

    def connect(self, writes: bool, rank: int) -> None:
        self._channel = grpc.insecure_channel(f"127.0.0.1:{self._port}")
        self._call: grpc.UnaryUnaryMultiCallable[bytes, bytes]
        self._call = self._channel.unary_unary("/Empty/Call")

    def put_one(self, key: str, tensor: torch.Tensor) -> object:
        self._call(b"")
        return tensor

    def get_one(self, handle: torch.Tensor) -> torch.Tensor:
        self._call(b"")
        return handle
