"""A controller and two volumes under a known load, as a real Prometheus sees them."""

import collections
import contextlib
import json
import math
import os
import re
from types import SimpleNamespace

import pytest
import torch

import torchstore as ts
from harness.checks import MIB, eventually
from harness.java import java
from harness.monitoring import DASHBOARDS, MANUAL, Prometheus, Scrape, needs_prometheus
from harness.processes import Child
from harness.server import Service
from harness.ucx import needs_ucx

pytestmark = needs_prometheus

TOKENS = {role: f"the-{role}-token" for role in ("read", "write", "admin")}
TRANSPORTS = ["shm", "tcp", "grpc", *([] if needs_ucx.args[0] else ["ucx"])]
PANELS = [
    (f"{file.stem}: {panel['title']}", target["expr"])
    for file in DASHBOARDS.glob("*.json")
    for panel in json.loads(file.read_text())["panels"]
    for target in panel["targets"]
]


class ToFar(ts.TorchStoreStrategy):
    @classmethod
    def get_client_id(cls):
        return "far"


def mebibytes(count):
    return torch.ones(count, MIB, dtype=torch.uint8)


def die_with_a_lease():
    with ts.sync.view("k"):
        os._exit(0)


def subscribe_for_ever():
    subscriber = ts.sync.subscriber("small", {"w": torch.empty(1024)})
    while True:
        subscriber.update()


def drive(patch):
    """Returns the bytes that it moved, by service, transport and direction."""
    moved = collections.Counter()

    for transport in TRANSPORTS:
        with patch.context() as forcing:
            forcing.setenv("TORCHSTORE_TRANSPORT", transport)
            ts.sync.put("k", mebibytes(2))
            ts.sync.get("k")
            ts.sync.get("k", ts.LocalShard(mebibytes(1), (1, 0), (2, MIB)))
        moved["near", transport, "in"] += 2 * MIB
        moved["near", transport, "out"] += 3 * MIB
    ts.sync.put_state_dict({"w": torch.ones(1024)}, "small", step=1)
    ts.sync.get_state_dict("small")
    moved["near", "grpc", "in"] += 4096
    moved["near", "grpc", "out"] += 4096

    # An item that is taken and comes again.
    queue = ts.sync.queue("rollouts")
    queue.put("a rollout")
    with contextlib.suppress(KeyError), queue.take():
        raise KeyError
    moved["near", "grpc", "in"] += queue.info().nbytes
    moved["near", "grpc", "out"] += queue.info().nbytes

    # A direct sync.
    ts.sync.put_state_dict({"w": mebibytes(1)}, "offered", direct_rdma=True)
    ts.sync.get_state_dict("offered", {"w": mebibytes(1)})
    moved["controller", "tcp", "direct"] += MIB

    # A fallback, since the far volume is on this host and its socket is out of reach.
    ts.sync.initialize(strategy=ToFar())
    ts.sync.put("far", mebibytes(8))
    ts.sync.initialize()
    moved["far", "tcp", "in"] += 8 * MIB

    # An error.
    with patch.context() as forcing:
        forcing.setenv("TORCHSTORE_TRANSPORT", "cuda-ipc")
        with pytest.raises(ts.TransportUnavailable):
            ts.sync.get("k")

    # All of that from Java, whose fallback reads too little to be worth a pull.
    java("Metered", "cpu", ",".join(TRANSPORTS), "offered", "far")
    for transport in TRANSPORTS:
        moved["near", transport, "in"] += 2 * MIB
        moved["near", transport, "out"] += 2 * MIB
    moved["controller", "tcp", "direct"] += MIB
    moved["far", "tcp", "out"] += MIB
    ts.sync.retract("offered")

    # A fan-out pull, which serves two reads by a client that may do nothing else.
    with patch.context() as reading:
        reading.setenv("TORCHSTORE_TOKEN", TOKENS["read"])
        ts.reset_client()
        ts.sync.get("far")
        ts.sync.get("far")
        with pytest.raises(ts.AccessDenied):
            ts.sync.delete("far")
        ts.reset_client()
    moved["far", "tcp", "out"] += 8 * MIB
    moved["near", "tcp", "in"] += 8 * MIB
    moved["near", "shm", "out"] += 16 * MIB

    # The near volume has 32 MiB. These evict the copy and older versions.
    ts.sync.delete("from-java")
    for _ in range(3):
        ts.sync.put("large", mebibytes(14))
    moved["near", "shm", "in"] += 42 * MIB
    with pytest.raises(ts.StoreFull):
        ts.sync.put("too-large", mebibytes(65))
    ts.sync.put("brief", torch.ones(1024), ttl=0.001)
    moved["near", "grpc", "in"] += 4096
    eventually(lambda: not ts.sync.exists("brief"))

    with Child(die_with_a_lease) as child:
        child.process.join()
    return moved


