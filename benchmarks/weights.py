"""One process's tensors, and the values that fill them in each round."""

import math
from collections.abc import Callable

import torch

from workloads import Workload, sizes_of

StateDict = dict[str, torch.Tensor]
_SHIFTS = 1 << 16
_STEP = 4


class Weights:
    """Each tensor is allocated on its own. Every process knows every round's values."""

    def __init__(
        self,
        workload: Workload,
        writes: bool = True,
        rank: int = 0,
        empty: Callable[..., torch.Tensor] = torch.empty,
    ) -> None:
        device, shapes = workload.device, workload.shapes
        dtype = torch.float32 if workload.casts and writes else torch.bfloat16
        self.boxes = {name: workload.box(shape, writes, rank) for name, shape in shapes.items()}
        self.tensors: StateDict = {
            name: empty(sizes_of(box), dtype=dtype, device=device)
            for name, box in self.boxes.items()
        }
        # Rows are windows on one short run of noise, each a little further on than the last.
        length = max(_STEP * math.prod(shape[:-1]) + shape[-1] for shape in shapes.values())
        seeded = torch.Generator(device).manual_seed(0)
        noise = torch.randn(length + _STEP * _SHIFTS, generator=seeded, device=device).to(dtype)
        self._noise = noise[: len(noise) - len(noise) % _STEP]
        self._words = [_as_words(tensor) for tensor in self.tensors.values()]
        self._corners = [
            sum(_STEP * cut.start for cut in box[:-1]) + box[-1].start
            for box in self.boxes.values()
        ]

    def _values(self, round_: int) -> list[torch.Tensor]:
        noises = {each.dtype: each for each in (self._noise, self._noise.view(torch.int64))}
        values = []
        for index, (words, corner) in enumerate(zip(self._words, self._corners, strict=True)):
            width = words.itemsize // self._noise.itemsize
            start = corner + _STEP * ((index + 1009 * round_) % _SHIFTS)
            strides = (_STEP // width, 1)[-words.dim() :]
            values.append(noises[words.dtype].as_strided(words.shape, strides, start // width))
        return values

    def fill(self, round_: int) -> None:
        torch._foreach_copy_(self._words, self._values(round_))
        finish_gpu_work()

    def hold(self, round_: int) -> bool:
        return all(map(torch.equal, self._words, self._values(round_)))


def nudge(tensors: StateDict, share: float) -> None:
    """Moves that share of the bfloat16 values by a step or two, as training does."""
    for tensor in tensors.values():
        bits, device = tensor.view(-1).view(torch.int16), tensor.device
        count = int(-math.log1p(-share) * len(bits))  # Some places are drawn twice.
        steps = torch.tensor([-2, -1, -1, -1, 1, 1, 1, 2], dtype=torch.int16, device=device)
        places = torch.randint(len(bits), (count,), device=device)
        bits[places] += steps[torch.randint_like(places, len(steps))]
    finish_gpu_work()


def are_equal(some: StateDict, others: StateDict) -> bool:
    return all(
        torch.equal(it.view(torch.int16), others[n].view(torch.int16)) for n, it in some.items()
    )


def _as_words(tensor: torch.Tensor) -> torch.Tensor:
    """They fill and compare several times faster than floats."""
    return tensor if tensor.shape[-1] % _STEP else tensor.view(torch.int64)


def finish_gpu_work() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
