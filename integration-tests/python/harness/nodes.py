"""A controller, volumes and clients on separate hosts, and a value for them to move."""

import contextlib

import torch

import torchstore as ts
from harness.checks import MIB, assert_same, eventually
from harness.hosts import TOKEN, hosts
from torchstore import sync
from torchstore._call import Call
from torchstore._net import directory

SHAPE = (4096, 4096)
BYTES = 64 * MIB


class Cluster:
    """Host 0 has the controller, the last host nothing, and those between a volume each."""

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
        absent = [n for n in range(1, len(self.hosts) - 1) if n not in self.volumes]
        for n in absent:
            options = f"--controller={self.controller.address}", f"--id={n}", "--memory=256Mi"
            self.volumes[n] = self.hosts[n].service("volume", *options, **environment)
        for n in absent:
            self.volumes[n].await_ready()
        eventually(lambda: not self.bare.run(away_volumes))

    def kill_volume(self, n):
        with self.volumes.pop(n):
            pass


@contextlib.contextmanager
def running(nodes):
    with hosts(nodes + 2) as all_hosts:
        cluster = Cluster(all_hosts)
        with cluster.controller:
            yield cluster
            for n in list(cluster.volumes):
                cluster.kill_volume(n)


def away_volumes():
    volumes = directory.connection("torchstore").describe(Call(None)).volumes
    return [volume.ref.id for volume in volumes if volume.away]


def clear():
    sync.delete_batch(sync.keys())


def weights():
    return torch.arange(SHAPE[0] * SHAPE[1], dtype=torch.int32).view(SHAPE)


def used():
    return {name: counts for name, counts in ts.stats().items() if any(counts.values())}


def moved(read=0, written=0):
    return {"bytes_read": read, "bytes_written": written, "fallbacks": 0}


def put():
    sync.put("k", weights())
    return used()


def get():
    assert_same(sync.get("k", timeout=120), weights())
    return used()


def fill_the_volume():
    sync.put("mine", torch.ones(250 * MIB, dtype=torch.uint8))
    return used()
