"""Sends through the group's process group, by nccl or gloo. They go as bytes, so any dtype does."""

from datetime import timedelta
from typing import Any

import torch.distributed as dist

from torchstore import _workers
from torchstore._mesh.backend import Backend, Epilogue, Transfer
from torchstore._mesh.link import Link
from torchstore._mesh.mesh import Steps
from torchstore._mesh.tensors import flat_bytes, write_back

# Keeps these apart from the sends that the caller makes through the same process group.
_TAG = 0x7453


class ProcessGroupBackend(Backend):
    def suits(self, link: Link, on_gpu: bool) -> bool:
        return False

    def obstacle(self, link: Link, on_gpu: bool) -> str:
        group, rank = self._options.process_group, self._box.mesh.rank
        if self.name == "nccl" and not on_gpu:
            return f"the tensor of rank {rank} is not on a GPU"
        if not (group and self.name in dist.get_backend_config(group)):
            return f"rank {rank} gave the group no process_group that has {self.name}"
        return ""

    def _start(self, transfer: Transfer, epilogue: Epilogue) -> None:
        flat, link, group = flat_bytes(transfer.tensor), transfer.link, self._options.process_group
        if not len(flat):
            return
        if self.name == "nccl":
            # NCCL's sends and receives wait for each other unless they start as one.
            kind = dist.isend if transfer.sends else dist.irecv
            epilogue.together.append(dist.P2POp(kind, flat, group=group, group_peer=link.rank))
            return
        on_host = flat.cpu()
        work: Any
        if transfer.sends:
            work = dist.isend(on_host, group=group, tag=_TAG, group_dst=link.rank)
        else:
            work = dist.irecv(on_host, group=group, tag=_TAG, group_src=link.rank)

        # Only its own wait ends a gloo operation, and that notices neither a signal nor this group.
        mesh, limit = self._box.mesh, timedelta(seconds=transfer.timeout + 1)
        waiting = _workers.waits.value.submit(lambda: work.wait(limit))
        waiting.add_done_callback(lambda _: mesh.bell.ring())

        def end() -> Steps[None]:
            while not waiting.done():
                # The peer may leave as soon as its own end is done.
                yield (mesh.rank,)
            if error := waiting.exception():
                raise mesh.lost(link, error) from None
            if not transfer.sends:
                write_back(flat, on_host)

        epilogue.awaited.append(end())

    def accept(self, transfer: Transfer, details: str, epilogue: Epilogue) -> None:
        self._start(transfer, epilogue)

    def send(self, transfer: Transfer, epilogue: Epilogue) -> Steps[None]:
        self._start(transfer, epilogue)
        yield from ()
