"""What the API server and the operator make of specs. These stores' pods never start."""

import functools
import json
import re

import pytest
import yaml
from kube import (
    CHILDREN,
    NOWHERE,
    ROOT,
    UNPLACED,
    Namespace,
    RefusedError,
    Store,
    kubectl,
    tls_secret,
    until,
)

from harness.certificates import Authority

TERM = {"matchExpressions": [{"key": "changed", "operator": "Exists"}]}
REQUIRED = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [TERM]}}

# A field's new value, and what then shows in the store's objects.
OF_PODS = {
    "image": ("localhost/changed:1", "localhost/changed:1"),
    "resources": ({"requests": {"cpu": "321m"}}, "321m"),
    "nodeSelector": ({"place": "changed"}, '"place": "changed"'),
    "tolerations": ([{"key": "changed", "operator": "Exists"}], '"key": "changed"'),
    "affinity": ({"nodeAffinity": REQUIRED}, '"key": "changed"'),
    "priorityClassName": ("system-node-critical", "system-node-critical"),
    "extraArgs": (["--log-format=json"], "--log-format=json"),
    "podTemplate": ({"spec": {"containers": [{"name": "torchstore", "tty": True}]}}, '"tty": true'),
    "persistence.size": ("7Gi", '"storage": "7Gi"'),
    "persistence.storageClassName": ("changed", '"storageClassName": "changed"'),
}
CHANGES = {
    **{f"{role}.{name}": it for role in UNPLACED for name, it in OF_PODS.items()},
    "replication": (2, "--replication=2"),
    "keepVersions": (9, "--keep-versions=9"),
    "openMetrics": (True, "--open-metrics"),
    "trustReaders": (True, "--trust-readers"),
    "diskPolicy": ("Delete", "claim is owned"),
    "imagePullSecrets": (["changed"], '"imagePullSecrets": [{"name": "changed"}]'),
    "tls.secretName": ("second", '"secretName": "second"'),
    "networkPolicy.enabled": (False, "no policy"),
    "networkPolicy.clients": ([{"ipBlock": {"cidr": "10.9.0.0/16"}}], "10.9.0.0/16"),
    "controller.replicas": (5, "--member=4"),
    "volumes.replicas": (3, "--id=s-volume-2"),
    "volumes.perNode": (True, '"values": ["node-1"]'),
    "volumes.memory": ("3Gi", '"memory": "4108Mi"'),
    "volumes.nodeLocal": (True, "hostPath"),
    "volumes.terminationGracePeriodSeconds": (100, "--drain-on-stop=75s"),
    "volumes.rdma.resource": ("rdma/changed", '"rdma/changed": "1"'),
    "volumes.rdma.count": (8, '"rdma/hca": "8"'),
    "volumes.rdma.network": ("changed", '"k8s.v1.cni.cncf.io/networks": "changed"'),
    "volumes.gpu.mode": ("Shared", '"runtimeClassName": "nvidia"'),
    "volumes.gpu.memory": ("1Gi", f"--gpu-memory={1 << 30}"),
    "volumes.gpu.count": (2, '"nvidia.com/gpu": "2"'),
    "volumes.gpu.runtimeClassName": ("nvidia", '"runtimeClassName": "nvidia"'),
    "volumes.gpu.devices": ([0, "GPU-5b2f"], '"value": "0,GPU-5b2f"'),
    "volumes.gpu.claimName": ("changed", '"resourceClaimName": "changed"'),
    "volumes.gpu.claimTemplateName": ("changed", '"resourceClaimTemplateName": "changed"'),
}
# What has to change with a field.
BESIDES = {
    "replication": {"volumes.replicas": 2},
    "diskPolicy": {"volumes.persistence.size": "1Gi"},
    "volumes.perNode": {"volumes.nodeSelector": None, "volumes.memory": "100Ti"},
    "volumes.rdma.network": {"volumes.rdma.resource": "rdma/hca"},
    "volumes.rdma.count": {"volumes.rdma.resource": "rdma/hca"},
    "volumes.gpu.devices": {"volumes.gpu.mode": "Shared"},
    "volumes.gpu.claimName": {"volumes.gpu.mode": "Claim"},
    "volumes.gpu.claimTemplateName": {"volumes.gpu.mode": "Claim"},
    **{f"{r}.persistence.storageClassName": {f"{r}.persistence.size": "1Gi"} for r in UNPLACED},
}
FIXED = {"restoreFrom"}


def fields(schema, path=()):
    inner = {n: each for n, each in schema.get("properties", {}).items() if "description" in each}
    return {f for n, each in inner.items() for f in fields(each, (*path, n))} or {".".join(path)}


def objects(store):
    """As text, less what the API server makes up."""
    found = []
    for kind in CHILDREN:
        for child in store.children(kind).values():
            own = child["metadata"]
            found.append(
                [own["name"], own.get("annotations"), child.get("spec"), child.get("data")]
            )
            if kind == "persistentvolumeclaims" and "ownerReferences" in own:
                found.append("claim is owned")
    return json.dumps(found + ([] if store.children("networkpolicies") else ["no policy"]))


