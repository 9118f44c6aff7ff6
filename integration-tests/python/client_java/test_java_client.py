"""Java and Python on one store. `build_java_tests` in scripts/setup.sh builds the Java side."""

import math
import zlib

import pytest
import torch

import torchstore as ts
from harness.checks import assert_same, bits
from harness.java import java

FLOATS = [torch.float16, torch.bfloat16, torch.float32, torch.float64]
DTYPES = [*FLOATS, torch.bool, torch.int64, torch.uint16, torch.complex128, torch.float8_e4m3fn]


def noise(dtype, *shape):
    values = torch.randint(2 if dtype is torch.bool else 256, (math.prod(shape) * dtype.itemsize,))
    return values.to(torch.uint8).view(dtype).reshape(shape)


def rows(whole, rank, device):
    held = whole.chunk(2)[rank].to(device)
    return ts.LocalShard(held, (rank * math.ceil(len(whole) / 2), 0), whole.shape)


def test_each_reads_what_the_other_wrote_with_another_sharding(store, device, transport, pair):
    wholes = {str(dtype).removeprefix("torch."): noise(dtype, 9, 7) for dtype in DTYPES}
    wholes["large"] = noise(torch.bfloat16, 1001, 3000)
    for rank, writers in enumerate(pair):
        layer = {name: rows(whole, rank, device) for name, whole in wholes.items()}
        state_dict = {"layers": [layer], "tied": layer["large"], "lr": 0.1}
        ts.sync.put_state_dict(state_dict, "k", writers=writers, step=7, metadata={"loss": 0.5})
    wholes = {f"layers.0.{name}": each for name, each in wholes.items()} | {"tied": wholes["large"]}

    said = java("Counterpart", device, "relay")

    assert said[0] == "objects [lr]"
    assert said[-1] == f"used [{transport}]"
    assert said[1:-1] == [
        f"{name} {rank} {zlib.crc32(bits(whole.chunk(3, 1)[rank]).numpy())}"
        for rank in range(3)
        for name, whole in wholes.items()
    ]
    info = ts.sync.versions("from-java")[-1]
    assert (info.step, info.metadata) == (7, {"loss": 0.5})
    for rank in range(2):
        halves = {name: rows(torch.zeros_like(each), rank, device) for name, each in wholes.items()}
        ts.sync.get_state_dict("from-java", halves)
        for name, whole in wholes.items():
            assert_same(halves[name].tensor, whole.chunk(2)[rank])


def test_a_java_and_a_python_rank_write_one_version(store, device, pair):
    edges = torch.tensor([0.0, -0.0, 1e-8, 6e-8, 1e-40, 65519.0, 65520.0, 1e39, -math.inf])
    whole = torch.randn(130, 77, dtype=torch.float64)
    whole[-1, :9] = whole[0, :9] = edges
    ts.sync.put("whole", whole)
    both = ts.LocalShard(whole.to(device).t(), (0, 0), (77, 130))
    for dtype in FLOATS:
        state_dict = {
            "split": rows(whole, 0, device),
            "both": both,
            "plain": whole[1:4].to(device),
            "running_mean": torch.ones(1),
        }
        ts.sync.put_state_dict(
            state_dict, str(dtype), writers=pair[0], transfer_dtype=dtype, may_differ=["running_*"]
        )
    named = ts.Ranks(pair[0].name, 0, 2, start="départ 1")
    ts.sync.put("named", rows(whole, 0, device), writers=named)
    other = whole.clone()
    other[67, 31] = other[67, 31].nextafter(torch.tensor(math.inf))
    ts.sync.put("k", other.to(device), writers=pair[0])

    said = java("Counterpart", device, "join", pair[1].name)

    assert "ranks 0 and 1 both claim all of it, with different values" in said[0]
    assert not ts.sync.exists("k")
    assert_same(ts.sync.get("named"), whole)
    for dtype in FLOATS:
        loaded = ts.sync.get_state_dict(str(dtype))
        assert_same(loaded["split"], whole.to(dtype))
        assert_same(loaded["both"], whole.t().to(dtype))
        assert_same(loaded["plain"], whole[1:4].to(dtype))
        stored_bytes = sum(each.nbytes for each in loaded.values())
        assert ts.sync.versions(str(dtype))[-1].nbytes == stored_bytes


def test_java_reads_what_a_python_writer_offers(store):
    whole = noise(torch.int32, 300, 1000)
    ts.sync.put_state_dict({"w": whole}, "k", direct_rdma=True, step=7)

    said = java("Counterpart", "cpu", "relay")

    ts.sync.retract("k")
    assert said[-1] == "used [shm, tcp]"
    assert_same(ts.sync.get_state_dict("from-java")["w"], whole)


@pytest.mark.gpu
@pytest.mark.timeout(900)
@pytest.mark.parametrize(
    "suite",
    [
        "CudaIpc",
        "CudaIpcFromHost",
        "ShmFromGpu",
        "UcxFromGpu",
        "TcpFromGpu",
        "GrpcFromGpu",
        "FaultTest",
    ],
)
def test_the_java_contract_holds_on_a_gpu(suite):
    # The heap is fixed, so that what a test sees grow is the client's own memory.
    said = java(
        "RunTagged", "gpu", f"{suite}]", options=("-Xms256m", "-Xmx256m", "-XX:+AlwaysPreTouch")
    )
    print("\n".join(said))
    assert any(line.startswith("SUCCESSFUL") and suite in line for line in said)
