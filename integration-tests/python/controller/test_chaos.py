"""Writers and readers on four hosts, while one fault follows another.

CHAOS_FAULTS=200 makes it longer, and CHAOS_SEED another order. Run it with -s for the counts.
"""

import collections
import contextlib
import itertools
import os
import random
import signal
import time
from types import SimpleNamespace

import pytest

from harness import history
from harness.checks import eventually
from harness.group import Group, await_whole
from harness.history import Event
from harness.hosts import TOKEN, hosts
from harness.processes import CONTEXT
from harness.rest import get
from harness.server import suspended
from torchstore import sync

RULES = "--replication=2", "--repair-after=2s", "--open-timeout=10s"


def fetch(http, path):
    return get(SimpleNamespace(http=http), path, token=TOKEN)


class Chaos:
    """Hosts 0 to 2 each have a controller and a volume. Host 3 has only clients."""

    def __init__(self, folder, machines, group, stack):
        self.folder, self.hosts, self.group = folder, machines, group
        self.random = random.Random(int(os.environ.get("CHAOS_SEED", "1")))
        self.clients, self._jobs, self._files = {}, itertools.count(1), itertools.count()
        self._paths = {}
        stack.callback(self.stop_clients)
        self.start_job()
        for place in (1, 3):
            self.start(f"reader{place}", place, history.read_steps)
        self.start("keys", 3, history.churn_keys)

    def start(self, name, place, function, *arguments):
        if name in self.clients:
            self.clients.pop(name).__exit__()
        path = self._paths[name] = self.folder / f"{next(self._files)}.jsonl"
        self.clients[name] = self.hosts[place].child(function, path, *arguments)

    def start_job(self):
        for name in ("rank0", "rank1"):
            if name in self.clients:
                self.clients[name].kill()
        job, self._barrier = next(self._jobs), CONTEXT.Barrier(history.RANKS)
        for rank, place in enumerate((0, 3)):
            self.start(f"rank{rank}", place, history.write_steps, job, rank, self._barrier)

    def stop_clients(self):
        while self.clients:
            self.clients.popitem()[1].__exit__()

    def status(self):
        return self.hosts[0].run(fetch, self.group.controllers[0].service.http, "/v1/store")

    def heal(self):
        """The store promises to outlive one fault at a time. Returns once a new step is stored."""
        self.group.start()
        self.leader = await_whole(self.status, volumes=3)
        since = time.monotonic()

        def has_progressed():
            dead = [name for name, each in self.clients.items() if not each.process.is_alive()]
            assert not dead, self.clients[dead[0]].result()
            return any(when > since for when, _ in history.acknowledged(self.recent_puts()))

        eventually(has_progressed, seconds=150)

    def recent_puts(self):
        return history.load(self._paths[name] for name in ("rank0", "rank1"))

    def _linger(self):
        """Sometimes too briefly to be noticed, and sometimes past every time-out but a lease's."""
        time.sleep(self.random.choice([0.3, 0.3, 1, 1, 4, 4, 4, 17]))

    def _controller(self):
        return self.group.controllers[self.random.choice([self.leader] * 3 + [0, 1, 2])]

    def _volume(self):
        return self.random.choice(self.group.volumes)

    def _freeze(self, pid):
        with suspended(pid):
            self._linger()

    def _cut(self, place):
        with self.hosts[place].cut_off():
            self._linger()

    def faults(self):
        return {
            "kill a controller": lambda: self._controller().stop(),
            "stop a controller": lambda: self._controller().stop(signal.SIGTERM),
            "wipe a controller": lambda: self._controller().wipe(),
            "freeze a controller": lambda: self._freeze(self._controller().service.process.pid),
            "kill a volume": lambda: self._volume().stop(),
            "wipe a volume": lambda: self._volume().wipe(),
            "freeze a volume": lambda: self._freeze(self._volume().service.process.pid),
            "cut off a node": lambda: self._cut(self.random.choice([self.leader, 0, 1, 2])),
            "cut off the clients' host": lambda: self._cut(3),
            "kill the writers": self.start_job,
            "kill a reader": lambda: self.start("reader1", 1, history.read_steps),
            "freeze a client": lambda: self._freeze(
                self.random.choice([*self.clients.values()]).pid
            ),
        }


