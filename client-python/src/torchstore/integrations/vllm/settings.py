"""What `--additional-config` says under "torchstore"."""

from dataclasses import dataclass, fields
from typing import Any

from torchstore import _limits
from torchstore._call import DEFAULT_TIMEOUT_SECONDS
from torchstore._errors import InvalidInput, quoted
from torchstore._net.directory import DEFAULT_NAME, checked_name

_PAUSES = ("keep", "wait", "abort")


@dataclass(frozen=True)
class Settings:
    key: str = "policy"
    store_name: str = DEFAULT_NAME
    pause: str = "keep"
    timeout: float = DEFAULT_TIMEOUT_SECONDS

    def __post_init__(self) -> None:
        _limits.text("the key", self.key)
        checked_name(self.store_name)
        _limits.seconds("timeout", self.timeout)
        if self.pause not in _PAUSES:
            raise InvalidInput(f"pause must be one of {_PAUSES}, not {quoted(self.pause)}")

    @staticmethod
    def of(vllm_config: Any) -> "Settings":
        extra = vllm_config.additional_config
        given = extra.get("torchstore", {}) if isinstance(extra, dict) else {}
        names = [each.name for each in fields(Settings)]
        if not isinstance(given, dict) or given.keys() - names:
            raise InvalidInput(
                f'"torchstore" in --additional-config takes {names}, and not {quoted(given)}'
            )
        load = vllm_config.load_config
        if load.load_format == "torchstore" and load.model_loader_extra_config:
            raise InvalidInput(
                "--load-format torchstore has its settings in --additional-config, under "
                '"torchstore", and none in --model-loader-extra-config'
            )
        return Settings(**given)
