"""A store with a number of volumes loses pods, grows and shrinks."""

import torch
from kube import until
from load import under_load

from torchstore import sync


def test_the_leader_is_deleted(store):
    before, leader = store.pod_ids(), store.status()["leader"]
    with under_load():
        store.namespace.delete("pods", leader)
        until(lambda: store.pod_ids().get(leader) not in (None, before[leader]))
        until(lambda: store.has("Ready") and store.pod_ids().keys() == before.keys())


def test_the_operator_is_deleted_and_the_store_scaled_out(store, system):
    before, token = store.pod_ids(), store.secret("client")
    with under_load():
        system.kubectl("delete", "pods", "--selector=app.kubernetes.io/name=torchstore-operator")
        store.namespace.kubectl("scale", "tstore/weights", "--replicas=3")
        assert store.await_ready().status()["volumesUp"] == "3/3"
    assert before.items() < store.pod_ids().items()
    assert store.secret("client") == token


def test_a_scale_in_that_cannot_fit_says_why_and_goes_on_when_it_can(store):
    for key in "abc":
        sync.put(key, torch.zeros(100 << 20, dtype=torch.uint8))
    store.change({"volumes": {"replicas": 2}})
    store.await_trouble("DrainBlocked", "delete or unpin")

    store.change({"volumes": {"replicas": 3}})
    assert {each["state"] for each in store.await_ready().status()["volumes"]} == {"UP"}

    store.change({"volumes": {"replicas": 2}})
    store.await_trouble("DrainBlocked")
    sync.delete_batch(list("abc"))
    store.poke()
    with under_load():
        assert store.await_ready().status()["volumesUp"] == "2/2"
    assert "weights-volume-2" not in store.pod_ids()
