"""Runs the examples' pods, and watches the store with a real Prometheus."""

import contextlib
import json
import os
import re
import shutil
import sys
from pathlib import Path

import yaml
from kube import ROOT, kubectl

from harness.engine import SMALL
from harness.monitoring import Prometheus

EXAMPLES = ROOT / "examples/kubernetes"
VLLM = ROOT / ".venv/vllm"


def example(name, model, transport, node_local=None):
    """No image with Python can be pulled, so the pod gets this machine's by hostPaths."""
    text = (EXAMPLES / f"{name}.yaml").read_text()
    workload = yaml.safe_load(re.sub(rf"(name|app): {name}\b", rf"\g<0>-{transport}", text))
    pod = workload["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    folders = {"/usr", "/bin", "/lib", "/lib64", sys.base_prefix, str(EXAMPLES), str(model)}
    folders |= {str(ROOT / each) for each in ("client-python", "testbed", VLLM)}
    pod.setdefault("volumes", [])
    container.setdefault("volumeMounts", [])
    container["args"][0] = str(model)
    if container.pop("resources", None):
        container["command"][:1] = "python3", str(ROOT / "testbed/vllm_on_cpu.py")
        container["args"] += SMALL
    for number, folder in enumerate(sorted(folders)):
        pod["volumes"].append({"name": f"v{number}", "hostPath": {"path": folder}})
        mount = {"name": f"v{number}", "mountPath": folder, "readOnly": True}
        container["volumeMounts"].append(mount)
    pod["volumes"].append({"name": "tmp", "emptyDir": {}})
    container["volumeMounts"].append({"name": "tmp", "mountPath": "/tmp"})
    if node_local:
        pod["volumes"].append(node_local["volume"])
        container["volumeMounts"].append(node_local["volumeMount"])
    environment = {
        "PATH": f"{VLLM}/bin:/usr/bin",
        "HOME": "/tmp",
        "USER": "example",
        "OMP_NUM_THREADS": "1",
    }
    environment["TORCHSTORE_TRANSPORT"] = transport
    container["env"] = [{"name": name, "value": value} for name, value in environment.items()]
    container.update(image="localhost/busybox:test", workingDir=str(EXAMPLES))
    return workload


def scrape_config(kubeconfig):
    """What the Prometheus Operator would make of the chart's PodMonitor and rules."""
    listed = kubectl("get", "--namespace=system", "podmonitors,prometheusrules", "--output=json")
    monitor, rules = (each["spec"] for each in json.loads(listed)["items"])
    (endpoint,) = monitor["podMetricsEndpoints"]
    pod = "__meta_kubernetes_pod"
    kept = {f"{pod}_container_port_name": endpoint["port"]} | {
        f"{pod}_label_{re.sub(r'[^a-z]', '_', name)}": value
        for name, value in monitor["selector"]["matchLabels"].items()
    }
    relabelings = [{"source_labels": [k], "regex": v, "action": "keep"} for k, v in kept.items()]
    relabelings += [{"source_labels": ["__meta_kubernetes_namespace"], "target_label": "namespace"}]
    relabelings += json.loads(json.dumps(endpoint["relabelings"]).replace("Label", "_label"))
    job = {
        "job_name": "stores",
        "metrics_path": endpoint["path"],
        "tls_config": {"insecure_skip_verify": endpoint["tlsConfig"]["insecureSkipVerify"]},
        "kubernetes_sd_configs": [{"role": "pod", "kubeconfig_file": kubeconfig}],
        "relabel_configs": relabelings,
    }
    config = {"global": {"scrape_interval": "3s"}, "rule_files": ["alerts.yml"]}
    return yaml.safe_dump({**config, "scrape_configs": [job]}), yaml.safe_dump(rules)


@contextlib.contextmanager
def watching(folder, store, pods):
    # Debian builds its own without Kubernetes discovery.
    program = Path(shutil.which("kube-apiserver")).with_name("prometheus")
    with Prometheus(folder, *scrape_config(os.environ["KUBECONFIG"]), program) as prometheus:
        prometheus.await_first_scrapes(pods, f'up{{namespace="{store.namespace.name}"}}')
        yield prometheus
