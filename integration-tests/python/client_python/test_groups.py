"""Each call of a group, on each backend."""

import asyncio
import uuid
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import torch
import torch.distributed as dist

import torchstore as ts
from harness.checks import MIB, assert_same, eventually
from harness.groups import DEVICES, GPU, as_rank, in_group, mapped_bytes, values
from harness.hosts import TOKEN, hosts
from harness.monitoring import Scrape
from harness.processes import results_of, run_ranks
from harness.rest import get
from harness.server import Server
from harness.transports import GROUPS
from harness.ucx import needs_ucx
from torchstore import sync

SHAPES = [(), (0, 3), (7, 5), (700, 1000)]


def puts_reach_every_rank(group, buffer, device):
    width = buffer.tensor.shape[1]
    # Its count of bytes would not fit that type.
    offset = np.uint8 if width == 60 else int
    for peer in range(group.size):
        row = values(10 * group.rank + peer, 2 * width, device=device)[::2]
        buffer.put_with_signal(row, peer, 5, offset=offset(group.rank * width))
        buffer.put_with_signal(None, peer, 2, op="add")
    for peer in range(group.size):
        buffer.wait_for_signal(peer, 7)
        assert_same(buffer.tensor[peer], values(10 * peer + group.rank, 2 * width)[::2])


def buffers(group, backend, device):
    for width in (60, 2 * MIB):
        before = mapped_bytes()
        buffer = group.empty((group.size, width), torch.float32, device)
        assert buffer.group is group
        assert not buffer.tensor.any()
        assert {it for rank, it in enumerate(buffer.backends) if rank != group.rank} <= {backend}
        group.barrier()
        puts_reach_every_rank(group, buffer, device)
        buffer.release()
        assert mapped_bytes() == before
    around = torch.full((group.size + 2, 1000), 99.0, device=device)
    buffer = group.register(around[1:-1])
    puts_reach_every_rank(group, buffer, "cpu")
    assert buffer.tensor.data_ptr() == around[1].data_ptr()
    assert around[[0, -1]].eq(99).all()
    buffer.release()
    with pytest.raises(ts.InvalidInput, match="released"):
        buffer.put_with_signal(None, 0, 1)
    descriptors = psutil.Process().num_fds()
    for _ in range(10):
        group.empty(0, device=device).release()
    assert psutil.Process().num_fds() < descriptors + 10


def threads_add(group):
    buffer, peer = group.empty((4, MIB)), 1 - group.rank

    def put(row):
        for _ in range(10):
            buffer.put_with_signal(torch.ones(MIB), peer, 1, op="add", offset=row * MIB)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(put, range(4)))
    buffer.wait_for_signal(peer, 40, timeout=30)
    assert buffer.tensor.eq(1).all()
    buffer.release()


@pytest.mark.parametrize("backend", ["shm", "tcp", pytest.param("ucx", marks=needs_ucx)])
def test_threads_that_add_to_one_signal_lose_no_count(store, backend):
    in_group(2, threads_add, backend=backend)


def sends(group, backend, device):
    rank, size = group.rank, group.size
    after, before = (rank + 1) % size, (rank - 1) % size
    for shape in SHAPES:
        got = [torch.empty(shape, device=device) for _ in range(2)]
        own = [values(2 * rank + each, *shape, device=device) for each in range(2)]
        ring = [ts.Send(each, after, backend) for each in own]
        group.batch(ring + [ts.Recv(each, before, backend) for each in got])
        for each in range(2):
            assert_same(got[each], values(2 * before + each, *shape))
    swapped = values(rank, 2 * MIB, device=device)
    group.batch([ts.Recv(swapped, before), ts.Send(swapped, after, backend)])
    assert_same(swapped, values(before, 2 * MIB))
    whole = values(7, 300, 1000, device=device, dtype=torch.bfloat16)
    around = torch.zeros(1000, 600, device=device, dtype=torch.bfloat16)
    if rank:
        group.recv(around[:, ::2], rank - 1)
        assert_same(around[:, ::2], whole.t())
        assert not around[:, 1::2].any()
    if rank + 1 < size:
        group.send(whole.t(), rank + 1, backend)
        whole.zero_()


