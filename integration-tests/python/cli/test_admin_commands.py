"""status, ls, info, rm, pin, unpin and drain."""

import contextlib
import threading
from concurrent.futures import ThreadPoolExecutor

import torch

import torchstore as ts
from harness.checks import MIB, assert_same, eventually
from harness.commands import output, refusal, result, run
from harness.rest import ask, get
from harness.server import Server, Service
from torchstore import sync


def test_json_is_what_rest_gives_and_tables_escape_keys(store):
    key = "@权重\x1b[2J"
    sync.put_state_dict(
        {f"w{n}": torch.ones(2, 3) for n in range(25)}, key, step=4, metadata={"loss": 1}
    )
    assert result("status") == {
        "store": get(store, "/v1/store"),
        **get(store, "/v1/volumes"),
        **get(store, "/v1/leaseholders"),
    }
    assert result("ls")["keys"] == get(store, "/v1/keys")["keys"]
    info = result("info", key, "--all")
    assert info["shown"] == get(store, "/v1/versions/newest", key=key)
    assert info["entries"] == get(store, "/v1/versions/newest/entries", key=key)["entries"]

    assert "1 up of 1" in output("status")
    assert output("ls").splitlines()[1].split()[::2] == ["@权重\\u001b[2J", "4", "B"]
    text = output("info", key)
    assert ["w19", "float32", "[2,", "3]", "1"] in map(str.split, text.splitlines())
    assert "and 5 more" in text
    assert '{"loss":1}' in text


def test_pin_and_unpin_take_the_version_that_is_meant(store):
    first, second = (sync.put("k", n) for n in range(2))
    assert result("pin", "k")["version"] == second
    output("pin", "k", first)
    assert "Name one" in refusal(2, "unpin", "k")
    output("unpin", "k", second)
    assert result("unpin", "k")["version"] == first
    assert not any(each.pinned for each in sync.versions("k"))


def test_a_command_does_not_take_a_keys_version_for_a_question_about_its_own():
    for command in ("pin", "unpin", "info", "rm"):
        assert "'--version'" in refusal(2, command, "k", "--version", "3")
    assert output("--version").startswith("torchstore ")
    assert "[VERSION]" in output("pin", "--help")


def test_rm_removes_all_or_none(store):
    sync.put_batch({"a": 1, "-b": 2})
    assert 'no such key as "missing"' in refusal(3, "rm", "a", "missing")
    assert sync.keys() == ["-b", "a"]
    output("rm", "--force", "--", "a", "-b", "missing")
    assert sync.keys() == []


def test_failures_have_their_exit_codes(store):
    assert "no such key" in refusal(3, "info", "missing")
    assert "no volume" in refusal(3, "drain", "missing")
    assert "limit is 1024" in refusal(2, "info", "k" * 1025)
    assert "no store answers" in refusal(4, "ls", "--address", f" http://{store.http}/ ")
    output("ls", "--address", f"{store.http}, grpc://{store.address}")


def test_a_drain_that_cannot_fit_says_why_and_goes_on_when_it_can_under_load(monkeypatch):
    with Server("64Mi", "--gpu-memory=0") as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        shards = torch.rand(40, 64 << 10)
        for rank, row in enumerate(shards):
            shard = ts.LocalShard(row[None], (rank, 0), shards.shape)
            sync.put("model", shard, writers=ts.Ranks("run", rank, len(shards)))
        sync.put("empty", torch.empty(0))
        ended = run("drain", "0", "--timeout=5s")
        assert (ended.returncode, "Add one" in ended.stderr) == (1, True), ended.stderr
        assert "held up" in output("status")
        output("drain", "0", "--cancel")

        joining = f"--controller={server.address}", "--id=new", "--memory=64Mi"
        with Service("volume", *joining) as new:
            new.await_ready()
            done, rounds = threading.Event(), []

            def load():
                while not done.is_set():
                    sync.put("busy", fresh := torch.rand(MIB))
                    rounds.append(
                        torch.equal(sync.get("busy"), fresh)
                        and torch.equal(sync.get("model"), shards)
                    )

            with ThreadPoolExecutor() as pool:
                loading = pool.submit(load)
                try:
                    for volume in ("0", "new", "0"):
                        assert result("drain", volume)["pieces"] == 0
                        ask(server, "DELETE", "/v1/drains", volume=volume)
                finally:
                    done.set()
                loading.result()
            assert rounds
            assert all(rounds)

            output("drain", "new")
            new.kill()
            eventually(lambda: len(get(server, "/v1/volumes")["volumes"]) == 1)
        assert_same(sync.get("model"), shards)
        assert sync.get("empty").numel() == 0


def test_a_stopped_volume_waits_for_a_spare_and_hands_its_pieces_over(monkeypatch):
    with contextlib.ExitStack() as stack:
        controller = stack.enter_context(Service("controller", "--port=0", "--replication=2"))
        monkeypatch.setenv("TORCHSTORE_ADDRESS", address := controller.await_ready().address)

        def volume(name):
            options = f"--controller={address}", f"--id={name}", "--drain-on-stop=10m"
            return stack.enter_context(Service("volume", *options))

        leaving, staying = (each.await_ready() for each in [volume("leaving"), volume("staying")])
        sync.put("k", 1)
        leaving.process.terminate()
        eventually(lambda: "Draining before the stop" in leaving.log.read_text())
        sync.put("k", tensor := torch.rand(MIB))
        spare = volume("spare")
        leaving.process.wait(120)
        assert "Drained." in leaving.log.read_text()

        warned = run("drain", "staying")
        assert "needs 2 volumes, and this leaves 1" in warned.stderr
        staying.kill()
        assert_same(sync.get("k"), tensor)
        for event in ("Volume spare is up", "drain of volume staying", "Volume leaving is away"):
            eventually(lambda event=event: event in controller.log.read_text())

        controller.kill()
        spare.process.terminate()
        spare.process.wait(120)
        assert "without a whole drain" in spare.log.read_text()
