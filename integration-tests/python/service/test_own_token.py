"""A service that is given no token: closed to strangers and web pages, and open to its user."""

import contextlib
import os
import socket
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc
import pytest
import torch

import torchstore as ts
from harness import commands, handles
from harness.checks import MIB, assert_same
from harness.group import free_address
from harness.processes import run
from harness.rest import ask, get
from harness.server import Server, Service, own_token
from torchstore import sync
from torchstore.v1 import common_pb2 as common
from torchstore.v1 import controller_pb2 as wire

NOBODY = 65534


@pytest.fixture(scope="module")
def anonymous():
    with Server("16Mi", "--allow-anonymous", "--allow-host=weights.example") as server:
        yield server


@contextlib.contextmanager
def stranger(address, description=None):
    """Listens there, and gives the tokens that it is shown. It may describe a store."""
    shown = []

    class Handler(grpc.GenericRpcHandler):
        def service(self, call):
            shown.append(dict(call.invocation_metadata).get("authorization"))
            if description and call.method.endswith("/Describe"):
                return grpc.unary_unary_rpc_method_handler(lambda *_: description)
            return None

    server = grpc.server(ThreadPoolExecutor(1), [Handler()])
    server.add_insecure_port(address)
    server.start()
    try:
        yield shown
    finally:
        server.stop(0).wait()


