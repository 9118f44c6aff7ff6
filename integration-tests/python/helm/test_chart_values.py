"""The chart's values, as helm reads them with no cluster."""

import shutil
import subprocess

import pytest

from harness import CLONE

pytestmark = pytest.mark.skipif(
    not shutil.which("helm"), reason="this machine lacks helm, which .ci/run installs"
)


def render(values):
    command = "helm", "template", CLONE / "helm", "--values=-"
    return subprocess.run(command, input=values, capture_output=True, text=True)


@pytest.mark.parametrize("text", ["1.0", "1.10", "0123456", "1234567", "12e3456", "0x1f", "no"])
def test_a_tag_is_taken_as_typed_or_refused(text):
    assert f'/operator:{text}"' in render(f'image: {{tag: "{text}"}}').stdout
    bare = render(f"image: {{tag: {text}}}")
    assert f'/operator:{text}"' in bare.stdout or ("schema" in bare.stderr and "tag" in bare.stderr)


@pytest.mark.parametrize(
    ("values", "wrong", "right"),
    [
        ("image: {pullSecrets: [%s]}", "0123", '"0123"'),
        ("namespaces: [%s]", "010", '"010"'),
        ("nodeSelector: {version: %s}", "1.10", '"1.10"'),
        ("tolerations: [{key: gpu, value: %s, tolerationSeconds: 5}]", "yes", '"yes"'),
        ("dashboards: {labels: {grafana_dashboard: %s}}", "1.0", '"1.0"'),
        ("resources: {limits: {memory: %s}}", "512", "512Mi"),
        ("resources: {requests: {memory: %s, cpu: 1}}", "256m", "268435456"),
    ],
)
def test_a_value_that_would_mean_something_else_is_refused(values, wrong, right):
    assert "schema" in render(values % wrong).stderr
    assert render(values % right).returncode == 0
