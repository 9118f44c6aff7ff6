"""Readers that copy straight from a writer's tensors."""

import contextlib
import os
import signal
import socket
import threading
from concurrent.futures import ThreadPoolExecutor, wait

import psutil
import pytest
import torch

import torchstore as ts
from harness.checks import MIB, assert_same, eventually, spending_at_most
from harness.processes import CONTEXT, Child, around_volume_call, run
from harness.transports import OFFERS
from torchstore import sync
from torchstore._call import Call
from torchstore._net import directory
from torchstore._offer import leases
from torchstore._transports.cuda_ipc import chunks
from torchstore.v1.handles_pb2 import TcpHandle

pytestmark = pytest.mark.usefixtures("store")


@pytest.fixture(params=OFFERS)
def device(request, monkeypatch):
    transport, device = request.param
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", transport)
    return device


def model(device="cpu", seed=0):
    generator = torch.Generator().manual_seed(seed)
    shapes = {"wide": (512, 1030), "small": (6, 10), "scale": (2, 2)}
    shapes |= {f"expert.{n}": (8, 64) for n in range(40)}
    return {
        name: torch.randn(shape, generator=generator).to(device) for name, shape in shapes.items()
    }


def offer(state_dict, key="k", **options):
    return sync.put_state_dict(state_dict, key, direct_rdma=True, **options)


