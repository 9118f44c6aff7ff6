"""A store whose members, and clients, are each of an earlier release or of this checkout."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import torchstore
from harness import TESTS, history
from harness.checks import eventually
from harness.group import Group, await_whole, free_address
from harness.rest import get
from harness.server import COMMAND, Service

TOKEN = "upgrade"
CLIENT = Path(torchstore.__file__).parents[1]


def python(client, *arguments):
    """Starts an interpreter whose `torchstore` is the one in that folder."""
    return subprocess.Popen(
        [sys.executable, *arguments],
        stdin=subprocess.PIPE,
        env={**os.environ, "PYTHONPATH": f"{client}:{TESTS}", "OMP_NUM_THREADS": "1"},
    )


def call(client, *functions):
    """Calls functions of `harness.stored` with that client."""
    program = (
        "from harness import stored",
        f"assert stored.ts.__file__.startswith({str(client)!r})",
        *(f"stored.{each.__name__}()" for each in functions),
    )
    with python(client, "-c", "\n".join(program)) as process:
        assert process.wait() == 0


class Load:
    """Two ranks, readers and a churn of keys, with each of two clients."""

    def __init__(self, folder, released_client):
        self._folder, self._stack = folder, contextlib.ExitStack()
        program = TESTS / "programs/upgrade_load.py"
        self._stack.enter_context(python(released_client, program, folder, "released", "current"))
        self._stack.enter_context(python(CLIENT, program, folder, "current", "released"))

    def stop(self):
        self._stack.close()

    def histories(self):
        """Of the keys that each client writes."""
        return [
            history.load(self._folder.glob(f"{name}/*.jsonl")) for name in ("released", "current")
        ]

    def await_progress(self, after_seconds=0):
        """Returns once a call has succeeded in each process that began it so long from now."""
        since = time.monotonic() + after_seconds

        def has_progressed():
            files = list(self._folder.glob("*/*.jsonl"))
            return len(files) == 10 and all(
                any(each.began > since and not each.error for each in history.load([file]))
                for file in files
            )

        eventually(has_progressed, seconds=120)


class MixedGroup(Group):
    """Three controllers and three volumes with two replicas, which start as `command`."""

    def __init__(self, folder, command):
        self._commands = {}

        def launch(place, kind, *arguments):
            member = (self.controllers if kind == "controller" else self.volumes)[place]
            return Service(kind, *arguments, command=self._commands.get(member, command))

        super().__init__(
            folder,
            [free_address() for _ in range(3)],
            launch,
            volumes=3,
            rules=["--replication=2"],
            volume_options=["--memory=64Mi", "--gpu-memory=0"],
        )

    def status(self):
        """As a controller of this checkout gives it, if one runs."""
        running = [each for each in self.controllers if each.service]
        asked = max(running, key=lambda each: self._commands.get(each) == COMMAND)
        return get(asked.service, "/v1/store", token=TOKEN)

    def leader(self):
        """Starts whatever is not running, and waits until the store is whole."""
        self.start()
        return self.controllers[await_whole(self.status, volumes=3)]

    def launch_as(self, member, command):
        member.stop(signal.SIGTERM)
        self._commands[member] = command
        return member.start().service

    def replace(self, member, command):
        self.launch_as(member, command).await_ready()
        self.leader()

    def elect(self, member):
        """A leader that stops hands over to whoever has applied most, the first among equals."""
        while (leader := self.leader()) is not member:
            leader.stop(signal.SIGTERM)
