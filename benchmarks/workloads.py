"""The state dicts that are measured, and the values that fill them in each round."""

import math
from dataclasses import dataclass

import torch

Shapes = dict[str, tuple[int, ...]]
StateDict = dict[str, torch.Tensor]
_SHIFTS = 1 << 16


def _llama(layers: int, width: int, kv_width: int, mlp_width: int, has_head: bool) -> Shapes:
    vocabulary = 128_256
    layer = {
        "self_attn.q_proj": (width, width),
        "self_attn.k_proj": (kv_width, width),
        "self_attn.v_proj": (kv_width, width),
        "self_attn.o_proj": (width, width),
        "mlp.gate_proj": (mlp_width, width),
        "mlp.up_proj": (mlp_width, width),
        "mlp.down_proj": (width, mlp_width),
        "input_layernorm": (width,),
        "post_attention_layernorm": (width,),
    }
    shapes: Shapes = {"model.embed_tokens.weight": (vocabulary, width)}
    for n in range(layers):
        shapes |= {f"model.layers.{n}.{name}.weight": shape for name, shape in layer.items()}
    shapes["model.norm.weight"] = (width,)
    return shapes | ({"lm_head.weight": (vocabulary, width)} if has_head else {})


def _experts(rows: int) -> Shapes:
    return {
        f"model.layers.{layer}.mlp.experts.{expert}.{name}_proj.weight": (rows, 2048)
        for layer in range(48)
        for expert in range(128)
        for name in ("gate", "up", "down")
    }


@dataclass(frozen=True)
class Workload:
    name: str
    shapes: Shapes
    device: str
    transport: str
    target: float
    """The most that a prepared sync should take, as a multiple of the limit."""
    direct: bool = False

    @property
    def nbytes(self) -> int:
        return 2 * sum(map(math.prod, self.shapes.values()))


_DENSE_1B = _llama(16, 2048, 512, 8192, has_head=False)
_DENSE_8B = _llama(32, 4096, 1024, 14336, has_head=True)
WORKLOADS = {
    each.name: each
    for each in (
        Workload("dense-1b", _DENSE_1B, "cpu", "shm", 1.25),
        Workload("experts-small", _experts(24), "cpu", "shm", 2),
        Workload("dense-8b", _DENSE_8B, "cuda", "cuda-ipc", 1.5),
        Workload("experts", _experts(96), "cuda", "cuda-ipc", 4),
        Workload("dense-8b-host", _DENSE_8B, "cuda", "shm", 1.1),
        Workload("dense-8b-direct", _DENSE_8B, "cuda", "cuda-ipc", 1.5, direct=True),
        Workload("dense-1b-tcp", _DENSE_1B, "cpu", "tcp", 1 / 0.8),
        Workload("dense-1b-ucx", _DENSE_1B, "cpu", "ucx", 1 / 0.85),
    )
}


class Weights:
    """bfloat16 tensors, each allocated on its own. Each process knows every round's values."""

    def __init__(self, workload: Workload) -> None:
        device = workload.device
        self.tensors: StateDict = {
            name: torch.zeros(shape, dtype=torch.bfloat16, device=device)
            for name, shape in workload.shapes.items()
        }
        self._bits = [tensor.view(torch.int16).view(-1) for tensor in self.tensors.values()]
        length = max(map(len, self._bits)) + _SHIFTS
        seeded = torch.Generator(device).manual_seed(0)
        self._noise = torch.empty(length, dtype=torch.int16, device=device).random_(
            generator=seeded
        )

    def _values(self, round_: int) -> list[torch.Tensor]:
        starts = ((index + 1009 * round_) % _SHIFTS for index in range(len(self._bits)))
        return [
            self._noise[at : at + len(bits)] for at, bits in zip(starts, self._bits, strict=True)
        ]

    def fill(self, round_: int) -> None:
        torch._foreach_copy_(self._bits, self._values(round_))
        finish_gpu_work()

    def hold(self, round_: int) -> bool:
        return all(map(torch.equal, self._bits, self._values(round_)))


def finish_gpu_work() -> None:
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
