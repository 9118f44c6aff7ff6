"""The chart, upgraded and uninstalled."""

import json
import shutil

import pytest
from kube import ROOT, UNPLACED, Namespace, RefusedError, install_chart, kubectl, run, until

OPERATOR = "--as=system:serviceaccount:system:torchstore-operator"


def may(*what):
    try:
        return kubectl("auth", "can-i", OPERATOR, *what).strip() == "yes"
    except RefusedError:
        return False


def test_the_dashboards_arrive_whole(system):
    found = {}
    for each in system.list("configmaps", "grafana_dashboard=1").values():
        found |= {name: json.loads(text) for name, text in each["data"].items()}
    files = ROOT.glob("dashboards/*.json")
    assert found == {f"torchstore-{file.name}": json.loads(file.read_text()) for file in files}


@pytest.mark.parametrize(
    ("setting", "cause"),
    [
        ("replica=2", "replica"),
        ("namespaces=training", "namespaces"),
        ("store.enabled=true,store.namespace=a,namespaces={b}", "add it to namespaces"),
    ],
)
def test_wrong_values_are_refused(setting, cause):
    with pytest.raises(RefusedError, match=cause):
        install_chart(setting)


def test_an_upgrade_a_standby_and_an_uninstall(system, tmp_path):
    inside, outside = Namespace("inside"), Namespace("outside")
    assert may("get", "secrets", "--namespace=outside")
    store = inside.store("s", UNPLACED)
    until(lambda: len(store.children("pods")) == 4)
    later = shutil.copytree(ROOT / "helm", tmp_path / "helm")
    crd = later / "files/crd.json"
    crd.write_text(crd.read_text().replace('"tstore"', '"later"'))

    confined = "namespaces={inside}", "rbac.listNodes=false"
    install_chart(*confined, "replicas=2", "image.tag=next", chart=later)

    assert '"later"' in kubectl("get", "crd/torchstores.torchstore.io", "--output=json")
    for right in ("get secrets --namespace=outside", "list nodes", "delete secrets -n inside"):
        assert not may(*right.split())
    until(lambda: len(system.list("pods", "app.kubernetes.io/name=torchstore-operator")) == 2)
    ignored = outside.store("s", UNPLACED)
    until(lambda: json.dumps(store.children("pods")).count('controller:next"') == 3)
    leader = system.kubectl("get", "lease/torchstore-operator", "-ojsonpath={.spec.holderIdentity}")
    system.kubectl("delete", "pod", leader)
    store.change({"volumes": {"perNode": True}})
    store.await_trouble("CannotListNodes", "rbac.listNodes")
    assert "status" not in ignored.read()

    run("helm", "uninstall", "--wait", "--namespace=system", "torchstore")
    assert len(store.children("pods")) == 4
    assert "torchstore" not in kubectl("get", "clusterroles,roles", "--all-namespaces")
    assert store.delete() == set()
