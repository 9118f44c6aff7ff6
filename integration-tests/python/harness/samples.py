"""What the sample stores hold. `python -m harness.samples FOLDER` writes one in today's format."""

import os
import signal
import sys
from pathlib import Path

import pytest

import torchstore as ts
from harness import stored
from harness.checks import assert_same, eventually
from harness.monitoring import Scrape
from harness.rest import get
from harness.server import Server
from harness.stored import ROWS
from torchstore import sync
from torchstore._call import Call
from torchstore._net import directory
from torchstore._net.stubs import Controller
from torchstore.v1.common_pb2 import Key
from torchstore.v1.controller_pb2 import TakeRequest, UpdateTakeRequest

# "saved" is in the snapshot of a planned stop, and "logged" in the log after it.
PREFIXES = "saved", "logged"


def serve(folder):
    """Its open versions are never given up."""
    options = "--gpu-memory=0", "--node=sample", "--open-timeout=876000h"
    return Server("16Mi", f"--data-dir={folder}", *options)


def _put(key, rank, step, run="run", bias=ROWS[0]):
    writers = ts.Ranks(run, rank, 2, start="only")
    return stored.put_rows(key, rank, step, {"bias": bias}, writers=writers, durable=True)


def _durable_steps(server, key):
    versions = get(server, "/v1/versions", key=key)["versions"]
    return sorted(each["step"] for each in versions if each["durable"])


def _write_format_2(server, prefix):
    for run, step in (("replaced", 9), ("run", 6)):
        for rank in range(2):
            _put(f"{prefix}.fenced", rank, step, run)
    for step in (1, 2):
        sync.put(f"{prefix}.promoted", ROWS + step, step=step, durable=step == 1)
    eventually(lambda: _durable_steps(server, f"{prefix}.promoted") == [1, 2])
    for name in ("agreed", "disputed"):
        _put(f"{prefix}.{name}", 0, 1)


def check_format_2(server, prefix):
    for run, step, cause in (("replaced", 10, "has replaced it"), ("run", 5, "follow step 6")):
        with pytest.raises(ts.Superseded, match=cause):
            _put(f"{prefix}.fenced", 0, step, run)
    assert_same(sync.get(f"{prefix}.fenced/w"), ROWS + 6)

    assert _durable_steps(server, f"{prefix}.promoted") == [1, 2]
    assert_same(sync.get(f"{prefix}.promoted"), ROWS + 2)

    _put(f"{prefix}.agreed", 1, 1)
    assert_same(sync.get(f"{prefix}.agreed/w"), ROWS + 1)
    with pytest.raises(ts.InvalidInput, match='"bias": ranks 0 and 1'):
        _put(f"{prefix}.disputed", 1, 1, bias=ROWS[1])


def _write_format_3(server, prefix):
    queue = sync.queue(f"{prefix}.queue", durable=True)
    queue.put_many(range(4))
    queue.put(ROWS)
    with queue.take(2):
        pass
    sync.put_batch({f"{prefix}.small": ROWS, f"{prefix}.text": "text"})
    eventually(lambda: not Scrape(server).sum("disk_unwritten_bytes"))
    # The next item's taker never ends its block.
    request = TakeRequest(
        id=prefix,
        key=Key(space="torchstore", name=f"{prefix}.queue"),
        client_id="gone",
        max_items=1,
    )
    directory.connection("torchstore").controller.ask(Controller.Take, request, Call(None))


def check_format_3(prefix):
    assert_same(sync.get(f"{prefix}.small"), ROWS)
    assert sync.get(f"{prefix}.text") == "text"
    queue = sync.queue(f"{prefix}.queue")
    assert (queue.info().ready, queue.info().taken) == (2, 1)
    release = UpdateTakeRequest(id=prefix, action=UpdateTakeRequest.RELEASE)
    directory.connection("torchstore").controller.ask(Controller.UpdateTake, release, Call(None))
    with queue.take(9) as items:
        assert items[:2] == [2, 3]
        assert_same(items[2], ROWS)


def write(folder):
    for prefix, how in zip(PREFIXES, (signal.SIGTERM, signal.SIGKILL), strict=True):
        with serve(folder) as server:
            os.environ["TORCHSTORE_ADDRESS"] = server.address
            stored.write_durable(prefix)
            _write_format_2(server, prefix)
            _write_format_3(server, prefix)
            sync.shutdown()
            server.process.send_signal(how)
            server.process.wait()
    for lock in folder.glob("**/*lock"):
        lock.unlink()
    # Ratis pads its open segment with zeros. The last entry may end in some of its own.
    for segment in folder.glob("**/log_inprogress_*"):
        segment.write_bytes(segment.read_bytes().rstrip(b"\0") + bytes(8))


if __name__ == "__main__":
    write(Path(sys.argv[1]))
