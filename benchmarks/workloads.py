"""The state dicts that are measured, and who holds which part of them."""

import functools
import math
from dataclasses import dataclass

Shapes = dict[str, tuple[int, ...]]
Box = tuple[slice, ...]


def sizes_of(box: Box) -> list[int]:
    return [cut.stop - cut.start for cut in box]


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


def _experts(rows: int, columns: int = 2048) -> Shapes:
    return {
        f"model.layers.{layer}.mlp.experts.{expert}.{name}_proj.weight": (rows, columns)
        for layer in range(48)
        for expert in range(128)
        for name in ("gate", "up", "down")
    }


def _shrunk(shapes: Shapes, times: int) -> Shapes:
    return {name: (math.ceil(rows / times), *rest) for name, (rows, *rest) in shapes.items()}


@dataclass(frozen=True)
class Workload:
    name: str
    about: str
    shapes: Shapes
    device: str = "cpu"
    transport: str = "shm"
    target: float | None = None
    """The most that a prepared sync should take, as a multiple of the limit."""
    lead: float | None = None
    """The least that the fastest peer or baseline should take, as a multiple of that sync."""
    direct: bool = False
    casts: bool = False
    """The writer has float32. All else is bfloat16."""
    writers: int = 1
    """Each has a block of rows. If there are several, each reader has a block of columns."""
    readers: int = 1
    writer_is_near: bool = False
    """Only the reader uses `transport`."""
    views: bool = False
    one_by_one: bool = False
    """Each tensor has a key of its own, and each call is timed."""
    batch: int = 0
    """Each tensor is part of a sample, and a queue carries so many of those at a time."""
    first_seconds: float | None = None
    """The most that the first prepared sync should take."""

    @property
    def nbytes(self) -> int:
        return 2 * sum(map(math.prod, self.shapes.values()))

    @property
    def reshards(self) -> bool:
        return self.writers > 1

    def box(self, shape: tuple[int, ...], writes: bool, rank: int) -> Box:
        box = [slice(0, size) for size in shape]
        if self.reshards:
            dimension, count = (0, self.writers) if writes else (-1, self.readers)
            box[dimension] = slice(*(n * shape[dimension] // count for n in (rank, rank + 1)))
        return tuple(box)


_1B = _llama(16, 2048, 512, 8192, has_head=False)
_8B = _llama(32, 4096, 1024, 14336, has_head=True)
_RESHARD = "4 writers with rows, 2 readers with columns"
_CAST = "Written in float32, stored and read in bfloat16"
_on_gpu = functools.partial(Workload, device="cuda", transport="cuda-ipc")
_over_tcp = functools.partial(Workload, transport="tcp", lead=1)

WORKLOADS = {
    each.name: each
    for each in (
        Workload("dense-1b", "Llama 3.2 1B's shapes", _1B, target=1.1, lead=1.5),
        Workload("experts-small", "Experts of [24, 2048]", _experts(24), target=1.1, lead=1.5),
        Workload("dense-1b-reshard", _RESHARD, _1B, writers=4, readers=2),
        Workload("dense-1b-cast", _CAST, _1B, casts=True),
        Workload("four-readers", "Each loads a third of dense-1b", _shrunk(_1B, 3), readers=4),
        Workload("dense-1b-view", "The reader uses the store's memory", _1B, views=True),
        _over_tcp("dense-1b-remote", "The reader is across TCP", _1B, writer_is_near=True),
        _over_tcp("dense-1b-tcp", "Both are across TCP from the store", _1B, target=1.25),
        Workload("dense-1b-ucx", "Both are across UCX", _1B, transport="ucx", target=1 / 0.85),
        Workload("dense-100m", "A tenth of dense-1b", _shrunk(_1B, 10)),
        Workload("dense-10m", "A hundredth of dense-1b", _shrunk(_1B, 100)),
        Workload("dense-1m", "A thousandth of dense-1b", _shrunk(_1B, 1000), lead=1),
        Workload("experts-tiny", "Experts of [2, 256]", _experts(2, 256)),
        Workload(
            "small", "Values of 1 KiB", {str(n): (512,) for n in range(1000)}, one_by_one=True
        ),
        Workload(
            "rollouts",
            "Samples of 4 KiB, 64 at a time",
            {str(n): (2048,) for n in range(1000)},
            batch=64,
        ),
        _on_gpu("dense-8b", "Llama 3.1 8B's shapes", _8B, target=1.12, first_seconds=0.1),
        _on_gpu("experts", "Experts of [96, 2048]", _experts(96), target=1.3, lead=3),
        _on_gpu("dense-8b-reshard", _RESHARD, _8B, target=1.5, writers=4, readers=2),
        _on_gpu("dense-8b-cast", _CAST, _8B, target=1.5, casts=True),
        _on_gpu("dense-8b-host", "Through a host arena", _8B, target=1.1, transport="shm"),
        _on_gpu("dense-8b-direct", "From the writer's own tensors", _8B, target=1.2, direct=True),
    )
}
