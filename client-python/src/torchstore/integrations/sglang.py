"""A custom weight loader for SGLang, and the call that has an engine run it."""

import json
from collections.abc import Sequence
from contextlib import closing
from typing import Any

import torch

import torchstore as ts
from torchstore._call import Call
from torchstore._errors import InvalidInput, TorchStoreError, quoted
from torchstore._net.connection import Connection
from torchstore._net.directory import DEFAULT_NAME
from torchstore._operations.arguments import on_store
from torchstore._read.info import VersionInfo, info_of
from torchstore._read.wanted import Wanted
from torchstore.integrations._hooks import require

require(
    "sglang",
    "1.0.1",
    "sglang.srt.model_executor.model_runner_components.weight_updater:"
    "WeightUpdater.custom_weight_loaders",
)

__all__ = ["LOADER", "load", "update"]

LOADER = f"{__name__}.load"
"""For `--custom-weight-loader`."""


def load(model: Any, named_tensors: Sequence[tuple[str, torch.Tensor]]) -> None:
    """Runs on each rank. SGLang passes on only tensors, so the name of one says what to load."""
    ((name, _),) = named_tensors
    key, version, store_name = json.loads(name)
    device = next(model.parameters()).device
    with closing(ts.sync.stream(key, device, version=version, store_name=store_name)) as weights:
        model.load_weights(weights)


def update(
    engine: Any,
    key: str = "policy",
    version: int | None = None,
    store_name: str = DEFAULT_NAME,
    *,
    step: int | None = None,
) -> VersionInfo:
    """Has all ranks of an `sglang.Engine` load one version: the newest, unless one is named."""

    def work(connection: Connection, call: Call) -> VersionInfo:
        if LOADER not in (engine.server_args.custom_weight_loader or ()):
            raise InvalidInput(f"the engine must be started with custom_weight_loader=[{LOADER!r}]")
        # SGLang ends at an error in a loader, so a version that has gone is found here.
        located = Wanted(version, step).locate(connection, key, call)
        order = [(json.dumps([key, located.version.number, store_name]), torch.empty(0))]
        _check(engine.begin_weight_update())
        _check(engine.update_weights_from_tensor(order, load_format=LOADER))
        _check(engine.end_weight_update())
        return info_of(located.version)

    return on_store(f"load {quoted(key)} into SGLang", store_name, None, work).run()


def _check(answer: tuple[bool, str]) -> None:
    if not answer[0]:
        raise TorchStoreError(answer[1])
