"""Tokens and their roles, on every way into a store."""

import base64
import mmap
import os
import re
import secrets
import socket
import subprocess
from pathlib import Path

import grpc
import psutil
import pytest
import torch

import torchstore as ts
from harness import CLONE, commands, handles
from harness.checks import MIB, assert_same, eventually
from harness.processes import run
from harness.rest import ask, get
from harness.server import COMMAND, Server
from harness.ucx import needs_ucx
from torchstore import sync
from torchstore.v1 import common_pb2 as common
from torchstore.v1 import volume_pb2 as wire

ROLES = ["read", "write", "admin"]
TOKENS = {role: f"{role}!{secrets.token_hex(8)}" for role in ROLES}
COMMENT = "#last-decembers-token"
WRONG = "wrong" + secrets.token_hex(8)

METHODS = {
    "read": "Describe GetStatus GetBlobs Locate Inspect Wait ListVersions ListKeys Meet Ping "
    "ListGroups ListLeaseholders ReportReader ListReaders ReadDelta KeepBase "
    "LocateAll DescribeQueue Get Prepare "
    "Lease Fetch Confirm Release Renew Attach Read Transfer Report",
    "write": "PutBlob Open Abandon Retract Delete Pin Reserve Seal Store Write Join Attend "
    "Heartbeat Put Settle Take UpdateTake",
    "admin": "Drain Resize Follow ReportSealed ReportGone MakeRoom ReportCopies ReportAdopted "
    "AwaitBytes EndLeases ReportWritten ReportLost ReportStored Deliver Poll Mark Probe",
}
CHANGING_ROUTES = {
    "/v1/leases": "read",
    "/v1/keys": "write",
    "/v1/pins": "write",
    "/v1/drains": "admin",
    "/v1/controllers": "admin",
    "/v1/leaseholders": "admin",
}


def token_folder(folder):
    for role, token in TOKENS.items():
        # As Notepad saves it.
        (folder / role).write_bytes(f"\ufeff{COMMENT}\r\n#\r\n{token} \r\n\r\n".encode())
    return folder


@pytest.fixture(scope="module")
def guarded(tmp_path_factory):
    folder = token_folder(tmp_path_factory.mktemp("tokens"))
    with Server("256Mi", f"--tokens={folder}", "--gpu-memory=0") as server:
        server.tokens = folder
        yield server
        log = server.log.read_text()
    assert not [token for token in (*TOKENS.values(), WRONG) if token in log]


@pytest.fixture
def weights(guarded):
    sync.connect(guarded.address, TOKENS["write"])
    sync.put("k", tensor := torch.rand(MIB))
    return tensor


def grpc_methods():
    for proto in CLONE.glob("*/src/main/proto/**/*.proto"):
        text = proto.read_text()
        package = re.search(r"^package (.*);", text, re.M)[1]
        for service, body in re.findall(r"^service (\w+) \{(.*?)^\}", text, re.M | re.S):
            yield from (f"{package}.{service}/{name}" for name in re.findall(r"rpc (\w+)\(", body))


def over_grpc(server, method, token, request=b""):
    metadata = [("authorization", f"Bearer {token}")] if token else []
    with grpc.insecure_channel(server.address, [("grpc.enable_http_proxy", 0)]) as channel:
        try:
            list(channel.unary_stream(f"/{method}")(request, 0.5, metadata))
        except grpc.RpcError as error:
            return error.code().value[0]
    return 0


def over_socket(server, method, token):
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as sock:
        sock.connect(str(server.socket()))
        sock.send(wire.Hello(for_calls=True).SerializeToString())
        sock.recv(4096)
        sock.send(
            wire.LocalCall(method=method, token=token, timeout_millis=500).SerializeToString()
        )
        return wire.LocalReply.FromString(sock.recv(1 << 16)).status


UNKNOWN, TOO_WEAK = (
    code.value[0] for code in (grpc.StatusCode.UNAUTHENTICATED, grpc.StatusCode.PERMISSION_DENIED)
)


