"""A store that is frozen, and one that only takes its time."""

import contextlib
import ctypes.util
import os
import time

import pytest
import torch

import torchstore as ts
from harness.checks import MIB
from harness.processes import CONTEXT, Child, around_volume_call, results_of
from harness.server import Server, Service
from torchstore import sync


def weights():
    return {"w": torch.ones(8 * MIB)}


def poll(_):
    while True:
        with contextlib.suppress(ts.DeadlineExceeded):
            sync.wait("none", timeout=1)


CALLS = {
    "get": lambda _: sync.get_state_dict("k"),
    "put": lambda _: sync.put_state_dict(weights(), "new"),
    "keys": lambda _: sync.keys(),
    "wait": lambda _: sync.wait("none"),
    "poll": poll,
    "update": lambda subscriber: subscriber.update(),
    "group": lambda _: sync.group("g", 0, 2),
}
UNDER_WAY = ("wait", "update")


def outcome(call, began):
    """The error's name, and the seconds since the freeze."""
    with pytest.raises(ts.TorchStoreError) as caught:
        call()
    return type(caught.value).__name__, time.monotonic() - began.value, str(caught.value)


def calling(name, is_warm, ready, frozen, began):
    subscriber = None
    if is_warm:
        subscriber = sync.subscriber("none", weights(), readers=ts.Ranks(str(os.getpid()), 0, 2))
    ready.release()
    if not (is_warm and name in UNDER_WAY):
        frozen.wait()
    return outcome(lambda: CALLS[name](subscriber), began)


def copying(name, transport, ready, frozen, began):
    os.environ["TORCHSTORE_TRANSPORT"] = transport
    CALLS["get"](None)

    def pause():
        ready.release()
        frozen.wait()

    with around_volume_call({"get": "Lease", "put": "Reserve"}[name], after=pause):
        return outcome(lambda: CALLS[name](None), began)


class Clients(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self._shared = CONTEXT.Semaphore(0), CONTEXT.Event(), CONTEXT.Value("d")
        self._children = []

    def start(self, role, *arguments):
        self._children.append(self.enter_context(Child(role, *arguments, *self._shared)))
        assert self._shared[0].acquire(timeout=60)

    def assert_all_give_up_on(self, service):
        _, frozen, began = self._shared
        with service.suspended():
            began.value = time.monotonic()
            frozen.set()
            outcomes = results_of(self._children)
        wrong = [each for each in outcomes if each[0] != "Unavailable" or each[1] >= 30]
        assert not wrong, str(wrong)


@pytest.mark.slow
def test_every_call_on_a_frozen_store_is_unavailable_within_30_seconds(monkeypatch):
    with Server("512Mi", "--gpu-memory=0") as server, Clients() as clients:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        sync.put_state_dict(weights(), "k")
        clients.start(calling, "get", False)
        clients.start(copying, "put", "shm")
        for name in CALLS:
            clients.start(calling, name, True)
        server.socket().unlink()
        for name in CALLS:
            clients.start(calling, name, True)
        for transport in ("tcp", "grpc", *(["ucx"] if ctypes.util.find_library("ucp") else [])):
            clients.start(copying, "get", transport)
            clients.start(copying, "put", transport)
        clients.assert_all_give_up_on(server)


@pytest.mark.slow
@pytest.mark.parametrize("frozen", ["controller", "volume"])
def test_one_frozen_service_is_noticed_while_the_other_runs(monkeypatch, frozen):
    with Service("controller", "--port=0").await_ready() as controller:
        options = f"--controller={controller.address}", "--memory=256Mi", "--gpu-memory=0"
        with Service("volume", "--port=0", *options).await_ready() as volume, Clients() as clients:
            monkeypatch.setenv("TORCHSTORE_ADDRESS", controller.address)
            sync.put_state_dict(weights(), "k")
            clients.start(copying, "put", "shm")
            for name in ("get", "put", "update") if frozen == "controller" else ("get", "put"):
                clients.start(calling, name, True)
            clients.assert_all_give_up_on(controller if frozen == "controller" else volume)


def waiting(ready, by_grpc):
    """Only a client that has looked for local volumes calls through one."""
    wait = (lambda: sync.wait("later")) if by_grpc else sync.subscriber("later", weights()).update
    ready.release()
    return wait().step


@pytest.mark.slow
def test_a_long_wait_goes_on_also_through_a_pause_of_the_store(monkeypatch):
    ready = CONTEXT.Semaphore(0)
    with Server("128Mi", "--gpu-memory=0") as server, contextlib.ExitStack() as stack:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        children = [stack.enter_context(Child(waiting, ready, far)) for far in (False, True)]
        assert all(ready.acquire(timeout=60) for _ in children)
        time.sleep(25)
        with server.suspended():
            time.sleep(12)
        sync.put_state_dict(weights(), "later", step=7)
        assert results_of(children) == [7, 7]


def test_an_update_that_times_out_on_a_frozen_store_does_not_blame_the_writer(store):
    subscriber = sync.subscriber("k", weights())
    with store.suspended(), pytest.raises(ts.DeadlineExceeded, match=r"the store at .* is silent"):
        subscriber.update(timeout=0.2)
    with pytest.raises(ts.DeadlineExceeded, match="no version came"):
        subscriber.update(timeout=2)
