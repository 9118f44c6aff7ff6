"""Three controllers and three volumes with two replicas, all with TLS and tokens."""

import contextlib
import signal
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torchstore as ts
from harness import commands
from harness.certificates import Authority
from harness.checks import MIB, assert_same, eventually
from harness.group import await_whole, on_loopback
from harness.rest import ask
from torchstore import sync

pytestmark = pytest.mark.slow


class Store:
    def __init__(self, group, ca):
        self.group, self.ca = group, ca
        self._trust = ssl.create_default_context(cafile=ca)
        self._trust.verify_flags &= ~ssl.VERIFY_X509_STRICT

    def ask(self, method, path, member=None, token="admin", **query):
        member = member or next(each for each in self.group.controllers if each.service)
        return ask(member.service, method, path, token, self._trust, **query)

    def status(self):
        return self.ask("GET", "/v1/store").body

    def heal(self):
        """Returns the leader, and then the others."""
        self.group.start()
        place = await_whole(self.status, volumes=3)
        return self.group.controllers[place:] + self.group.controllers[:place]

    def holders(self, key):
        (piece,) = self.ask("GET", "/v1/versions/newest", key=key).body["pieces"]
        stored = [each["volume"] for each in piece["holders"] if each["kind"] == "STORED"]
        return [self.group.volumes[int(name[1:])] for name in stored]


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    folder = tmp_path_factory.mktemp("group")
    authority = Authority(folder / "tls")
    authority.issue()
    (folder / "tokens").mkdir()
    for role in ("read", "admin"):
        (folder / "tokens" / role).write_text(role)
    with on_loopback(
        folder,
        *authority.options,
        f"--tokens={folder / 'tokens'}",
        volumes=3,
        rules=["--replication=2", "--repair-after=1s"],
        volume_options=["--memory=64Mi"],
    ) as group:
        yield Store(group, authority.ca)


@pytest.fixture
def cluster(running, monkeypatch):
    running.heal()
    monkeypatch.setenv("TORCHSTORE_ADDRESS", running.group.address)
    monkeypatch.setenv("TORCHSTORE_TOKEN", "admin")
    monkeypatch.setenv("TORCHSTORE_CA", str(running.ca))
    sync.delete_batch(sync.keys())
    return running


def test_any_member_answers_with_its_callers_role(cluster, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", "tcp")
    for member in cluster.heal():
        sync.connect(member.service.address, "admin")
        version = sync.put("k", tensor := torch.rand(MIB))
        for other in cluster.group.controllers:
            (key,) = cluster.ask("GET", "/v1/keys", other, "read").body["keys"]
            assert key["version"] == version
        assert cluster.ask("POST", "/v1/leases", member, key="k").status == 201
        assert cluster.ask("DELETE", "/v1/keys", member, "read", key="k").status == 403
        assert cluster.ask("GET", "/v1/versions", member, key="none").status == 404

        sync.connect(member.service.address, "read")
        assert_same(sync.get("k"), tensor)
        with pytest.raises(ts.AccessDenied):
            sync.delete("k")


@pytest.mark.parametrize("signal_", [signal.SIGKILL, signal.SIGSTOP, signal.SIGTERM])
def test_calls_under_way_outlive_the_leader(cluster, signal_):
    leader, *others = cluster.heal()
    address = ",".join(each.service.address for each in (leader, *others))
    sync.connect(address, "admin")
    before = sync.put("k", torch.zeros(MIB))

    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(sync.wait, "k", after=before, timeout=120)
        leader.service.process.send_signal(signal_)
        after = sync.put("k", torch.ones(MIB), timeout=120)
        assert waiting.result().version == after
    assert commands.result("ls", TORCHSTORE_ADDRESS=address)["keys"][0]["version"] == after

    if signal_ == signal.SIGSTOP:
        leader.service.process.send_signal(signal.SIGCONT)
        assert cluster.ask("GET", "/v1/keys", leader).body["keys"][0]["version"] == after
    else:
        leader.stop(signal_)
        assert ("Handed the lead" in leader.past_logs) == (signal_ == signal.SIGTERM)
        leader.past_logs = ""


def test_replicas_are_rebuilt_and_what_no_volume_has_is_reported_lost(cluster):
    sync.put("k", torch.zeros(MIB))
    sync.put("k", tensor := torch.rand(MIB))
    first, second = cluster.holders("k")
    first.wipe()
    assert_same(sync.get("k"), tensor)

    eventually(lambda: len({*cluster.holders("k")} - {first}) == 2)
    second.wipe()
    assert_same(sync.get("k"), tensor)
    with pytest.raises(ts.Unavailable, match="replication"):
        sync.put("other", tensor, timeout=20)

    (third,) = {*cluster.group.volumes} - {first, second}
    third.wipe()
    cluster.heal()
    with pytest.raises(ts.VersionLost):
        sync.get("k")
    assert cluster.ask("GET", "/v1/keys").body["keys"][0]["lost"]
    assert "lost" in commands.output("ls")


def test_durable_versions_outlive_a_kill_of_everything_in_mid_write(cluster):
    acknowledged, killed = [], threading.Event()

    def put_until_killed():
        """Returns the last step that it tried."""
        step = 0
        while not killed.is_set():
            step += 1
            with contextlib.suppress(ts.TorchStoreError):
                sync.put("k", torch.full((MIB,), step), step=step, durable=True, timeout=10)
                acknowledged.append(step)
        return step

    everything = cluster.group.controllers + cluster.group.volumes
    with ThreadPoolExecutor() as pool:
        putting = pool.submit(put_until_killed)
        folder, partial = cluster.group.volumes[0].folder.parent, "v*/volume/pieces/*.partial"
        try:
            eventually(lambda: len(acknowledged) > 2 and any(folder.glob(partial)), seconds=120)
        finally:
            for each in everything:
                each.service.process.kill()
            killed.set()
    for each in everything:
        each.stop()

    cluster.heal()
    (step,) = sync.get("k").unique().tolist()
    assert acknowledged[-1] <= step <= putting.result()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--peers=a,b,c"], "go together"),
        (["--peers=a,b", "--member=0"], "3, 5 or 7"),
        (["--peers=a,b,a:7700", "--member=0"], "twice"),
        (["--peers=a,b,c", "--member=3"], "counts from 0"),
    ],
)
def test_a_group_that_cannot_work_is_refused(options, cause):
    assert cause in commands.refusal(1, "controller", *options)


def test_a_folder_in_use_is_refused(cluster):
    folder = cluster.group.controllers[0].folder
    options = "--port=0", "--http-port=0", f"--data-dir={folder}"
    assert "another controller is using it" in commands.refusal(1, "controller", *options)
