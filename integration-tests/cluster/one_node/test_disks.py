"""A store with claims and TLS, and a second one beside it on the node."""

import json

import pytest
from kube import BRIEF, in_pod, request, tls_secret, until

from harness.certificates import Authority
from workloads import watching

VOLUMES = {"memory": "64Mi", "nodeLocal": True, "persistence": {"size": "1Gi"}, **BRIEF}
SPEC = {"controller": {"replicas": 1, **BRIEF}, "volumes": VOLUMES, "tls": {"secretName": "tls"}}
TENSOR = {"w": {"dtype": "U8", "shape": [100_000], "data_offsets": [0, 100_000]}}


@pytest.fixture
def disks(tmp_path):
    """Nothing in the test bed provisions them."""
    on_the_node = {"matchExpressions": [{"key": "kubernetes.io/os", "operator": "Exists"}]}
    for number in range(10):
        (folder := tmp_path / f"disk-{number}").mkdir()
        spec = {
            "capacity": {"storage": "4Gi"},
            "accessModes": ["ReadWriteOnce"],
            "local": {"path": str(folder)},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_the_node]}},
        }
        request(
            "POST", "api/v1/persistentvolumes", {"metadata": {"name": folder.name}, "spec": spec}
        )


def run_client(store, folder, *arguments):
    """The command in a pod that has only the client's Secret. Returns what it printed."""
    succeeded, printed = in_pod(
        store.namespace,
        "torchstore/controller",
        arguments,
        {"volumes": [{"name": "files", "hostPath": {"path": str(folder)}}]},
        envFrom=[{"secretRef": {"name": f"{store.name}-client"}}],
        volumeMounts=[{"name": "files", "mountPath": "/files"}],
    )
    assert succeeded, printed
    return printed


def test_disks_outlive_their_store_and_are_used_again_only_when_asked(namespace, disks, tmp_path):
    (authority := Authority(tmp_path / "tls")).issue(
        f"*.{namespace.name}.svc", f"*.safe-volumes.{namespace.name}.svc"
    )
    namespace.apply(tls_secret("tls", authority))
    (files := tmp_path / "files").mkdir()
    files.chmod(0o777)
    header, data = json.dumps(TENSOR).encode(), bytes(range(250)) * 400
    (files / "in.safetensors").write_bytes(len(header).to_bytes(8, "little") + header + data)
    store = namespace.store("safe", SPEC).await_ready()
    imported = run_client(store, files, "import", "--durable", "/files/in.safetensors", "k")
    assert "Imported" in imported
    with watching(tmp_path, store, pods=2) as prometheus:
        assert prometheus.query('torchstore_keys{store="safe"} == 1')
    first, claims = store.status(), store.children("persistentvolumeclaims")
    (disks_id,) = {claim["metadata"]["labels"]["torchstore.io/id"] for claim in claims.values()}

    assert store.delete() == {*claims}
    namespace.store("safe", {**SPEC, "diskPolicy": "Delete"}).await_ready()
    assert store.status()["keys"] == 0
    assert store.delete() == {*claims}

    namespace.store("safe", {**SPEC, "restoreFrom": disks_id}).await_ready()
    assert store.status()["storeId"] == first["storeId"]
    for count in (3, 1):
        store.change({"controller": {"replicas": count}})
        assert store.await_ready().status()["controllersUp"] == f"{count}/{count}"
        assert len(store.command("status")["store"]["controllers"]) == (count > 1) * count
    assert store.status()["storeId"] == first["storeId"]
    until(lambda: store.children("persistentvolumeclaims").keys() == claims.keys())
    assert "safe-controller-1" not in store.children("services")
    run_client(store, files, "export", "k", "/files/out.safetensors")
    assert (files / "out.safetensors").read_bytes().endswith(data)

    store.change({"diskPolicy": "Delete"})
    assert store.await_ready().delete() == set()


def test_two_stores_on_a_node_keep_apart_and_a_missing_device_is_named(namespace):
    volumes = {"memory": "64Mi", "nodeLocal": True}
    devices = {"gpu": {"mode": "Shared"}, "rdma": {"resource": "rdma/hca"}}
    plain = namespace.store("plain", {"controller": {"replicas": 1}, "volumes": volumes})
    pinned = namespace.store(
        "pinned", {"controller": {"replicas": 1}, "volumes": volumes | devices}
    )
    pinned.await_trouble("NoGpu", "pinned-volume-0 has no GPU")
    for store in (plain, pinned):
        found = store.await_ready().command("doctor", pod=f"{store.name}-volume-0")
        working = [each["transport"] for each in found["transports"] if each["result"] == "works"]
        assert working == ["shm", "ucx", "tcp", "grpc"], found
    assert plain.status()["nodeLocal"]["volume"] != pinned.status()["nodeLocal"]["volume"]
