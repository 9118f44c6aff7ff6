"""Each folder's tests run one after another, on a cluster of its own."""

import os
import secrets
import subprocess

import pytest
from kube import Namespace, kubectl, request

import torchstore as ts

# The chart's test uninstalls the operator, and the first store is in the way until it is deleted.
ORDER = ["test_default_store", "test_resource", "test_disks", "test_chart"]
# These take one store through its life.
ORDER += ["test_release", "test_day_two", "test_vllm", "test_nodes"]


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: ORDER.index(item.path.stem))


def stand_in_for(kind):
    """For a CRD of the Prometheus Operator. It takes any object."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": "monitoring.coreos.com",
        "names": {"kind": kind, "plural": plural},
        "scope": "Namespaced",
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
    }
    crd = {"metadata": {"name": f"{plural}.monitoring.coreos.com"}, "spec": spec}
    request("POST", "apis/apiextensions.k8s.io/v1/customresourcedefinitions", crd)


@pytest.fixture(scope="session", autouse=True)
def system():
    """The operator's namespace."""
    assert "CLUSTER" in os.environ, "run these with ./check"
    namespace = Namespace("system", "restricted")
    stand_in_for("PodMonitor")
    stand_in_for("PrometheusRule")
    nvidia = {"metadata": {"name": "nvidia"}, "handler": "runc"}
    request("POST", "apis/node.k8s.io/v1/runtimeclasses", nvidia)
    return namespace


@pytest.fixture
def namespace():
    made = Namespace(f"test-{secrets.token_hex(4)}")
    yield made
    ts.sync.shutdown()
    kubectl("delete", "torchstores,jobs,deployments,pvc", "--all", "--wait=false", "-n", made.name)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(call):
    report = yield
    if report.failed:
        for what in (
            "get torchstores,pods,pvc --all-namespaces --output=wide",
            "logs --namespace=system deployment/torchstore-operator --tail=15",
            "logs --namespace=training --selector=app=vllm-shm --tail=60",
        ):
            shown = subprocess.run(["kubectl", *what.split()], capture_output=True, text=True)
            report.sections.append((what, shown.stdout + shown.stderr))
    return report
