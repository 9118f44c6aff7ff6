"""A controller, volumes and clients on separate hosts."""

import contextlib
import json
import os
import re
import signal
import time
import uuid

import pytest
import torch

import torchstore as ts
from harness import commands
from harness.checks import MIB, assert_same, eventually
from harness.hosts import TOKEN, hosts
from harness.processes import CONTEXT
from harness.server import suspended
from harness.transports import PULLS
from torchstore import sync
from torchstore._call import Call
from torchstore._net import directory
from torchstore._net.session import HolderSession
from torchstore._read.sources import Sources
from torchstore.transport.types import TensorSlice

pytestmark = pytest.mark.root

NODES = 7
SHAPE = (4096, 4096)
BYTES = 64 * MIB


class Cluster:
    """Host 0 has the controller, hosts 1 to NODES a volume each, and the last host nothing."""

    def __init__(self, all_hosts):
        self.hosts = all_hosts
        self.bare = all_hosts[-1]
        self.volumes = {}
        self.controller = all_hosts[0].service("controller", f"--host={all_hosts[0].ip}")
        self.controller.await_ready()
        for host in all_hosts:
            host.environment |= {
                "TORCHSTORE_ADDRESS": self.controller.address,
                "TORCHSTORE_TOKEN": TOKEN,
            }

    def start_volumes(self, **environment):
        absent = [n for n in range(1, NODES + 1) if n not in self.volumes]
        for n in absent:
            options = f"--controller={self.controller.address}", f"--id={n}", "--memory=256Mi"
            self.volumes[n] = self.hosts[n].service("volume", *options, **environment)
        for n in absent:
            self.volumes[n].await_ready()
        eventually(lambda: not self.bare.run(away_volumes))

    def kill_volume(self, n):
        with self.volumes.pop(n):
            pass


def away_volumes():
    volumes = directory.connection("torchstore").describe(Call(None)).volumes
    return [volume.ref.id for volume in volumes if volume.away]


@pytest.fixture(scope="module")
def running_cluster():
    with hosts(NODES + 2) as all_hosts:
        cluster = Cluster(all_hosts)
        with cluster.controller:
            yield cluster
            for n in list(cluster.volumes):
                cluster.kill_volume(n)


@pytest.fixture
def cluster(running_cluster):
    running_cluster.start_volumes()
    yield running_cluster
    running_cluster.bare.run(clear)


def clear():
    sync.delete_batch(sync.keys())


def weights(shape=SHAPE):
    return torch.arange(shape[0] * shape[1], dtype=torch.int32).view(shape)


def used():
    return {name: counts for name, counts in ts.stats().items() if any(counts.values())}


def put(shape=SHAPE):
    sync.put("k", weights(shape))
    return used()


def get(timeout=120):
    assert_same(sync.get("k", timeout=timeout), weights())
    return used()


def moved(read=0, written=0):
    return {"bytes_read": read, "bytes_written": written, "fallbacks": 0}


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
    assert sent_in_a_sync() <= 1 + 2 * 3 / 8

    def export():
        prefix, environment = cluster.bare.prefix, cluster.bare.environment
        file = f"{environment['TMPDIR']}/k.safetensors"
        commands.output("export", RELAYED, file, prefix=prefix, **environment)

    for read in (lambda: cluster.bare.run(get_rows), export):
        origin.run(put_relayed)
        assert cluster.bare.run(has_relays)
        before = pulled()
        eventually(lambda read=read, before=before: read() or pulled() > before)


def test_the_doctor_names_a_slow_node_and_fails_for_two_that_do_not_reach_each_other(cluster):
    def doctor(*options):
        among = "--cluster", "--volumes=1,2,3", "--size=8Mi", *options
        return commands.run("doctor", *among, prefix=host.prefix, **host.environment)

    host, slow = cluster.hosts[1], cluster.hosts[3]
    slow.shell("tc qdisc add dev eth0 root tbf rate 100mbit burst 128k latency 50ms")
    try:
        ended = doctor("--json")
    finally:
        slow.shell("tc qdisc del dev eth0 root")
    assert ended.returncode == 0, ended.stderr
    paths = {
        (each["from"]["volume"], each["to"]["volume"], each["transport"]): each
        for each in json.loads(ended.stdout)["paths"]
    }
    pairs = [(a, b) for a in "123" for b in [*"123", None] if a != b]
    remote = {(*pair, transport) for pair in pairs for transport in ("tcp", "grpc")}
    assert paths.keys() == {*remote, ("1", None, "shm")}
    for reader in "12":
        assert paths["3", reader, "tcp"]["bytesPerSecond"] < 14e6
        assert "All that 3 on host3 sends is slow" in paths["3", reader, "tcp"]["cause"]
    assert not cluster.bare.run(sync.keys)

    def routes(change):
        slow.shell(f"ip route {change} prohibit {cluster.hosts[2].ip}")
        cluster.hosts[2].shell(f"ip route {change} prohibit {slow.ip}")

    routes("add")
    try:
        ended = doctor()
    finally:
        routes("del")
    assert f"tcp fails: the reader got no lease at {slow.ip}" in ended.stdout
    assert (ended.returncode, ended.stderr) == (1, "torchstore: 4 of the paths failed\n")
    assert re.search(r"^\[3\] 3 on host3 +[\d.]+( slow)? +fails +-$", ended.stdout, re.MULTILINE)
    assert "15 paths work, of 19." in ended.stdout

    cluster.kill_volume(3)
    eventually(lambda: cluster.bare.run(away_volumes))
    ended = doctor()
    assert ended.returncode == 1
    assert "tcp fails: the controller has lost touch with volume 3" in ended.stdout


