"""What only a GPU can get wrong."""

import asyncio
import gc
import logging
import os
import subprocess
import sys

import pytest
import torch

import torchstore as ts
from harness import commands
from harness.checks import MIB, assert_same, eventually
from harness.gpus import contexts
from harness.processes import run
from harness.server import Server, Service
from harness.ucx import needs_ucx
from torchstore import sync
from torchstore._copy import virtual
from torchstore._write.speculation import Speculation

pytestmark = pytest.mark.gpu
TRANSPORTS = ["cuda-ipc", "shm", "tcp", pytest.param("ucx", marks=needs_ucx), "grpc"]
A_WHILE = 400_000_000  # GPU cycles


def growth(before):
    return {
        name: {k: n - before[name][k] for k, n in counts.items() if n != before[name][k]}
        for name, counts in ts.stats().items()
    }


def test_gpu_tensors_use_cuda_ipc_unasked(store):
    before, source = ts.stats(), torch.randn(MIB, device="cuda")
    sync.put("k", source)
    assert_same(sync.get("k", torch.zeros_like(source)), source)
    assert {name: counts for name, counts in growth(before).items() if counts} == {
        "cuda-ipc": {"bytes_read": 4 * MIB, "bytes_written": 4 * MIB}
    }


@pytest.fixture
def filled(monkeypatch):
    """What each head start gave."""
    real, given = Speculation.run, []
    monkeypatch.setattr(Speculation, "run", lambda *a: (given.append(real(*a)), given[-1])[1])
    return given


def test_a_repeated_plain_put_copies_while_it_is_being_opened(store, filled, monkeypatch):
    source = torch.zeros(MIB, device="cuda")
    for step in range(7):
        if step == 6:
            monkeypatch.setenv("TORCHSTORE_TRANSPORT", "shm")
        sync.put_state_dict({"w": source.fill_(step).detach()}, "k")
        assert_same(sync.get("k/w"), source)
    assert filled[5]
    assert not filled[6]


def test_a_publisher_in_steady_state_copies_while_its_put_is_being_opened(store, pair, filled):
    source = torch.zeros(MIB, device="cuda")
    publishers = [sync.publisher("k", {"w": source}, writers=writers) for writers in pair]
    for step in range(8):
        source.fill_(step)
        # The rank that comes first stores the box, so the last two steps make the guess wrong.
        for publisher in publishers if step < 6 else publishers[::-1]:
            publisher.publish(step=step)
        assert_same(sync.get("k/w"), source)
    assert filled[10]
    assert not filled[13]


def test_one_launch_copies_reshards_and_casts_a_whole_state_dict(store, pair):
    wholes = {f"w{n}": torch.randn(64 + n, 96, device="cuda") for n in range(50)}
    for rank, writers in enumerate(pair):
        rows = {
            n: ts.LocalShard(w[32:] if rank else w[:32], (32 * rank, 0), w.shape)
            for n, w in wholes.items()
        }
        sync.put_state_dict(rows, "k", writers=writers)
    columns = {
        n: ts.LocalShard(torch.zeros_like(w[:, 48:]).bfloat16(), (0, 48), w.shape)
        for n, w in wholes.items()
    }
    staged = sync.subscriber("k", columns).prefetch()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        staged.apply()
    on_device = [event.name for event in profile.events() if event.device_type.name == "CUDA"]
    assert on_device == ["copy_table"]
    for name, whole in wholes.items():
        assert_same(columns[name].tensor, whole[:, 48:].bfloat16())


@pytest.mark.parametrize("transport", TRANSPORTS)
@pytest.mark.parametrize("awaited", [False, True])
def test_calls_are_ordered_on_the_callers_stream(store, monkeypatch, transport, awaited):
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", transport)
    put, get = (
        (lambda *a, f=f: asyncio.run(getattr(ts, f)(*a))) if awaited else getattr(sync, f)
        for f in ("put", "get")
    )
    source, target = torch.zeros(2, 2 * MIB, device="cuda")
    # Attaching and pinning may themselves wait for the GPU, which would hide a missing wait.
    for _ in range(4):
        put("k", source)
        get("k", target)
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(A_WHILE)
        source.fill_(1)
        put("k", source)
        torch.cuda._sleep(A_WHILE)
        target.fill_(2)
        get("k", target)
        assert target.unique().tolist() == [1]


def with_expandable_segments():
    source = {
        "a": torch.randn(10 * MIB, device="cuda"),
        "b": torch.randn(100, 100, device="cuda").t(),
    }
    assert any(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
    sync.put_state_dict(source, "k")
    loaded = sync.get_state_dict(
        "k", {name: torch.zeros_like(each) for name, each in source.items()}
    )
    torch.testing.assert_close(loaded, source, rtol=0, atol=0)


@pytest.mark.parametrize("transport", TRANSPORTS)
def test_expandable_segments_work(store, monkeypatch, transport):
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", transport)
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    program = "import test_gpu; test_gpu.with_expandable_segments()"
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(sys.path))
    subprocess.run([sys.executable, "-c", program], check=True)


