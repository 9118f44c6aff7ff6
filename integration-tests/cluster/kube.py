"""The test bed's cluster, by kubectl and helm, and by plain HTTP where a test polls."""

import base64
import functools
import http.client
import json
import os
import ssl
import subprocess
import time
from pathlib import Path

import yaml

from harness.server import SHORT_LIVED

ROOT = Path(__file__).parents[2]
GROUPS = {
    "torchstores": "apis/torchstore.io/v1alpha1",
    "poddisruptionbudgets": "apis/policy/v1",
    "networkpolicies": "apis/networking.k8s.io/v1",
}
CHILDREN = ["pods", "services", "secrets", "persistentvolumeclaims", *list(GROUPS)[1:]]
NOWHERE = {"nodeSelector": {"place": "nowhere"}}
_QUICK_JVM = {"name": "torchstore", "env": [{"name": "_JAVA_OPTIONS", "value": SHORT_LIVED}]}
BRIEF = {"podTemplate": {"spec": {"containers": [_QUICK_JVM]}}}
"""For pods that are soon replaced."""
UNPLACED = {"controller": NOWHERE, "volumes": NOWHERE}
MONITORING = [f"{each}.enabled=true" for each in ("podMonitor", "alerts", "dashboards")]
EVERYTHING = [*MONITORING, "store.enabled=true"]


class RefusedError(Exception):
    pass


def run(*command, given=None):
    ended = subprocess.run(command, input=given, capture_output=True, text=True, timeout=300)
    if ended.returncode:
        raise RefusedError(ended.stderr + ended.stdout)
    return ended.stdout


def kubectl(*arguments, given=None):
    return run("kubectl", *arguments, given=given)


def in_pod(namespace, image, arguments, spec=None, **container):
    """Runs a pod to its end. Returns whether it succeeded, and what it printed."""
    container |= {"name": "client", "image": f"localhost/{image}:test", "args": list(arguments)}
    spec = {"restartPolicy": "Never", "containers": [container], **(spec or {})}
    pod = {"metadata": {"generateName": "c-"}, "spec": spec}
    name = request("POST", namespace.path("pods"), pod)["metadata"]["name"]
    ended = until(
        lambda: {namespace.get("pods", name)["status"]["phase"]} & {"Succeeded", "Failed"}
    )
    printed = namespace.kubectl("logs", name)
    namespace.delete("pods", name)
    return "Succeeded" in ended, printed


def install_chart(*settings, chart=ROOT / "helm"):
    command = "helm", "upgrade", "--install", "--wait", "torchstore", chart
    run(*command, "--namespace=system", *(f"--set={s}" for s in ("image.tag=test", *settings)))


@functools.cache
def _access():
    config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
    ca = Path(os.environ["CLUSTER"]) / "certificate"
    return config["users"][0]["user"]["token"], ssl.create_default_context(cafile=ca)


def request(method, path, body=None):
    """None for what does not exist."""
    token, trust = _access()
    kind = "merge-patch+json" if method == "PATCH" else "json"
    connection = http.client.HTTPSConnection("127.0.0.1", 6443, context=trust)
    try:
        headers = {"Authorization": f"Bearer {token}", "Content-Type": f"application/{kind}"}
        connection.request(method, f"/{path}", body and json.dumps(body), headers)
        reply = connection.getresponse()
        answer = json.load(reply)
    finally:
        connection.close()
    if reply.status >= 300 and reply.status != 404:
        raise RefusedError(answer["message"])
    return None if reply.status == 404 else answer


def until(condition, seconds=360):
    """A failed assertion counts as not yet, and the last one is raised."""
    began = time.monotonic()
    while True:
        try:
            result = condition()
            assert result, "the condition never held"
            return result
        except AssertionError:
            if time.monotonic() > began + seconds:
                raise
        time.sleep(min(0.2 + (time.monotonic() - began) / 10, 1))


