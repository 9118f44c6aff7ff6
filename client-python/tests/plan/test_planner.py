"""Any sharding to any other, over scattered extents, against plain indexing."""

import ctypes
import itertools
import random

import numpy as np
import pytest
import torch

from torchstore import LocalShard, LocalShards
from torchstore._copy import gpu
from torchstore._copy.families import (
    HOST,
    CopyFamily,
    PieceCopies,
    Side,
    Span,
    batches,
    moving,
    placed,
)
from torchstore._copy.host import HostProgram
from torchstore._net.stream import FRAME_BYTES
from torchstore._plan.casting import Casting
from torchstore._plan.contents import Contents
from torchstore._plan.read import PlanByName
from torchstore._plan.write import WritePlan
from torchstore._values.holdings import Holdings
from torchstore._values.tree import Tree
from torchstore.v1.volume_pb2 import ChunkRequest

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
OTHERS = [torch.uint8, torch.int16, torch.int64, torch.complex128]
UNTOUCHED = 99


def elsewhere(spans):
    """Spans of the same sizes, in the opposite order, where nothing is mapped."""
    return [Span((1 << 60) - (n << 40), span.nbytes) for n, span in enumerate(spans)]


def on_host(families, spans, reading):
    HostProgram(placed(families, spans), reading)()


def on_gpu(families, spans, reading):
    gpu.GpuProgram(placed(families, spans), reading, 0, stored_on_gpu=True)()


def by_kernel_table(families, spans, reading):
    run_table(gpu.table(placed(families, spans), reading))


def by_moved_table(families, spans, reading):
    first = elsewhere(spans)
    run_table(gpu.table(placed(families, first), reading).moved(moving(first, spans), reading))