@pytest.mark.parametrize("call", [over_grpc, over_socket])
def test_every_grpc_method_needs_its_role(guarded, call):
    needed = {name: role for role, names in METHODS.items() for name in names.split()}
    methods = list(grpc_methods())
    assert {method.split("/")[1] for method in methods} == set(needed)
    eventually(lambda: call(guarded, "torchstore.v1.Controller/Describe", TOKENS["read"]) == 0)
    for method in methods:
        if call is over_socket and ".internal." in method:
            assert call(guarded, method, TOKENS["admin"]) == grpc.StatusCode.UNIMPLEMENTED.value[0]
            continue
        least = ROLES.index(needed[method.split("/")[1]])
        assert [call(guarded, method, token) for token in ("", WRONG)] == [UNKNOWN] * 2, method
        for role in ROLES[:least]:
            assert call(guarded, method, TOKENS[role]) == TOO_WEAK, method
        assert call(guarded, method, TOKENS[ROLES[least]]) not in (UNKNOWN, TOO_WEAK), method


def test_a_transfer_into_a_volume_needs_a_write_token(guarded, weights):
    (volume,) = ask(guarded, "POST", "/v1/leases", TOKENS["read"], key="k").body["volumes"]
    lease = wire.LeaseRef.FromString(base64.b64decode(volume["leaseRef"]))
    request = wire.TransferRequest(chunk=wire.ChunkRequest(lease=lease), write=True)
    method = "torchstore.v1.Volume/Transfer"
    assert over_grpc(guarded, method, TOKENS["read"], request.SerializeToString()) == TOO_WEAK


def test_every_route_needs_its_role_and_only_health_is_open(guarded):
    paths = get(guarded, "/v3/api-docs", token=TOKENS["read"])["paths"]
    routes = [(m.upper(), re.sub(r"\{.*?\}", "1", path)) for path in paths for m in paths[path]]
    assert len(routes) >= 14
    others = ["/v3/api-docs", "/swagger-ui/index.html", "/actuator", "/actuator/prometheus", "/"]
    for method, path in routes + [("GET", path) for path in others]:
        least = ROLES.index(
            "read" if method == "GET" else CHANGING_ROUTES["/".join(path.split("/")[:3])]
        )
        for token in (None, WRONG):
            reply = ask(guarded, method, path, token)
            assert (reply.status, reply.body["code"]) == (401, "ACCESS_DENIED"), path
        for role in ROLES[:least]:
            reply = ask(guarded, method, path, TOKENS[role])
            assert (reply.status, reply.type) == (403, "application/problem+json"), path
        assert ask(guarded, method, path, TOKENS[ROLES[least]]).status in (200, 400, 404), path
    for probe in ("liveness", "readiness"):
        assert get(guarded, f"/actuator/health/{probe}")["status"] == "UP"


def test_a_browser_gives_the_token_as_a_password(guarded):
    basic = base64.b64encode(f"anyone:{TOKENS['read']}".encode()).decode()
    assert get(guarded, "/v1/store", headers={"Authorization": f"Basic {basic}"})["volumes"] == 1


def test_the_data_port_and_the_socket_need_a_token_besides_the_handle(guarded, weights):
    lease = ask(guarded, "POST", "/v1/leases", TOKENS["admin"], key="k").body
    (volume,), (piece,) = lease["volumes"], lease["pieces"]
    for token in ("", WRONG):
        assert handles.on_data_port(volume, piece, token)[0].failure.code == common.ACCESS_DENIED
        with pytest.raises(PermissionError):
            handles.by_shm(volume, piece, token)
    refusal, _ = handles.on_data_port(volume, piece, TOKENS["read"], "write")
    assert refusal.failure.code == common.TOKEN_TOO_WEAK
    assert handles.on_data_port(volume, piece, TOKENS["read"])[1] == weights.numpy().tobytes()


def test_a_comment_is_no_token(guarded, monkeypatch):
    assert ask(guarded, "GET", "/v1/store", COMMENT).status == 401
    monkeypatch.setenv("TORCHSTORE_ADDRESS", guarded.address)
    monkeypatch.setenv("TORCHSTORE_TOKEN_FILE", str(guarded.tokens / "read"))
    assert not sync.exists("none")
    assert commands.result("ls", "none")["keys"] == []


def test_a_read_token_gets_no_handle_that_can_write(guarded, weights):
    lease = ask(guarded, "POST", "/v1/leases", TOKENS["read"], key="k", transport="shm,ucx").body
    (volume,), (piece,) = lease["volumes"], lease["pieces"]
    assert "--trust-readers" in volume["handles"][1]["refusal"]
    assert handles.by_shm(volume, piece, TOKENS["read"]) == weights.numpy().tobytes()
    with open(
        handles.descriptor(volume, piece["extents"][0]["arena"], TOKENS["read"]), "rb"
    ) as file:
        with pytest.raises(PermissionError):
            mmap.mmap(file.fileno(), 0)
        assert not os.fstat(file.fileno()).st_mode & 0o222


