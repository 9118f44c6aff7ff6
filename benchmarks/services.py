"""The `torchstore` services as child processes of a benchmark."""

import contextlib
import os
import socket
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from unittest import mock

from torchstore import sync

DIST = Path(__file__).parents[1] / "cli/target/torchstore"
COMMAND = str(DIST / "bin/torchstore")


class Service:
    def __init__(self, *arguments: str) -> None:
        self._command = [COMMAND, *arguments, "--owned", "--http-port=0"]
        self.start()

    def start(self) -> None:
        pipe = subprocess.PIPE
        self._log = tempfile.TemporaryFile("w+")  # noqa: SIM115
        self.process = subprocess.Popen(
            self._command, stdin=pipe, stdout=pipe, stderr=self._log, text=True
        )

    def await_ready(self) -> "Service":
        assert self.process.stdout
        if not (ready := self.process.stdout.readline()):
            self._log.seek(0)
            raise RuntimeError(f"the service did not start:\n{self._log.read()}")
        _, self.address, self.http = (word.split("=")[-1] for word in ready.split())
        return self

    def close(self) -> None:
        self.process.terminate()
        self.process.communicate()
        self._log.close()


@contextlib.contextmanager
def serving(*options: str) -> Iterator[None]:
    """A store that this process and its children use."""
    with contextlib.closing(Service("serve", "--port=0", *options)) as store:
        try:
            with variables(TORCHSTORE_ADDRESS=store.await_ready().address):
                yield
        finally:
            sync.shutdown()


def variables(**values: str) -> contextlib.AbstractContextManager[object]:
    return mock.patch.dict(os.environ, values)


def _free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextlib.contextmanager
def group() -> Iterator[list[Service]]:
    """Three controllers that sync their logs to disk, with one volume."""
    addresses = [_free_address() for _ in range(3)]
    peers = ",".join(addresses)
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:

        def start(*arguments: str) -> Service:
            return stack.enter_context(contextlib.closing(Service(*arguments)))

        members = [
            start(
                "controller",
                f"--peers={peers}",
                f"--member={place}",
                f"--port={address.split(':')[1]}",
                f"--data-dir={folder}/{place}",
            )
            for place, address in enumerate(addresses)
        ]
        for service in [*members, start("volume", f"--controller={peers}", "--memory=1Gi")]:
            service.await_ready()
        yield members
