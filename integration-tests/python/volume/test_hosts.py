"""The paths that bytes take between hosts."""

import contextlib
import os
import uuid

import pytest
import torch

import torchstore as ts
from harness import commands
from harness.checks import MIB, assert_same, eventually
from harness.nodes import BYTES, SHAPE, fill_the_volume, get, moved, put, running, used, weights
from harness.processes import CONTEXT
from harness.transports import PULLS
from torchstore import sync
from torchstore._call import Call
from torchstore._net import directory
from torchstore._read.sources import Sources
from torchstore.transport.types import TensorSlice

pytestmark = pytest.mark.root

NODES = 7


@pytest.fixture(scope="module")
def running_cluster():
    with running(NODES) as cluster:
        yield cluster


def test_each_host_takes_its_fastest_path(cluster):
    assert cluster.hosts[1].run(put) == {"shm": moved(written=BYTES)}
    assert cluster.bare.run(get) == {"tcp": moved(read=BYTES)}
    assert cluster.hosts[2].run(get) == {"shm": moved(read=BYTES)}
    assert cluster.bare.run(put) == {"tcp": moved(written=BYTES)}
    assert cluster.hosts[3].run(get) == {"shm": moved(read=BYTES)}


def view():
    with sync.view("k") as tensor:
        assert_same(tensor, weights())


def test_a_view_brings_a_version_to_its_node(cluster):
    cluster.hosts[1].run(put)
    cluster.hosts[2].run(view)
    with pytest.raises(AssertionError, match=r"TransportUnavailable.*a view needs shm"):
        cluster.bare.run(view)


def refused_without_the_token():
    for token in ("", "another"):
        os.environ["TORCHSTORE_TOKEN"] = token
        ts.reset_client()
        with pytest.raises(ts.AccessDenied):
            sync.keys()


def test_a_client_needs_the_token(cluster):
    cluster.bare.run(refused_without_the_token)


def put_rows(run, rank):
    rows = weights()[1024 * rank : 1024 * (rank + 1)]
    sync.put("k", ts.LocalShard(rows, (1024 * rank, 0), SHAPE), writers=ts.Ranks(run, rank, 4))


def get_columns():
    box = TensorSlice((0, 1024), (0,), SHAPE, (4096, 1024), (1,))
    assert_same(sync.get("k", tensor_slice_spec=box), weights()[:, 1024:2048])
    return used()


