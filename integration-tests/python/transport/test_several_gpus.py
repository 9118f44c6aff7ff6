"""Which GPU each process uses. These run on a stand-in driver with eight, and on real ones."""

import asyncio
import ctypes.util
import json
import os
from collections import Counter
from itertools import product
from unittest import mock

import pytest
import torch

import torchstore as ts
from harness import commands, stand_in
from harness.checks import MIB, assert_same
from harness.gpus import Node, contexts, stand_in_contexts
from harness.java import java
from harness.processes import CONTEXT
from harness.server import Server
from torchstore import sync

only_stand_in = pytest.mark.parametrize("node", ["stand-in"], indirect=True)


@pytest.fixture(scope="module", params=["stand-in", pytest.param("real", marks=pytest.mark.gpu)])
def node(request, tmp_path_factory):
    if request.param == "stand-in":
        if ctypes.util.find_library("cuda"):
            pytest.skip("this machine's own driver would be loaded in the stand-in's place")
        stand_in.build(folder := tmp_path_factory.mktemp("stand-in"))
        return Node(folder)
    if (count := torch.cuda.device_count()) < 2:
        pytest.skip("this machine has only one GPU")
    if not all(torch.cuda.can_device_access_peer(0, other) for other in range(1, count)):
        pytest.skip("this machine's GPUs have no peer access")
    return Node()


def serving(node, *options, **environment):
    with mock.patch.dict(os.environ, node.environment | environment):
        return Server("64Mi", "--gpu-memory=15Mi", *options)


@pytest.fixture(scope="module")
def server(node):
    with serving(node) as server:
        yield server


