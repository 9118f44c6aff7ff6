"""The chart's first store, which has `spec: {}` and runs under restricted Pod Security."""

import json
import os
from pathlib import Path

import pytest
import torch
from kube import CHILDREN, EVERYTHING, Store, install_chart, until

import torchstore as ts
from torchstore import sync

WEIGHTS = torch.rand(1 << 20)


@pytest.fixture(scope="module")
def running(system):
    store = Store(system, "weights").await_ready()
    sync.connect(*store.way_in())
    sync.put("k", WEIGHTS)
    yield store
    sync.shutdown()
    assert store.delete() == set()


@pytest.fixture
def store(running):
    return running.await_ready()


def writes():
    lines = Path(os.environ["CLUSTER"], "audit").read_text().splitlines()
    entries = [json.loads(line) for line in lines if "system:torchstore-operator" in line]
    return [f"{each['verb']} {each['requestURI'].split('?')[0]}" for each in entries]


def test_status_and_columns_say_what_it_has(store):
    store.poke()
    until(lambda: store.status().get("keys") == 1)
    (volume,) = store.status()["volumes"]
    assert volume == {
        "name": "weights-volume-0",
        "node": "node-1",
        "state": "UP",
        "transports": ["tcp", "grpc"],
        "capacityBytes": 2 << 30,
        "usedBytes": WEIGHTS.nbytes,
        "gpus": [],
    }
    head, row = (line.split() for line in store.namespace.kubectl("get", "tstore").splitlines())
    assert head == ["NAME", "READY", "REASON", "CONTROLLERS", "VOLUMES", "KEYS", "USED", "AGE"]
    assert row[:-1] == ["weights", "True", "Ready", "3/3", "1/1", "1", "1%"]
    assert [key["key"] for key in store.command("ls")["keys"]] == ["k"]
    assert store.secret("client")["TORCHSTORE_ADDRESS"] == store.status()["address"]
    assert store.has("Degraded", "False")
    assert "Warning" not in [event["type"] for event in store.events()]


def test_a_pod_soon_looks_a_name_up_again(store):
    show = "java -XshowSettings:security:properties -version 2>&1"
    settings = store.namespace.kubectl("exec", "weights-volume-0", "--", "bash", "-c", show).split()
    assert {"networkaddress.cache.ttl=2", "networkaddress.cache.negative.ttl=1"} <= set(settings)


def test_an_upgrade_of_the_chart_adopts_it(store):
    before = store.pod_ids()
    install_chart(*EVERYTHING, "store.spec.networkPolicy.clients[0].ipBlock.cidr=10.9.0.0/16")
    assert store.await_ready().pod_ids() == before
    assert "10.9.0.0/16" in json.dumps(store.children("networkpolicies"))


def test_a_second_pass_writes_nothing(store):
    mend = "patch /api/v1/namespaces/system/services/weights"

    def await_a_mend():
        """Passes over one store never overlap, so it shows that the earlier ones have ended."""
        before, unlabelled = writes().count(mend), {"app.kubernetes.io/name": None}
        store.namespace.patch("services", "weights", {"metadata": {"labels": unlabelled}})
        until(lambda: writes().count(mend) > before)

    await_a_mend()
    earlier = len(writes())
    for _ in range(3):
        store.poke()
    await_a_mend()
    assert {*writes()[earlier:]} == {mend}


def essence(child):
    volatile = ("clusterIP", "clusterIPs")
    spec = {key: value for key, value in child.get("spec", {}).items() if key not in volatile}
    return child["metadata"].get("labels"), spec, child.get("data")


@pytest.mark.parametrize(
    ("kind", "name", "edit"),
    [
        ("secrets", "weights-tokens", None),
        ("secrets", "weights-client", None),
        ("services", "weights", None),
        ("networkpolicies", "weights", None),
        ("poddisruptionbudgets", "weights-volumes", None),
        ("secrets", "weights-reader", {"data": {"TORCHSTORE_ADDRESS": "AAAA"}}),
        ("services", "weights-volumes", {"spec": {"selector": {"other": "pods"}}}),
        ("services", "weights-volumes", {"metadata": {"labels": None}}),
        ("networkpolicies", "weights", {"spec": {"ingress": [{}]}}),
        ("poddisruptionbudgets", "weights-controllers", {"spec": {"minAvailable": 0}}),
        ("pods", "weights-volume-0", {"metadata": {"labels": {"torchstore.io/pod": "other"}}}),
        ("pods", "weights-volume-0", {"metadata": {"labels": None}}),
    ],
)
def test_a_deleted_or_edited_child_is_restored(store, kind, name, edit):
    namespace = store.namespace
    before = essence(namespace.get(kind, name))
    if edit:
        assert essence(namespace.patch(kind, name, edit)) != before
    else:
        assert namespace.delete(kind, name)
    until(lambda: (now := namespace.get(kind, name)) and essence(now) == before)


def test_a_bad_upgrade_takes_nothing_down_and_the_spec_alone_mends_it(store):
    before = store.pod_ids()
    store.change({"volumes": {"image": "localhost/no-such-image:1"}})
    store.await_trouble("BadImage", "no-such-image")
    until(lambda: store.has("Available"))
    assert torch.equal(sync.get("k"), WEIGHTS)

    privileged = {"spec": {"hostPID": True}}
    store.change({"volumes": {"image": None}, "controller": {"podTemplate": privileged}})
    store.await_trouble("PodRejected", "restricted")

    store.change({"controller": {"podTemplate": None}})
    assert store.await_ready().pod_ids() == before


def test_its_only_volume_is_upgraded_by_way_of_a_spare(store):
    store.change({"volumes": {"memory": "1Gi"}})
    (volume,) = store.await_ready().status()["volumes"]
    assert volume["capacityBytes"] == 1 << 30
    assert torch.equal(sync.get("k"), WEIGHTS)


def test_a_store_of_the_same_name_starts_clean_after_a_bad_start(store):
    def uids():
        return {c["metadata"]["uid"] for kind in CHILDREN for c in store.children(kind).values()}

    before, way_in, old = store.status(), store.way_in(), uids()
    sync.shutdown()
    store.namespace.delete("torchstores", "weights")
    wrong = {"controller": {"replicas": 1, "extraArgs": ["--no-such-option"]}}
    store.namespace.store("weights", wrong)
    store.await_trouble("Crashing", "--no-such-option")

    store.change({"controller": {"extraArgs": None}})

    after = store.await_ready().status()
    assert (after["keys"], after["storeId"] == before["storeId"]) == (0, False)
    until(lambda: old.isdisjoint(uids()))
    with pytest.raises(ts.AccessDenied):
        sync.connect(store.way_in()[0], way_in[1])


def test_a_lone_catalog_is_not_given_up_unasked(store):
    sync.connect(*store.way_in())
    sync.put("k", 1)
    store.change({"keepVersions": 3})
    store.await_trouble("WouldLoseData", "Delete that pod")
    assert sync.get("k") == 1

    sync.shutdown()
    store.namespace.delete("pods", "weights-controller-0")
    until(lambda: "StartedEmpty" in [event["reason"] for event in store.events()])
    assert store.await_ready().status()["keys"] == 0


# Last, since the kubelet may restart the pod for the edit at any time after it was undone.
def test_an_edited_image_is_put_back(store):
    def image():
        return store.children("pods")["weights-volume-0"]["spec"]["containers"][0]["image"]

    before = image()
    store.namespace.kubectl("set", "image", "pod/weights-volume-0", "torchstore=localhost/other")
    until(lambda: image() == before)
