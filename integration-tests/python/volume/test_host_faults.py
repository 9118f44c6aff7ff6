"""Hosts that die, freeze, are cut off or are slow."""

import contextlib
import json
import os
import re
import signal
import time

import pytest
import torch

import torchstore as ts
from harness import commands
from harness.checks import MIB, assert_same, eventually
from harness.nodes import (
    BYTES,
    away_volumes,
    fill_the_volume,
    get,
    moved,
    put,
    running,
    used,
    weights,
)
from harness.processes import CONTEXT
from harness.server import COMMAND, suspended
from harness.ucx import needs_ucx
from torchstore import sync
from torchstore._net.session import HolderSession
from torchstore._transports.ucx.client import Ucx

pytestmark = pytest.mark.root

UCX_PORTS = "20000-20100"


@pytest.fixture(scope="module")
def running_cluster():
    with running(3) as cluster:
        for host in cluster.hosts:
            host.environment["UCX_TCP_PORT_RANGE"] = UCX_PORTS
        yield cluster


@contextlib.contextmanager
def failing(cluster, n, fault):
    if fault == "dead":
        cluster.kill_volume(n)
        yield
        return
    with cluster.volumes[n].suspended() if fault == "frozen" else cluster.hosts[n].cut_off():
        yield
    # The controller may still list a volume whose connection to it has timed out.
    eventually(lambda: pulls_again(cluster, n))


def pulls_again(cluster, n):
    cluster.hosts[n % 3 + 1].run(put_probe)
    return "shm" in cluster.hosts[n].run(get_probe)


def put_probe():
    sync.put("probe", torch.ones(MIB))


def get_probe():
    sync.get("probe")
    return used()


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


def put_and_get_as_with_rdma():
    Ucx.why_not_chosen = lambda *_: ""
    put()
    return {name: (it["bytes_written"], it["fallbacks"] > 0) for name, it in get().items()}


@needs_ucx
@pytest.mark.parametrize("blocked", ["client", "volumes"])
def test_a_client_turns_to_tcp_where_ucx_connects_one_way_at_most(cluster, blocked):
    def rules(change):
        for host in [cluster.bare] if blocked == "client" else cluster.hosts[1:-1]:
            host.shell(f"ip rule {change} dport {UCX_PORTS} prohibit")

    rules("add")
    try:
        assert cluster.bare.run(put_and_get_as_with_rdma) == {"tcp": (BYTES, True)}
        java = commands.run("doctor", prefix=cluster.bare.prefix, **cluster.bare.environment)
        assert "UCX does not connect with the holder, which answers otherwise" in java.stdout
    finally:
        rules("del")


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


def test_a_doctor_that_is_interrupted_leaves_no_sample(cluster):
    command = COMMAND, "doctor", "--cluster", "--size=1Mi"
    with failing(cluster, 2, "frozen"), cluster.bare.program(*command) as doctor:
        eventually(lambda: cluster.bare.run(sync.keys))
        doctor.terminate()
        assert (doctor.communicate()[0], doctor.returncode) == ("", 128 + signal.SIGTERM)
        assert not cluster.bare.run(sync.keys)