@pytest.fixture(scope="module")
def idle(tmp_path_factory):
    namespace = Namespace("idle")
    for name in ("first", "second"):
        authority = Authority(tmp_path_factory.mktemp(name))
        authority.issue()
        namespace.apply(tls_secret(name, authority))
    store = namespace.store("s", {**UNPLACED, "openMetrics": False, "tls": {"secretName": "first"}})
    store.await_trouble("Unschedulable", "selector")
    until(lambda: len(store.children("pods")) == 4)
    yield store
    assert store.delete() == set()


def test_every_field_is_among_those_that_are_changed():
    (version,) = yaml.safe_load((ROOT / "crds/torchstores.yaml").read_text())["spec"]["versions"]
    assert fields(version["schema"]["openAPIV3Schema"]["properties"]["spec"]) == {*CHANGES, *FIXED}


@pytest.mark.parametrize("field", CHANGES)
def test_a_field_is_changed_and_changed_back(idle, field):
    value, sign = CHANGES[field]
    spec, before = idle.read()["spec"], objects(idle)
    assert sign not in before
    patch = {}
    for path, each in {field: value, **BESIDES.get(field, {})}.items():
        *outer, last = path.split(".")
        functools.reduce(lambda inner, name: inner.setdefault(name, {}), outer, patch)[last] = each

    def is_as_before():
        assert objects(idle) == before
        return True

    try:
        idle.change(patch)
        until(lambda: sign in objects(idle), 60)
    finally:
        back = json.dumps([{"op": "replace", "path": "/spec", "value": spec}])
        idle.namespace.kubectl("patch", "tstore/s", "--type=json", f"--patch={back}")
    until(is_as_before, 60)


@pytest.mark.parametrize(
    ("name", "spec", "advice"),
    [
        ("new", {"replication": 3, "volumes": {"replicas": 2}}, "raise spec.volumes.replicas to 3"),
        ("new", {"replication": 2}, "or lower spec.replication"),
        ("new", {"controller": {"replicas": 2}}, "choose 1, 3, 5 or 7"),
        ("n" * 49, {}, "shorten it to 48 characters"),
        ("v1.5", {}, "leave out dots"),
        ("7b", {}, "start it with a letter"),
        *(
            ("new", {"volumes": {"memory": m}}, "such as 512Mi")
            for m in ("-1Gi", -5, "8GiB", "512m")
        ),
        ("new", {"volumes": {"gpu": {"memory": 0}}}, "at least 16Mi"),
        ("new", {"volumes": {"persistence": {}}}, "size: Required"),
        ("new", {"volumes": {"perNode": True, "replicas": 2}}, "remove replicas or perNode"),
        ("new", {"volumes": {"gpu": {"devices": [0]}}}, "set mode to Shared"),
        ("new", {"volumes": {"gpu": {"mode": "Claim"}}}, "one of claimName"),
        ("new", {"volumes": {"gpu": {"mode": "shared"}}}, '"Shared"'),
        ("new", {"volumes": {"rdma": {"resource": "hca"}}}, "such as rdma/hca"),
        ("new", {"volumes": {"memroy": "1Gi"}}, "unknown field"),
        ("s", {**UNPLACED, "controller": {"replicas": 1}}, "add spec.controller.persistence"),
        (
            "new",
            {"volumes": {"perNode": True, "gpu": {"mode": "Claim", "claimName": "c"}}},
            "are on one node",
        ),
        ("s", UNPLACED, "TLS cannot be turned on or off"),
        ("s", {**UNPLACED, "restoreFrom": "s0123456"}, "only when the store is made"),
    ],
)
def test_a_bad_spec_is_refused_with_what_to_change(idle, name, spec, advice):
    with pytest.raises(RefusedError, match=re.escape(advice)):
        idle.namespace.store(name, spec)


def test_the_longest_name_fits_and_scaling_obeys_the_rules(namespace):
    name = "n" * 48
    volumes = {**NOWHERE, "replicas": 2, "nodeLocal": True, "persistence": {"size": "1Gi"}}
    store = namespace.store(name, {**UNPLACED, "replication": 2, "volumes": volumes})
    with pytest.raises(RefusedError, match="each replica needs a volume"):
        namespace.kubectl("scale", f"tstore/{name}", "--replicas=1")
    namespace.kubectl("scale", f"tstore/{name}", "--replicas=3")
    store.await_trouble("Unschedulable")
    until(lambda: store.status()["replicas"] == 3)
    assert len(namespace.list("pods", store.status()["selector"])) == 3


