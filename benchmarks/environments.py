"""A Python environment for each peer, so that none has to agree with another's versions."""

import ctypes.util
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

_FOLDER = Path(__file__).parents[1] / ".venv/peers"


def _run(*command: str | Path) -> None:
    subprocess.run(command, check=True, capture_output=True, text=True)


def with_package(requirement: str, loads_cuda: bool) -> Path:
    """Installs it if need be. A package of this environment, as PyTorch, serves where it fits."""
    home = _FOLDER / requirement.replace("==", "-")
    if not (stamp := home / "installed").exists():
        print(f"Installing {requirement} into {home}...", file=sys.stderr, flush=True)
        venv.create(home, clear=True, symlinks=True)
        # The .pth files in a folder named this way are not read, so our client stays out.
        own = sysconfig.get_path("purelib", "venv", {"base": str(home)})
        Path(own, "shared.pth").write_text(sysconfig.get_path("purelib"))
        _run(home / "bin/python", "-m", "pip", "install", "--no-warn-conflicts", requirement)
        if loads_cuda and not ctypes.util.find_library("cuda"):
            _add_driver_stub(home)
        stamp.touch()
    return home


def _add_driver_stub(home: Path) -> None:
    """NVIDIA's own stub, which lets a library load and then reports no GPU."""
    options = "--yes", "--no-deps", "--override-channels", "--channel=conda-forge"
    _run("micromamba", "create", *options, f"--prefix={home}/cuda", "cuda-driver-dev_linux-64=12.8")
    (home / "lib/libcuda.so.1").symlink_to("../cuda/targets/x86_64-linux/lib/stubs/libcuda.so")
