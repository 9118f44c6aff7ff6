"""Ranks that disagree, die, leave or fall silent."""

import asyncio
import gc
import os
import signal
import time
import uuid

import pytest
import torch

import torchstore as ts
from harness.checks import MIB, eventually
from harness.groups import DEVICES, GPU, in_group, mapped_bytes, started
from harness.processes import Child, results_of
from harness.rest import get
from harness.transports import GROUPS
from torchstore import sync


def freed():
    (tensor := torch.ones(4)).untyped_storage().resize_(0)
    return tensor


def _join(name, rank, size):
    with pytest.raises(ts.InvalidInput) as refusal:
        sync.group(name, rank, size)
    return str(refusal.value)


def test_ranks_that_disagree_on_the_size_all_hear_of_it(store):
    name = uuid.uuid4().hex
    with Child(_join, name, 0, 3) as first, Child(_join, name, 1, 4) as second:
        told = [*results_of([first, second]), _join(name, 2, 3)]
    assert len(set(told)) == 1
    assert "rank 0" in told[0]
    assert "rank 1" in told[0]


def test_a_rank_that_never_comes_is_named(store):
    with pytest.raises(TimeoutError, match=r"ranks \[0, 2\]"):
        sync.group("late", 1, 3, timeout=0.2)


def _disagree(group, device):
    odd = group.rank == 2
    for call, cause in (
        (lambda: group.empty(4 + odd, device=device), r"rank 2 has float32 \[5\]"),
        (lambda: group.empty(4, torch.int8 if odd else torch.uint8), "rank 2 has int8"),
        (lambda: group.empty(-1 if odd else 1), "on rank 2, each size"),
        (lambda: group.empty(1 << 50 if odd else 1, device=device), "on rank 2, "),
        (lambda: group.register(torch.ones(2, 4)[:, :: 1 + odd]), "on rank 2, .* not contiguous"),
    ):
        with pytest.raises(ts.InvalidInput, match=cause):
            call()
    if group.rank:
        call = group.send if odd else group.recv
        for tensor, backend, cause in (
            (torch.ones(MIB + odd), None, r"rank 2 sends float32 \[1048577\], and rank 1 receives"),
            (torch.ones(1).to(torch.int32 if odd else torch.float32), None, "rank 2 sends int32"),
            (torch.ones(1), "tcp" if odd else "shm", "rank 2 sends by tcp"),
        ):
            with pytest.raises(ts.InvalidInput, match=cause):
                call(tensor.to(device), 3 - group.rank, backend)
        with pytest.raises(ts.TransportUnavailable, match="cuda-ipc is forced, but"):
            call(torch.ones(1), 3 - group.rank, "cuda-ipc")
        call(got := torch.full((MIB,), float(odd), device=device), 3 - group.rank)
        assert got.eq(1).all()
    assert group.all_reduce(torch.ones(2, device=device)).tolist() == [3, 3]
    with pytest.raises(ts.InvalidInput, match="rank 2") as failure:
        group.all_reduce(torch.ones(2 + odd, device=device))
    assert isinstance(failure.value, ts.GroupFailed)


@pytest.mark.parametrize("device", DEVICES)
def test_ranks_that_disagree_all_get_an_error_that_names_the_rank(store, device):
    in_group(3, _disagree, device)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda g, b: b.put_with_signal(torch.ones(5), 0, 1), "do not fit 4"),
        (lambda g, b: b.put_with_signal(torch.ones(1), 0, 1, offset=-1), "offset"),
        (lambda g, b: b.put_with_signal(torch.ones(4).double(), 0, 1), "float64"),
        (lambda g, b: b.put_with_signal([1.0], 0, 1), "must be a tensor"),
        (lambda g, b: b.put_with_signal(None, 1, 1), "peer must be from 0 to 0"),
        (lambda g, b: b.put_with_signal(None, 0, -1), "value must be"),
        (lambda g, b: b.put_with_signal(None, 0, 1 << 62), "value must be"),
        (lambda g, b: b.put_with_signal(None, 0, 1, "xor"), '"set" or "add"'),
        (lambda g, b: b.wait_for_signal(0, 1.5), "must be an integer"),
        (lambda g, b: b.wait_for_signal(0, 1, timeout=-1), "number of seconds"),
        (lambda g, b: g.send(torch.ones(1), 0, "pigeon"), "not one of"),
        (lambda g, b: g.recv(torch.ones(1).expand(3), 0), "share memory"),
        (lambda g, b: g.batch([torch.ones(1)]), "list of Send and Recv"),
        (lambda g, b: g.all_reduce(torch.ones(1), "mean"), '"sum", "max" or "min"'),
        (lambda g, b: g.all_reduce(torch.ones(1).to_sparse()), "plain dense"),
        (lambda g, b: g.all_reduce(freed()), "storage freed"),
        (lambda g, b: g.empty(1, device="meta"), "CPU or a CUDA"),
        (lambda g, b: sync.group("", 0, 1), "must not be empty"),
        (lambda g, b: sync.group("g", 2, 2), "rank must be from 0 to 1"),
        (lambda g, b: sync.group("g", 0, 257), "from 1 to 256"),
        (lambda g, b: sync.group("g", 0, 1, socket_dir="/no/such"), "socket_dir"),
    ],
)
def test_bad_input_is_named_and_the_group_goes_on(store, call, cause):
    group = sync.group("one", 0, 1)
    buffer = group.empty(4)
    with pytest.raises(ts.InvalidInput, match=cause):
        call(group, buffer)
    with pytest.raises(TimeoutError, match="its signal is 0 and not 1"):
        buffer.wait_for_signal(0, 1, timeout=0)
    group.barrier()