@pytest.mark.parametrize(
    ("spec", "reason", "cause"),
    [
        ({"volumes": {"podTemplate": {"spec": {"hostPid": True}}}}, "PodRejected", "hostPid"),
        ({"volumes": {"podTemplate": {"spec": {"containers": 1}}}}, "InvalidSpec", "podTemplate"),
        ({"volumes": {"gpu": {"runtimeClassName": "none"}}}, "PodRejected", "RuntimeClass"),
        ({"controller": {"resources": {"limits": {"cpu": "lots"}}}}, "InvalidSpec", "quantity"),
        ({"volumes": {"resources": {"limits": {"memory": "2Gi"}}}}, "InvalidSpec", "3080Mi"),
        ({"tls": {"secretName": "none"}}, "BadTlsSecret", "no Secret none"),
        ({"restoreFrom": "s0123456"}, "NoSuchDisks", "s0123456"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_mistake_that_the_schema_lets_through_is_named(namespace, spec, reason, cause):
    store = namespace.store("s", {**UNPLACED, **spec})
    store.await_trouble(reason, cause)


def test_no_stores_spec_stops_the_operator(namespace):
    heavy = {"weight": 2**40, "preference": TERM}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [heavy]}}
    store = namespace.store("s", {**UNPLACED, "volumes": {"affinity": affinity}})
    store.await_trouble("InvalidSpec", "affinity")


def test_another_s_object_is_left_alone(namespace):
    namespace.kubectl("create", "service", "clusterip", "s", "--tcp=80")
    before = namespace.get("services", "s")
    store = namespace.store("s", UNPLACED)
    store.await_trouble("NameTaken", "Service s exists")
    assert namespace.get("services", "s") == before


def test_exclusive_gpus_are_scheduled_by_count(namespace):
    # The node has two. No image is there, so nothing starts.
    volumes = {"replicas": 3, "memory": "64Mi", "image": "localhost/none:1", "gpu": {}}
    store = namespace.store("s", {**UNPLACED, "volumes": volumes})

    def placed():
        pods = [pod for name, pod in store.children("pods").items() if "volume" in name]
        causes = [c.get("message", "") for p in pods for c in p["status"].get("conditions", [])]
        assert any("Insufficient nvidia.com/gpu" in cause for cause in causes)
        return sorted(pod["spec"].get("nodeName", "") for pod in pods) == ["", "node-1", "node-1"]

    until(placed)
    store.change({"volumes": {"nodeLocal": True}})
    kubectl("label", "node/node-1", "nvidia.com/gpu.sharing-strategy=none")
    try:
        until(lambda: "node node-1 gives each GPU to one pod" in store.has("Degraded")["message"])
    finally:
        kubectl("label", "node/node-1", "nvidia.com/gpu.sharing-strategy-")


def test_a_volume_on_each_node_follows_labels_and_taints(namespace):
    volumes = {"perNode": True, "memory": "100Ti", "nodeSelector": {"store": "yes"}}
    store = namespace.store("s", {**UNPLACED, "volumes": volumes})

    def has_volume():
        return any("volume" in name for name in store.children("pods"))

    until(lambda: "0 nodes take a volume" in store.has("Degraded")["message"])
    kubectl("taint", "node", "node-1", "reserved=yes:NoSchedule")
    try:
        kubectl("label", "node/node-1", "store=yes")
        store.change({"keepVersions": 3})
        until(lambda: store.has("Degraded"))
        assert not has_volume()
        store.change({"volumes": {"tolerations": [{"key": "reserved", "value": "yes"}]}})
        until(has_volume)
    finally:
        kubectl("taint", "node", "node-1", "reserved-")
        kubectl("label", "node/node-1", "store-")
    store.poke()
    until(lambda: not has_volume())


def published_yaml():
    for file in sorted(ROOT.glob("examples/**/*.yaml")):
        yield pytest.param(file.read_text(), id=file.stem)
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        blocks = re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.M | re.S)
        yield from (pytest.param(text, id=f"{page.stem}-{n}") for n, text in enumerate(blocks))


@pytest.mark.parametrize("text", list(published_yaml()))
def test_yaml_of_the_docs_and_examples_is_applied_and_its_pods_accepted(namespace, text, tmp_path):
    kubectl("cordon", "node-1")
    kubectl("label", "--overwrite", "node/node-1", "nvidia.com/gpu.present=true")
    try:
        namespace.kubectl("apply", "--filename=-", given=text)
        for name, applied in namespace.list("torchstores").items():
            store, spec = Store(namespace, name), applied["spec"]
            if "tls" in spec:
                (authority := Authority(tmp_path)).issue()
                namespace.apply(tls_secret(spec["tls"]["secretName"], authority))
            # A cordoned node gets no volume of its own unless that is tolerated.
            if spec["volumes"]["perNode"]:
                store.change(
                    {"volumes": {"tolerations": [{"operator": "Exists"}], "memory": "9Ti"}}
                )
            wanted = spec["controller"]["replicas"] + spec["volumes"]["replicas"]
            until(lambda store=store, wanted=wanted: len(store.children("pods")) == wanted, 60)
    finally:
        namespace.kubectl("delete", "tstore,jobs,deployments,pods", "--all")
        kubectl("uncordon", "node-1")