@pytest.mark.parametrize("transport", ["shm", "tcp", "grpc"])
def test_a_read_token_reads_and_changes_nothing(guarded, weights, monkeypatch, transport):
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", transport)
    sync.connect(guarded.address, TOKENS["read"])
    assert_same(sync.get("k"), weights)
    for change in (lambda: sync.put("k", weights), lambda: sync.delete("k")):
        with pytest.raises(ts.AccessDenied, match="needs a write token"):
            change()


def test_a_view_with_a_read_token_survives_a_stray_write(guarded, weights):
    sync.connect(guarded.address, TOKENS["read"])
    with sync.view("k") as viewed:
        viewed.zero_()
    assert_same(sync.get("k"), weights)


def _read_offer(address, token, transport):
    os.environ["TORCHSTORE_TRANSPORT"] = transport
    sync.connect(address, token)
    try:
        return sync.get_state_dict("offer")["w"].sum().item()
    except ts.TransportUnavailable as refusal:
        return str(refusal)


@needs_ucx
def test_a_read_token_gets_no_handle_to_a_writers_tensors(guarded, weights):
    sync.put_state_dict({"w": torch.ones(MIB)}, "offer", direct_rdma=True)
    assert "--trust-readers" in run(_read_offer, guarded.address, TOKENS["read"], "ucx")
    assert run(_read_offer, guarded.address, TOKENS["read"], "tcp") == MIB
    assert run(_read_offer, guarded.address, TOKENS["write"], "ucx") == MIB


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_tokens_rotate_under_a_running_client(guarded, tmp_path, monkeypatch, transport):
    def status(token):
        return ask(guarded, "GET", "/v1/store", token).status

    def works():
        return torch.equal(sync.get("k", version=sync.put("k", fresh := torch.rand(MIB))), fresh)

    (own := tmp_path / "token").write_text(TOKENS["write"] + "\n")
    monkeypatch.setenv("TORCHSTORE_TOKEN_FILE", str(own))
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", transport)
    sync.connect(guarded.address)
    assert works()
    try:
        for role in ("write", "admin"):
            (guarded.tokens / role).write_text(f"{TOKENS[role]}\nnext-{role}\n")
        eventually(lambda: status("next-admin") == 200)
        own.write_text("next-write")
        for role in ("write", "admin"):
            (guarded.tokens / role).write_text(f"next-{role}")
        eventually(lambda: status(TOKENS["admin"]) == status(TOKENS["write"]) == 401)
        assert eventually(lambda: _or_denied(works))
    finally:
        token_folder(guarded.tokens)
        eventually(lambda: status(TOKENS["admin"]) == status(TOKENS["write"]) == 200)


def _or_denied(call):
    try:
        return call()
    except ts.AccessDenied:
        return False


@pytest.mark.parametrize("admin", [b"", "Tokens für Admins".encode("cp1252")])
def test_a_token_is_revoked_whatever_else_is_wrong_with_the_files(guarded, admin):
    def statuses():
        return [ask(guarded, "GET", "/v1/store", TOKENS[role]).status for role in ROLES]

    (guarded.tokens / "admin").write_bytes(admin)
    (guarded.tokens / "write").write_text(f"#{TOKENS['write']}")
    try:
        eventually(lambda: statuses() == [200, 401, 503])
        assert ask(guarded, "GET", "/v1/store", f"#{TOKENS['write']}").status == 401
        assert "A token file needs mending" in guarded.log.read_text()
    finally:
        token_folder(guarded.tokens)
        eventually(lambda: statuses() == [200] * 3)


@needs_ucx
def test_the_owner_may_trust_readers_and_open_the_metrics(tmp_path, monkeypatch):
    options = f"--tokens={token_folder(tmp_path)}", "--trust-readers", "--open-metrics"
    with Server("64Mi", *options) as server:
        assert b"torchstore_transfer_bytes_total" in get(server, "/actuator/prometheus")
        assert ask(server, "GET", "/v1/store").status == 401
        monkeypatch.setenv("TORCHSTORE_TRANSPORT", "ucx")
        sync.connect(server.address, TOKENS["write"])
        sync.put("k", torch.ones(MIB))
        sync.connect(server.address, TOKENS["read"])
        assert sync.get("k").sum() == MIB


