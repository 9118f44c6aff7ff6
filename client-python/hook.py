"""Compiles the native library into the package, as its wheel is built."""

import runpy
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

NATIVE = Path(__file__).parents[1] / "native"


class NativeHook(BuildHookInterface[Any]):
    def dependencies(self) -> list[str]:
        lines = (NATIVE / "requirements.txt").read_text().splitlines()
        return [line for line in lines if not line.startswith("#")]

    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        script = runpy.run_path(str(NATIVE / "build.py"))
        script["build"](Path(self.root, "src/torchstore"))
        platforms = ".".join(f"manylinux_2_28_{machine}" for machine in script["MACHINES"])
        build_data.update(pure_python=False, tag=f"py3-none-{platforms}")
