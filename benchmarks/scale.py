"""How the controller bears the loss of its leader, many writers, keys, syncs and nodes."""

import contextlib
import http.client
import itertools
import json
import os
import re
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from statistics import median

import psutil
import torch

from figures import Figure, print_figures
from services import COMMAND, DIST, Service, group
from torchstore import sync

_SOURCES = Path(__file__).parent / "java/src/main/java/io/torchstore/benchmarks"
_ENDS = {"is killed": signal.SIGKILL, "freezes": signal.SIGSTOP, "is stopped": signal.SIGTERM}
_MIB = 1 << 20


def _jdk(tool: str, *arguments: str, **environment: str) -> str:
    home = subprocess.check_output([DIST / "bin/find-java", "javac"], text=True).strip()
    command = [f"{home}/bin/{tool}", *arguments]
    return subprocess.check_output(command, text=True, env=os.environ | environment)


def _java(
    program: str, options: list[str], *arguments: int, **environment: str
) -> list[list[float]]:
    quiet = "--enable-native-access=ALL-UNNAMED", "--sun-misc-unsafe-memory-access=allow"
    # As the services do. The second compiler would take a core from them.
    options = [*options, "-XX:TieredStopAtLevel=1"]
    source = "-cp", f"{DIST}/lib/*", f"{_SOURCES}/{program}.java"
    printed = _jdk("java", *quiet, *options, *source, *map(str, arguments), **environment)
    return [[float(word) for word in line.split()] for line in printed.splitlines()]


def _page(member: Service, path: str) -> str:
    token = subprocess.check_output([COMMAND, "token", "--address", member.address], text=True)
    with contextlib.closing(http.client.HTTPConnection(member.http)) as connection:
        connection.request("GET", path, headers={"Authorization": f"Bearer {token.strip()}"})
        return connection.getresponse().read().decode()


def _leader(members: list[Service]) -> Service:
    states = [each["state"] for each in json.loads(_page(members[0], "/v1/store"))["controllers"]]
    return members[states.index("LEADER")]


def _term(members: list[Service]) -> float:
    metrics = _page(_leader(members), "/actuator/prometheus")
    return float(re.findall(r"^torchstore_raft_term (.*)", metrics, re.MULTILINE)[0])


def _put_seconds(tensor: torch.Tensor) -> float:
    began = time.perf_counter()
    sync.put("k", tensor, timeout=60)
    return time.perf_counter() - began


def _leader_first(members: list[Service]) -> str:
    leader = _leader(members)
    return ",".join(each.address for each in sorted(members, key=lambda each: each is not leader))


def _longest_put_around(members: list[Service], end: signal.Signals) -> float:
    leader, tensor = _leader(members), torch.rand(_MIB // 4)
    sync.connect(_leader_first(members))
    _put_seconds(tensor)
    leader.process.send_signal(end)
    until, longest = time.monotonic() + 2, 0.0
    try:
        while time.monotonic() < until:
            longest = max(longest, _put_seconds(tensor))
    finally:
        leader.process.send_signal(signal.SIGCONT)
    if end != signal.SIGSTOP:
        leader.close()
        leader.start()
        leader.await_ready()
    return longest


def _of_many_writers(address: str, where: str, writers: int, rounds: int) -> Iterator[Figure]:
    (cold,), _, *steady = _java("ManyWriters", [], writers, 2 + rounds, TORCHSTORE_ADDRESS=address)
    yield Figure(f"{writers:,} writers commit, {where}", median(s for (s,) in steady), "s", 2)
    yield Figure("The same, with every process cold", cold, "s")


def of_a_lone_controller(rounds: int, writers: int = 1024) -> Iterator[Figure]:
    with contextlib.closing(Service("serve", "--port=0")) as store:
        yield from _of_many_writers(store.await_ready().address, "on `serve`", writers, rounds)


def of_a_group(rounds: int, writers: int = 1024) -> Iterator[Figure]:
    with group() as members:
        term = _term(members)
        yield from _of_many_writers(_leader_first(members), "on three controllers", writers, rounds)
        yield Figure("Elections under that load", _term(members) - term, "", 0)
        for how, end in _ENDS.items():
            longest = max(_longest_put_around(members, end) for _ in range(rounds))
            yield Figure(
                f"The longest put when the leader {how}",
                longest,
                "s",
                1.2 if end == signal.SIGKILL else 5,
            )
        sync.shutdown()


def of_many_keys(few: int = 100_000, many: int = 1_000_000) -> Iterator[Figure]:
    options = ["-Xmx1g", "-XX:+UseSerialGC", "-Xmn48m"]
    small, (keys, heap, lookup, page, snapshot, wait) = _java("ManyKeys", options, few, many)
    yield Figure(f"Heap of {keys:,.0f} keys", heap / _MIB, "MiB", 1024)
    yield Figure("A lookup among them", lookup * 1e6, "µs")
    yield Figure(f"The same, against {few:,} keys", lookup / small[2], "x", 2)
    yield Figure("A page of 1,000 of them", page * 1e3, "ms")
    yield Figure(f"The same, against {few:,} keys", page / small[3], "x", 2)
    yield Figure("Making their snapshot, while puts go on", snapshot, "s")
    yield Figure("The longest that one of those takes", wait * 1e3, "ms", 100)


def of_many_nodes(nodes: Iterable[int] = (2, 4, 8)) -> Iterator[Figure]:
    """Simulated. `nodes` are those of one engine."""
    cases = list(itertools.product(nodes, (1, 0)))
    rows = _java("ManyNodes", [], *itertools.chain(*cases))
    for (count, whole), (first, later) in zip(cases, rows, strict=True):
        wants = "whole pieces" if whole else "part of every piece"
        what = f"Simulated: the busiest NIC against its share, engines of {count} nodes, {wants}"
        yield Figure(what, later, "x", 1.2)
        yield Figure("The same in the first sync", first, "x")


def _footprint(store: int) -> dict[tuple[str, str], float]:
    live_bytes = int(_jdk("jcmd", str(store), "GC.class_histogram").split()[-1])
    sizes = {("the store's live heap", "MiB"): live_bytes / _MIB}
    for name, process in (("store", psutil.Process(store)), ("client", psutil.Process())):
        sizes[f"the {name}'s mappings", ""] = len(process.memory_maps(grouped=False))
        sizes[f"the {name}'s descriptors", ""] = process.num_fds()
    return sizes


def of_many_syncs(syncs: int = 10_000) -> Iterator[Figure]:
    with contextlib.closing(Service("serve", "--port=0")) as store:
        sync.connect(store.await_ready().address)
        source, target = ({"w": torch.zeros(_MIB // 4)} for _ in range(2))
        publisher, subscriber = sync.publisher("k", source), sync.subscriber("k", target)
        footprints = []
        for count in (syncs // 10, syncs):
            for _ in range(count):
                source["w"] += 1
                publisher.publish()
                subscriber.update()
            footprints.append(_footprint(store.process.pid))
        sync.shutdown()
    if not torch.equal(source["w"], target["w"]):
        raise RuntimeError("the reader's bytes differ")
    for (what, unit), before in footprints[0].items():
        growth = footprints[1][what, unit] - before
        yield Figure(
            f"Growth of {what} from {before:,.0f}, over {syncs:,} syncs", growth, unit, before / 10
        )


def report(rounds: int) -> None:
    parts = of_a_lone_controller(rounds), of_a_group(rounds), of_many_keys(), of_many_syncs()
    print_figures("scale", itertools.chain(*parts, of_many_nodes()))