@pytest.fixture(scope="module")
def watched(tmp_path_factory):
    with contextlib.ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name in [name for name in os.environ if name.startswith("TORCHSTORE_")]:
            patch.delenv(name)
        tokens = tmp_path_factory.mktemp("tokens")
        for role, token in TOKENS.items():
            (tokens / role).write_text(token)
        common = f"--tokens={tokens}", "--log-format=json"
        services = {"controller": stack.enter_context(Service("controller", "--port=0", *common))}
        address = services["controller"].await_ready().address
        for name in ("near", "far"):
            options = f"--controller={address}", f"--id={name}", f"--node={name}", "--memory=32Mi"
            services[name] = stack.enter_context(Service("volume", *options, *common))
        for name in ("near", "far"):
            services[name].await_ready()
        next(services["far"].folder.glob("torchstore-*/volume-0")).unlink()
        labelled, bare = (
            stack.enter_context(
                Prometheus.of_services(
                    tmp_path_factory.mktemp("prometheus"), services.values(), TOKENS["read"], labels
                )
            )
            for labels in (True, False)
        )
        labelled.await_first_scrapes(len(services))
        bare.await_first_scrapes(len(services))

        patch.setenv("TORCHSTORE_ADDRESS", address)
        patch.setenv("TORCHSTORE_TOKEN", TOKENS["write"])
        try:
            moved = drive(patch)
        finally:
            ts.sync.shutdown()
        stack.enter_context(Child(subscribe_for_ever))
        moved["near", "grpc", "out"] += 4096
        ts.sync.wait_for_readers("small", timeout=120)
        ts.sync.shutdown()
        patch.undo()

        yield SimpleNamespace(
            services=services,
            labelled=labelled,
            bare=bare,
            moved=moved,
            now=lambda name: Scrape(services[name], TOKENS["read"]),
        )


def test_byte_counts_equal_what_was_moved(watched):
    names = {service.http: name for name, service in watched.services.items()}

    def counted():
        return {
            (names[labels["instance"]], labels["transport"], labels["direction"]): value
            for labels, value in watched.labelled.query("torchstore_transfer_bytes_total > 0")
        }

    with contextlib.suppress(AssertionError):
        eventually(lambda: counted() == watched.moved)
    assert counted() == watched.moved


def _filled(query, namespace, store):
    query = query.replace("$__rate_interval", "10m")
    return query.replace("$namespace", namespace).replace("$store", store)


@pytest.mark.parametrize("has_labels", [True, False])
def test_every_panel_shows_data_of_the_chosen_store_only(watched, has_labels):
    prometheus = watched.labelled if has_labels else watched.bare
    chosen = ("default", "weights") if has_labels else (".*", ".*")

    def empty():
        return [
            title
            for title, query in PANELS
            if not any(
                math.isfinite(value) for _, value in prometheus.query(_filled(query, *chosen))
            )
        ]

    with contextlib.suppress(AssertionError):
        eventually(lambda: not empty())
    assert not empty()
    for title, query in PANELS:
        assert not prometheus.query(_filled(query, "other", chosen[1])), title
        assert not prometheus.query(_filled(query, chosen[0], "other")), title


def test_variables_offer_the_stores_labels(watched):
    for file in DASHBOARDS.glob("*.json"):
        _, *variables = json.loads(file.read_text())["templating"]["list"]
        for variable, expected in zip(variables, ("default", "weights"), strict=True):
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            match = {"match[]": _filled(series, variable["allValue"], "")}
            assert watched.labelled.ask(f"label/{label}/values", match) == [expected]


def test_alerts_read_series_that_exist(watched):
    (group,) = watched.labelled.ask("rules", {})["groups"]
    selectors = re.findall(
        r"torchstore_\w+(?:\{.*?\})?", " ".join(r["query"] for r in group["rules"])
    )
    assert selectors
    assert [each for each in selectors if not watched.labelled.query(each)] == []


