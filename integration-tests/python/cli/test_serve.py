"""`torchstore serve`."""

import contextlib
import http.client
import re
import socket
import stat

import psutil
import pytest
import torch

from harness import commands
from harness.checks import MIB, eventually
from harness.rest import ask, get
from harness.server import Server, Service
from torchstore import sync

PROBES = ["/actuator/health/liveness", "/actuator/health/readiness"]


def test_it_says_when_it_is_ready_and_reports_its_health(large_server):
    assert re.fullmatch(
        r"ready grpc=127\.0\.0\.1:\d+ http=127\.0\.0\.1:\d+\n", large_server.ready_line
    )
    for probe in PROBES:
        assert get(large_server, probe)["status"] == "UP"
    assert b"jvm_memory_used_bytes" in get(large_server, "/actuator/prometheus")


def test_a_volume_that_has_not_joined_is_live_and_not_ready():
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        with Service("volume", f"--controller=127.0.0.1:{silent.getsockname()[1]}") as volume:
            eventually(lambda: "Waiting for the controller" in volume.log.read_text())
            statuses = set()
            for each in psutil.Process(volume.process.pid).net_connections():
                if each.status == "LISTEN":
                    volume.http = f"127.0.0.1:{each.laddr.port}"
                    with contextlib.suppress(ConnectionError, http.client.HTTPException):
                        statuses.add(tuple(ask(volume, "GET", path).status for path in PROBES))
            assert statuses == {(200, 503)}


def test_it_listens_on_loopback_and_on_a_socket_that_only_its_owner_reaches(large_server):
    listening = [
        each
        for each in psutil.Process(large_server.process.pid).net_connections()
        if each.status == "LISTEN"
    ]
    assert {each.laddr.ip.removeprefix("::ffff:") for each in listening} == {"127.0.0.1"}
    assert stat.S_IMODE(large_server.socket().parent.stat().st_mode) == 0o700


def test_with_no_gpu_it_says_so_once_and_stops_cleanly(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with Server("64Mi", "--gpu-memory=1Gi", "--volumes=2", "--keep-versions=1") as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        newest = [sync.put("k", torch.ones(MIB)) for _ in range(2)][-1]
        assert [each.version for each in sync.versions("k")] == [newest]
        server.process.terminate()
        server.process.wait()
        lines = server.log.read_text().splitlines()
        assert sum(" is up, with 0 pieces" in each for each in lines) == 2
        (line,) = (each for each in lines if "INFO  FailureDetector" not in each)
        assert "No GPU" in line
        assert list(server.folder.glob("torchstore-*")) == []


def test_junk_on_the_unix_socket_closes_that_connection_alone(store):
    sync.put("k", torch.ones(MIB))
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as junk:
        junk.connect(str(store.socket()))
        junk.send(b"\xff" * 100)
        assert junk.recv(100) == b""
    assert sync.get("k").sum() == MIB


@pytest.mark.parametrize(
    ("option", "cause"),
    [
        ("--memory=-1", "not a size"),
        ("--memory=8", "no unit.*8Gi"),
        ("--volumes=0", "from 1 to 256"),
        ("--replication=0", "from 1 to 8"),
    ],
)
def test_a_bad_option_is_named(option, cause):
    assert re.search(f"{option.split('=')[0]}.*{cause}", commands.refusal(2, "serve", option))


def test_a_port_in_use_is_named_in_one_line(large_server):
    line = commands.refusal(1, "serve", f"--port={large_server.port}", "--http-port=0")
    assert f"cannot listen on ports {large_server.port}" in line


def test_a_misspelt_transport_is_named():
    line = commands.refusal(1, "serve", "--port=0", "--http-port=0", TORCHSTORE_TRANSPORT="rdma")
    assert line.startswith('torchstore: TORCHSTORE_TRANSPORT is "rdma", not one of')
