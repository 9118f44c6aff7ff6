"""Deltas between hosts, which nothing but a slow link asks for."""

import contextlib

import pytest
import torch

import torchstore as ts
from harness.hosts import TOKEN, hosts
from harness.steps import assert_bits, step

pytestmark = pytest.mark.root

NBYTES = 6 << 20
SLOW = "tc qdisc add dev eth0 root tbf rate 300mbit burst 128k latency 50ms"


def trained(steps):
    torch.manual_seed(0)
    weights = {"w": torch.randn(NBYTES // 2).bfloat16()}
    for _ in range(steps):
        step(weights, 0.004)
    return weights


def put(key, steps):
    ts.sync.put_state_dict(trained(steps), key)


def get(key, steps):
    assert_bits(ts.sync.get_state_dict(key), trained(steps))


def subscribe():
    """Returns the bytes that it has read after each version."""
    subscriber, read = ts.sync.subscriber("policy", weights := trained(0)), []
    for steps in range(3):
        put("policy", steps)
        subscriber.update()
        assert_bits(weights, trained(steps))
        read.append(ts.stats()["tcp"]["bytes_read"])
    return read


@contextlib.contextmanager
def store_on(count, monkeypatch, *options):
    """The first host has the controller. The last has no volume."""
    monkeypatch.delenv("TORCHSTORE_DELTAS")
    with hosts(count) as some, contextlib.ExitStack() as stack:
        some[0].shell(SLOW)
        monkeypatch.setenv("TORCHSTORE_ADDRESS", address := f"{some[0].ip}:7700")
        monkeypatch.setenv("TORCHSTORE_TOKEN", TOKEN)
        services = [some[0].service("controller", f"--host={some[0].ip}", *options)]
        for host in some[:-1]:
            place = f"--controller={address}", f"--host={host.ip}", f"--id={host.name}"
            services.append(host.service("volume", *place, "--memory=64Mi"))
        for service in [stack.enter_context(each) for each in services]:
            service.await_ready()
        yield some


def share_received(host, action, *arguments):
    before = host.traffic()[0]
    action(*arguments)
    return (host.traffic()[0] - before) / NBYTES


def test_fan_out_and_a_remote_subscriber_get_deltas_also_after_skipping(monkeypatch):
    with store_on(3, monkeypatch) as (trainer, engine, bare):
        shares = []
        for steps in range(7):
            trainer.run(put, "policy", steps)
            if steps in (0, 1, 6):
                shares.append(share_received(engine, engine.run, get, "policy", steps))
        assert shares[0] > 1
        assert shares[1] < shares[2] < 0.03

        engine.shell(SLOW)
        first, _, third = bare.run(subscribe)
        assert first == NBYTES
        assert third - first < 0.02 * NBYTES


def test_replica_is_made_from_the_last_one(monkeypatch):
    with store_on(3, monkeypatch, "--replication=2") as (trainer, other, _):
        shares = [share_received(other, trainer.run, put, "policy", steps) for steps in range(3)]
        assert shares[0] > 1
        assert max(shares[1:]) < 0.02
        assert share_received(other, other.run, get, "policy", 2) < 0.01
