"""A store with a volume on each node, whose nodes are drained, cut off and lost."""

import os
import signal
from pathlib import Path

import pytest
import torch
from kube import Namespace, RefusedError, in_pod, kubectl, request, run, until
from load import under_load

import torchstore as ts
from torchstore import sync

IN_FLIGHT = ts.Unavailable, ts.PutAborted


def volumes(store):
    """The pods' names, by their nodes."""
    return {each["node"]: each["name"] for each in store.status()["volumes"]}


def holders(store, key, kind):
    (piece,) = store.command("info", key)["shown"]["pieces"]
    nodes = {name: node for node, name in volumes(store).items()}
    return {nodes[each["volume"]] for each in piece["holders"] if each["kind"] == kind}


def is_whole(store):
    return store.command("status", pod=volumes(store)["node-1"])["store"]["piecesShort"] == 0


def test_replicas_lie_on_two_nodes_and_the_third_pulls_a_copy_for_its_readers(per_node):
    store, mount = per_node, per_node.status()["nodeLocal"]
    assert [len(store.on(node)) for node in sorted(volumes(store))] == [2, 2, 2]
    sync.put_state_dict({"w": torch.rand(1 << 20)}, "spread")
    (third,) = volumes(store).keys() - holders(store, "spread", "STORED")

    succeeded, printed = in_pod(
        store.namespace,
        "torchstore/controller",
        ["export", "spread", "/tmp/w.safetensors"],
        {"nodeName": third, "volumes": [mount["volume"]]},
        envFrom=[{"secretRef": {"name": "weights-reader"}}],
        env=[{"name": "TORCHSTORE_TRANSPORT", "value": "shm"}],
        volumeMounts=[mount["volumeMount"]],
    )

    assert succeeded, printed
    assert holders(store, "spread", "COPY") == {third}
    sync.delete("spread")


def test_helm_test_moves_bytes_between_every_two_nodes(per_node):
    run("helm", "test", "torchstore", "--namespace=system")
    printed = per_node.namespace.kubectl("logs", "torchstore-doctor")
    per_node.namespace.delete("pods", "torchstore-doctor")
    assert "18 paths work" in printed
    assert all(f"{name} on {node}" in printed for node, name in volumes(per_node).items())


def test_a_pod_of_another_namespace_is_kept_out_until_it_is_named(per_node):
    store, outside = per_node, Namespace("outside")
    targets = [(store.way_in()[0].split(",")[0], 7700)]
    for name in volumes(store).values():
        targets += [(store.namespace.get("pods", name)["status"]["podIP"], 7702)]
    targets += [(targets[0][0], 7701)]
    outside.kubectl("run", "stranger", "--image=localhost/busybox:test")
    outside.kubectl("wait", "--for=condition=Ready", "--timeout=3m", "pod/stranger")

    def open_ports():
        tries = (f"(nc -w 3 {host} {port} -e true && echo {port}) &" for host, port in targets)
        printed = outside.kubectl("exec", "stranger", "--", "sh", "-c", " ".join([*tries, "wait"]))
        return sorted(map(int, printed.split()))

    assert until(open_ports) == [7701]
    named = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "outside"}}}
    store.change({"networkPolicy": {"clients": [named]}})
    until(lambda: open_ports() == [7700, 7701, 7702, 7702, 7702])
    outside.kubectl("delete", "pod/stranger", "--grace-period=1")


def test_a_node_is_drained_while_another_must_wait(per_node):
    store, before = per_node, volumes(per_node)
    (controller,) = store.on("node-2") - {before["node-2"]}

    def evict(pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        request("POST", store.namespace.path("pods", f"{pod}/eviction"), eviction)

    with under_load():
        kubectl("cordon", "node-2")
        evict(before["node-2"])
        with pytest.raises(RefusedError, match="disruption budget"):
            evict(before["node-3"])
        kubectl("drain", "node-2", "--delete-emptydir-data", "--timeout=4m")
        until(lambda: store.has("Ready") and store.status()["volumesUp"] == "2/2")
        assert not store.on("node-2")
        assert is_whole(store)
        kubectl("uncordon", "node-2")
        store.namespace.kubectl("delete", "pod", controller)
        until(lambda: store.has("Ready") and store.on("node-2") == {controller, before["node-2"]})


def test_a_node_is_cut_off_and_comes_back(per_node):
    store, before = per_node, per_node.pod_ids()
    assert len(store.on("node-3")) >= 2
    with under_load(*IN_FLIGHT) as await_puts:
        run("ip", "link", "set", "node-3", "down")
        try:
            store.await_trouble("VolumeAway", volumes(store)["node-3"])
            await_puts()
        finally:
            run("ip", "link", "set", "node-3", "up")
        until(lambda: store.has("Ready") and is_whole(store))
    assert store.pod_ids() == before


def test_a_lost_node_is_named_and_its_pods_are_replaced_once_it_is_out_of_service(per_node):
    store, lost = per_node, per_node.on("node-3")
    with under_load(*IN_FLIGHT):
        os.kill(int(Path(os.environ["CLUSTER"], "node-3/pid").read_text()), signal.SIGKILL)
        # As Kubernetes does after five minutes.
        store.namespace.kubectl("delete", "pods", *lost, "--grace-period=1", "--wait=false")
        store.await_trouble("NodeLost", "node-3")
        _, remedy = store.has("Degraded")["message"].split("surely off: ", 1)
        run(*remedy.split()[:5])
        until(lambda: store.has("Ready") and is_whole(store))
    assert (store.status()["controllersUp"], store.status()["volumesUp"]) == ("3/3", "2/2")
    assert not store.on("node-3")