@pytest.fixture
def store(server, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
    sync.delete_batch([*sync.keys(), "k"])


def weights():
    return torch.arange(MIB // 4, dtype=torch.int32).reshape(512, 512)


def outcome():
    """The transports that moved bytes, those that were fallbacks, and the GPUs with a context."""
    counts = ts.stats().items()
    used = {name for name, each in counts if each["bytes_read"] + each["bytes_written"]}
    return used, {name for name, each in counts if each["fallbacks"]}, contexts()


def put_rows(device, rank=0, size=1):
    rows = weights().chunk(size)[rank]
    shard = ts.LocalShard(rows.to(device), (rank * len(rows), 0), weights().shape)
    sync.put("k", shard, writers=ts.Ranks("run", rank, size))
    return outcome()


def put_from(node, *devices):
    for rank, device in enumerate(devices):
        written = node.run(put_rows, device, rank, len(devices))
        assert written == ({"cuda-ipc"}, set(), [device])


def get_columns(device, *beside):
    """Nothing sets the current GPU, as in a program that names one for each tensor."""
    for each in beside:
        torch.zeros(1).to(each)
    columns = torch.zeros(512, 128, dtype=torch.int32).to(device)
    sync.get("k", ts.LocalShard(columns, (0, 64), (512, 512)))
    assert_same(columns.to("cpu"), weights()[:, 64:192])
    return outcome()


@pytest.mark.usefixtures("store")
class TestReaders:
    def test_one_on_another_gpu_copies_peer_to_peer(self, node):
        last = node.count - 1
        put_from(node, 0, last // 2)
        assert node.run(get_columns, last) == ({"cuda-ipc"}, set(), [last])

    def test_one_that_sees_only_its_own_gpu_does_too(self, node):
        put_from(node, node.count - 1)
        hidden = node.run(get_columns, 0, CUDA_VISIBLE_DEVICES="0")
        assert hidden == ({"cuda-ipc"}, set(), [0])

    def test_host_tensors_are_filled_by_the_gpu_that_is_in_use(self, node):
        last = node.count - 1
        put_from(node, 0, last // 2)
        assert node.run(get_columns, "cpu", last) == ({"cuda-ipc"}, set(), [last])

    def test_one_that_uses_no_gpu_makes_no_context_unless_forced(self, node):
        put_from(node, 0, node.count - 1)
        assert node.run(get_columns, "cpu") == ({"tcp"}, {"tcp"}, [])
        used, _, made = node.run(get_columns, "cpu", TORCHSTORE_TRANSPORT="cuda-ipc")
        assert (used, len(made)) == ({"cuda-ipc"}, 1)

    def test_a_view_lies_on_the_gpu_that_is_in_use(self, node):
        last = node.count - 1
        put_from(node, 0)
        assert node.run(view_beside, last) == (last, [last])

    @pytest.mark.parametrize("transport", ["", "tcp"])
    def test_a_side_stream_leaves_no_context_on_the_first_gpu(self, node, transport):
        last = node.count - 1
        put_from(node, last)
        assert node.run(get_on_a_side_stream, last, TORCHSTORE_TRANSPORT=transport) == [last]

    def test_java_makes_the_same_choices(self, node):
        def said(gpus, *arguments):
            with mock.patch.dict(os.environ, node.environment, CUDA_VISIBLE_DEVICES=gpus):
                return java("Choices", *arguments)

        put_from(node, 0)
        last = str(node.count - 1)
        assert said(last, "get", "put") == ["get cuda-ipc [0]", "put cuda-ipc [0]"]
        assert_same(sync.get("k"), weights())
        assert said(f"0,{last}", "get-on-host", "get", "get-on-host") == [
            "get-on-host tcp []",
            "get cuda-ipc [0]",
            "get-on-host cuda-ipc [0]",
        ]

    @only_stand_in
    @pytest.mark.parametrize(
        "limit", [{"STAND_IN_PEERS": "4"}, {"STAND_IN_NODES": "0,1,2,3"}], ids=["peers", "nodes"]
    )
    def test_only_a_piece_that_is_out_of_reach_goes_by_tcp(self, node, limit):
        put_from(node, 1, 6)
        assert node.run(get_columns, 2, **limit) == ({"cuda-ipc", "tcp"}, {"tcp"}, [2])
        with pytest.raises(AssertionError, match=r"GPU 22222222 cannot map .* GPU 66666666.*peer"):
            node.run(get_columns, 2, TORCHSTORE_TRANSPORT="cuda-ipc", **limit)

    @only_stand_in
    def test_of_the_gpus_in_use_a_peer_of_the_piece_is_found(self, node):
        put_from(node, 6)
        islands = {"STAND_IN_PEERS": "4"}
        assert node.run(get_columns, "cpu", 1, 5, **islands) == ({"cuda-ipc"}, set(), [1, 5])
        assert node.run(view_beside, 1, 5, **islands) == (5, [1, 5])


def view_beside(*devices):
    for each in devices:
        torch.zeros(1).to(each)
    with sync.view("k") as viewed:
        assert_same(viewed.to("cpu"), weights())
        place = viewed.get_device()
    return place, contexts()


def get_on_a_side_stream(device):
    torch.cuda.set_device(device)
    target = torch.zeros_like(weights()).to(device)
    with torch.cuda.stream(torch.cuda.Stream()):
        asyncio.run(ts.get("k", target))
    assert_same(target.to("cpu"), weights())
    return contexts()


def offer_until(pipe, device):
    sync.put_state_dict({"w": (kept := weights().to(device))}, "k", direct_rdma=True)
    pipe.send(kept.nbytes)
    pipe.recv()


def get_offered():
    target = torch.zeros_like(weights()).to(0)
    sync.get_state_dict("k", {"w": target}, direct_rdma=True)
    assert_same(target.to("cpu"), weights())
    return outcome()


def test_a_direct_sync_is_peer_to_peer_from_a_hidden_gpu(node, store):
    ours, theirs = CONTEXT.Pipe()
    with node.child(offer_until, theirs, node.count - 1):
        theirs.close()
        ours.recv()
        assert node.run(get_offered, CUDA_VISIBLE_DEVICES="0") == ({"cuda-ipc"}, set(), [0])
        if node.stand_in:
            assert node.run(get_offered, STAND_IN_PEERS="4") == ({"tcp"}, {"tcp"}, [0])


def put_thrice(*devices):
    source, by_put = {str(device): weights().to(device) for device in devices}, []
    for _ in range(3):
        before = Counter({name: each["bytes_written"] for name, each in ts.stats().items()})
        sync.put_state_dict(source, "k")
        by_put += Counter({n: each["bytes_written"] for n, each in ts.stats().items()}) - before
    return by_put, outcome()[1]


@only_stand_in
def test_a_writer_that_cannot_map_its_gpu_turns_to_host_memory(node, store):
    turned = ["tcp", "shm", "shm"], {"tcp", "shm"}
    assert node.run(put_thrice, 3, STAND_IN_NO_IMPORT="1") == turned
    assert node.run(put_thrice, 1, 6, STAND_IN_PEERS="4") == turned
    sync.put("k", weights())
    with mock.patch.dict(os.environ, node.environment, STAND_IN_NO_IMPORT="1"):
        assert java("Choices", "get", "put", "put") == ["get shm [0]", "put tcp [0]", "put shm [0]"]
    assert_same(sync.get("k"), weights())


@only_stand_in
def test_of_two_replicas_on_a_node_the_one_that_maps_best_is_read(node, monkeypatch):
    with serving(node, "--volumes=2", "--replication=2") as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        put_from(node, 3)
        # Each process would choose anew, if it were by chance.
        for _ in range(3):
            assert node.run(get_columns, 5) == ({"cuda-ipc"}, set(), [5])
            assert node.run(get_columns, "cpu") == ({"shm"}, set(), [])
        with mock.patch.dict(os.environ, node.environment):
            said = java("Choices", *["get-on-host"] * 4, *["get"] * 4)
    assert said == ["get-on-host shm []"] * 4 + ["get cuda-ipc [0]"] * 4


@only_stand_in
def test_the_doctor_with_a_read_token_finds_a_key_for_each_transport(node, tmp_path, monkeypatch):
    for role in ("admin", "read"):
        (tmp_path / role).write_text(f"the-{role}-token")
    with serving(node, f"--tokens={tmp_path}") as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        monkeypatch.setenv("TORCHSTORE_TOKEN", "the-admin-token")
        put_from(node, 3)
        sync.put("later, on the host", weights())
        found = commands.result("doctor", TORCHSTORE_TOKEN="the-read-token", **node.environment)
    by_name = {each["transport"]: each for each in found["transports"]}
    assert by_name["shm"]["result"] == "reads"
    assert "--trust-readers" in by_name["cuda-ipc"]["detail"]


def paths_of(ended):
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return json.loads(ended.stdout)["paths"]


def test_the_doctor_has_a_volume_try_every_pair_of_its_gpus(node, store):
    """The command sees no GPU, as in `helm test`."""
    ended = commands.run("doctor", "--cluster", "--size=1Mi", "--json", CUDA_VISIBLE_DEVICES="")
    own = [path for path in paths_of(ended) if path["to"]["volume"]]
    gpus = {path["from"]["gpu"] for path in own} - {None}
    assert len(gpus) == node.count
    assert {(p["from"]["gpu"], p["to"]["gpu"], p["transport"]) for p in own} == {
        (source, target, "cuda-ipc" if source else "shm")
        for source, target in product([None, *gpus], repeat=2)
        if source or target
    }
    assert all(path["bytesPerSecond"] for path in own)


@only_stand_in
def test_a_volume_has_contexts_where_it_has_pieces_and_the_doctor_names_gpus_that_are_no_peers(
    node, monkeypatch
):
    with serving(node, CUDA_VISIBLE_DEVICES="2,3,4", STAND_IN_PEERS="4") as server:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)
        assert stand_in_contexts(server.process.pid) == []
        put_from(node, 3)
        assert_same(sync.get("k"), weights())
        assert stand_in_contexts(server.process.pid) == [3]

        container = node.environment | {"STAND_IN_NODES": "2,4", "STAND_IN_PEERS": "4"}
        ended = commands.run("doctor", "--cluster", "--size=1Mi", "--json", **container)
    untested = {
        (path["to"]["volume"], path["from"]["gpu"][0] + (path["to"]["gpu"] or "-")[0])
        for path in paths_of(ended)
        if path["result"] == "untested" and "peer access" in path["cause"]
    }
    assert untested == {
        *product(["0"], ["24", "34", "42", "43"]),
        *product([None], ["24", "42", "3-", "32", "34"]),
    }