def test_copies_errors_and_fallbacks_are_counted_once_where_they_belong(watched):
    def seen(name):
        return {
            (service, labels["transport"], labels["direction"]): value
            for service in watched.services
            for each, labels, value in watched.now(service).samples
            if each == f"torchstore_transfer_{name}" and value
        }

    assert seen("errors_total") == {("near", "cuda-ipc", "out"): 2}
    fallbacks = {("controller", "tcp", "in"): 1, ("controller", "tcp", "out"): 1}
    assert seen("fallbacks_total") == fallbacks
    copies = collections.Counter({**fallbacks, ("controller", "tcp", "direct"): 2})
    for transport in TRANSPORTS:
        copies.update({("near", transport, "in"): 2, ("near", transport, "out"): 3})
    copies.update({("near", "tcp", "in"): 1, ("near", "shm", "out"): 2, ("near", "shm", "in"): 3})
    assert seen("duration_seconds_count") == copies
    assert seen("duration_seconds_sum").keys() == copies.keys()


def test_catalog_and_volumes_show_what_they_hold_and_have_let_go(watched):
    controller, near, far = map(watched.now, watched.services)

    assert controller.sum("keys") == 5
    assert controller.sum("versions", state="committed") == 6  # Two are of "large".
    assert controller.sum("versions", state="open") == 0
    assert controller.sum("volumes", state="present") == controller.sum("volumes") == 2
    assert controller.sum("commits_total") == 6 + controller.sum("version_evictions_total")
    for cause, count in {"ttl": 1, "deleted": 2, "retracted": 1}.items():
        assert controller.sum("version_evictions_total", cause=cause) == count
    assert controller.sum("refusals_total", code="store_full") == 1
    assert controller.sum("refusals_total", code="token_too_weak") == 1
    assert controller.sum("queues") == controller.sum("queue_depth", state="ready") == 1
    assert controller.sum("queue_depth", state="taken") == 0
    assert controller.sum("queue_items_returned_total") == 1
    assert controller.sum("queue_items_lost_total") == 0
    assert controller.sum("queue_age_seconds") > 0
    assert controller.sum("raft_leader") == 1
    assert controller.sum("raft_applied_index") == controller.sum("raft_commit_index") > 0
    # Python and Java each load a version for each transport, "offered" and "far"; two "small".
    assert controller.sum("commit_to_load_seconds_count") == 2 * (len(TRANSPORTS) + 3)

    assert near.sum("copy_evictions_total", cause="put") == near.sum("copy_evictions_total") == 1
    assert near.sum("leases_abandoned_total") == 1
    assert near.sum("leases") == far.sum("leases") == 0
    assert far.sum("arena_used_bytes", volume="far", tier="host") == 8 * MIB
    assert far.sum("arena_capacity_bytes") == far.sum("arena_mapped_bytes") == 32 * MIB


def test_manual_lists_every_metric_with_its_type_labels_and_services(watched):
    found = {}
    for service, kind in (("controller", "controller"), ("near", "volume")):
        scrape = watched.now(service)
        for name, type_ in scrape.types.items():
            if not name.endswith("_max"):
                sample = f"{name}_count" if type_ == "histogram" else name
                labels = next(labels for each, labels, _ in scrape.samples if each == sample)
                found[name] = (type_, set(labels), "both" if name in found else kind)

    rows = re.findall(
        r"^\| `(torchstore_\w+)` \| (\w+) \|(.*?)\| (\w+) \|", MANUAL.read_text(), re.M
    )

    listed = {
        name: (type_, set(re.findall(r"\w+", labels)), on) for name, type_, labels, on in rows
    }
    assert listed == found


def test_json_log_has_an_object_on_each_line(watched):
    entries = [json.loads(line) for line in watched.services["near"].log.read_text().splitlines()]
    assert any(entry["message"].startswith("No GPU") for entry in entries)
    assert {entry["service"]["name"] for entry in entries} == {"torchstore"}


def test_json_log_also_says_why_a_service_cannot_start():
    with Service("controller", "--host=0.0.0.0", "--log-format", "JSON") as refused:
        assert refused.process.wait() == 1
        assert not refused.process.stdout.read()
        entry = json.loads(refused.log.read_text())
    assert entry["log"]["level"] == "ERROR"
    assert "--allow-anonymous" in entry["message"]
