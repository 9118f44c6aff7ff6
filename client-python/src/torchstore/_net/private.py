"""Stores that a program starts for itself, and how its other processes find them."""

import hashlib
import importlib.util
import logging
import os
import pickle
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import cloudpickle

from torchstore import _background
from torchstore._call import Call
from torchstore._errors import InvalidInput, Unavailable
from torchstore._net import addresses, forks, user_folders
from torchstore._net.connection import Target
from torchstore._net.credentials import Credentials
from torchstore._process import parent_and_start
from torchstore._strategy import TorchStoreStrategy

_log = logging.getLogger("torchstore")
_STOP_SECONDS = 20.0
_USAGE_ERROR = 2

Process = tuple[int, int]
"""A process id with its start time, since ids are reused."""


class Launch(NamedTuple):
    """A command of `torchstore` to run."""

    arguments: Sequence[str]
    job: str = ""
    """Names the torchrun job that it is for, if any."""
    joining: tuple[str, str] | None = None
    """For a volume, its store's address and token."""

    @staticmethod
    def of_volume(
        number: int, address: str, token: str, options: Sequence[str], job: str
    ) -> "Launch":
        host = addresses.own(facing=addresses.host_of(address))
        arguments = "volume", f"--controller={address}", f"--id={number}", f"--host={host}"
        return Launch((*arguments, *options), job, (address, token))


@dataclass(frozen=True)
class Record:
    """What a private store's owner leaves in the user's own folder."""

    path: Path
    address: str
    token: str = field(repr=False)
    lineage: list[Process]
    """The owner, its parent, and so on."""
    job: str
    pickled_strategy: bytes

    def target(self) -> Target:
        return Target([self.address], Credentials(self.token), allow_pickle=True, record=self.path)

    def kin(self) -> Process | None:
        """The nearest process that is, or is above, both the owner and this one."""
        return next((each for each in _lineage(os.getpid()) if each in self.lineage), None)

    def strategy(self) -> TorchStoreStrategy:
        strategy: TorchStoreStrategy = pickle.loads(self.pickled_strategy)
        return strategy


def _prefix(name: str) -> str:
    return hashlib.sha256(name.encode()).hexdigest()[:32]


def _lineage(pid: int) -> Iterator[Process]:
    with suppress(OSError):
        while pid:
            parent, start = parent_and_start(pid)
            yield pid, start
            pid = parent


def records(name: str) -> Iterator[Record]:
    """The live stores of that name."""
    # The files are unpickled, so nobody else may be able to write there.
    folders = user_folders.within(tempfile.gettempdir())
    for path in (each for folder in folders for each in folder.glob(f"{_prefix(name)}-*.store")):
        with suppress(FileNotFoundError):
            record = Record(path, *pickle.loads(path.read_bytes()))
            if next(_lineage(record.lineage[0][0]), None) == record.lineage[0]:
                yield record
            else:
                path.unlink()


def find(name: str) -> Record | None:
    """The store whose owner is this process's nearest relative."""
    mine = list(_lineage(os.getpid()))

    def distance(record: Record) -> tuple[int, bool]:
        shared = next((i for i, each in enumerate(mine) if each in record.lineage), len(mine))
        return shared, record.lineage[0] not in mine

    found = sorted(records(name), key=distance)
    if len({each.address for each in found if distance(each) == distance(found[0])}) > 1:
        owners = ", ".join(str(record.lineage[0][0]) for record in found)
        raise Unavailable(
            f"processes {owners} each have a private store of this name. Give each its own "
            "store_name, or set TORCHSTORE_ADDRESS."
        )
    return found[0] if found else None


def _command() -> str:
    """The server of this clone, of this Python environment, or on PATH."""
    places = [f"{Path(__file__).parent}/../../../../cli/target/torchstore/bin/torchstore"]
    if wheel := importlib.util.find_spec("torchstore_server"):
        places += (f"{each}/bin/torchstore" for each in wheel.submodule_search_locations or ())
    for place in (*places, "torchstore"):
        if command := shutil.which(place):
            return command
    raise Unavailable(
        f"cannot start a store: {sys.executable} has no torchstore-server, and the torchstore "
        "command is not on PATH. Install that wheel, which `./torchstore wheels` builds in a "
        "clone, or set TORCHSTORE_ADDRESS to use a running store."
    )


class PrivateStore:
    """A store, or one host's part of it, that ends with this process, however that ends."""

    def __init__(self, name: str, launch: Launch, strategy: TorchStoreStrategy, call: Call) -> None:
        self.launch = launch
        self.on_stop: Callable[[], object] = bool
        controller, token = launch.joining or ("", secrets.token_hex(32))
        folder = user_folders.first(tempfile.gettempdir())
        path = folder / f"{_prefix(name)}-{secrets.token_hex(8)}.store"
        pickled_strategy = cloudpickle.dumps(strategy)
        command = _command()
        # The store reads its end of this socket, and stops when the kernel closes ours.
        self._lifeline, theirs = socket.socketpair()
        forks.keep_from_children(self._lifeline)
        with theirs:
            self._process = subprocess.Popen(
                [command, *launch.arguments, "--owned", "--port=0", "--http-port=0"],
                env={**os.environ, "TORCHSTORE_TOKEN": token},
                stdin=theirs.fileno(),
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                text=True,
                errors="replace",
                start_new_session=True,  # Ctrl-C is for the program, which may go on using it.
            )
        self._address = ""
        self._output: deque[str] = deque(maxlen=100)
        self._settled = threading.Event()
        _background.start("log", self._relay)
        try:
            self._await_ready(call)
        except BaseException:
            self._process.terminate()
            self._lifeline.close()
            raise
        lineage = list(_lineage(os.getpid()))
        fields = controller or self._address, token, lineage, launch.job, pickled_strategy
        path.with_suffix(".new").write_bytes(pickle.dumps(fields))
        self.record = Record(path.with_suffix(".new").rename(path), *fields)

    def _relay(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in map(str.rstrip, lines):
                if line.startswith("ready grpc="):
                    self._address = line.split()[1].removeprefix("grpc=")
                    self._settled.set()
                else:
                    self._output.append(line)
                    loud = " WARN " in line or (self._settled.is_set() and " INFO " not in line)
                    _log.log(logging.WARNING if loud else logging.INFO, "store: %s", line)
        self._process.wait()
        self._settled.set()

    def _await_ready(self, call: Call) -> None:
        if not self._settled.wait(call.remaining()):
            raise call.expired()
        call.check_cancelled()
        if self._process.returncode == _USAGE_ERROR:
            raise InvalidInput(self._output[0])
        if not self._address:
            raise Unavailable("the store did not start: " + "\n".join(self._output))

    @property
    def is_running(self) -> bool:
        return self._process.poll() is None

    def stop(self) -> None:
        self.on_stop()
        self.record.path.unlink(missing_ok=True)
        self._lifeline.close()
        try:
            self._process.wait(_STOP_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()
