"""Measures `import` and `export` beside plain reads and writes of the same file."""

import os
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median

import torch
from safetensors.torch import load_file, save_file

from services import COMMAND, Service
from tables import milliseconds, spread, table
from weights import Weights
from workloads import WORKLOADS, Workload

IMPORT_TARGET = 0.7
# As many and as large as the command's.
_THREADS = min(max(len(os.sched_getaffinity(0)), 4), 8)
_CHUNK_BYTES = 4 << 20

Seconds = dict[str, list[float]]
DISK_READ, DISK_IMPORT = "Limit: read from disk", "import from disk"
CACHE_READ, CACHE_IMPORT = "Limit: read from the page cache", "import from the page cache"
START = "import of one byte: the command's start and end"
WRITE, EXPORT = "Limit: write and fsync", "export"
LIMIT_OF = {DISK_IMPORT: DISK_READ, CACHE_IMPORT: CACHE_READ, EXPORT: WRITE}


def _read(path: Path) -> None:
    """Into small buffers, which keep nothing: no reader that does can be faster."""
    offsets = iter(range(0, path.stat().st_size, _CHUNK_BYTES))

    def work(_: int) -> None:
        buffer = bytearray(_CHUNK_BYTES)
        for offset in offsets:
            os.preadv(file.fileno(), [buffer], offset)

    with path.open("rb") as file, ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(work, range(_THREADS)))


def _write(path: Path, nbytes: int) -> None:
    chunk = memoryview(os.urandom(_CHUNK_BYTES))
    with path.open("wb") as file:
        for offset in range(0, nbytes, _CHUNK_BYTES):
            file.write(chunk[: nbytes - offset])
        file.flush()
        os.fsync(file)


def _uncache(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file)
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


@contextmanager
def _store(nbytes: int) -> Iterator[Callable[..., None]]:
    """Gives a function that runs a command on it."""
    with closing(
        Service("serve", "--keep-versions=1", "--port=0", f"--memory={3 * nbytes}B")
    ) as store:
        address = f"--address={store.await_ready().address}"

        def run(*arguments: str | Path) -> None:
            subprocess.run([COMMAND, *arguments, address], check=True, stdout=subprocess.DEVNULL)

        yield run


def measure_files(workload: Workload, rounds: int) -> Seconds:
    """Times whole commands, with their start. The files lie in the temporary folder."""
    seconds: Seconds = {}
    weights = Weights(workload)
    weights.fill(0)

    def timed(name: str, work: Callable[..., None], *arguments: object) -> None:
        began = time.monotonic()
        work(*arguments)
        seconds.setdefault(name, []).append(time.monotonic() - began)

    with tempfile.TemporaryDirectory() as folder, _store(workload.nbytes) as run:
        source, target = Path(folder, "in.safetensors"), Path(folder, "out.safetensors")
        save_file(weights.tensors, source)
        tiny = Path(folder, "tiny.safetensors")
        save_file({"a": torch.zeros(1, dtype=torch.uint8)}, tiny)
        for _ in range(rounds):
            timed(START, run, "import", tiny, "tiny")
            _uncache(source)
            timed(DISK_READ, _read, source)
            _uncache(source)
            timed(DISK_IMPORT, run, "import", source, "k")
            timed(CACHE_READ, _read, source)
            timed(CACHE_IMPORT, run, "import", source, "k")
            target.unlink(missing_ok=True)
            timed(WRITE, _write, target, workload.nbytes)
            target.unlink()
            timed(EXPORT, run, "export", "k", target)
        weights.fill(1)
        exported = load_file(target)
        for name, tensor in weights.tensors.items():
            tensor.copy_(exported[name])
        if not weights.hold(0):
            raise RuntimeError("the exported bytes differ from the imported ones")
    return seconds


def report(rounds: int) -> None:
    workload = WORKLOADS["dense-1b"]
    print(
        f"\nfiles: {workload.name} as one safetensors file in {tempfile.gettempdir()}, "
        f"{workload.nbytes / 1e9:.2f} GB, {len(os.sched_getaffinity(0))} cores\n"
    )
    seconds = measure_files(workload, 1 + rounds)
    medians = {name: median(each[1:]) for name, each in seconds.items()}
    shares = {
        name: (medians[limit] / medians[name], medians[limit] / (medians[name] - medians[START]))
        for name, limit in LIMIT_OF.items()
    }
    rows = []
    for name, (cold, *steady) in seconds.items():
        speed = "" if name == START else f"{workload.nbytes / medians[name] / 1e9:.2f}"
        percents = [f"{each:.0%}" for each in shares.get(name, ())] or ["", ""]
        times = milliseconds(medians[name]), spread(steady), milliseconds(cold)
        rows.append([name, *times, speed, *percents])
    head = "", "Median, ms", "Range, ms", "Cold, ms", "GB/s", "Of the limit", "Without the start"
    print(table(head, rows), end="\n\n")
    for name in (DISK_IMPORT, CACHE_IMPORT):
        whole, copy = ("met" if each >= IMPORT_TARGET else "MISSED" for each in shares[name])
        print(f"Target of {IMPORT_TARGET:.0%} for {name}: {whole}; without the start: {copy}.")
