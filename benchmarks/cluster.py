"""How soon a store is ready on Kubernetes, and what many stores cost the operator."""

import json
import re
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from figures import Figure, print_figures

_ROOT = Path(__file__).parents[1]
_STORES = 100
# Two polls of every store.
_IDLE_SECONDS = 30


def _kubectl(arguments: str, *more: str, given: object = None) -> str:
    command = ["kubectl", *arguments.split(), *more]
    return subprocess.check_output(command, text=True, input=json.dumps(given))


def _apply(names: list[str], spec: object) -> None:
    kind = {"apiVersion": "torchstore.io/v1alpha1", "kind": "TorchStore"}
    stores = [{**kind, "metadata": {"name": name}, "spec": spec} for name in names]
    _kubectl("apply --filename=-", given={"apiVersion": "v1", "kind": "List", "items": stores})


def _seconds_until_ready(name: str) -> float:
    _kubectl("delete torchstores --all --cascade=foreground")
    began = time.perf_counter()
    _apply([name], {})
    _kubectl(f"wait --for=condition=Ready --timeout=5m torchstore/{name}")
    return time.perf_counter() - began


def _operator_peak_mebibytes() -> float:
    status = _kubectl("exec deployment/torchstore-operator -- bash -c", 'echo "$(</proc/1/status)"')
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def _measure(rounds: int) -> Iterator[Figure]:
    install = ["helm", "install", "--wait", "--set=image.tag=test", "torchstore", f"{_ROOT}/helm"]
    subprocess.check_output(install)
    seconds = [_seconds_until_ready(f"default-{each}") for each in range(rounds)]
    yield Figure("From `kubectl apply` of `spec: {}` until Ready", median(seconds), "s", 60)
    # One node cannot run their 400 JVMs.
    nowhere = {"nodeSelector": {"place": "nowhere"}}
    began = time.perf_counter()
    _apply([f"s{each}" for each in range(_STORES)], {"controller": nowhere, "volumes": nowhere})
    while _kubectl("get torchstores").count("Unschedulable") < _STORES:
        time.sleep(1)
    yield Figure(f"Making {_STORES} more stores' objects", time.perf_counter() - began, "s")
    time.sleep(_IDLE_SECONDS)
    yield Figure("The operator's peak resident memory", _operator_peak_mebibytes(), "MiB", 400)


def report(rounds: int) -> None:
    testbed = _ROOT / "testbed/cluster.sh"
    subprocess.check_call([testbed, sys.executable, __file__, str(rounds)])


if __name__ == "__main__":
    print_figures("kubernetes", _measure(int(sys.argv[1])))
