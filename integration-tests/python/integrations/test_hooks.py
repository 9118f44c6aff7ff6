"""An integration costs nothing until it is used, and then says what it lacks."""

import importlib
import importlib.metadata
import subprocess
import sys

import pytest

import torchstore as ts
from torchstore.integrations._hooks import require

FRAMEWORKS = {"monarch", "peft", "sglang", "transformers", "trl", "verl", "vllm"}


def test_publishing_a_plain_module_imports_no_framework(store):
    program = (
        "import sys, torch, torchstore as ts, torchstore.integrations.vllm\n"
        "ts.sync.publisher('k', torch.nn.Linear(1, 1)).publish()\n"
        "ts.sync.subscriber('k', torch.nn.Linear(1, 1)).update()\n"
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "torchstore._models.lora" in modules
    assert FRAMEWORKS.isdisjoint(modules)


@pytest.mark.parametrize("name", ["sglang", "trl", "verl"])
def test_framework_that_is_not_installed_is_named(name, monkeypatch):
    def absent(package):
        raise importlib.metadata.PackageNotFoundError(package)

    monkeypatch.setattr(importlib.metadata, "version", absent)
    monkeypatch.delitem(sys.modules, f"torchstore.integrations.{name}", raising=False)
    with pytest.raises(ts.Unsupported, match=f"needs {name}, which is not installed"):
        importlib.import_module(f"torchstore.integrations.{name}")


def test_each_missing_hook_is_named_with_the_version():
    cause = rf"pytest {pytest.__version__} lacks pytest:gone .*, pytest\.lost:x .* tested with 1\.0"
    with pytest.raises(ts.Unsupported, match=cause):
        require("pytest", "1.0", "pytest:raises", "pytest:gone", "pytest.lost:x")