def test_a_full_gpu_arena_spills_to_the_host_and_says_so(small_store, caplog):
    source = torch.randn(3 * MIB, device="cuda")
    sync.put("first", source)
    before = ts.stats()
    with caplog.at_level(logging.WARNING, "torchstore"):
        sync.put("k", source)
    assert growth(before)["shm"] == {"bytes_written": 12 * MIB, "fallbacks": 1}
    assert "no room on the writer's GPU" in caplog.text
    assert_same(sync.get("k", torch.zeros_like(source)), source)


def read_without_a_gpu():
    column = sync.get("k", ts.LocalShard(torch.zeros(1024, 3), (0, 5), (1024, 1024))).tensor
    assert_same(column, sync.get("k")[:, 5:8])
    return column[:, 0].tolist(), ts.stats()["tcp"]["fallbacks"]


def test_a_reader_with_no_gpu_gets_gpu_pieces_over_tcp(store, monkeypatch):
    source = torch.randn(1024, 1024, device="cuda")
    sync.put("k", source)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    assert run(read_without_a_gpu) == (source[:, 5].tolist(), 2)


@pytest.mark.root
def test_memory_is_shared_with_a_volume_in_namespaces_of_its_own(monkeypatch):
    """As between pods with no `hostPID` or `hostIPC`."""
    pod = "unshare", "--pid", "--ipc", "--uts", "--mount-proc", "--fork", "--kill-child"
    options = "--port=0", "--memory=16Mi", "--gpu-memory=16Mi", "--allow-anonymous"
    with Service("serve", *options, prefix=pod) as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.await_ready().address)
        test_gpu_tensors_use_cuda_ipc_unasked(server)


def test_a_dead_volumes_gpu_memory_is_unmapped_and_so_freed(monkeypatch):
    def mapped():
        return sum(type(each) is virtual.Mapped for each in gc.get_objects())

    gc.collect()
    before = mapped()
    with Server("16Mi") as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        sync.put("k", torch.ones(MIB, device="cuda"))
        assert mapped() == before + 1
    eventually(lambda: mapped() == before)


def read_to_the_host():
    return sync.get("k").unique().tolist(), torch.cuda.is_initialized(), contexts()


def test_a_reader_of_host_tensors_does_not_start_cuda(store):
    sync.put("k", torch.ones(MIB, device="cuda"))
    assert run(read_to_the_host) == ([1], False, [])


def test_the_doctor_tries_every_path_to_and_from_the_gpu(store):
    paths = commands.result("doctor", "--cluster")["paths"]
    working = {
        (bool(path["from"]["gpu"]), bool(path["to"]["gpu"]), path["transport"])
        for path in paths
        if path["bytesPerSecond"]
    }
    assert working >= {
        (source, target, transport)
        for source in (False, True)
        for target in (False, True)
        for transport in ("cuda-ipc" if source else "shm", "tcp", "grpc")
    }


def test_a_forced_transport_that_cannot_reach_the_piece_fails(store, monkeypatch):
    sync.put_batch({"gpu": torch.ones(MIB, device="cuda"), "host": torch.ones(MIB)})
    for transport, key in (("shm", "gpu"), ("cuda-ipc", "host")):
        monkeypatch.setenv("TORCHSTORE_TRANSPORT", transport)
        with pytest.raises(ts.TransportUnavailable, match=f"{transport} is forced"):
            sync.get(key)


def test_a_write_into_a_view_of_gpu_memory_leaves_the_version_as_it_is(store):
    source = {"w": torch.randn(4 * MIB, device="cuda"), "step": 3}
    sync.put_state_dict(source, "k")
    with sync.view("k") as weights:
        assert weights["w"].is_cuda
        assert_same(weights["w"], source["w"])
        weights["w"].zero_()
        assert_same(sync.get("k/w", torch.empty_like(source["w"])), source["w"])
    assert weights["w"].numel() == 0


def test_a_prepared_publisher_follows_a_parameter_off_the_gpu_and_frees_it(store):
    weight = torch.nn.Parameter(torch.ones(4 * MIB, device="cuda"))
    publisher = sync.publisher("k", {"w": weight})
    publisher.publish()
    allocated = torch.cuda.memory_allocated()
    weight.data = torch.full((4 * MIB,), 2.0)
    assert torch.cuda.memory_allocated() == allocated - 16 * MIB
    torch.cuda.empty_cache()
    publisher.publish()
    assert sync.get("k/w").unique().tolist() == [2]