@pytest.mark.parametrize(
    ("admin", "cause"),
    [
        (None, "cannot read"),
        (b"\n", "no token in"),
        ("sécret".encode(), "printable ASCII"),
        ("secret".encode("utf-16"), "UTF-8"),
        (b"Admin tokens\nsecret\n", "line 1 of"),
        (b"secret # Ada's\n", "no space"),
    ],
)
def test_unusable_tokens_stop_a_service_from_starting(tmp_path, admin, cause):
    if admin is not None:
        (tmp_path / "admin").write_bytes(admin)
    ended = subprocess.run(
        [COMMAND, "serve", f"--tokens={tmp_path}"], capture_output=True, text=True
    )
    assert ended.returncode == 1
    assert cause in ended.stderr
    assert "cret" not in ended.stderr


def test_every_port_of_a_private_store_refuses_a_stranger():
    before = set(psutil.Process().children())
    sync.initialize(memory="16Mi")
    (process,) = set(psutil.Process().children()) - before
    ports = [each.laddr.port for each in process.net_connections() if each.status == "LISTEN"]

    def answer(port):
        service = type("Service", (), dict.fromkeys(["address", "http"], f"127.0.0.1:{port}"))
        if over_grpc(service, "torchstore.v1.Controller/Describe", "") == UNKNOWN:
            return "gRPC refuses"
        try:
            return f"HTTP {ask(service, 'GET', '/v1/keys').status}"
        except ConnectionError:
            return "hangs up"

    assert sorted(map(answer, ports)) == ["HTTP 401", "gRPC refuses", "hangs up"]
    (unix,) = {each.laddr for each in process.net_connections("unix") if each.laddr}
    assert not Path(unix).parent.stat().st_mode & 0o077


def test_doctor_reads_with_a_read_token_and_bench_is_refused(guarded, weights):
    reader = {"TORCHSTORE_ADDRESS": guarded.address, "TORCHSTORE_TOKEN": TOKENS["read"]}
    found = {each["transport"]: each for each in commands.result("doctor", **reader)["transports"]}
    assert [name for name in found if found[name]["result"] == "reads"] == ["shm", "tcp", "grpc"]
    assert "--trust-readers" in found["ucx"]["remedy"]
    assert "token" in commands.refusal(5, "bench", "--size=1Mi", **reader)
    assert "token" in commands.refusal(5, "doctor", TORCHSTORE_ADDRESS=guarded.address)


def test_a_read_token_cannot_have_a_volume_take_memory(guarded, weights):
    (volume,) = ask(guarded, "POST", "/v1/leases", TOKENS["read"], key="k").body["volumes"]
    caller = wire.LeaseRef.FromString(base64.b64decode(volume["leaseRef"])).caller
    request = wire.PrepareRequest(caller=caller, size_bytes=MIB, pieces=1).SerializeToString()
    assert over_grpc(guarded, "torchstore.v1.Volume/Prepare", TOKENS["read"], request) == TOO_WEAK


@pytest.mark.gpu
def test_a_read_token_has_host_memory_pinned_for_its_gpu_and_cannot_write_there(guarded, weights):
    sync.connect(guarded.address, TOKENS["read"])
    before = ts.stats()["shm"]["bytes_read"]
    assert_same(sync.get("k", torch.zeros_like(weights, device="cuda")), weights)
    assert ts.stats()["shm"]["bytes_read"] - before == weights.nbytes
    maps = Path("/proc/self/maps").read_text().splitlines()
    assert "r--s" in {line.split()[1] for line in maps if "torchstore-arena" in line}


@pytest.mark.gpu
@pytest.mark.parametrize(("trust", "transport"), [((), "tcp"), (("--trust-readers",), "cuda-ipc")])
def test_a_read_token_gets_cuda_ipc_only_if_trusted(tmp_path, trust, transport):
    source = torch.rand(MIB, device="cuda")
    with Server("64Mi", f"--tokens={token_folder(tmp_path)}", *trust) as server:
        sync.connect(server.address, TOKENS["write"])
        sync.put("k", source)
        sync.connect(server.address, TOKENS["read"])
        before = ts.stats()[transport]["bytes_read"]
        assert_same(sync.get("k", torch.zeros_like(source)), source)
        assert ts.stats()[transport]["bytes_read"] - before == source.nbytes