def reductions(group, device):
    for shape in SHAPES:
        parts = torch.stack([values(rank, *shape) for rank in range(group.size)])
        for op, expected in (("sum", parts.sum(0)), ("max", parts.amax(0)), ("min", parts.amin(0))):
            assert_same(group.all_reduce(parts[group.rank].clone().to(device), op), expected)
    weight = torch.nn.Parameter(torch.ones(4, 6, device=device, dtype=torch.bfloat16))
    group.all_reduce(weight)
    with torch.inference_mode():
        counts = torch.ones(6, 4, device=device, dtype=torch.int64)
    group.all_reduce(counts.t())
    assert weight.eq(group.size).all()
    assert counts.eq(group.size).all()
    inexact = torch.randn(1000, generator=torch.Generator().manual_seed(group.rank))
    return group.all_reduce(inexact.to(device)).tolist()


def every_call(group, backend, device):
    buffers(group, backend, device)
    sends(group, backend, device)
    sums = reductions(group, device)
    if group.size > 1:
        assert ts.stats()[backend]["bytes_written"] > 8 * MIB
    assert not [name for name, it in ts.stats().items() if it["fallbacks"] and name != "staging"]
    return sums


@pytest.mark.parametrize("size", [1, 2, 3, 4])
@pytest.mark.parametrize(("backend", "device"), GROUPS)
def test_every_call(store, size, backend, device):
    first, *others = in_group(size, every_call, backend, device, backend=backend)
    assert others == [first] * (size - 1)


def _through_gloo(rank, size, name, device):
    group = sync.group(name, rank, size, process_group=dist.group.WORLD)
    sends(group, "gloo", device)
    with pytest.raises(ts.TransportUnavailable, match="nccl"):
        group.batch(
            [
                ts.Send(torch.ones(1), (rank + 1) % size, "nccl"),
                ts.Recv(torch.ones(1), (rank - 1) % size),
            ]
        )
    return ts.stats()["gloo"]["bytes_read"]


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("size", [2, 3, 4])
def test_sends_through_a_process_group(store, size, device):
    assert min(run_ranks(size, _through_gloo, size, uuid.uuid4().hex, device)) > 5 * 10**6


def _messages(group, device, count):
    """Up to 8 are on their way, each of which fills its slot with its number."""
    slots, width = 8, 256
    buffer, peer = group.empty((slots, width), torch.int32, device), 1 - group.rank
    numbers = torch.arange(count + 1, dtype=torch.int32, device=device)
    messages = numbers[:, None].expand(-1, width).contiguous()
    seen, rows = torch.zeros_like(messages), buffer.tensor.unbind()
    for number in range(1, count + 1):
        if group.rank == 0:
            buffer.wait_for_signal(peer, max(0, number - slots))
            buffer.put_with_signal(messages[number], peer, number, offset=number % slots * width)
        else:
            buffer.wait_for_signal(peer, number)
            seen[number] = rows[number % slots]
            buffer.put_with_signal(None, peer, 1, "add")
    stale = int(seen.ne(messages).any(1).sum())
    buffer.release()
    return stale


@pytest.mark.parametrize(
    ("backend", "device", "count"),
    [
        ("shm", "cpu", 100_000),
        pytest.param("tcp", "cpu", 100_000, marks=pytest.mark.slow),
        pytest.param("ucx", "cpu", 2000, marks=needs_ucx),
        pytest.param("cuda-ipc", "cuda", 100_000, marks=GPU),
    ],
)
def test_no_signalled_message_is_stale(store, backend, device, count):
    assert in_group(2, _messages, device, count, backend=backend)[1] == 0


