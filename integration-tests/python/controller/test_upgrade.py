"""Upgrades from the real binaries and the real client of each earlier release."""

import collections
import contextlib
import signal

import pytest

from harness import commands, history, stored, upgrade
from harness.checks import eventually
from harness.monitoring import Scrape
from harness.releases import RELEASES
from harness.rest import get
from harness.server import COMMAND, Service
from harness.upgrade import TOKEN, Load, MixedGroup
from torchstore import sync

FORMAT = 3

# The time-out leaves out the fixtures, and so a release's first build.
pytestmark = [pytest.mark.slow, pytest.mark.timeout(600, func_only=True)]


@pytest.fixture(scope="module", params=RELEASES, ids=lambda release: release.commit[:7])
def checked_out(request):
    if obstacle := request.param.obstacle:
        pytest.skip(obstacle)
    return request.param.check_out()


@pytest.fixture(scope="module")
def release(checked_out):
    return checked_out.build()


@pytest.fixture(autouse=True)
def _token(_own_environment, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_TOKEN", TOKEN)


def snapshots(controller):
    return {file.name: file.read_bytes() for file in controller.folder.glob("**/sm/snapshot.*")}


def purge_the_log(leader):
    """So that a member with an empty folder can only be given a snapshot."""

    def grow():
        for _ in range(20):
            sync.put("ballast", 0, metadata={"text": "x" * 60_000})
        return not any(leader.folder.glob("**/log_0-*")) and snapshots(leader)

    eventually(grow)


def refusal_of(release):
    return f"has format {FORMAT}, and this release reads up to {release.format}. Run a later"


class Rollout:
    """The stages of an upgrade. After each, every client gets on, and nothing stored is gone."""

    def __init__(self, group, load, release):
        self.group, self.load, self.release = group, load, release
        self.first, self.last, self.second = group.controllers

    def check(self, catalog_format, after_seconds=0):
        self.load.await_progress(after_seconds)
        stored.check_every_kind()
        assert self.group.status()["format"] == catalog_format

    def new_leader_among_old_followers(self):
        self.group.replace(self.first, COMMAND)
        self.group.elect(self.first)
        self.group.replace(self.group.volumes[0], COMMAND)
        self.check(self.release.format)

    def old_member_is_sent_a_new_leaders_snapshot(self):
        self.group.elect(self.first)
        purge_the_log(self.first)
        self.last.wipe()
        self.group.leader()
        assert snapshots(self.last).items() & snapshots(self.first).items()
        self.check(self.release.format)

    def members_go_back(self):
        self.group.replace(self.second, COMMAND)
        for member in (self.group.volumes[0], self.first):
            self.group.replace(member, self.release.command)
        self.check(self.release.format)

    def old_leader_among_new_followers(self):
        self.group.replace(self.first, COMMAND)
        self.group.elect(self.last)
        self.check(self.release.format)

    def format_waits_for_the_last_controller(self):
        self.last.stop(signal.SIGTERM)
        # The leader asks the others once a second.
        self.check(self.release.format, after_seconds=3)
        self.group.replace(self.last, COMMAND)
        eventually(lambda: self.group.status()["format"] == FORMAT)
        self.check(FORMAT)

    def volumes_follow(self):
        for volume in self.group.volumes:
            self.group.replace(volume, COMMAND)
        self.check(FORMAT)

    def old_controller_cannot_return(self):
        old = self.group.launch_as(self.last, self.release.command)
        assert old.process.wait(timeout=120) == 1
        assert refusal_of(self.release) in old.log.read_text()
        self.group.replace(self.last, COMMAND)
        assert "empty folder" not in self.last.service.log.read_text()
        # Nothing commits now unless that member takes part.
        self.first.stop(signal.SIGTERM)
        self.check(FORMAT)


def test_a_released_client_uses_this_store(checked_out, tmp_path, monkeypatch):
    with Service("serve", "--port=0", "--memory=16Mi", f"--data-dir={tmp_path}") as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.await_ready().address)
        upgrade.call(checked_out.client, stored.write_every_kind, stored.check_every_kind)
        stored.check_every_kind()
        stored.finish_the_open_version()


@pytest.mark.release
def test_a_group_is_upgraded_under_load(release, tmp_path, monkeypatch):
    group = MixedGroup(tmp_path, release.command)
    monkeypatch.setenv("TORCHSTORE_ADDRESS", group.address)
    with contextlib.ExitStack() as stack:
        stack.callback(group.print_logs)
        stack.enter_context(group).leader()
        load = Load(tmp_path / "histories", release.client)
        stack.callback(load.stop)
        upgrade.call(release.client, stored.write_every_kind)
        load.await_progress()

        rollout = Rollout(group, load, release)
        rollout.new_leader_among_old_followers()
        rollout.old_member_is_sent_a_new_leaders_snapshot()
        rollout.members_go_back()
        rollout.old_leader_among_new_followers()
        rollout.format_waits_for_the_last_controller()
        rollout.volumes_follow()
        rollout.old_controller_cannot_return()

        load.stop()
        upgrade.call(release.client, stored.check_every_kind, stored.finish_the_open_version)
        assert ["Format", str(FORMAT)] in map(str.split, commands.output("status").splitlines())
        for events in load.histories():
            outcomes = collections.Counter((each.kind, each.error.split(":")[0]) for each in events)
            print(outcomes, f"{len(history.acknowledged(events))} steps acknowledged")
            assert not list(history.violations(events))
            errors = {error for _, error in outcomes}
            assert errors <= {"", "KeyNotFound", "Unavailable", "PutAborted"}


@pytest.mark.release
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_a_lone_stores_folder_opens_whole(release, tmp_path, monkeypatch, how):
    def launch(command):
        options = "--port=0", "--memory=16Mi", "--gpu-memory=0", f"--data-dir={tmp_path}"
        return stack.enter_context(Service("serve", *options, command=command))

    def serve(command):
        server = launch(command).await_ready()
        sync.shutdown()
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        return server

    with contextlib.ExitStack() as stack:
        old = serve(release.command)
        upgrade.call(release.client, stored.write_every_kind)
        if how == signal.SIGKILL:
            eventually(lambda: Scrape(old, TOKEN).sum("disk_unwritten_bytes") == 0)
        old.process.send_signal(how)
        old.process.wait()

        new = serve(COMMAND)
        stored.check_every_kind()
        assert get(new, "/v1/store", token=TOKEN)["format"] == FORMAT
        if how == signal.SIGKILL:
            # The new format is in the log alone, which the release begins to replay.
            new.kill()
            old = launch(release.command)
            eventually(lambda: f"an entry {refusal_of(release)}" in old.log.read_text())
            # Commit 9dce53b may then hang as it closes Ratis.
            old.kill()
            assert not old.process.stdout.read()
            serve(COMMAND)
            stored.check_every_kind()
        stored.finish_the_open_version()
