"""ZeroMQ's PUSH and PULL over a Unix socket. It stores nothing, and acknowledges nothing."""

import pickle

import torch
import zmq

from contenders.base import Contender, Sample, Side


class Pickled(Contender):
    def connect(self, writes: bool, rank: int) -> None:
        self._socket = zmq.Context().socket(zmq.PUSH if writes else zmq.PULL)
        (self._socket.connect if writes else self._socket.bind)(f"ipc://{self.folder}/zeromq")

    def put_many(self, samples: list[Sample], side: Side) -> None:
        self._socket.send(pickle.dumps(samples, pickle.HIGHEST_PROTOCOL), copy=False)

    def take_many(self, side: Side) -> list[Sample]:
        samples: list[Sample] = pickle.loads(self._socket.recv(copy=False))
        return samples


class PickledArrays(Pickled):
    """Each tensor goes as a NumPy array, whose pickle is far quicker than PyTorch's."""

    def put_many(self, samples: list[Sample], side: Side) -> None:
        super().put_many(
            [it | {"tokens": it["tokens"].view(torch.int16).numpy()} for it in samples], side
        )

    def take_many(self, side: Side) -> list[Sample]:
        return [
            it | {"tokens": torch.from_numpy(it["tokens"]).view(torch.bfloat16)}
            for it in super().take_many(side)
        ]
