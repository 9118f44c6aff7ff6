"""Three controllers and some volumes, each of which can be stopped and started again."""

import contextlib
import random
import shutil
import signal
import socket

from harness.checks import eventually
from harness.server import Service

# Below the ports that the kernel hands out, so that no connection takes a stopped member's.
_PORTS = range(16_000, 32_000)


def free_address():
    while True:
        address = "127.0.0.1", random.SystemRandom().choice(_PORTS)
        with contextlib.suppress(OSError), socket.create_server(address):
            return "{}:{}".format(*address)


class Restartable:
    """A service with a data folder. `launch` starts it with the given arguments."""

    def __init__(self, launch, folder, *arguments):
        self._launch, self.folder, self._arguments = launch, folder, arguments
        self.service = None
        self.past_logs = ""

    def start(self):
        self.service = self._launch(*self._arguments, f"--data-dir={self.folder}")
        return self

    def await_ready(self):
        return self.service.await_ready()

    def stop(self, how=signal.SIGKILL):
        if self.service:
            with self.service as service:
                service.process.send_signal(how)
                service.process.wait()
                self.past_logs += service.log.read_text()
            self.service = None

    def wipe(self):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)


class Group:
    """`launch(place, *arguments)` starts a service for the controller or volume of that place."""

    def __init__(self, folder, addresses, launch, *, volumes, rules=(), volume_options=()):
        self.addresses, self.address = addresses, ",".join(addresses)

        def service(name, place, *arguments):
            return Restartable(lambda *given: launch(place, *given), folder / name, *arguments)

        self.controllers = [
            service(
                f"c{place}",
                place,
                "controller",
                f"--peers={self.address}",
                f"--member={place}",
                *map("--{}={}".format, ("host", "port"), address.split(":")),
                *rules,
            )
            for place, address in enumerate(addresses)
        ]
        self.volumes = [
            service(
                f"v{place}",
                place,
                "volume",
                f"--controller={self.address}",
                f"--id=v{place}",
                f"--node=node{place}",
                *volume_options,
            )
            for place in range(volumes)
        ]

    def start(self):
        """Starts whatever is not running."""
        stopped = [each for each in self.controllers + self.volumes if not each.service]
        for each in [each.start() for each in stopped]:
            each.await_ready()

    def print_logs(self):
        for each in self.controllers + self.volumes:
            print(f"--- {each.folder.name}\n{each.past_logs}")

    def __enter__(self):
        with contextlib.ExitStack() as undo:
            undo.push(self)
            self.start()
            undo.pop_all()
        return self

    def __exit__(self, *_):
        for each in self.controllers + self.volumes:
            each.stop()


def is_whole(store, volumes):
    """`store` is the answer to GET /v1/store."""
    states = sorted(member["state"] for member in store["controllers"])
    healthy = states == ["FOLLOWER", "FOLLOWER", "LEADER"] and store["volumesUp"] == volumes
    return healthy and not store["piecesShort"]


def await_whole(status, volumes):
    """Returns the leader's place."""
    store = eventually(lambda: is_whole(now := status(), volumes) and now, seconds=120)
    return [member["state"] for member in store["controllers"]].index("LEADER")


def on_loopback(folder, *options, environment=None, **more):
    def launch(_, *arguments):
        return Service(*arguments, *options, environment=environment)

    return Group(folder, [free_address() for _ in range(3)], launch, **more)