def read_last_and_delete_all(path):
    with open(path, "a") as file:
        assert history.read_policy(file)
    keys = sync.keys()
    sync.delete_batch([*keys, "policy"])
    return keys


def bytes_in_use(chaos):
    pages = [
        host.run(fetch, volume.service.http, "/actuator/prometheus").decode().splitlines()
        for host, volume in zip(chaos.hosts, chaos.group.volumes, strict=False)
    ]
    used = ("torchstore_arena_used_bytes", "torchstore_disk_used_bytes")
    lines = [line for page in pages for line in page if line.startswith(used)]
    assert len(lines) >= len(pages)
    return sum(float(line.split()[-1]) for line in lines) + chaos.status()["usedBytes"]


@pytest.mark.root
@pytest.mark.timeout(0 if "CHAOS_FAULTS" in os.environ else 600)
def test_the_promises_hold_through_faults(tmp_path, monkeypatch):
    with contextlib.ExitStack() as stack:
        machines = stack.enter_context(hosts(4))
        group = Group(
            tmp_path,
            [f"{host.ip}:7700" for host in machines[:3]],
            lambda place, *arguments: machines[place].service(*arguments),
            volumes=3,
            rules=RULES,
            volume_options=["--memory=64Mi"],
        )
        stack.callback(group.print_logs)
        stack.enter_context(group)
        monkeypatch.setenv("TORCHSTORE_ADDRESS", group.address)
        monkeypatch.setenv("TORCHSTORE_TOKEN", TOKEN)
        chaos = Chaos(tmp_path, machines, group, stack)
        faults, done = chaos.faults(), collections.Counter()
        rounds = (chaos.random.sample(list(faults), len(faults)) for _ in itertools.count())
        count = int(os.environ.get("CHAOS_FAULTS", len(faults)))
        chaos.heal()
        for name in itertools.islice(itertools.chain.from_iterable(rounds), count):
            print(f"{time.monotonic():.1f} {name}", flush=True)
            faults[name]()
            chaos.heal()
            done[name] += 1

        chaos.stop_clients()
        left = machines[3].run(read_last_and_delete_all, tmp_path / "last.jsonl")
        events = history.load(tmp_path.glob("*.jsonl"))
        print(dict(done), f"{len(history.acknowledged(events))} steps acknowledged")
        print(collections.Counter((each.kind, each.error.split(":")[0]) for each in events))
        assert not list(history.violations(events))
        assert not {f"key.{e.subject}" for e in events if e.kind == "delete" and not e.error} & {
            *left
        }
        eventually(lambda: bytes_in_use(chaos) == 0, seconds=90)


def steps(*numbers):
    return [Event("put", n, n, n + 0.5, n, "") for n in numbers for _ in range(history.RANKS)]


@pytest.mark.parametrize(
    ("events", "verdict"),
    [
        ([*steps(1, 2), Event("read", None, 3, 4, [1, 2], "")], "mixed"),
        ([*steps(1, 2), Event("read", None, 3, 4, [1], "")], "backwards"),
        ([Event("read", None, 1, 2, [7], ""), Event("read", None, 3, 4, [6], "")], "backwards"),
        ([*steps(1), Event("read", None, 3, 4, None, "KeyNotFound")], "lost"),
        ([Event("add", 5, 1, 2, 9, ""), Event("get", 5, 3, 4, None, "KeyNotFound")], "lost"),
        ([Event("delete", 5, 1, 2, None, ""), Event("get", 5, 3, 4, [5], "")], "back"),
    ],
)
def test_the_checker_finds_each_broken_promise(events, verdict):
    assert [found.split(":")[0] for found in history.violations(events)] == [verdict]
