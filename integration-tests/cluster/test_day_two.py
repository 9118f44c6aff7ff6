"""A store with three controllers and two volumes, through all that happens to one."""

import contextlib
import json
import re
import tempfile
import threading
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import mean

import pytest
import torch
from kube import ROOT, Namespace, RefusedError, request, until

from harness import models
from torchstore import sync
from workloads import example, watching

WEIGHTS = torch.rand(6 << 20)
SENTENCE = "The weights of this engine come from TorchStore."


@pytest.fixture(scope="module")
def running():
    volumes = {"replicas": 2, "memory": "256Mi", "nodeLocal": True}
    spec = {"replication": 2, "controller": {"replicas": 3}, "volumes": volumes}
    store = Namespace("training").store("weights", spec).await_ready()
    sync.connect(*store.way_in())
    sync.put("kept", WEIGHTS)
    yield store
    sync.shutdown()
    assert store.delete() == set()


@pytest.fixture
def store(running):
    return running.await_ready()


@pytest.fixture
def model():
    """Where the node sees it, and any user may read it."""
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as folder:
        models.save(models.make(), folder)
        for each in (Path(folder), *Path(folder).iterdir()):
            each.chmod(0o755)
        yield folder


@contextlib.contextmanager
def under_load():
    """Every put and every get in the meantime must succeed."""
    done, rounds = threading.Event(), []

    def load():
        while not done.wait(0.5):
            sync.put("busy", fresh := torch.rand(1 << 16))
            rounds.append(torch.equal(sync.get("busy"), fresh))
            rounds.append(torch.equal(sync.get("kept"), WEIGHTS))

    with ThreadPoolExecutor() as pool:
        loading = pool.submit(load)
        try:
            yield
            so_far = len(rounds)
            until(lambda: loading.done() or len(rounds) > so_far + 2)
        finally:
            done.set()
        loading.result()
    assert all(rounds)


def await_successor(store, pod, before):
    until(lambda: store.pod_ids().get(pod) not in (None, before[pod]))
    until(lambda: store.has("Ready") and store.pod_ids().keys() == before.keys())


def test_vllm_serves_what_trainers_publish_and_prometheus_sees_it(store, tmp_path, model):
    namespace, node_local = store.namespace, store.status()["nodeLocal"]
    assert store.status()["volumes"][0]["transports"] == ["shm", "tcp", "grpc"]

    def engine():
        pods = namespace.list("pods", "app=vllm-shm")
        assert pods
        (pod,) = pods.values()
        assert pod["status"]["phase"] == "Running"
        return pod["metadata"]["name"], pod["status"]

    def engines_loss():
        body = {"prompt": SENTENCE, "max_tokens": 1, "echo": True, "logprobs": 0}
        url = f"http://{engine()[1]['podIP']}:8000/v1/completions"
        asked = urllib.request.Request(
            url, json.dumps(body).encode(), {"Content-Type": "application/json"}
        )
        with urllib.request.urlopen(asked) as page:
            return -mean(json.load(page)["choices"][0]["logprobs"]["token_logprobs"][1:-1])

    namespace.apply(example("vllm", model, "shm", node_local))
    until(lambda: "once it has one" in namespace.kubectl("logs", engine()[0]))
    assert not engine()[1]["containerStatuses"][0]["ready"]
    for transport, mount in (("shm", node_local), ("tcp", None)):
        namespace.apply(example("trainer", model, transport, mount))
        job = f"job/trainer-{transport}"
        namespace.kubectl("wait", "--for=condition=Complete", "--timeout=4m", job)
        *_, before, last = map(json.loads, re.findall("^{.*", namespace.kubectl("logs", job), re.M))
        (reader,) = sync.wait_for_readers("policy", timeout=240)
        until(lambda: engine()[1]["containerStatuses"][0]["ready"])
        assert reader.step == last["step"]
        assert abs(engines_loss() - last["loss"]) < (before["loss"] - last["loss"]) / 4
    nbytes = sync.wait("policy").nbytes

    with watching(tmp_path, store, pods=5) as prometheus:

        def moved(transport, direction):
            labels = f'store="weights",transport="{transport}",direction="{direction}"'
            found = prometheus.query(f"sum(torchstore_transfer_bytes_total{{{labels}}})")
            return found[0][1] if found else 0

        until(lambda: moved("shm", "in") == 20 * nbytes)
        assert moved("shm", "out") >= 2 * nbytes
        # The trainer's puts, and the replicas of both trainers'.
        until(lambda: moved("tcp", "in") >= 60 * nbytes)
        assert (
            prometheus.query('torchstore_reader_version{store="weights"}')[0][1] == reader.version
        )
        assert prometheus.ask("rules", {})["groups"][0]["rules"]
    namespace.kubectl("delete", "deployments,jobs", "--all", "--cascade=foreground")
    sync.delete("policy")


def test_a_volume_is_evicted_and_the_other_must_wait(store):
    def evict(pod):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        request("POST", store.namespace.path("pods", f"{pod}/eviction"), eviction)

    before = store.pod_ids()
    with under_load():
        evict("weights-volume-0")
        with pytest.raises(RefusedError, match="disruption budget"):
            evict("weights-volume-1")
        await_successor(store, "weights-volume-0", before)


def test_the_leader_is_deleted(store):
    before, leader = store.pod_ids(), store.status()["leader"]
    with under_load():
        store.namespace.delete("pods", leader)
        await_successor(store, leader, before)


def test_the_operator_is_deleted_and_the_store_scaled_out(store, system):
    before, token = store.pod_ids(), store.secret("client")
    with under_load():
        system.kubectl("delete", "pods", "--selector=app.kubernetes.io/name=torchstore-operator")
        store.namespace.kubectl("scale", "tstore/weights", "--replicas=3")
        assert store.await_ready().status()["volumesUp"] == "3/3"
    assert before.items() < store.pod_ids().items()
    assert store.secret("client") == token


@pytest.mark.timeout(1500)
def test_a_rolling_upgrade_drains_each_volume_and_then_replaces_the_controllers(store):
    before, earlier = store.pod_ids(), len(store.events())
    controller, volume = (f"localhost/torchstore/{name}:next" for name in ("controller", "volume"))
    with under_load():
        store.change({"controller": {"image": controller}, "volumes": {"image": volume}})
        # Each pod gets the time that one may take.
        for left in reversed(range(len(before))):
            until(lambda left=left: len(before.items() & store.pod_ids().items()) <= left)
        store.await_ready()
    assert not {*before.values()} & {*store.pod_ids().values()}
    told = [each["message"] for each in store.events()[earlier:] if each["type"] == "Normal"]
    steps = list(dict.fromkeys(each for each in told if each.startswith(("Drain", "Replac"))))
    assert steps[:6] == [
        f"{step} weights-volume-{n}." for n in range(3) for step in ("Draining", "Replacing")
    ]
    # The leader goes last, but a busy machine may have elected another on the way.
    assert sorted(steps[6:]) == [f"Replacing weights-controller-{n}." for n in range(3)]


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


def test_a_volume_is_killed(store):
    before = store.pod_ids()
    store.namespace.kubectl("delete", "pod/weights-volume-1", "--grace-period=1")
    assert torch.equal(sync.get("kept"), WEIGHTS)
    await_successor(store, "weights-volume-1", before)
    until(lambda: store.command("status")["store"]["piecesShort"] == 0)
