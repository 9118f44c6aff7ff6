"""`publisher.start()`: a publish beside the next forward and backward pass."""

import asyncio
import subprocess
import sys
import threading
from contextlib import contextmanager
from unittest import mock

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard

import torchstore as ts
from harness.processes import around_volume_call, run_ranks
from harness.steps import assert_bits
from torchstore._write import filling, windows

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


def model_on(device):
    return nn.Sequential(nn.Linear(300, 400), nn.BatchNorm1d(400), nn.Linear(400, 9)).to(device)


def backward(model):
    model(torch.randn(8, 300, device=next(model.parameters()).device)).square().sum().backward()


def values(model):
    return {name: each.clone() for name, each in model.state_dict().items() if each.dim()}


def assert_stored(version, expected):
    stored = ts.sync.get_state_dict("k", version=version)
    assert_bits({name: stored[name] for name in expected}, expected)


@contextmanager
def held_back():
    """No copy begins until the event is set, or the block ends."""
    may_go = threading.Event()
    with around_volume_call("Reserve", before=may_go.wait):
        try:
            yield may_go
        finally:
            may_go.set()


@pytest.mark.parametrize("fused", [False, True])
def test_version_has_the_values_of_the_call_and_the_optimizer_waits(store, device, fused):
    model = model_on(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1, fused=fused)
    publisher = ts.sync.publisher("k", model)
    for step in range(3):
        expected = values(model)
        with held_back() as may_go:
            pending = publisher.start(step)
            backward(model)  # It changes the running statistics.
            with pytest.raises(ts.DeadlineExceeded, match="goes on"):
                pending.result(timeout=0)
            threading.Timer(0.05, may_go.set).start()
            optimizer.step()
            assert may_go.is_set()
        assert_stored(pending.result(), expected)
        assert pending.done()
    assert ts.sync.wait("k").step == 2


CHANGES = {
    "in place": lambda weight: weight.detach()[7, 7].add_(1),
    "through .data": lambda weight: weight.data[7, 7].add_(1),
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
@pytest.mark.parametrize("next_call", ["start", "publish", None])
def test_any_other_change_fails_it_and_that_is_raised_once(store, device, change, next_call):
    publisher = ts.sync.publisher("k", model := model_on(device))
    with held_back():
        pending = publisher.start(1)
        change(model[0].weight)
    ts.sync.shutdown()  # It waits.

    with pytest.raises(ts.PutAborted, match=r'"0.weight" was changed'):
        getattr(publisher, next_call)(2) if next_call else pending.result()

    assert not ts.sync.exists("k")
    assert_stored(publisher.start(2).result(), values(model))


@pytest.mark.gpu
def test_on_a_gpu_one_hidden_write_is_found_and_queued_work_counts(store):
    weight = torch.zeros(64 << 20, device="cuda")
    publisher = ts.sync.publisher("k", {"w": weight})
    torch.cuda._sleep(200_000_000)
    weight += 1
    publisher.start().result()
    assert ts.sync.get("k/w").eq(1).all()
    with held_back():
        pending = publisher.start()
        weight.data[1_234_567] = 2
        torch.cuda.synchronize()
    with pytest.raises(ts.PutAborted):
        pending.result()


@pytest.mark.gpu
def test_casts_to_the_host_go_by_windows(store, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", "shm")
    monkeypatch.setattr(filling, "_MOST_BYTES_BY_KERNEL", 0)
    monkeypatch.setattr(windows, "WINDOW_BYTES", 1 << 16)
    weights = values(model_on("cuda")) | {"on the host": torch.randn(999)}
    publisher = ts.sync.publisher("k", weights, transfer_dtype=torch.bfloat16)
    assert_stored(publisher.start().result(), {n: it.bfloat16() for n, it in weights.items()})


@pytest.mark.parametrize("device", DEVICES)
def test_model_that_is_offloaded_meanwhile_keeps_its_version(store, device):
    publisher = ts.sync.publisher("k", model := model_on(device))
    expected = values(model)
    with held_back():
        pending = publisher.start()
        model.to("cpu", torch.float64)
        _ = [torch.full_like(each, 7) for each in expected.values()]
    assert_stored(pending.result(), expected)


def test_several_may_be_under_way_and_are_awaited(store):
    async def main():
        publisher = await ts.publisher("k", {"w": torch.ones(1 << 16)})
        with held_back():
            begun = [publisher.start(step) for step in range(3)]
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(begun[0], 0.01)
        return [*await asyncio.gather(*begun), await publisher.publish(3)]

    versions = asyncio.run(main())
    assert versions == sorted(set(versions))
    assert ts.sync.wait("k").step == 3


def test_interrupt_of_a_publish_that_waits_blocks_nothing(store, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    publisher = ts.sync.publisher("k", model_on("cpu"))
    with held_back(), monkeypatch.context() as patch:
        with torch.inference_mode():
            publisher.start(1)
        patch.setattr("torchstore._write.pending.await_each", interrupt)
        with pytest.raises(KeyboardInterrupt):
            publisher.publish(2)
    assert publisher.start(3, timeout=20).result()


def end_early(rank):
    seen = {1}
    publisher = ts.sync.publisher(
        "k", {"w": torch.ones(1 << 16), "seen": seen}, writers=dist.group.WORLD
    )
    with around_volume_call("Reserve", before=(may_go := threading.Event()).wait):
        begun = [publisher.start(step) for step in range(3)]
        seen.add(2 + rank)
        with mock.patch.object(type(dist.group), "WORLD", None):
            may_go.set()
            return [each.result() for each in begun]


def test_it_needs_neither_its_objects_nor_its_process_group_once_started(store):
    first, second = run_ranks(2, end_early)
    assert first == second
    assert ts.sync.get_state_dict("k")["seen"] == {1}


def train(rank):
    torch.manual_seed(0)
    model = fully_shard(nn.Linear(300, 401), mesh=init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)
    publisher = ts.sync.publisher("k", model)
    for step in range(3):
        expected = {name: each.full_tensor() for name, each in model.state_dict().items()}
        pending = publisher.start(step)
        backward(model)
        optimizer.step()
        assert_stored(ts.sync.wait("k", after=pending.result() - 1).version, expected)


def test_fsdp_ranks(store):
    run_ranks(2, train)


def test_program_does_not_end_before_its_last_version(store):
    program = "import torch, torchstore as ts\n"
    program += "ts.sync.publisher('k', {'w': torch.ones(1 << 24)}).start(5)"
    subprocess.run([sys.executable, "-c", program], check=True)
    assert ts.sync.wait("k", timeout=0).step == 5


def test_bad_input_is_raised_at_once(store):
    with pytest.raises(ts.InvalidInput, match="step must be an integer"):
        ts.sync.publisher("k", model_on("cpu")).start("last")
    with pytest.raises(ts.InvalidInput, match="nothing to start"):
        ts.sync.publisher("k", model_on("cpu"), direct_rdma=True).start()
