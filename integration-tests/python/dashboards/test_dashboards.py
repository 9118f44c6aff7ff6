"""The files in dashboards/, without a store. test_monitoring.py runs their queries."""

import json
import re
import subprocess

import pytest

from harness.monitoring import DASHBOARDS, MANUAL, needs_prometheus

SCHEMA = DASHBOARDS / "schema"
ALERTS = re.findall(r"- alert: (\w+)", (DASHBOARDS / "alerts.yml").read_text())
MISTAKES = {
    "no_version": ('"schemaVersion": 39,', ""),
    "unknown_field": ('"gridPos"', '"position"'),
    "unknown_panel": ('"type": "stat"', '"type": "singlestat"'),
    "bad_option": ('"colorMode": "value"', '"colorMode": "values"'),
    "bad_style": ('"showPoints": "always"', '"showPoints": true'),
    "bad_query": ('"expr"', '"expression"'),
    "bad_variable": ('"type": "datasource"', '"type": "source"'),
}


@pytest.mark.skipif(
    not (SCHEMA / "node_modules").is_dir(), reason="./check fetches Grafana's schema only with npm"
)
def test_dashboards_fit_grafanas_schema_and_spoiled_ones_do_not(tmp_path):
    texts = {file.stem: file.read_text() for file in DASHBOARDS.glob("*.json")}
    assert texts.keys() == {"overview", "transports", "capacity"}
    texts |= {name: texts["overview"].replace(*change, 1) for name, change in MISTAKES.items()}
    for name, text in texts.items():
        (tmp_path / f"{name}.ts").write_text(
            f"import type {{ DashboardJson }} from {json.dumps(str(SCHEMA / 'dashboard'))};\n"
            f"export const dashboard: DashboardJson = {text};"
        )
    options = ["--noEmit", "--strict", "--skipLibCheck", "--module", "preserve", "--lib", "es2022"]

    done = subprocess.run(
        [SCHEMA / "node_modules/.bin/tsc", *options, *(f"{name}.ts" for name in texts)],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        check=False,
    )

    faulted = set(re.findall(r"^(\S+)\.ts\(\d+,\d+\): error", done.stdout, re.MULTILINE))
    assert faulted == MISTAKES.keys(), done.stdout + done.stderr


@needs_prometheus
def test_alerts_fire_when_they_should_and_only_then():
    command = ["promtool", "test", "rules", DASHBOARDS / "alerts-test.yml"]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("alert", ALERTS)
def test_alert_has_a_runbook_and_is_tested_firing_and_quiet(alert):
    cases = (DASHBOARDS / "alerts-test.yml").read_text()
    assert f"alertname: {alert}}}" in cases
    assert f"alertname: {alert}\n        exp_alerts:" in cases
    assert f"runbook: docs/monitoring.md#{alert.lower()}\n" in cases
    assert f"\n### {alert}\n" in MANUAL.read_text()