def _in_rows_and_columns(rank, name, device):
    async def work():
        row, column = await asyncio.gather(
            ts.group(f"{name} row {rank // 2}", rank % 2, 2),
            ts.group(f"{name} column {rank % 2}", rank // 2, 2),
        )
        async with row, column:
            own = [torch.full((5,), 2.0**rank, device=device) for _ in range(2)]
            for _ in range(20):
                sums = await asyncio.gather(
                    row.all_reduce(own[0].clone()), column.all_reduce(own[1].clone())
                )
            got, peer = torch.empty(MIB, device=device), 1 - row.rank
            await asyncio.gather(row.send(torch.full_like(got, rank), peer), row.recv(got, peer))
            buffer = await column.empty(1, torch.int64, device)
            buffer.put_with_signal(torch.tensor([rank]), 1 - column.rank, 1)
            buffer.wait_for_signal(1 - column.rank, 1)
            found = [int(each[0]) for each in (*sums, got, buffer.tensor)]
            await buffer.release()
            await row.barrier()
        return found

    return asyncio.run(work())


@pytest.mark.parametrize("device", DEVICES)
def test_groups_overlap_and_run_side_by_side_on_an_event_loop(store, device):
    found = run_ranks(4, _in_rows_and_columns, uuid.uuid4().hex, device)
    assert found == [[3, 5, 1, 2], [3, 10, 0, 3], [12, 5, 3, 0], [12, 10, 2, 1]]


def test_ranks_may_share_a_process_and_a_waiting_call_leaves_the_loop_free(store):
    async def work():
        first, second = await asyncio.gather(*(ts.group("own", rank, 2) for rank in range(2)))
        receiving = ts.Recv(torch.zeros(3), 0)
        assert repr(receiving) == "Recv(float32 [3] on cpu, peer=0, backend=auto)"
        waiting = asyncio.create_task(second.batch([receiving]))
        await asyncio.sleep(0)
        assert not waiting.done()
        await first.send(torch.ones(3), 1, "tcp")
        await waiting
        assert repr(receiving).endswith("backend=auto (tcp))")
        return receiving.tensor

    assert asyncio.run(work()).tolist() == [1, 1, 1]


def test_the_store_lists_a_group_and_counts_its_bytes(store):
    def listed():
        return [each for each in get(store, "/v1/groups")["groups"] if each["name"] == "a/b 权"]

    def counted():
        return Scrape(store).sum("transfer_bytes_total", transport="shm", direction="direct")

    async def work():
        joining = asyncio.create_task(ts.group("a/b 权", 1, 2))
        (forming,) = await asyncio.to_thread(eventually, listed)
        assert (forming["formed"], [it["rank"] for it in forming["ranks"]]) == (False, [1])
        first, second = await ts.group("a/b 权", 0, 2), await joining
        await asyncio.gather(first.send(torch.ones(MIB), 1), second.recv(torch.ones(MIB), 0))

    before = counted()
    asyncio.run(work())
    eventually(lambda: [it["bytesWritten"] for it in listed()[0]["ranks"]] == [4 * MIB, 0])
    sync.shutdown()
    assert (listed(), counted() - before) == ([], 4 * MIB)


def _apart(address, rank, options):
    sync.connect(address, TOKEN)
    return as_rank(str(options), rank, 3, options, _mixed, ())


def _mixed(group):
    buffer = group.empty((3, 100))
    puts_reach_every_rank(group, buffer, "cpu")
    sends(group, None, "cpu")
    reductions(group, "cpu")
    return buffer.backends


@pytest.mark.root
def test_ranks_on_two_hosts_share_memory_only_where_they_reach_a_socket(tmp_path):
    cases = [({}, "shm", "tcp"), ({"socket_dir": tmp_path}, "shm", "shm")]
    cases += [] if needs_ucx.args[0] else [({"backend": "ucx"}, "ucx", "ucx")]
    with hosts(2) as (one, other), one.service("controller", f"--host={one.ip}") as controller:
        address = controller.await_ready().address
        for options, near, far in cases:
            places = enumerate((one, one, other))
            children = [host.child(_apart, address, rank, options) for rank, host in places]
            expected = [["shm", near, far], [near, "shm", far], [far, far, "shm"]]
            with children[0], children[1], children[2]:
                assert results_of(children) == expected
    assert not list(tmp_path.iterdir())


def test_a_group_outlives_its_store():
    async def work(server):
        await ts.connect(server.address)
        ranks = await asyncio.gather(*(ts.group("g", rank, 2) for rank in range(2)))
        server.kill()
        return await asyncio.gather(*(each.all_reduce(torch.ones(1)) for each in ranks))

    with Server("16Mi") as server:
        assert asyncio.run(work(server)) == [2, 2]
