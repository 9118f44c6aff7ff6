"""A store with TLS: a controller and two volumes, each a process."""

import contextlib
import os
import socket
import ssl
from types import SimpleNamespace

import psutil
import pytest
import torch

import torchstore as ts
from harness import commands
from harness.certificates import Authority
from harness.checks import MIB, assert_same, eventually
from harness.groups import in_group
from harness.processes import run
from harness.rest import ask
from harness.server import Service
from harness.ucx import needs_ucx
from torchstore import sync

TOKEN = "secret"


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    authority = Authority(tmp_path_factory.mktemp("tls") / "a ${folder} 100%")
    issued = authority.issue()
    with contextlib.ExitStack() as stack:

        def start(*arguments):
            environment = {"TORCHSTORE_TOKEN": TOKEN}
            service = Service(*arguments, *authority.options, "--port=0", environment=environment)
            return stack.enter_context(service)

        controller = start("controller").await_ready()
        joining = f"--controller=grpcs://{controller.address}", "--memory=256Mi"
        volumes = [start("volume", f"--id={name}", *joining) for name in "ab"]
        everyone = [controller, *(volume.await_ready() for volume in volumes)]
        trust = ssl.create_default_context(cafile=authority.ca)
        trust.verify_flags &= ~ssl.VERIFY_X509_STRICT
        yield SimpleNamespace(
            authority=authority,
            issued=issued,
            controller=controller,
            everyone=everyone,
            trust=trust,
        )


@pytest.fixture
def secure(services, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_ADDRESS", services.controller.address)
    monkeypatch.setenv("TORCHSTORE_TOKEN", TOKEN)
    monkeypatch.setenv("TORCHSTORE_CA", str(services.authority.ca))
    return services


def ports_of(pid):
    return [c.laddr.port for c in psutil.Process(pid).net_connections() if c.status == "LISTEN"]


def certificates(services):
    """What each listening port of each service shows."""
    found = []
    for port in (port for each in services.everyone for port in ports_of(each.process.pid)):
        context = ssl.create_default_context(cafile=services.authority.ca)
        context.verify_flags &= ~ssl.VERIFY_X509_STRICT
        context.set_alpn_protocols(["h2", "http/1.1"])
        sock = socket.create_connection(("127.0.0.1", port))
        with context.wrap_socket(sock, server_hostname="127.0.0.1") as secured:
            found.append(secured.getpeercert(binary_form=True))
    return found


@pytest.mark.parametrize("transport", ["shm", "tcp", "grpc"])
def test_tensors_cross_it_and_are_resharded(secure, monkeypatch, transport):
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", transport)
    sync.put("k", whole := torch.rand(1024, 2048))
    assert_same(sync.get("k"), whole)
    for width in (5, 1024):
        columns = ts.LocalShard(torch.empty(1024, width), (0, 3), whole.shape)
        assert_same(sync.get("k", columns).tensor, whole[:, 3 : 3 + width])


def _load_offer():
    return sync.get_state_dict("offer")["w"].sum().item()


def test_a_direct_offer_is_encrypted_too_and_java_reads_it(secure, tmp_path):
    before = ports_of(os.getpid())
    sync.put_state_dict({"w": torch.ones(MIB)}, "offer", direct_rdma=True)
    (port,) = set(ports_of(os.getpid())) - set(before)
    assert "CERTIFICATE" in ssl.get_server_certificate(("127.0.0.1", port))
    assert run(_load_offer) == MIB
    commands.output("export", "offer", tmp_path / "w.safetensors")
    assert (tmp_path / "w.safetensors").read_bytes().endswith(torch.ones(MIB).numpy().tobytes())


def test_volumes_rest_and_the_command_use_it_among_themselves(secure):
    def rest(method, path, **query):
        return ask(secure.controller, method, path, TOKEN, secure.trust, **query)

    sync.put("k", weights := torch.rand(4 * MIB))
    holder = rest("GET", "/v1/versions/newest", key="k").body["pieces"][0]["holders"][0]["volume"]
    commands.output("drain", holder)
    rest("DELETE", "/v1/drains", volume=holder)
    assert rest("POST", "/v1/leases", key="k").body["volumes"][0]["id"] != holder
    assert_same(sync.get("k"), weights)


@needs_ucx
def test_ucx_without_rdma_is_refused_since_it_would_be_plain_tcp(secure, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", "ucx")
    with pytest.raises(ts.TransportUnavailable, match="no TLS"):
        sync.put("k", torch.ones(MIB))


def test_a_client_that_cannot_check_the_store_is_told_why(secure, tmp_path, monkeypatch):
    address, stranger = secure.controller.address, Authority(tmp_path)
    with pytest.raises(ts.Unavailable, match="handshake failed"):
        sync.connect(address, ca=stranger.ca, timeout=3)
    # The same address by a name that the certificate lacks, and that has no second address.
    with pytest.raises(ts.Unavailable, match=r"(?i)hostname|peer name"):
        sync.connect(address.replace("127.0.0.1", "127.1"), timeout=3)
    with pytest.raises(ts.InvalidInput, match="PEM certificates"):
        sync.connect(address, ca=secure.authority.key)
    monkeypatch.setenv("TORCHSTORE_CA", str(stranger.ca))
    assert "TLS failed" in commands.refusal(4, "status")
    monkeypatch.delenv("TORCHSTORE_CA")
    assert "set TORCHSTORE_CA" in commands.refusal(4, "status")
    with pytest.raises(ts.Unavailable, match="CERTIFICATE_VERIFY_FAILED"):
        sync.connect(f"https://{address}", timeout=3)
    with pytest.raises(ts.Unavailable, match="set TORCHSTORE_CA"):
        sync.connect(address, timeout=3)


def _swap(group):
    got = torch.empty(MIB)
    group.batch(
        [ts.Send(got.clone().fill_(group.rank), 1 - group.rank), ts.Recv(got, 1 - group.rank)]
    )
    return got.mean().item(), group._mesh.peers[0].outgoing.socket.version()


def test_a_groups_ranks_encrypt_what_they_send(secure):
    assert in_group(2, _swap, backend="tcp") == [(1, "TLSv1.3"), (0, "TLSv1.3")]


def test_the_variable_may_hold_the_certificates_themselves(secure, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_CA", secure.authority.ca.read_text())
    assert not sync.exists("none")
    assert commands.result("ls", "none")["keys"] == []
    monkeypatch.setenv("TORCHSTORE_CA", "-----BEGIN CERTIFICATE-----")
    assert "from TORCHSTORE_CA" in commands.refusal(2, "ls")
    with pytest.raises(ts.InvalidInput, match="from TORCHSTORE_CA"):
        sync.connect(secure.controller.address)


def test_every_port_shows_the_certificate_and_then_its_renewal(secure):
    assert certificates(secure) == [secure.issued] * 8
    renewed = secure.authority.issue()
    eventually(lambda: certificates(secure) == [renewed] * 8)


def test_a_key_that_is_not_the_certificates_is_named(tmp_path):
    one, other = Authority(tmp_path / "one"), Authority(tmp_path / "other")
    one.issue(), other.issue()
    for key, cause in ((other.key, "matches none"), (one.ca, "unencrypted key")):
        options = [f"--tls-cert={one.certificate}", f"--tls-key={key}", "--port=0", "--http-port=0"]
        assert cause in commands.refusal(1, "serve", *options)
