"""Reads the services' metrics, straight from them or through a real Prometheus."""

import contextlib
import json
import re
import shutil
import subprocess
import urllib.error
import urllib.parse
import urllib.request

import psutil
import pytest

from harness import CLONE
from harness.checks import eventually
from harness.server import own_token

DASHBOARDS = CLONE / "dashboards"
MANUAL = CLONE / "docs/monitoring.md"

needs_prometheus = pytest.mark.skipif(
    not (shutil.which("prometheus") and shutil.which("promtool")),
    reason="this machine lacks prometheus or promtool, which .ci/run installs",
)


def _fetch(url, token=None):
    request = urllib.request.Request(
        url, headers={"Authorization": f"Bearer {token}"} if token else {}
    )
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(request, timeout=60) as page:
            return page.read().decode()
    except urllib.error.HTTPError as error:
        error.add_note(f"{urllib.parse.unquote_plus(url)}: {error.read().decode()}")
        raise


class Scrape:
    """One service's own metrics at one moment."""

    def __init__(self, service, token=None):
        text = _fetch(f"http://{service.http}/actuator/prometheus", token or own_token(service))
        self.types = dict(re.findall(r"^# TYPE (torchstore_\S+) (\S+)$", text, re.MULTILINE))
        self.samples = [
            (name, dict(re.findall(r'(\w+)="([^"]*)"', labels)), float(value))
            for name, labels, value in re.findall(
                r"^(torchstore_\w+)(\S*) (\S+)$", text, re.MULTILINE
            )
        ]

    def sum(self, name, **labels):
        values = [
            value
            for each, its, value in self.samples
            if each == f"torchstore_{name}" and labels.items() <= its.items()
        ]
        assert values, f"there is no {name} with {labels}"
        return sum(values)


class Prometheus:
    @staticmethod
    def of_services(folder, services, token, labelled):
        """Runs on dashboards/prometheus.yml, with other targets and a quicker pace."""
        config = (DASHBOARDS / "prometheus.yml").read_text().replace("15s", "1s")
        config = config.replace('["127.0.0.1:7701"]', json.dumps([each.http for each in services]))
        (folder / "read-token").write_text(f"{token}\n")
        config = config if labelled else config.split("labels:")[0]
        return Prometheus(folder, config, (DASHBOARDS / "alerts.yml").read_text())

    def __init__(self, folder, config, alerts, program="prometheus"):
        (folder / "prometheus.yml").write_text(config)
        (folder / "alerts.yml").write_text(alerts)
        self._log = folder / "log"
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [
                    program,
                    "--config.file=prometheus.yml",
                    "--storage.tsdb.path=data",
                    "--web.listen-address=127.0.0.1:0",
                ],
                cwd=folder,
                stderr=log,
            )

    def await_first_scrapes(self, count, up="up"):
        def is_ready():
            assert self._process.poll() is None, self._log.read_text()
            return "Server is ready" in self._log.read_text()

        eventually(is_ready)
        sockets = psutil.Process(self._process.pid).net_connections()
        self._port = next(each.laddr.port for each in sockets if each.status == psutil.CONN_LISTEN)
        with contextlib.suppress(AssertionError):
            eventually(lambda: self.query(f"sum({up})") == [({}, count)], seconds=30)
        assert self.query(f"sum({up})") == [({}, count)], self.ask("targets", {})

    def ask(self, path, parameters):
        query = urllib.parse.urlencode(parameters)
        return json.loads(_fetch(f"http://127.0.0.1:{self._port}/api/v1/{path}?{query}"))["data"]

    def query(self, query):
        found = self.ask("query", {"query": query})["result"]
        return [(each["metric"], float(each["value"][1])) for each in found]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
