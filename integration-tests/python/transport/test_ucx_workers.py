"""UCX workers in two processes, with no store between them."""

import contextlib
import gc
import threading

import pytest

import torchstore as ts
from harness.checks import eventually
from harness.processes import CONTEXT, Child
from harness.server import suspended
from harness.ucx import filled, needs_the_holder, needs_ucx, this_worker
from torchstore._call import Call
from torchstore._transports.ucx.worker import Move

pytestmark = needs_ucx


def serve(pipe):
    memory = filled(7, 16)
    registration = this_worker().register(memory.data_ptr(), memory.nbytes, False)
    pipe.send(registration.handle)
    pipe.recv()
    registration.close()
    pipe.send(memory.unique().tolist())
    threading.Event().wait()


@contextlib.contextmanager
def served():
    ours, theirs = CONTEXT.Pipe()
    with Child(serve, theirs) as child:
        yield child, this_worker().reach(ours.recv()), ours


def whole(remote, tensor):
    return [Move(remote, 0, tensor.data_ptr(), tensor.nbytes)]


def test_two_workers_get_and_put_until_the_memory_is_withdrawn():
    tensor = filled(0, 16)
    with served() as (_, remote, pipe):
        this_worker().get(whole(remote, tensor), Call(60), 60)
        assert tensor.unique().tolist() == [7]
        this_worker().put(whole(remote, tensor.fill_(8)), Call(60), 60)
        with pytest.raises(ts.TorchStoreError, match="outside"):
            this_worker().get([Move(remote, 1, tensor.data_ptr(), tensor.nbytes)], Call(60), 60)
        pipe.send("withdraw")
        assert pipe.recv() == [8]
        for move in (this_worker().get, this_worker().put):
            with pytest.raises(ts.Unavailable):
                move(whole(remote, tensor.fill_(9)), Call(60), 60)
            assert tensor.min() == 9


@needs_the_holder
def test_a_frozen_or_dead_peer_is_unavailable_and_others_are_not_held_up():
    tensor = filled(0, 16)
    with served() as (child, remote, _), served() as (_, healthy, _):
        for connected in (False, True):
            with suspended(child.pid):
                for move in (this_worker().put, this_worker().get):
                    with pytest.raises(ts.Unavailable, match=r"silent for 0\.2 s"):
                        move(whole(remote, tensor), Call(60), 0.2)
                this_worker().get(whole(healthy, tensor), Call(60), 60)
            this_worker().put(whole(remote, tensor.fill_(connected)), Call(60), 60)
            this_worker().get(whole(remote, tensor.fill_(9)), Call(60), 60)
            assert tensor.unique().tolist() == [connected]
        child.kill()
        with pytest.raises(ts.Unavailable, match="lost"):
            this_worker().get(whole(remote, tensor), Call(60), 60)


def test_an_endpoint_goes_with_the_last_of_its_peers_memory():
    peers = this_worker()._progress._endpoints
    with served() as (_, remote, _):
        handle, address = remote.handle.SerializeToString(), remote.peer
        for _ in range(3):
            remote = this_worker().reach(handle)
            this_worker().connect(remote, Call(60), 60)
            assert address in peers
    del remote
    eventually(lambda: gc.collect() is not None and address not in peers)
