"""The `torchstore` services as child processes."""

import contextlib
import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psutil
import torch

from harness import CLONE
from harness.checks import eventually
from torchstore._net.local_token import LocalToken

COMMAND = str(CLONE / "cli/target/torchstore/bin/torchstore")


# A test's service ends before compiling early, or a second time for TLS, could pay.
SHORT_LIVED = "-XX:CompileThresholdScaling=1 -XX:TieredStopAtLevel=1"


def java_options(folder):
    return f"-Djava.io.tmpdir={folder} {SHORT_LIVED}"


def own_token(service):
    """The one that it made for itself, or "" if it was given one."""
    return LocalToken(getattr(service, "address", "")).token()


class Service:
    """`prefix` is a command to run it under, and `command` may be that of another release."""

    def __init__(self, *arguments, prefix=(), environment=None, command=COMMAND):
        self.folder = Path(tempfile.mkdtemp(prefix="ts-"))
        self.log = self.folder / "log"
        own_folder = {"TORCHSTORE_JAVA_OPTIONS": java_options(self.folder)}
        with self.log.open("w") as log:
            self.process = subprocess.Popen(
                [*prefix, command, *arguments, "--owned", "--http-port=0"],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                env={**os.environ, **own_folder, **(environment or {})},
            )

    def await_ready(self):
        self.ready_line = self.process.stdout.readline()
        assert self.ready_line.startswith("ready "), self.log.read_text()
        self.address, self.http = (word.split("=")[1] for word in self.ready_line.split()[1:])
        self.port = int(self.address.split(":")[1])
        return self

    @contextlib.contextmanager
    def suspended(self):
        with suspended(self.process.pid):
            yield

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self.process.stdin.close()
        self.process.stdout.close()
        shutil.rmtree(self.folder)


class Server(Service):
    def __init__(self, memory, *options, port=0):
        gpu_memory = memory if torch.cuda.is_available() else "0"
        arguments = [f"--port={port}", f"--memory={memory}"]
        if not any(option.startswith("--gpu-memory") for option in options):
            arguments.append(f"--gpu-memory={gpu_memory}")
        super().__init__("serve", *arguments, *options)
        self.await_ready()

    def socket(self):
        return next(self.folder.glob("torchstore-*/volume-0"))

    def arena_bytes(self):
        return arena_bytes(self.process.pid)


def arena_bytes(pid):
    """The size of the host arenas that a process has mapped."""
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    ranges = [line.split()[0].split("-") for line in lines if "torchstore-arena" in line]
    return sum(int(end, 16) - int(start, 16) for start, end in ranges)


@contextlib.contextmanager
def suspended(pid):
    os.kill(pid, signal.SIGSTOP)
    try:
        eventually(lambda: psutil.Process(pid).status() == psutil.STATUS_STOPPED)
        yield
    finally:
        os.kill(pid, signal.SIGCONT)