def test_a_registered_tensor_is_never_silently_left_behind(store):
    group = sync.group("one", 0, 1)
    buffer = group.register(tensor := torch.zeros(4))
    with pytest.raises(RuntimeError, match="not resizable"):
        tensor.resize_(MIB)
    tensor.data = torch.zeros(4)
    with pytest.raises(ts.TorchStoreError, match="given other data"):
        buffer.wait_for_signal(0, 0)


def _outlive(group, device):
    before = mapped_bytes()
    buffer = group.empty(16 * MIB, torch.uint8, device)
    group.all_reduce(torch.ones(1, device=device)).item()
    if group.rank == 0:
        for peer in range(1, group.size):
            buffer.wait_for_signal(peer, 1)
        buffer.tensor[0].item()
        if not os.fork():
            time.sleep(20)
            os._exit(0)
        os.kill(os.getpid(), signal.SIGKILL)
    buffer.put_with_signal(None, 0, 1)

    def wait():
        if group.rank == 1:
            buffer.wait_for_signal(0, 1)
            buffer.tensor[0].item()
            buffer.wait_for_signal(0, 1)
        elif group.rank == 2:
            group.recv(torch.ones(1, device=device), 1)
        else:
            group.all_reduce(torch.ones(1, device=device))

    with pytest.raises(ts.GroupFailed, match="rank 0 has died"):
        wait()
    with pytest.raises(ts.GroupFailed, match="rank 0 has died"):
        group.barrier()
    buffer.release()
    eventually(lambda: gc.collect() is None or mapped_bytes() < before)


@pytest.mark.parametrize(("backend", "device"), GROUPS)
def test_a_death_reaches_every_waiter_and_frees_the_memory(store, backend, device):
    with started(4, _outlive, device, backend=backend) as children:
        results_of(children[1:])


def _leave_early(group):
    buffer = group.empty(1)
    if group.rank == 0:
        buffer.put_with_signal(torch.ones(1), 1, 1)
        return
    eventually(lambda: group._mesh.links[0].has_left)
    if group.rank == 1:
        buffer.wait_for_signal(0, 1)
        group.send(buffer.tensor, 2)
    else:
        assert group.recv(torch.zeros(1), 1).item() == 1
    buffer.release()
    if group.rank == 2:
        with pytest.raises(ts.GroupFailed, match="rank 0 has left"):
            group.recv(torch.zeros(1), 0)


@pytest.mark.parametrize("backend", ["shm", "tcp"])
def test_a_rank_that_exits_fails_only_those_who_need_it(store, backend):
    in_group(3, _leave_early, backend=backend)


def _freeze(group, call):
    buffer = group.empty(64 * MIB, torch.uint8)
    if group.rank == 0:
        os.kill(os.getpid(), signal.SIGSTOP)

    def go_on():
        while call == "put":
            buffer.put_with_signal(buffer.tensor, 0, 1, timeout=1)
        group.all_reduce(torch.ones(1), timeout=1)

    with pytest.raises(ts.GroupFailed, match=r"ranks? \[?0") as failure:
        go_on()
    assert isinstance(failure.value, TimeoutError)


@pytest.mark.parametrize("call", ["all_reduce", "put"])
def test_a_frozen_rank_costs_the_timeout(store, call):
    with started(2, _freeze, call, backend="tcp") as (_, waiting):
        waiting.result()


def test_a_cancelled_call_ends_the_group_for_all(store):
    async def work():
        first, second = await asyncio.gather(*(ts.group("own", rank, 2) for rank in range(2)))
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(first.recv(torch.zeros(1), 1), 0.05)
        with pytest.raises(ts.GroupFailed, match="rank 0 c"):
            await second.barrier()

    asyncio.run(work())
    eventually(lambda: "own" not in [each["name"] for each in get(store, "/v1/groups")["groups"]])