@contextlib.contextmanager
def failing(cluster, n, fault):
    if fault == "dead":
        cluster.kill_volume(n)
        yield
    else:
        with cluster.volumes[n].suspended() if fault == "frozen" else cluster.hosts[n].cut_off():
            yield


def pausing(pipe, method, function, *arguments):
    """Lets the test act once, after a call to a holder, and tells it which holder that was."""

    real = HolderSession.ask

    def ask(self, called, *rest, **options):
        reply = real(self, called, *rest, **options)
        if called.path.endswith(f"/{method}"):
            HolderSession.ask = real
            pipe.send(self.info.ref.id)
            pipe.recv()
        return reply

    HolderSession.ask = ask
    return function(*arguments)


def fails_in_time(function):
    began = time.monotonic()
    with pytest.raises((ts.Unavailable, ts.DeadlineExceeded), match='"k"') as caught:
        function()
    assert caught.value.retryable
    return time.monotonic() - began


def get_fails():
    return fails_in_time(lambda: sync.get("k", timeout=4))


def put_fails():
    value = weights()
    return fails_in_time(lambda: sync.put("k", value, timeout=4))


FAULTS = ["dead", "frozen", "cut off"]


@pytest.mark.parametrize("fault", FAULTS)
def test_the_only_holder_failing_gives_typed_errors_and_no_hang(cluster, fault):
    cluster.hosts[1].run(put)
    ours, theirs = CONTEXT.Pipe()
    with cluster.bare.child(pausing, theirs, "Attach", get_fails) as under_way:
        assert ours.recv() == "1"
        with failing(cluster, 1, fault), cluster.hosts[2].child(get_fails) as through_its_node:
            ours.send(None)
            seconds = [under_way.result(), through_its_node.result()]
    assert max(seconds) < 25  # Well short of the 30 s after which a silent holder is given up.


@pytest.mark.parametrize("fault", FAULTS[1:])
def test_a_put_into_a_failing_volume_gives_a_typed_error_and_no_version(cluster, fault):
    ours, theirs = CONTEXT.Pipe()
    with (
        cluster.bare.child(pausing, theirs, "Attach", put_fails) as writer,
        failing(cluster, int(ours.recv()), fault),
    ):
        ours.send(None)
        assert writer.result() < 25
    assert cluster.bare.run(exists) is False


def exists():
    return sync.exists("k")


@pytest.mark.parametrize("fault", FAULTS)
def test_a_holder_that_fails_in_mid_read_is_replaced_by_another(cluster, fault):
    cluster.hosts[1].run(put)
    cluster.hosts[2].run(get)
    ours, theirs = CONTEXT.Pipe()
    with (
        cluster.bare.child(pausing, theirs, "Attach", get) as reader,
        failing(cluster, int(ours.recv()), fault),
    ):
        ours.send(None)
        assert reader.result() == {"tcp": moved(read=BYTES)}


def test_a_node_pulls_from_a_copy_when_the_first_holder_is_frozen(cluster):
    cluster.hosts[1].run(put)
    cluster.hosts[2].run(get)
    with failing(cluster, 1, "frozen"):
        assert cluster.hosts[3].run(get) == {"shm": moved(read=BYTES)}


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


def fill_the_volume():
    sync.put("mine", torch.ones(250 * MIB, dtype=torch.uint8))
    return used()


def test_a_copy_makes_way_for_a_put_and_a_full_node_reads_from_afar(cluster):
    cluster.hosts[1].run(put)
    cluster.hosts[2].run(get)
    assert cluster.hosts[2].run(fill_the_volume) == {"shm": moved(written=250 * MIB)}
    assert cluster.hosts[2].run(get) == {"tcp": moved(read=BYTES)}


def is_lost():
    with pytest.raises(ts.VersionLost):
        sync.get("k")


def test_puts_avoid_a_dead_volume_and_what_it_held_is_lost_once_it_is_back(cluster):
    cluster.hosts[1].run(put)
    cluster.kill_volume(1)
    eventually(lambda: cluster.bare.run(away_volumes) == ["1"])
    cluster.hosts[1].run(fill_the_volume)
    cluster.start_volumes()
    cluster.bare.run(is_lost)
    cluster.hosts[1].run(put)
    cluster.bare.run(get)


def offer(pipe):
    sync.put_state_dict({"w": weights()}, "k", direct_rdma=True)
    pipe.send(None)
    pipe.recv()
    return used()


def load(timeout=120):
    assert_same(sync.get_state_dict("k", timeout=timeout)["w"], weights())
    return used()


def load_fails():
    return fails_in_time(lambda: load(timeout=4))


def test_a_direct_sync_crosses_hosts_and_passes_no_volume(cluster):
    ours, theirs = CONTEXT.Pipe()
    with cluster.bare.child(offer, theirs) as writer:
        ours.recv()
        assert cluster.hosts[2].run(load) == {"tcp": moved(read=BYTES)}
        with suspended(writer.pid):
            assert cluster.hosts[2].run(load_fails) < 25
        with cluster.bare.cut_off():
            assert cluster.hosts[2].run(load_fails) < 25
        os.kill(writer.pid, signal.SIGKILL)
        assert cluster.hosts[2].run(load_fails) < 25
