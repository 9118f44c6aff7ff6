"""These tests' cluster has three nodes and one store, which may begin as the last release's."""

import os

import pytest
from kube import BRIEF, MONITORING, Namespace, install_chart, run, until
from load import WEIGHTS

from harness.releases import RELEASES
from torchstore import sync

NODES = "node-1", "node-2", "node-3"
# The tests take the other nodes away.
OPERATOR = "nodeSelector.kubernetes\\.io/hostname=node-1"


def install_this_checkout():
    install_chart(OPERATOR, *MONITORING, "store.namespace=training")


def install_the_release():
    release = RELEASES[-1]
    if release.obstacle:
        pytest.skip(release.obstacle)
    for image in release.build_images("released"):
        for node in NODES:
            runtime = f"--address={os.environ['CLUSTER']}/{node}/containerd.sock"
            run("ctr", runtime, "--namespace=k8s.io", "images", "import", image)
    install_chart(OPERATOR, "image.tag=released", chart=release.tree / "helm")


@pytest.fixture(scope="session")
def first(system, request):
    tests_upgrade = any(each.path.stem == "test_release" for each in request.session.items)
    (install_the_release if tests_upgrade else install_this_checkout)()
    volumes = {"replicas": 2, "memory": "256Mi", "nodeLocal": True, **BRIEF}
    spec = {"replication": 2, "controller": {"replicas": 3, **BRIEF}, "volumes": volumes}
    store = Namespace("training").store("weights", spec).await_ready()
    sync.connect(*store.way_in())
    sync.put("kept", WEIGHTS)
    yield store
    sync.shutdown()


@pytest.fixture(scope="session")
def upgrade(first):
    def await_new_pods():
        install_this_checkout()
        # Each pod gets the time that one may take.
        for left in reversed(range(5)):
            until(lambda left=left: len(old_pods()) <= left)
        return first.await_ready()

    def old_pods():
        pods = first.children("pods").values()
        return [pod for pod in pods if pod["spec"]["containers"][0]["image"].endswith(":released")]

    return await_new_pods


@pytest.fixture(scope="session")
def upgraded(upgrade):
    return upgrade()


@pytest.fixture
def store(upgraded):
    return upgraded.await_ready()


@pytest.fixture
def per_node(store):
    store.change({"volumes": {"replicas": None, "perNode": True}})
    return store.await_ready()
