"""Compiles the native library for each processor, into the given folder."""

import importlib.util
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

HERE = Path(__file__).parent
MACHINES = ("x86_64", "aarch64")


def _installed(package: str) -> Path:
    spec = importlib.util.find_spec(package)
    if spec is None or spec.origin is None:
        sys.exit(f"{package} is missing: pip install -r {HERE / 'requirements.txt'}")
    return Path(spec.origin).parent


def compile_to(output: Path, machine: str, *more: str | Path) -> None:
    """Zig's compiler brings the C library's and Linux's headers."""
    target = f"{machine}-linux-gnu.2.28"
    subprocess.run(
        [
            *(_installed("ziglang") / "zig", "cc", "-target", target, "-o", output),
            *("-std=gnu17", "-D_GNU_SOURCE", "-O2", "-s", "-Wall", "-Wextra", "-Werror"),
            *("-isystem", _installed("libucx") / "include", "-I", HERE / "src"),
            *sorted(HERE.glob("src/*.c")),
            *more,
        ],
        check=True,
    )


def build(folder: Path) -> list[Path]:
    def one(machine: str) -> Path:
        # A process may have the last one mapped, so that is replaced and not written to.
        draft = folder / f"draft-{machine}.so"
        compile_to(draft, machine, "-shared", "-Wl,-soname,libtorchstore.so")
        return draft.replace(folder / f"libtorchstore-{machine}.so")

    folder.mkdir(parents=True, exist_ok=True)
    with ThreadPoolExecutor() as pool:
        return list(pool.map(one, MACHINES))


if __name__ == "__main__":
    build(Path(sys.argv[1]))
