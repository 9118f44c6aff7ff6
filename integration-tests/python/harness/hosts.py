"""Hosts in network namespaces, joined by a bridge that has no way out."""

import contextlib
import ctypes
import os
import re
import subprocess
import tempfile
import urllib.request
from pathlib import Path

from harness.processes import Child
from harness.server import Service, java_options

TOKEN = "a-token-for-tests"
_MOST_HOSTS = 16


class _Namespaces:
    """They last as long as a process that ends with this one."""

    def __init__(self):
        self._holder = subprocess.Popen(
            ["unshare", "--net", "--mount", "--uts", "sh", "-c", "echo; exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline(), "cannot make namespaces"
        self.pid = self._holder.pid
        self.prefix = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--uts"]

    def shell(self, script):
        subprocess.run([*self.prefix, "sh", "-ec", script], check=True)

    def close(self):
        self._holder.communicate()


def _entered(pid, environment, function, arguments):
    here = os.getcwd()
    for kind in ("net", "uts", "mnt"):
        with open(f"/proc/{pid}/ns/{kind}") as namespace:
            assert ctypes.CDLL(None).setns(namespace.fileno(), 0) == 0
    os.chdir(here)
    os.environ.update(environment)
    return function(*arguments)


class Host(_Namespaces):
    """Has a temporary folder of its own, so other hosts cannot reach its Unix sockets."""

    def __init__(self, network, number):
        super().__init__()
        self.name, self.ip = f"host{number}", f"10.77.0.{number + 1}"
        self._network = network
        folder = network.folder / "tmp"
        self.environment = {
            "TMPDIR": str(folder),
            "TORCHSTORE_JAVA_OPTIONS": java_options(folder),
            "GLOO_SOCKET_IFNAME": "eth0",
        }
        network.shell(
            f"ip link add {self.name} type veth peer name eth0 netns {self.pid};"
            f"ip link set {self.name} master bridge0 up"
        )
        self.shell(
            f"hostname {self.name}; mount -t tmpfs none {folder};"
            f"mount --bind {network.folder}/hosts /etc/hosts;"
            f"ip link set lo up; ip address add {self.ip}/24 dev eth0; ip link set eth0 up"
        )

    def service(self, *arguments, **environment):
        environment = {**self.environment, "TORCHSTORE_TOKEN": TOKEN, **environment}
        return Service(*arguments, prefix=self.prefix, environment=environment)

    def child(self, function, *arguments):
        return Child(_entered, self.pid, self.environment, function, arguments)

    def run(self, function, *arguments):
        with self.child(function, *arguments) as child:
            return child.result()

    @contextlib.contextmanager
    def program(self, *command):
        with subprocess.Popen(
            [*self.prefix, *command],
            env={**os.environ, **self.environment},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            try:
                yield process
            finally:
                process.terminate()

    def traffic(self):
        """The bytes that its interface has received and sent."""
        fields = Path(f"/proc/{self.pid}/net/dev").read_text().split("eth0:")[1].split()
        return int(fields[0]), int(fields[8])

    def counted(self, service, direction, transport=".*"):
        """The bytes that a volume's metrics count, by default over all transports."""
        labels = f'.*direction="{direction}".*transport="{transport}".*'
        pattern = rf"^torchstore_transfer_bytes_total{{{labels}}} (\S+)$"
        return sum(map(float, re.findall(pattern, self.run(_scrape, service.http), re.MULTILINE)))

    @contextlib.contextmanager
    def cut_off(self):
        """Its packets vanish, and no interface goes down to say so."""
        self._network.shell(f"ip link set {self.name} nomaster")
        try:
            yield
        finally:
            self._network.shell(f"ip link set {self.name} master bridge0")


def _scrape(address):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    opener.addheaders = [("Authorization", f"Bearer {TOKEN}")]
    with opener.open(f"http://{address}/actuator/prometheus", timeout=60) as page:
        return page.read().decode()


class Network(_Namespaces):
    def __init__(self, folder):
        super().__init__()
        self.folder = Path(folder)
        (self.folder / "tmp").mkdir()
        names = [f"10.77.0.{n + 1} host{n}" for n in range(_MOST_HOSTS)]
        (self.folder / "hosts").write_text("\n".join(["127.0.0.1 localhost", *names, ""]))
        self.shell("ip link add bridge0 type bridge; ip link set bridge0 up")


@contextlib.contextmanager
def hosts(count):
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        network = stack.enter_context(contextlib.closing(Network(folder)))
        yield [stack.enter_context(contextlib.closing(Host(network, n))) for n in range(count)]