def run_table(table):
    """Does on the host what copy_table.cu documents, so that CI checks the tables too."""
    words, count, tiles = table
    headers = words[: count * 26].reshape(count, 26).tolist()
    ends = [header[0] for header in headers[1:]] + [tiles]
    for header, end in zip(headers, ends, strict=False):
        first, per_member, members, units, width, *kinds, rank = header[:8]
        assert per_member == -(-units // 512)
        sizes, *strides = (header[at : at + rank][::-1] for at in (8, 14, 20))
        indices = np.indices(sizes).reshape(rank, units)
        dtypes = [[torch.uint8, *FLOATS][kind] for kind in kinds]
        steps = [width * dtype.itemsize for dtype in dtypes]
        for member in range((end - first) // per_member):
            pair = words[members + 2 * member :][:2]
            sources, targets = (
                at + np.dot(s, indices) for at, s in zip(pair, strides, strict=True)
            )
            assert not (sources % min(steps[0], 16)).any()
            assert not (targets % min(steps[1], 16)).any()
            data = bytearray(b"".join(ctypes.string_at(at, steps[0]) for at in sources.tolist()))
            cast = torch.frombuffer(data, dtype=dtypes[0]).to(dtypes[1])
            for number, at in enumerate(targets.tolist()):
                ctypes.memmove(at, cast.data_ptr() + number * steps[1], steps[1])


def random_shape(rng):
    if rng.random() < 0.3:
        return (rng.randint(1, 12), rng.choice([64, 136, 515, 1024]))
    rank = rng.choice([0, 1, 1, 2, 2, 3, 4, 7])
    return tuple(
        rng.randint(0 if rng.random() < 0.05 else 1, 9 if rank < 4 else 3) for _ in range(rank)
    )


def random_tiling(rng, shape):
    """Boxes that cover the shape once, cut unevenly and not on a grid. Some are empty."""
    boxes = [tuple(slice(0, size) for size in shape)]
    for _ in range(rng.randint(0, 5) if shape else 0):
        box, d = boxes.pop(rng.randrange(len(boxes))), rng.randrange(len(shape))
        cut = rng.randint(box[d].start, box[d].stop)
        for half in (slice(box[d].start, cut), slice(cut, box[d].stop)):
            boxes.append((*box[:d], half, *box[d + 1 :]))
    return boxes


def with_random_strides(rng, shape, dtype, device):
    """A tensor of that shape inside a larger one, and that larger one."""
    if rng.random() < 0.4:
        backing = torch.full(shape, UNTOUCHED, dtype=dtype, device=device)
        return backing, backing
    order = (
        rng.sample(range(len(shape)), len(shape)) if rng.random() < 0.5 else list(range(len(shape)))
    )
    cuts = [(rng.randint(0, 1), rng.choice([1, 1, 2])) for _ in order]
    sizes = [start + shape[d] * step for d, (start, step) in zip(order, cuts, strict=True)]
    backing = torch.full(sizes, UNTOUCHED, dtype=dtype, device=device)
    inner = backing[tuple(slice(start, None, step) for start, step in cuts)]
    return inner.permute([order.index(d) for d in range(len(shape))]), backing


def shards(rng, whole, boxes, dtype, device):
    made = [with_random_strides(rng, whole[box].shape, dtype, device) for box in boxes]
    corners = [[side.start for side in box] for box in boxes]
    value = LocalShards(
        LocalShard(t, at, whole.shape) for (t, _), at in zip(made, corners, strict=True)
    )
    return value, [backing for _, backing in made]


def scattered_extents(rng, nbytes, device):
    pages = nbytes // 64 + 1
    cuts = sorted({0, pages, *(rng.randrange(pages) for _ in range(rng.randint(0, 6)))})
    memory = [
        torch.zeros((b - a) * 64, dtype=torch.uint8, device=device)
        for a, b in itertools.pairwise(cuts)
    ]
    return [Span(each.data_ptr(), len(each)) for each in memory], memory


def write(rng, entries, casting, run, device):
    tree = Tree(entries, is_state_dict=True)
    holdings = Holdings(tree.entries, writable=False)
    outgoing = WritePlan(tree, holdings.by_name, casting)
    plan, _ = outgoing.copies(())
    reach = max((f.stored.starts.max() + f.reach(f.stored) for f in plan.families), default=0)
    spans, memory = scattered_extents(rng, int(reach), device)
    run(plan.families, spans, False)
    return outgoing.layout, spans, memory


@pytest.mark.parametrize(
    "seeds", [range(start, start + 100) for start in (0, 100, 200, 300)], ids=str
)
@pytest.mark.parametrize(
    ("run", "device"),
    [
        (on_host, "cpu"),
        (by_kernel_table, "cpu"),
        (by_moved_table, "cpu"),
        pytest.param(on_gpu, "cuda", marks=pytest.mark.gpu),
    ],
)
def test_any_sharding_loads_into_any_other(run, device, seeds):
    for seed in seeds:
        check_one(random.Random(seed), seed, run, device)


def check_one(rng, seed, run, device):
    torch.manual_seed(seed)
    casting = Casting(rng.choice([None, *FLOATS]))
    wholes, writers = {}, [{} for _ in range(rng.randint(1, 4))]
    for group in range(rng.randint(1, 3)):
        shape, dtype = random_shape(rng), rng.choice(FLOATS + OTHERS)
        owners = [(box, rng.randrange(len(writers))) for box in random_tiling(rng, shape)]
        for name in (f"{group}.{twin}" for twin in range(rng.randint(1, 3))):
            wholes[name] = whole = (torch.rand(shape, dtype=torch.float64) * 90).to(dtype)
            for rank, entries in enumerate(writers):
                if boxes := [box for box, owner in owners if owner == rank]:
                    entries[name], _ = shards(rng, whole, boxes, dtype, device)
                    for shard, box in zip(entries[name], boxes, strict=True):
                        shard.tensor.copy_(whole[box])
    pieces = [write(rng, entries, casting, run, device) for entries in writers]

    wanted, checks = {}, []
    for name, whole in wholes.items():
        is_cast = casting.dtype and whole.dtype in FLOATS and whole.dim()
        stored = whole.to(casting.dtype) if is_cast else whole
        dtype = rng.choice(FLOATS) if whole.dtype in FLOATS else whole.dtype
        boxes = random_tiling(rng, whole.shape)[:3]
        wanted[name], backings = shards(rng, whole, boxes, dtype, device)
        checks += zip(wanted[name], (stored[box].to(dtype) for box in boxes), backings, strict=True)
    incoming = PlanByName(
        Contents([layout for layout, _, _ in pieces]), Holdings(wanted, True).by_name
    )
    moved = 0
    for layout, spans, _ in pieces:
        for batch in batches(
            incoming.copies(layout, ()).families, rng.choice([256, 4096, 1 << 20])
        ):
            run(batch, spans, True)
            moved += sum(family.nbytes // family.stored.dtype.itemsize for family in batch)

    assert moved == sum(expected.numel() for _, expected, _ in checks), f"seed {seed}"
    for shard, expected, backing in checks:
        assert torch.equal(shard.tensor.cpu(), expected), f"seed {seed}"
        shard.tensor.fill_(UNTOUCHED)
        assert (backing == UNTOUCHED).all(), f"seed {seed} touched a neighbour"


def test_the_largest_batch_of_tiny_tensors_is_described_within_a_frame():
    side = Side(torch.uint8, (1,), (1 << 40) + 64 * np.arange(1 << 20))
    batch = next(batches([CopyFamily((1,), side, side, HOST)], 64 << 20))
    request = ChunkRequest(regions=[{"offsets": each.stored.starts.tolist()} for each in batch])
    assert request.ByteSize() < FRAME_BYTES


@pytest.mark.parametrize("nbytes", [1, 63, 255, 256, 257, 319, 320, 4097, 65_536, 69_632, 99_999])
def test_host_rows_are_exact_at_every_alignment(nbytes):
    source = np.random.default_rng(0).integers(1, 255, nbytes, np.uint8)
    for shift in range(65):
        target = np.zeros(nbytes + 130, np.uint8)
        spans = [Span(target.ctypes.data, len(target))]
        on_host(PieceCopies.of_bytes(shift, source).families, spans, False)
        assert np.array_equal(target[shift : shift + nbytes], source)
        assert np.count_nonzero(target) == nbytes
