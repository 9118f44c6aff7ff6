"""Adds the built server to its wheel."""

import platform
import re
import subprocess
import tempfile
import zipfile
from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# Native code for other platforms, and JCuda's compiler: the driver compiles our kernel.
_OTHER_PROCESSOR = {"x86_64": "aarch_?64", "aarch64": "(x86_64|amd64)"}.get(platform.machine())
_NEVER_LOADED = re.compile(rf".*(\.jnilib|\.dll|({_OTHER_PROCESSOR}|/libJNvPTXCompiler-).*\.so)")


def _trim(jar: Path) -> None:
    with zipfile.ZipFile(jar) as whole:
        if not any(map(_NEVER_LOADED.fullmatch, whole.namelist())):
            return
        with zipfile.ZipFile(jar.with_suffix(".new"), "w") as trimmed:
            for entry in whole.infolist():
                if not _NEVER_LOADED.fullmatch(entry.filename):
                    # The wheel's own compression gains more from entries that are only stored.
                    trimmed.writestr(entry.filename, whole.read(entry))
    jar.with_suffix(".new").replace(jar)


class ServerHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if platform.system() != "Linux" or not _OTHER_PROCESSOR:
            raise SystemExit("torchstore-server runs only on Linux on x86-64 or aarch64.")
        if version == "editable" or not Path(self.root, "../scripts/setup.sh").exists():
            raise SystemExit(
                "torchstore-server is built as a plain wheel, from a whole clone. Run "
                "`./torchstore wheels` or `pip install ./cli` there."
            )
        self._stage = tempfile.TemporaryDirectory(prefix="torchstore-wheel-")
        if subprocess.call([Path(__file__).with_name("stage.sh"), self._stage.name]):
            raise SystemExit("torchstore-server was not built, for the reason above.")
        for jar in sorted(Path(self._stage.name).glob("lib/*.jar")):
            _trim(jar)
        build_data["force_include"][self._stage.name] = "torchstore_server"
        # Not manylinux: the runtime needs whichever C library the builder's JDK does.
        build_data.update(pure_python=False, tag=f"py3-none-linux_{platform.machine()}")

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._stage.cleanup()