def call_with_no_token(service, method):
    with grpc.insecure_channel(service.address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            channel.unary_unary(f"/torchstore.v1.{method}")(b"")
        except grpc.RpcError as error:
            return error.code()
    return grpc.StatusCode.OK


def test_a_controller_and_a_volume_find_each_other_and_refuse_strangers_on_every_port():
    with (
        Service("controller", "--port=0").await_ready() as controller,
        Service("volume", f"--controller={controller.address}").await_ready() as volume,
    ):
        sync.connect(f"localhost:{controller.port}")
        before = ts.stats()["shm"]["bytes_read"]
        sync.put("k", weights := torch.rand(MIB))
        assert_same(sync.get("k"), weights)
        assert ts.stats()["shm"]["bytes_read"] - before == weights.nbytes
        found = commands.result("doctor", "--address", f"localhost:{controller.port}")
        working = {each["transport"] for each in found["transports"] if each["result"] == "works"}
        assert working >= {"shm", "tcp", "grpc"}

        for service, method in ((controller, "Controller/Describe"), (volume, "Volume/Renew")):
            assert call_with_no_token(service, method) == grpc.StatusCode.UNAUTHENTICATED
            refusal = ask(service, "GET", "/actuator/prometheus", token="")
            assert refusal.status == 401
            assert "torchstore token" in refusal.body["detail"]
            assert own_token(service) not in service.log.read_text()
        lease = ask(controller, "POST", "/v1/leases", key="k").body
        (holder,), (piece,) = lease["volumes"], lease["pieces"]
        assert handles.on_data_port(holder, piece)[0].failure.code == common.ACCESS_DENIED
        with pytest.raises(PermissionError):
            handles.by_shm(holder, piece)
        assert handles.by_shm(holder, piece, own_token(volume)) == weights.numpy().tobytes()


def test_the_command_prints_the_token_from_a_file_that_only_its_user_reads(store):
    shown = commands.result("token")
    assert get(store, "/v1/store", token=shown["token"])["volumes"] == 1
    file = Path(shown["path"])
    assert file.read_text().strip() == shown["token"]
    assert [stat.S_IMODE(each.stat().st_mode) for each in (file, file.parent)] == [0o600, 0o700]
    assert "no service of this user" in commands.refusal(3, "token", "--address", store.http)


def _keys_for_nobody(address):
    sync.connect(address)
    sync.shutdown()
    os.setresuid(NOBODY, NOBODY, NOBODY)
    try:
        sync.connect(address)
    except ts.AccessDenied as refusal:
        return str(refusal)
    return sync.keys()


@pytest.mark.root
def test_another_user_is_refused_unless_the_store_is_anonymous(store, anonymous):
    assert "only its user's clients" in run(_keys_for_nobody, store.address)
    assert run(_keys_for_nobody, anonymous.address) == []


def test_an_anonymous_store_makes_no_token_and_needs_none(anonymous):
    assert not own_token(anonymous)
    assert call_with_no_token(anonymous, "Controller/Describe") == grpc.StatusCode.OK
    assert ask(anonymous, "GET", "/v1/keys", token="").status == 200


def test_a_client_follows_a_restart_and_shows_nothing_to_a_stranger_in_between(tmp_path):
    address = free_address()
    port, options = address.split(":")[1], ("16Mi", f"--data-dir={tmp_path}", "--disk=64Mi")
    with Server(*options, port=port) as server:
        sync.connect(address)
        sync.put("k", weights := torch.rand(MIB), durable=True)
        first, file = (
            own_token(server),
            Path(commands.result("token", "--address", address)["path"]),
        )

    assert file.exists()
    with stranger(address) as shown:
        with pytest.raises(ts.TorchStoreError):
            sync.keys()
        from_the_client = len(shown)
        assert commands.run("ls", "--address", address, "--timeout=5s").returncode
    assert 0 < from_the_client < len(shown)
    assert not any(shown)

    with Server(*options, port=port) as server:
        assert_same(sync.get("k"), weights)
        assert ask(server, "GET", "/v1/keys", token=first).status == 401
        server.process.terminate()
        server.process.wait()
        assert not file.exists()


def test_localhost_does_not_lead_to_a_stranger_on_its_other_address(store):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this host has no IPv6")
    with stranger(f"[::1]:{store.port}") as shown:
        sync.connect(f"localhost:{store.port}")
        assert sync.keys() == commands.result("ls", f"--address=localhost:{store.port}")["keys"]
    assert shown == []


def test_a_strangers_store_cannot_have_the_token_sent_to_its_own_socket(store, tmp_path):
    with grpc.insecure_channel(store.address, [("grpc.enable_http_proxy", 0)]) as channel:
        describe = channel.unary_unary("/torchstore.v1.Controller/Describe")
        real = describe(b"", metadata=[("authorization", f"Bearer {own_token(store)}")])
    description = wire.StoreInfo.FromString(real)
    description.volumes[0].socket_path = str(tmp_path / "socket")
    with (
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener,
        stranger(address := free_address(), description.SerializeToString()) as shown,
    ):
        listener.bind(str(tmp_path / "socket"))
        listener.listen()
        sync.connect(address)
        with pytest.raises(ts.TorchStoreError):
            sync.put("k", torch.ones(MIB), timeout=5)
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert not any(shown)


@pytest.mark.parametrize("kind", ["store", "anonymous"])
def test_a_foreign_web_page_is_refused(request, kind):
    server = request.getfixturevalue(kind)

    def status(method="POST", path="/v1/leases?key=none", **headers):
        named = {name.replace("_", "-"): text for name, text in headers.items()}
        return ask(server, method, path, headers=named).status

    assert status() == status(Origin=f"http://{server.http}") == 404
    assert status(Origin="https://behind.a.proxy", Sec_Fetch_Site="same-origin") == 404
    assert status("GET", "/v1/keys", Sec_Fetch_Site="none", Host="localhost:1") == 200
    for origin in ("https://evil.example", "null", "http://127.0.0.1:1", f"https://{server.http}"):
        assert status(Origin=origin) == status("OPTIONS", Origin=origin) == 403
    for site in ("cross-site", "same-site"):
        assert status("GET", "/v1/keys", Sec_Fetch_Site=site) == 403
    for name in ("rebound.example", "127.0.0.1.rebound.example", "localhost.rebound.example"):
        assert status(Host=name, Origin=f"http://{name}", Sec_Fetch_Site="same-origin") == 400
    assert status(Host="Weights.Example:7701") == (404 if kind == "anonymous" else 400)
