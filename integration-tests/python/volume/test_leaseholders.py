"""Who holds a volume's memory, and what becomes of a client whose leases are ended."""

import os
import signal

import psutil
import pytest
import torch

import torchstore as ts
from harness import commands
from harness.checks import MIB, eventually
from harness.processes import Child, around_volume_call
from harness.rest import ask, get
from harness.server import Server
from torchstore import sync
from torchstore._net import session
from torchstore._transports import mapped

OLD, NEW = 1.0, 2.0


def filled(value, mebibytes=60, device="cpu"):
    return torch.full((mebibytes * MIB // 4,), value, device=device)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokens")
    (folder / "admin").write_text("admin")
    with Server("100Mi", f"--tokens={folder}") as it:
        it.tokens = folder
        yield it


@pytest.fixture(autouse=True)
def _admin(server, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
    monkeypatch.setenv("TORCHSTORE_TOKEN", "admin")
    let_read(server, "reader")
    yield
    monkeypatch.setenv("TORCHSTORE_TOKEN", "admin")
    sync.shutdown()
    sync.delete_batch(sync.keys())
    eventually(lambda: not holders(server))


def let_read(server, *tokens):
    (server.tokens / "read").write_text("\n".join(tokens))
    for token in tokens:
        eventually(lambda token=token: ask(server, "GET", "/v1/store", token).status == 200)


def holders(server):
    return get(server, "/v1/leaseholders", token="admin")["leaseholders"]


def end_leases(server):
    (holder,) = eventually(lambda: [h for h in holders(server) if h["purposes"] != ["write"]])
    assert ask(server, "DELETE", f"/v1/leaseholders/{holder['id']}", "admin").status == 200


def reuse_the_memory(device="cpu"):
    sync.delete("k")
    sync.put("k", filled(NEW, device=device))


def view_and_stop():
    """Returns how the block ended, and whether the view had been spoilt by then."""
    os.environ["TORCHSTORE_TOKEN"] = "reader"
    try:
        with sync.view("k") as viewed:
            os.kill(os.getpid(), signal.SIGSTOP)
            is_spoilt = eventually(lambda: viewed.isnan().all().item())
    except ts.VersionEvicted as error:
        return str(error), is_spoilt
    return "no error", is_spoilt


@pytest.mark.parametrize("how", ["command", "revocation"])
def test_a_stopped_readers_view_is_shown_and_can_be_ended(server, how):
    sync.put("k", filled(OLD))
    with Child(view_and_stop) as child:
        eventually(lambda: psutil.Process(child.pid).status() == psutil.STATUS_STOPPED)
        sync.delete("k")
        (holder,) = eventually(lambda: [h for h in holders(server) if h["uncountedBytes"]])
        assert holder["process"].startswith(f"pid {child.pid} on ")
        assert (holder["role"], holder["purposes"]) == ("read", ["open_ended_read"])
        assert holder["heldBytes"] == holder["uncountedBytes"] == 60 * MIB

        if how == "command":
            with pytest.raises(ts.StoreFull, match="`torchstore status` shows whose"):
                sync.put("k", filled(NEW), timeout=1)
            (line,) = (x for x in commands.output("status").splitlines() if holder["id"] in x)
            assert holder["process"] in line
            assert "60.0 MiB" in line
            assert "admin" in commands.refusal(
                5, "end-leases", holder["id"], TORCHSTORE_TOKEN="reader"
            )
            assert "60.0 MiB" in commands.output("end-leases", holder["id"])
        else:
            let_read(server)
            eventually(lambda: all(each["state"] != "HOLDING" for each in holders(server)))
        sync.put("k", filled(NEW))

        os.kill(child.pid, signal.SIGCONT)
        error, is_spoilt = child.result()
    assert "was ended" in error
    assert is_spoilt


def test_a_holder_that_is_not_there_is_not_found():
    assert "no client" in commands.refusal(3, "end-leases", "0123456789ab")


def test_a_running_readers_view_keeps_its_values(server):
    sync.put("k", filled(OLD))
    with sync.view("k") as viewed:
        end_leases(server)
        reuse_the_memory()
        assert (viewed == OLD).all()
    assert (sync.get("k") == NEW).all()


@pytest.mark.gpu
def test_a_view_of_gpu_memory_holds_no_lease(server):
    sync.put("k", filled(OLD, device="cuda"))
    with sync.view("k") as viewed:
        eventually(lambda: not holders(server))
        reuse_the_memory("cuda")
        assert (viewed == OLD).all()


def test_a_prefetch_whose_lease_was_ended_fills_nothing(server, device):
    sync.put_state_dict({"w": filled(OLD, device=device)}, "k")
    subscriber = sync.subscriber("k", held := {"w": filled(0.0, device=device)})
    staged = subscriber.prefetch()
    end_leases(server)
    sync.delete("k")
    sync.put_state_dict({"w": filled(NEW, device=device)}, "k")

    with pytest.raises(ts.VersionEvicted):
        staged.apply()

    assert not held["w"].any()
    subscriber.update()
    assert (held["w"] == NEW).all()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_mapped_copy_that_is_overtaken_half_way_raises(server, device, monkeypatch):
    sync.put("k", filled(OLD, device=device))
    real = mapped.InOrder.__call__

    def late(self, call):
        monkeypatch.setattr(mapped.InOrder, "__call__", real)
        end_leases(server)
        reuse_the_memory(device)
        real(self, call)

    monkeypatch.setattr(mapped.InOrder, "__call__", late)
    with pytest.raises(ts.VersionEvicted, match="was ended") as raised:
        sync.get("k", filled(0.0, device=device))
    assert raised.value.destination_dirty


@pytest.mark.parametrize("transport", ["shm", "tcp"])
def test_a_writer_whose_lease_was_ended_commits_nothing(server, transport, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", transport)
    sync.put("k", filled(OLD, 8))

    def end():
        (holder,) = holders(server)
        ended = ask(server, "DELETE", f"/v1/leaseholders/{holder['id']}", "admin").body
        assert [each["state"] for each in ended["leaseholders"]] == ["LINGERING"]

    with around_volume_call("Reserve", after=end), pytest.raises(ts.PutAborted):
        sync.put("k", filled(NEW, 8))

    eventually(lambda: not holders(server))
    assert (sync.get("k") == OLD).all()


def test_a_rest_lease_ends_with_its_token(server):
    sync.put("k", filled(OLD, 8))
    lease = ask(server, "POST", "/v1/leases", "reader", key="k").body
    assert [each["process"] for each in holders(server)] == ["a REST client"]

    let_read(server)

    eventually(lambda: not holders(server), seconds=25)
    assert ask(server, "PUT", f"/v1/leases/{lease['id']}", "admin").status == 410


def test_a_reader_that_has_moved_to_its_next_token_keeps_its_leases(server, tmp_path, monkeypatch):
    sync.put_state_dict({"w": filled(OLD, 8)}, "k")
    sync.shutdown()
    (own := tmp_path / "token").write_text("reader")
    monkeypatch.delenv("TORCHSTORE_TOKEN")
    monkeypatch.setenv("TORCHSTORE_TOKEN_FILE", str(own))
    monkeypatch.setattr(session, "_RENEW_SECONDS", 0.1)
    staged = sync.subscriber("k", held := {"w": filled(0.0, 8)}).prefetch()
    (server.tokens / "write").write_text("next")
    own.write_text("next")
    eventually(lambda: [each["role"] for each in holders(server)] == ["write"])

    # Another lease of the old token shows when the volume has acted on the revocation.
    assert ask(server, "POST", "/v1/leases", "reader", key="k").status == 201
    let_read(server)
    eventually(lambda: [each["role"] for each in holders(server)] == ["write"], seconds=25)

    assert [each["state"] for each in holders(server)] == ["HOLDING"]
    staged.apply()
    assert (held["w"] == OLD).all()
