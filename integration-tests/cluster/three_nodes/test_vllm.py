"""The examples' trainer and engine, wherever the scheduler puts them."""

import json
import re
import tempfile
import urllib.request
from pathlib import Path
from statistics import mean

import pytest
from kube import ROOT, until

from harness import models
from torchstore import sync
from workloads import example, watching

SENTENCE = "The weights of this engine come from TorchStore."


@pytest.fixture
def model():
    """Where the node sees it, and any user may read it."""
    with tempfile.TemporaryDirectory(dir=ROOT / "target") as folder:
        models.save(models.make(), folder)
        for each in (Path(folder), *Path(folder).iterdir()):
            each.chmod(0o755)
        yield folder


def test_vllm_serves_what_trainers_publish_and_prometheus_sees_it(per_node, tmp_path, model):
    store = per_node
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

    with watching(tmp_path, store, pods=6) as prometheus:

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
