"""What every transport must do."""

import pytest
import torch

import torchstore as ts
from harness.checks import MIB, assert_same, spending_at_most
from torchstore import sync
from torchstore.transport.types import TensorSlice

pytestmark = pytest.mark.usefixtures("store")

DTYPES = sorted(
    {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
    - {torch.qint8, torch.qint32, torch.quint8, torch.quint4x2, torch.quint2x4},
    key=str,
)


def random_bits(shape, dtype, device):
    count = torch.Size(shape).numel() * dtype.itemsize
    data = torch.randint(0, 2 if dtype is torch.bool else 256, (count,), dtype=torch.uint8)
    return data.to(device).view(dtype).view(shape)


def moved(transport):
    counts = ts.stats()[transport]
    return counts["bytes_written"], counts["bytes_read"]


def test_every_dtype_keeps_every_bit(device):
    source = {str(dtype): random_bits((5, 8), dtype, device) for dtype in DTYPES}
    source |= {f"{name} strided": tensor.t() for name, tensor in source.items()}
    sync.put_state_dict(source, "k")
    filled = sync.get_state_dict(
        "k", {n: random_bits(t.shape, t.dtype, device) for n, t in source.items()}
    )
    fresh = sync.get_state_dict("k")
    for name, tensor in source.items():
        for loaded in (filled[name], fresh[name]):
            assert (loaded.dtype, loaded.shape) == (tensor.dtype, tensor.shape)
            raw = (
                torch.complex128
                if tensor.itemsize == 16
                else getattr(torch, f"int{8 * tensor.itemsize}")
            )
            assert_same(loaded.view(raw), tensor.view(raw))


@pytest.mark.parametrize(
    "shape", [(), (0,), (3, 0, 2), (1,), (1, 1, 1), (2,) * 12, (1031, 1033)], ids=str
)
def test_any_shape_survives(device, shape):
    source = torch.randn(shape, device=device)
    sync.put("k", source)
    assert_same(sync.get("k"), source)
    reversed_strides = (
        torch.zeros(shape[::-1], device=device).permute(*range(len(shape))[::-1])
        if shape
        else torch.zeros((), device=device)
    )
    assert sync.get("k", reversed_strides) is reversed_strides
    assert_same(reversed_strides, source)


def test_only_the_bytes_asked_for_move_and_the_transport_reports_them(device, transport):
    source = torch.randn(512, 512, device=device)
    written, read = moved(transport)
    sync.put("k", source)
    box = TensorSlice((256, 128), (0,), (512, 512), (256, 256), (1,))
    assert_same(sync.get("k", torch.empty(256, 256, device=device), box), source[256:, 128:384])
    assert moved(transport) == (written + MIB, read + MIB // 4)


@pytest.mark.parametrize(
    "strided", [torch.t, lambda x: x[:, ::2]], ids=["transposed", "every-other"]
)
def test_strides_work_both_ways_and_leave_neighbours_alone(device, strided):
    source = torch.randn(300, 200, device=device)
    sync.put("k", strided(source))
    backing, expected = torch.full_like(source, 7), torch.full_like(source, 7)
    strided(expected).copy_(strided(source))
    sync.get("k", strided(backing))
    assert_same(backing, expected)


@pytest.mark.slow
def test_a_gibibyte_of_strides_needs_little_memory(device):
    source = torch.arange(1 << 28, dtype=torch.int32, device=device).view(1 << 14, 1 << 14)
    backing = torch.full((1 << 14, 1 << 15), -1, dtype=torch.int32, device=device)
    # Connecting, starting threads and compiling the GPU's kernel do not grow with the size.
    sync.put("k", source[:256].t())
    sync.get("k", backing[:, :512:2])
    with spending_at_most(128 * MIB):
        sync.put("k", source.t())
        sync.get("k", backing[:, ::2])
        sync.put("k", backing[:, ::2])
        source.zero_()
        sync.get("k", source.t())
    for start in range(0, 1 << 14, 1 << 10):
        expected = torch.arange(start << 14, (start + 1024) << 14, dtype=torch.int32, device=device)
        assert torch.equal(source[start : start + 1024].view(-1), expected)
        assert (backing[start : start + 1024, 1::2] == -1).all()


@pytest.mark.slow
def test_a_tensor_over_two_gibibytes_is_equal(device):
    tensor = torch.empty(248320, 5120, dtype=torch.bfloat16, device=device)
    blocks = tensor.view(torch.int32).view(97, -1)
    step = torch.arange(blocks.shape[1], dtype=torch.int32, device=device)
    for number, block in enumerate(blocks):
        torch.add(step, number * len(step), out=block)
    sync.put("k", tensor)
    tensor.zero_()
    sync.get("k", tensor)
    assert all(torch.equal(block, step + number * len(step)) for number, block in enumerate(blocks))


def test_three_entries_fill_one_fused_parameter(device):
    source = {name: torch.randn(4, 4, device=device) for name in "qkv"}
    fused = torch.nn.Parameter(torch.zeros(12, 4, device=device))
    sync.put_state_dict(source, "k")
    sync.get_state_dict("k", dict(zip("qkv", fused.split(4), strict=True)))
    assert_same(fused, torch.cat(list(source.values())))


def test_transfer_dtype_casts_only_what_it_should(device):
    source = {
        "weight": torch.randn(64, 100, device=device),
        "moe.router.bias": torch.tensor([34.50, 34.51], device=device),
        "steps": torch.tensor([2**40 + 1], device=device),
        "scaled": torch.randn(8, device=device).to(torch.float8_e4m3fn),
        "scaled_scale_inv": torch.tensor([1 / 448], device=device),
        "adam.step": torch.tensor(1001.0, device=device),
    }
    sync.put_state_dict(source, "k", transfer_dtype=torch.bfloat16, keep_dtype=["*.router.bias"])
    loaded = sync.get_state_dict("k")
    assert_same(loaded.pop("weight"), source["weight"].bfloat16())
    for name, tensor in loaded.items():
        assert_same(tensor, source[name])


FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]


def test_floats_are_cast_to_each_destination_as_pytorch_casts_them(device):
    edges = torch.tensor(
        [0.0, -0.0, 1e-40, 6e-8, 65519.0, 65520.0, 3.4e38, float("inf"), 1.00390625, 1.01171875]
    )
    values = torch.cat([edges, -edges, torch.randn(4096) * 100]).double()
    source = {f"{a} to {b}": values.to(a).to(device) for a in FLOATS for b in FLOATS}
    sync.put_state_dict(source, "k")
    loaded = {
        f"{a} to {b}": torch.zeros(len(values), device=device).to(b) for a in FLOATS for b in FLOATS
    }
    for name, tensor in sync.get_state_dict("k", loaded).items():
        assert_same(tensor, source[name].cpu().to(tensor.dtype))
    sync.put("k", torch.full((4,), float("nan"), device=device))
    assert sync.get("k", torch.zeros(4, dtype=torch.bfloat16, device=device)).isnan().all()


@pytest.mark.parametrize("small", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_nothing_is_cast_to_or_from_float8(device, small):
    for stored, wanted in ((small, torch.bfloat16), (torch.bfloat16, small)):
        sync.put_state_dict({"w": torch.ones(8, device=device).to(stored)}, "k")
        with pytest.raises(ts.InvalidInput, match=r'"w".*need their scale'):
            sync.get_state_dict("k", {"w": torch.zeros(8, device=device).to(wanted)})


@pytest.mark.parametrize("max_bytes", [1, 2 * MIB, 8 * MIB])
def test_a_stream_reads_tied_weights_once_and_gives_each_its_own(device, transport, max_bytes):
    weight, other = torch.randn(2, 512, 512, device=device)
    source = {"embed": weight, "other": other, "head": weight, "draft": weight}
    sync.put_state_dict(source, "k")
    _, read = moved(transport)
    for name, tensor in sync.stream("k", device=device, max_bytes=max_bytes):
        assert_same(tensor, source.pop(name))
        tensor.zero_()
    assert not source
    assert moved(transport)[1] == read + 2 * MIB


def test_a_tied_destination_needs_only_one_of_its_names(device):
    weight, tied = torch.randn(2, 100, 100, device=device)
    sync.put_state_dict({"embed": weight}, "k")
    with pytest.raises(ts.InvalidInput, match='version lacks "head"'):
        sync.get_state_dict("k", {"embed": tied, "head": tied.clone()})
    sync.get_state_dict("k", {"embed": tied, "head": tied.detach()})
    assert_same(tied, weight)


def test_tied_weights_both_load_and_move_once(device, transport):
    weight = torch.randn(512, 512, device=device)
    written, read = moved(transport)
    sync.put_state_dict({"embed": weight, "head": weight.detach()}, "k")
    tied = torch.zeros_like(weight)
    sync.get_state_dict("k", {"embed": tied, "head": tied.detach()})
    assert moved(transport) == (written + MIB, read + MIB)
    assert sync.versions("k")[-1].nbytes == MIB
    apart = sync.get_state_dict(
        "k", {"embed": torch.zeros_like(weight), "head": torch.zeros_like(weight)}
    )
    for tensor in (tied, *apart.values(), *sync.get_state_dict("k").values()):
        assert_same(tensor, weight)


def test_interleaved_shards_go_in_and_out(device, pair):
    whole = torch.randn(24, 256, device=device)

    def interleaved(local, rank, size):
        rows = 8 // size
        parts = enumerate(local.split(rows))
        return ts.LocalShards(
            ts.LocalShard(part, (8 * i + rows * rank, 0), whole.shape) for i, part in parts
        )

    for rank, writers in enumerate(pair):
        local = whole.view(3, 2, 4, 256)[:, rank].reshape(12, 256)
        sync.put("k", interleaved(local, rank, 2), writers=writers)
    local = torch.zeros(6, 256, device=device)
    sync.get("k", interleaved(local, 3, 4))
    assert_same(local, whole.view(3, 4, 2, 256)[:, 3].reshape(6, 256))


def test_an_optimizer_state_with_tensors_on_two_devices_and_objects_loads(device):
    def trained(steps):
        model = torch.nn.Linear(200, 100, device=device)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.1 * steps)
        for _ in range(steps):
            model(torch.randn(200, device=device)).sum().backward()
            optimizer.step()
        return optimizer.state_dict()

    source, other = trained(3), trained(1)
    sync.put_state_dict(source, "k")
    assert sync.get_state_dict("k", other) is other
    for loaded in (other, sync.get_state_dict("k")):
        assert loaded["param_groups"] == source["param_groups"]
        torch.testing.assert_close(
            loaded["state"], source["state"], rtol=0, atol=0, check_device=False
        )


def test_a_large_object_survives(device):
    value = {"blob": bytes(range(256)) * 20_000, "note": "naïve"}
    sync.put("k", value)
    assert sync.get("k") == value


def test_the_source_may_change_as_soon_as_the_put_returns(device):
    source = torch.ones(4 * MIB, device=device)
    sync.put("k", source)
    source.zero_()
    assert sync.get("k").min() == 1


def test_a_stream_gives_one_version_in_bounded_batches(device, transport):
    source = {f"layer.{n}": torch.randn(256, 1024, device=device) for n in range(5)}
    sync.put_state_dict({**source, "step": 3}, "k")
    _, read = moved(transport)
    stream = sync.stream("k", device=device, max_bytes=2 * MIB)
    loaded = dict([next(stream)])
    assert moved(transport)[1] == read + 2 * MIB
    for _ in range(3):
        sync.put_state_dict(
            {name: torch.zeros_like(tensor) for name, tensor in source.items()}, "k"
        )
    loaded.update(stream)
    torch.testing.assert_close(loaded, source, rtol=0, atol=0)
