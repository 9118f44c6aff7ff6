"""What RL frameworks do on one GPU with PyTorch alone.

Neither keeps a version, so the writer must stand still until the reader is done.
"""

import torch
from torch.multiprocessing.reductions import reduce_tensor

from contenders.base import Contender, Side, Step
from contenders.packing import Flat, Loader, writers_boxes


class IpcHandles(Contender):
    def writer(self, side: Side) -> Step:
        tensors = list(side.tensors.values())

        def write() -> None:
            for reader in side.others:
                reader.send(list(map(reduce_tensor, tensors)))

        return write

    def reader(self, side: Side) -> Step:
        loader = Loader(self.workload, side)

        def read() -> None:
            loader.load([rebuild(*parts) for rebuild, parts in each] for each in side.hear())
            torch.cuda.synchronize()

        return read


class IpcBucket(Contender):
    """The bucket holds the whole model, and its handle and its views are made once."""

    def writer(self, side: Side) -> Step:
        flat, tensors = Flat(side.boxes.values()), list(side.tensors.values())
        bucket = torch.empty(flat.nbytes // 2, dtype=torch.bfloat16, device="cuda")
        views = flat.views(bucket)
        for reader in side.others:
            reader.send(reduce_tensor(bucket))

        def write() -> None:
            torch._foreach_copy_(views, tensors)
            torch.cuda.synchronize()
            side.tell(None)

        return write

    def reader(self, side: Side) -> Step:
        loader = Loader(self.workload, side)
        views = [
            Flat(boxes).views(rebuild(*parts))
            for boxes, (rebuild, parts) in zip(
                writers_boxes(self.workload), side.hear(), strict=True
            )
        ]

        def read() -> None:
            side.hear()
            loader.load(views)

        return read