def load_columns(device, dtype, seed):
    """The right half of each matrix, and how many bytes each transport moved."""
    whole = model(seed=seed)
    right = {name: tensor[:, tensor.shape[1] // 2 :] for name, tensor in whole.items()}
    mine = {name: torch.zeros(t.shape, dtype=dtype, device=device) for name, t in right.items()}
    shards = {n: ts.LocalShard(t, (0, t.shape[1]), whole[n].shape) for n, t in mine.items()}
    sync.get_state_dict("k", shards, direct_rdma=True)
    for name, tensor in mine.items():
        assert_same(tensor, right[name].bfloat16().to(dtype))
    return {
        name: counts["bytes_read"] for name, counts in ts.stats().items() if counts["bytes_read"]
    }


def load_as_each_kind_of_reader(device):
    for place, dtype in {
        (device, torch.float32),
        ("cpu", torch.bfloat16),
        (device, torch.bfloat16),
    }:
        load_columns(place, dtype, 0)


def offer_rows(pipe, device, writers):
    rows = {name: tensor.chunk(2)[writers.rank] for name, tensor in model(device).items()}
    shards = {
        name: ts.LocalShard(t, (len(t) * writers.rank, 0), (2 * len(t), t.shape[1]))
        for name, t in rows.items()
    }
    offer(shards, writers=writers, transfer_dtype=torch.bfloat16)
    pipe.recv()
    return ts.stats()["staging"]


def test_rows_of_two_writers_are_resharded_and_cast_with_no_copy_stored(store, device, pair):
    (first, theirs), (second, others) = CONTEXT.Pipe(), CONTEXT.Pipe()
    arenas = store.arena_bytes()
    with (
        Child(offer_rows, theirs, device, pair[0]) as a,
        Child(offer_rows, others, device, pair[1]) as b,
    ):
        nbytes = sync.wait("k", timeout=120).nbytes
        transport = os.environ["TORCHSTORE_TRANSPORT"]
        assert run(load_columns, device, torch.bfloat16, 0) == {transport: nbytes // 2}
        load_as_each_kind_of_reader(device)
        for pipe, writer in ((first, a), (second, b)):
            pipe.send(None)
            assert not any(writer.result().values())
    assert store.arena_bytes() == arenas


def test_none_offers_the_same_tensors_with_their_new_values(device):
    mine = model(device)
    versions = [offer(mine, transfer_dtype=torch.bfloat16)]
    for seed in (1, 2):
        sync.retract("k")
        assert not sync.exists("k")
        torch._foreach_copy_(list(mine.values()), list(model(device, seed).values()))
        versions.append(offer(None))
        load_columns(device, torch.float32, seed)
    versions.append(offer(None))
    assert versions == sorted(set(versions))
    assert [info.version for info in sync.versions("k")] == versions[-1:]


def follow(pipe, device):
    mine = {"w": torch.zeros(MIB, device=device), "step": None}
    subscriber = sync.subscriber("k", mine)
    for _ in range(5):
        subscriber.update(timeout=120)
        pipe.send((mine["w"].unique().tolist(), mine["step"]))


def test_a_direct_publisher_feeds_a_subscriber(device):
    mine = {"w": torch.zeros(MIB, device=device), "step": 0}
    publisher = sync.publisher("k", mine, direct_rdma=True)
    ours, theirs = CONTEXT.Pipe()
    with Child(follow, theirs, device) as reader:
        for step in range(1, 6):
            if step == 3:
                mine["w"] = torch.empty_like(mine["w"])
            mine["w"].fill_(step)
            mine["step"] = step
            publisher.publish()
            assert ours.recv() == ([step], step)
            sync.retract("k")
        reader.result()


def test_several_keys_are_on_offer_with_objects_ties_and_tensors_on_the_host(device):
    weight = torch.randn(300, 300, device=device)
    first = {"a": weight, "tied": weight, "steps": torch.tensor(3), "more": {"lr": 0.1}}
    offer(first)
    offer({"b": weight + 1, "empty": torch.ones(0, 2)}, "other")
    torch.testing.assert_close(sync.get_state_dict("k"), first, rtol=0, atol=0, check_device=False)
    sync.retract("k")
    assert_same(sync.get("other/b"), weight + 1)
    assert sync.keys() == ["other"]


def test_strided_tensors_are_staged_and_that_is_reported(device):
    base = torch.randn(200, 300, device=device)
    before = ts.stats()["staging"]
    for _ in range(2):
        base += 1
        offer({"t": base.t(), "plain": base})
        assert_same(sync.get("k/t"), base.t())
        sync.retract("k")
    after = ts.stats()["staging"]
    assert after["bytes_written"] - before["bytes_written"] == 2 * base.nbytes
    assert after["fallbacks"] - before["fallbacks"] == 2


def check_ones(device):
    assert (
        sync.get_state_dict("k", {"w": torch.zeros(64 * MIB, device=device).half()})["w"].min() == 1
    )


def test_a_cast_on_offer_takes_no_memory_for_a_copy(device):
    mine = {"w": torch.ones(64 * MIB, device=device)}
    with spending_at_most(100 * MIB):
        offer(mine, transfer_dtype=torch.float16)
        run(check_ones, device)


def test_retract_returns_only_when_its_reader_is_done(device):
    mine = {"w": torch.ones(MIB, device=device)}
    offer(mine)
    leased, go = threading.Event(), threading.Event()
    with (
        ThreadPoolExecutor() as pool,
        around_volume_call("Lease", after=lambda: (leased.set(), go.wait())),
    ):
        reading = pool.submit(sync.get, "k/w")
        assert leased.wait(60)
        with pytest.raises(TimeoutError):
            sync.retract("k", timeout=0.2)
        retracting = pool.submit(lambda: (sync.retract("k"), mine["w"].zero_()))
        assert not wait([retracting], timeout=0.3).done
        go.set()
        retracting.result()
        assert reading.result().min() == 1


def stop_before_copying(device):
    subscriber = sync.subscriber("k", {"w": torch.zeros(MIB, device=device)})
    staged = subscriber.prefetch()
    os.kill(os.getpid(), signal.SIGSTOP)
    with pytest.raises(ts.VersionEvicted, match="lapsed"):
        staged.apply()


def test_a_frozen_reader_holds_a_writer_up_for_its_lease_and_then_gets_an_error(
    device, monkeypatch
):
    mine = {"w": torch.ones(MIB, device=device)}
    offer(mine)
    with Child(stop_before_copying, device) as reader:
        eventually(lambda: psutil.Process(reader.pid).status() == psutil.STATUS_STOPPED)
        monkeypatch.setattr(leases, "LEASE_SECONDS", 0.5)
        sync.retract("k", timeout=60)
        os.kill(reader.pid, signal.SIGCONT)
        reader.result()


def offer_and_stay(pipe, device):
    offer({"w": torch.ones(MIB, device=device)})
    pipe.send(None)
    pipe.recv()


def test_an_offer_goes_with_its_killed_writer_and_readers_let_go_of_its_memory(device):
    ours, theirs = CONTEXT.Pipe()
    with Child(offer_and_stay, theirs, device):
        ours.recv()
        assert sync.get("k/w").min() == 1
        connection = directory.connection("torchstore")
        session = connection.session(
            connection.locate("k", None, Call(None)).volumes[0], Call(None)
        )
    eventually(lambda: not sync.exists("k") and not session._attached)


def test_a_tensor_that_is_freed_while_on_offer_is_not_read(device):
    mine = {"w": torch.ones(MIB, device=device)}
    offer(mine)
    mine["w"].untyped_storage().resize_(0)
    with pytest.raises(ts.VersionLost, match="retract"):
        sync.get_state_dict("k")


def test_what_an_offer_cannot_do_is_refused_by_name():
    with pytest.raises(ts.InvalidInput, match="has not offered"):
        offer(None)
    sync.retract("k")
    version = offer({"w": torch.ones(3)})
    with pytest.raises(ts.InvalidInput, match="pin"):
        sync.pin("k", version)
    with pytest.raises(ts.TransportUnavailable, match="writer's own tensors"), sync.view("k"):
        pass
    sync.delete("k")
    with pytest.raises(ts.InvalidInput, match="has not offered"):
        offer(None)


def test_a_stored_version_takes_an_offers_place_and_shutdown_ends_one():
    offer({"w": torch.ones(3)})
    version = sync.put_state_dict({"w": torch.zeros(3)}, "k")
    assert [info.version for info in sync.versions("k")] == [version]
    offer({"w": torch.ones(3)}, "other")
    sync.shutdown()
    assert sync.keys() == ["k"]


@pytest.mark.parametrize(
    "junk", [b"GET / HTTP/1.1\r\n\r\n", b"\0\0\0\x02\xff\xff", b"\0\0\0\x03\x0a\x01x"], ids=repr
)
def test_junk_on_a_writers_port_closes_that_connection_alone(junk):
    offer({"w": torch.ones(MIB)})
    sync.get("k/w")
    located = directory.connection("torchstore").locate("k", None, Call(None))
    handle = TcpHandle.FromString(located.volumes[0].offer)
    with socket.create_connection((handle.host, handle.port), timeout=60) as stranger:
        stranger.sendall(junk)
        with contextlib.suppress(ConnectionResetError):
            assert stranger.recv(1) == b""
    assert sync.get("k/w").min() == 1


def offer_expandable(pipe):
    os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "expandable_segments:True"
    mine = model("cuda")
    offer(mine, transfer_dtype=torch.bfloat16)
    pipe.recv()
    sync.retract("k")
    torch._foreach_copy_(list(mine.values()), list(model("cuda", 1).values()))
    offer(None)
    pipe.recv()
    return ts.stats()["staging"]["fallbacks"]


def reload_at_the_same_address(pipe):
    weight = torch.ones(64 * MIB, device="cuda")
    publisher, address = sync.publisher("k", {"w": weight}, direct_rdma=True), weight.data_ptr()
    publisher.publish()
    pipe.recv()
    sync.retract("k")
    weight.untyped_storage().resize_(0)
    torch.cuda.empty_cache()
    weight.untyped_storage().resize_(weight.nbytes)
    weight.fill_(2)
    publisher.publish()
    pipe.recv()
    return address == weight.data_ptr()


@pytest.mark.gpu
def test_readers_follow_a_writer_that_offloads_its_tensors_between_offers():
    ours, theirs = CONTEXT.Pipe()
    mine = {"w": torch.zeros(64 * MIB, device="cuda")}
    subscriber = sync.subscriber("k", mine)
    with Child(reload_at_the_same_address, theirs) as writer:
        for value in (1, 2):
            subscriber.update(timeout=120)
            assert mine["w"].min() == mine["w"].max() == value
            ours.send(None)
        if not writer.result():
            pytest.skip("CUDA gave the new memory another address, so no handle could be stale")


@pytest.mark.gpu
@pytest.mark.parametrize("way", ["descriptors", "no descriptors allowed", "another network"])
def test_expandable_segments_are_mapped_or_else_staged_and_that_is_reported(way, monkeypatch):
    if way == "no descriptors allowed":
        monkeypatch.setenv("TORCH_CUDA_EXPANDABLE_SEGMENTS_IPC", "0")
    elif way == "another network":
        real = chunks.mapped
        monkeypatch.setattr(
            chunks, "mapped", lambda it, *rest: real(type(it)(socket=b"\0nobody"), *rest)
        )
    ours, theirs = CONTEXT.Pipe()
    version, before = 0, ts.stats()
    with Child(offer_expandable, theirs) as writer:
        for seed in range(2):
            version = sync.wait("k", after=version, timeout=120).version
            load_columns("cuda", torch.bfloat16, seed)
            ours.send(None)
        assert writer.result() == (0 if way == "descriptors" else 2)
    assert ts.stats()["tcp"] == before["tcp"]