@pytest.mark.parametrize("reader", [5, -1], ids=["beside a volume", "on a bare host"])
def test_a_reader_of_a_quarter_receives_that_quarter_from_all_holders(cluster, reader):
    run, host = uuid.uuid4().hex, cluster.hosts[reader]
    for rank in range(4):
        cluster.hosts[1 + rank].run(put_rows, run, rank)
    before, _ = host.traffic()
    assert host.run(get_columns) == {"tcp": moved(read=BYTES // 4)}
    assert BYTES / 4 <= host.traffic()[0] - before <= 1.02 * BYTES / 4


def get_as_if_each_volume_had_evicted_copies():
    learn = Sources._learn

    def with_copies(self, located):
        for piece in located.pieces:
            for volume in {"1", "2", "3", "4"} - {piece.holders[0].volume}:
                piece.holders.add(volume=volume, is_copy=True)
        learn(self, located)

    Sources._learn = with_copies
    return get()


def test_a_volume_that_has_evicted_a_copy_still_serves_the_piece_that_it_keeps(cluster):
    run = uuid.uuid4().hex
    for rank in range(4):
        cluster.hosts[1 + rank].run(put_rows, run, rank)
    assert cluster.bare.run(get_as_if_each_volume_had_evicted_copies) == {"tcp": moved(read=BYTES)}


def subscribe(barrier, rank, halves):
    width = SHAPE[1] // 2 if halves else SHAPE[1]
    start = width * rank * halves
    mine = torch.zeros(SHAPE[0], width, dtype=torch.int32)
    subscriber = sync.subscriber("k", {"w": ts.LocalShard(mine, (0, start), SHAPE)})
    barrier.wait()
    subscriber.update(timeout=200)
    assert_same(mine, weights()[:, start : start + width])


def publish(barrier):
    barrier.wait()
    sync.put_state_dict({"w": weights()}, "k")


@pytest.mark.parametrize("halves", [False, True], ids=["whole", "halves"])
def test_each_of_six_nodes_receives_the_model_once_and_its_first_holder_sends_it_twice_at_most(
    cluster, halves
):
    nodes, barrier = range(2, NODES + 1), CONTEXT.Barrier(13)

    def tally():
        first, others = cluster.hosts[1], [cluster.hosts[n] for n in nodes]
        counted = [cluster.hosts[n].counted(cluster.volumes[n], "in") for n in nodes]
        sent = first.counted(cluster.volumes[1], "out"), first.traffic()[1]
        return torch.tensor([*sent, *counted, *(host.traffic()[0] for host in others)], dtype=float)

    before = tally()
    with contextlib.ExitStack() as stack:
        children = [
            cluster.hosts[n].child(subscribe, barrier, rank, halves)
            for n in nodes
            for rank in range(2)
        ]
        children.append(cluster.hosts[1].child(publish, barrier))
        for child in list(map(stack.enter_context, children)):
            child.result()
    sent, counted, received = ((tally() - before) / BYTES).split([2, 6, 6])
    assert 1 <= sent.min() <= sent.max() <= 2.02
    assert counted.tolist() == [1] * 6
    assert 1 <= received.min() <= received.max() <= 1.02


# A key of its own, since the controller remembers how one was read.
RELAYED = "relayed"


def put_relayed():
    sync.put(RELAYED, weights())


def get_rows():
    box = TensorSlice((0, 0), (0,), SHAPE, (1536, 4096), (1,))
    assert_same(sync.get(RELAYED, tensor_slice_spec=box), weights()[:1536])


def has_relays():
    return bool(
        directory.connection("torchstore").locate(RELAYED, None, Call(None)).pieces[0].relays
    )


def test_nodes_that_each_read_a_part_are_served_by_relays_from_the_second_version_on(cluster):
    origin, nodes = cluster.hosts[1], range(2, NODES + 1)

    def sent():
        return origin.counted(cluster.volumes[1], "out") / BYTES

    def pulled():
        return sum(cluster.hosts[n].counted(cluster.volumes[n], "in") for n in nodes) / BYTES

    def sent_in_a_sync():
        origin.run(put_relayed)
        before = sent()
        for n in nodes:
            cluster.hosts[n].run(get_rows)
        return sent() - before

    # A volume goes by the last piece of that layout, which other tests have read whole.
    sent_in_a_sync()
    sent_in_a_sync()
    assert (planned := sent_in_a_sync()) <= 1 + 2 * 3 / 8
    # Other processes, whose nodes have the same turns.
    assert sent_in_a_sync() == planned

    def export():
        prefix, environment = cluster.bare.prefix, cluster.bare.environment
        file = f"{environment['TMPDIR']}/k.safetensors"
        commands.output("export", "--force", RELAYED, file, prefix=prefix, **environment)

    # A reader with no volume chooses among a piece's holder and its relays by chance.
    for read in (lambda: cluster.bare.run(get_rows), export):
        origin.run(put_relayed)
        assert cluster.bare.run(has_relays)
        before = pulled()
        eventually(lambda read=read, before=before: read() or pulled() > before)


@pytest.mark.parametrize("name", PULLS)
def test_a_node_pulls_by_the_transport_that_is_forced(cluster, name):
    cluster.kill_volume(2)
    cluster.start_volumes(TORCHSTORE_TRANSPORT=f" {name.upper()}")
    try:
        cluster.hosts[1].run(put)
        assert cluster.hosts[2].run(get) == {"shm": moved(read=BYTES)}
        assert cluster.hosts[2].counted(cluster.volumes[2], "in", name) == BYTES
    finally:
        cluster.kill_volume(2)


def test_a_copy_makes_way_for_a_put_and_a_full_node_reads_from_afar(cluster):
    cluster.hosts[1].run(put)
    cluster.hosts[2].run(get)
    assert cluster.hosts[2].run(fill_the_volume) == {"shm": moved(written=250 * MIB)}
    assert cluster.hosts[2].run(get) == {"tcp": moved(read=BYTES)}