def _fork(group):
    buffer = group.empty(1)
    if not (child := os.fork()):
        for call in (group.barrier, lambda: buffer.wait_for_signal(0, 0)):
            with pytest.raises(ts.GroupFailed, match="forked"):
                call()
        os._exit(7)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 7
    group.barrier()


def test_a_forked_child_is_no_rank(store):
    in_group(2, _fork)


def _on_streams(group):
    buffer, peer = group.empty(MIB, torch.float32, "cuda"), 1 - group.rank
    source, got = (torch.zeros(MIB, device="cuda") for _ in range(2))
    # Loading a kernel can wait for the GPU, so each runs once first.
    torch.cuda._sleep(1), source.fill_(0), got.copy_(source)
    group.batch([ts.Send(source, peer), ts.Recv(got, peer)])
    torch.cuda.synchronize()
    with torch.cuda.stream(side := torch.cuda.Stream()):
        if group.rank == 0:
            group.barrier()
            torch.cuda._sleep(2_000_000_000)
            buffer.put_with_signal(source.fill_(1), peer, 1)
            group.send(source.fill_(2), peer)
            source.fill_(3)
        else:
            buffer.wait_for_signal(peer, 1)
            source.copy_(buffer.tensor)
            group.barrier()
            group.recv(got, peer)
        assert not side.query()
    side.synchronize()
    group.barrier()
    if group.rank == 1:
        assert (source.eq(1).all(), got.eq(2).all()) == (True, True)
        buffer.wait_for_signal(peer, 2, timeout=0.2)
        torch.cuda.synchronize()
    with pytest.raises(TimeoutError, match="a stream of rank 1 waited in vain"):
        group.barrier() if group.rank else group.recv(got, peer)


@GPU
def test_streams_order_the_calls_and_one_that_waits_in_vain_is_released(store):
    in_group(2, _on_streams)


def _signal_back(group):
    buffer = group.empty(4, device="cuda")
    if group.rank == 0:
        for number in (1, 2):
            buffer.put_with_signal(torch.full((4,), float(number)), 1, number)
            buffer.wait_for_signal(1, 1)
    else:
        read = buffer.tensor + 0
        buffer.wait_for_signal(0, 1)
        torch.cuda._sleep(500_000_000)
        read = buffer.tensor + 0
        buffer.put_with_signal(None, 0, 1)
        assert read.eq(1).all()
    buffer.release()


@GPU
@pytest.mark.parametrize("backend", ["cuda-ipc", "tcp"])
def test_a_signal_does_not_overtake_the_kernels_that_read_the_buffer(store, backend):
    in_group(2, _signal_back, backend=backend)


def _unexportable(group):
    peer, tensor = 1 - group.rank, torch.zeros(MIB, device="cuda")
    buffer = group.register(tensor)
    buffer.put_with_signal(torch.ones_like(tensor), peer, 1)
    buffer.wait_for_signal(peer, 1)
    assert (tensor.eq(1).all(), buffer.backends[peer]) == (True, "shm")
    for count in (MIB, 8 * MIB, 5):
        got = torch.empty(count, device="cuda")
        own = torch.full_like(got, group.rank + count)
        group.batch([ts.Send(own, peer, "cuda-ipc"), ts.Recv(got, peer)])
        assert got.eq(peer + count).all()
    assert ts.stats()["staging"]["fallbacks"] == 3
    assert group.empty(1, device="cuda").backends == ["cuda-ipc"] * 2


@GPU
def test_memory_that_cuda_ipc_cannot_export_is_staged(store, monkeypatch):
    monkeypatch.setenv("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")
    in_group(2, _unexportable)


def _reallocate(group):
    opened = []
    for step in range(20):
        tensor = torch.full((64 * MIB,), step * (1 - group.rank), dtype=torch.uint8, device="cuda")
        (group.recv if group.rank else group.send)(tensor, 1 - group.rank)
        assert tensor.eq(step).all()
        del tensor
        torch.cuda.empty_cache()
        opened.append(len(group._member.matcher._backends["cuda-ipc"]._peers[0].opened))
    on_host = torch.full((3,), 1.0 - group.rank, device="cpu" if group.rank else "cuda")
    (group.recv if group.rank else group.send)(on_host, 1 - group.rank)
    assert on_host.eq(1).all()
    return opened


@GPU
def test_a_freed_tensors_handle_is_not_used_again(store):
    assert max(in_group(2, _reallocate)[1]) < 4