class Namespace:
    def __init__(self, name, security="privileged"):
        self.name = name
        labels = {"pod-security.kubernetes.io/enforce": security}
        request("POST", "api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        until(lambda: self.get("serviceaccounts", "default"))

    def path(self, kind, name=""):
        return f"{GROUPS.get(kind, 'api/v1')}/namespaces/{self.name}/{kind}/{name}".rstrip("/")

    def get(self, kind, name):
        return request("GET", self.path(kind, name))

    def list(self, kind, labels=""):
        items = request("GET", f"{self.path(kind)}?labelSelector={labels}")["items"]
        return {each["metadata"]["name"]: each for each in items}

    def patch(self, kind, name, patch):
        return request("PATCH", self.path(kind, name), patch)

    def delete(self, kind, name):
        return request("DELETE", self.path(kind, name))

    def kubectl(self, *arguments, given=None):
        return kubectl(f"--namespace={self.name}", *arguments, given=given)

    def apply(self, *objects):
        self.kubectl("apply", "--filename=-", given=yaml.safe_dump_all(objects))

    def store(self, name, spec):
        self.apply(resource(name, spec))
        return Store(self, name)


def resource(name, spec):
    kind = {"apiVersion": "torchstore.io/v1alpha1", "kind": "TorchStore"}
    return {**kind, "metadata": {"name": name}, "spec": spec}


def tls_secret(name, authority):
    files = authority.ca, authority.certificate, authority.key
    data = {file.name: base64.b64encode(file.read_bytes()).decode() for file in files}
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "data": data}


class Store:
    def __init__(self, namespace, name):
        self.namespace, self.name = namespace, name

    def read(self):
        return self.namespace.get("torchstores", self.name)

    def change(self, spec):
        self.namespace.patch("torchstores", self.name, {"spec": spec})

    def poke(self):
        """Brings a pass on, which an idle store would get only at its next poll."""
        note = {"metadata": {"annotations": {"poked": str(time.monotonic())}}}
        self.namespace.patch("torchstores", self.name, note)

    def children(self, kind):
        return self.namespace.list(kind, f"app.kubernetes.io/instance={self.name},torchstore.io/id")

    def pod_ids(self):
        return {name: pod["metadata"]["uid"] for name, pod in self.children("pods").items()}

    def status(self):
        return self.read()["status"]

    def has(self, kind, status="True", reason=None):
        """Asserts it of the present spec, and returns the condition."""
        store = self.read()
        conditions = {each["type"]: each for each in store.get("status", {}).get("conditions", [])}
        found = conditions.get(kind, {})
        assert found.get("observedGeneration") == store["metadata"]["generation"], conditions
        assert (found["status"], found["reason"]) == (status, reason or found["reason"]), found
        return found

    def await_ready(self):
        until(lambda: self.has("Ready"))
        return self

    def await_trouble(self, reason, cause=""):
        """Until it is in a condition and in an event. Another pod's may come and go first."""

        def is_named():
            assert cause in self.has("Degraded", reason=reason)["message"]
            return reason in [event["reason"] for event in self.events()]

        until(is_named)

    def events(self):
        uid = self.read()["metadata"]["uid"]
        events = self.namespace.list("events").values()
        own = [each for each in events if each["involvedObject"].get("uid") == uid]
        return sorted(own, key=lambda each: int(each["metadata"]["resourceVersion"]))

    def secret(self, suffix):
        data = self.namespace.get("secrets", f"{self.name}-{suffix}")["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}

    def way_in(self):
        """An address and a token for the tests' own process, which lacks the cluster's DNS."""
        services = [each for name, each in self.children("services").items() if name[-1].isdigit()]
        hosts = (each["spec"]["clusterIP"] for each in services)
        address = ",".join(f"[{host}]" if ":" in host else host for host in hosts)
        return address, self.secret("client")["TORCHSTORE_TOKEN"]

    def command(self, *arguments, pod=None):
        pod = pod or f"{self.name}-controller-0"
        command = "exec", pod, "--container=torchstore", "--", "torchstore", *arguments, "--json"
        return json.loads(self.namespace.kubectl(*command))

    def on(self, node):
        """The names of its pods there."""
        pods = self.children("pods").items()
        return {name for name, pod in pods if pod["spec"].get("nodeName") == node}

    def delete(self):
        """Returns the names of what is left once its pods and all that it owned have gone."""

        def left():
            objects = [each for kind in CHILDREN for each in self.children(kind).values()]
            assert not [each for each in objects if "ownerReferences" in each["metadata"]]
            return [{each["metadata"]["name"] for each in objects}]

        self.namespace.delete("torchstores", self.name)
        return until(left)[0]
