"""Clients that are frozen until their leases and versions have lapsed, and then carry on."""

import contextlib
import ctypes.util
import os
import re
import signal

import psutil
import pytest
import torch

import torchstore as ts
from harness.checks import MIB, eventually
from harness.processes import Child, around_volume_call
from harness.rest import get
from harness.server import Server
from torchstore import sync

REMOTE = ["tcp", "grpc", *(["ucx"] if ctypes.util.find_library("ucp") else [])]
TRANSPORTS = ["shm", *REMOTE]
WRITTEN, READ, LATER = 1, 2, 3


def filled(value):
    return torch.full((4 * MIB,), value, dtype=torch.uint8)


def frozen_after(method, transport, call):
    """Returns the name of the call's error, or its result."""
    os.environ["TORCHSTORE_TRANSPORT"] = transport
    freezes = [lambda: os.kill(os.getpid(), signal.SIGSTOP)]
    with around_volume_call(method, after=lambda: freezes and freezes.pop()()):
        try:
            return call()
        except ts.TorchStoreError as error:
            return type(error).__name__


def write(transport):
    return frozen_after("Reserve", transport, lambda: sync.put(transport, filled(WRITTEN)))


def read(transport):
    return frozen_after("Lease", transport, lambda: sync.get("old").unique().tolist())


def leases(server):
    page = get(server, "/actuator/prometheus").decode()
    return sum(map(float, re.findall(r"^torchstore_leases\{.*\} (\S+)$", page, re.M)))


def fill_the_store():
    for count in range(100):
        try:
            sync.put(f"later.{count}", filled(LATER), timeout=5)
        except ts.StoreFull:
            return count
    raise AssertionError("the store never filled")


@pytest.mark.slow
def test_a_thawed_writer_damages_nothing_and_a_thawed_reader_gets_no_wrong_byte(monkeypatch):
    options = "--gpu-memory=0", "--open-timeout=20s"
    with Server("32Mi", *options) as server, contextlib.ExitStack() as stack:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        sync.put("old", filled(READ))
        writers, readers = {}, {}
        for each in TRANSPORTS:
            for children, role in ((writers, write), (readers, read)):
                child = children[each] = stack.enter_context(Child(role, each))
                eventually(lambda pid=child.pid: psutil.Process(pid).status() == "stopped")
            # The others are then to the volume as clients of another host.
            if each == "shm":
                server.socket().unlink()
        everyone = [*writers.values(), *readers.values()]
        assert leases(server) == len(everyone)
        sync.delete("old")

        # What a local client has mapped is its own for as long as it lives: two of the eight parts.
        eventually(lambda: leases(server) == 2, seconds=90)
        assert fill_the_store() == 6
        for child in everyone:
            os.kill(child.pid, signal.SIGCONT)

        assert {child.result() for child in writers.values()} == {"PutAborted"}
        assert readers.pop("shm").result() == [READ]
        assert {child.result() for child in readers.values()} <= {"KeyNotFound", "VersionEvicted"}
        assert [sync.get(f"later.{n}").unique().tolist() for n in range(6)] == [[LATER]] * 6
