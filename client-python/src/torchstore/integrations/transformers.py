"""Whole Transformers models. `ts.publisher` and `ts.subscriber` take them too."""

import json
from typing import Any

import torch

from torchstore import sync
from torchstore._call import Call
from torchstore._copy.fp8 import SIDE, has_kernel
from torchstore._errors import InvalidInput, quoted
from torchstore._limits import Seconds
from torchstore._net.connection import Connection
from torchstore._net.directory import DEFAULT_NAME
from torchstore._operations.arguments import on_store
from torchstore._plan.blocks import SCALE
from torchstore._read.info import files_of, info_of
from torchstore._read.layouts import described
from torchstore._read.wanted import Wanted
from torchstore.integrations._hooks import require

require("transformers", "5.27", "transformers.core_model_loading:revert_weight_conversion")

import transformers

__all__ = ["config", "load"]


def _files(key: str, wanted: Wanted, store_name: str, timeout: Seconds | None) -> tuple[int, Any]:
    def work(connection: Connection, call: Call) -> tuple[int, Any]:
        located, contents = described(connection, key, wanted, call)
        files = files_of(info_of(located.version), contents)
        if "config.json" not in files:
            raise InvalidInput("it has no config.json: publish the model, or import its folder")
        return located.version.number, {name: json.loads(text) for name, text in files.items()}

    return on_store(f"get the config of {quoted(key)}", store_name, timeout, work).run()


def _config(fields: dict[str, Any]) -> Any:
    # An implementation may name code on the Hub, which is not for a writer to choose.
    safe = {name: value for name, value in fields.items() if "_implementation" not in name}
    if safe.get("model_type") not in transformers.CONFIG_MAPPING:
        raise InvalidInput(f"Transformers has no model of type {quoted(safe.get('model_type'))}")
    return transformers.CONFIG_MAPPING[safe["model_type"]].from_dict(safe)


def config(
    key: str,
    version: int | None = None,
    store_name: str = DEFAULT_NAME,
    *,
    step: int | None = None,
    timeout: Seconds | None = None,
) -> Any:
    """The config of a model that was published or imported."""
    return _config(_files(key, Wanted(version, step), store_name, timeout)[1]["config.json"])


def load(
    key: str,
    version: int | None = None,
    store_name: str = DEFAULT_NAME,
    *,
    step: int | None = None,
    timeout: Seconds | None = None,
    **options: Any,
) -> Any:
    """A new model of the class that its config names. `options` go to `from_pretrained`."""
    number, files = _files(key, Wanted(version, step), store_name, timeout)
    own = _config(files["config.json"])
    kind: Any = getattr(transformers, (own.architectures or [""])[0], None)
    if transformers.PreTrainedModel not in getattr(kind, "__mro__", ()):
        raise InvalidInput(f"Transformers has no class for {quoted(own.architectures)}")
    if generation := files.get("generation_config.json"):
        options.setdefault("generation_config", transformers.GenerationConfig.from_dict(generation))
    weights = sync.get_state_dict(key, store_name=store_name, version=number, timeout=timeout)
    for name, each in weights.items():
        is_uneven = name + SCALE in weights and any(n > SIDE and n % SIDE for n in each.shape)
        if is_uneven and not (
            torch.cuda.is_available() and has_kernel(torch.cuda.current_device())
        ):
            raise InvalidInput(
                f"cannot load {quoted(key)}: with no GPU for FP8, Transformers would misplace the "
                f"scales of {quoted(name)}, whose shape is no multiple of {SIDE}"
            )
    model, report = kind.from_pretrained(
        None, config=own, state_dict=weights, output_loading_info=True, **options
    )
    if missing := sorted(report["missing_keys"]):
        raise InvalidInput(f"cannot load {quoted(key)}: it lacks {quoted(missing)}")
    return model
