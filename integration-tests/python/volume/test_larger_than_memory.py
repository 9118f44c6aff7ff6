"""A version that a volume with a disk has taken, and that its memory cannot hold at once."""

import zlib

import pytest
import safetensors.torch
import torch

import torchstore as ts
from harness import commands
from harness.checks import MIB, assert_same, bits
from harness.java import java
from harness.server import Server
from torchstore import sync

RANKS = 4
COLUMNS = 1280
WHOLE = torch.rand(RANKS * 25 * MIB // (4 * COLUMNS), COLUMNS, generator=torch.manual_seed(1))
STATE_DICT = {"w": WHOLE, "bias": WHOLE[:3].clone()}


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server("64Mi", f"--data-dir={tmp_path_factory.mktemp('data')}", "--gpu-memory=0") as it:
        sync.connect(it.address)
        for rank, rows in enumerate(WHOLE.chunk(RANKS)):
            shard = ts.LocalShard(rows, (rank * len(rows), 0), WHOLE.shape)
            held = {**STATE_DICT, "w": shard, "lr": 0.1}
            sync.put_state_dict(held, "k", writers=ts.Ranks("run", rank, RANKS), step=1)
        sync.shutdown()
        yield it


@pytest.fixture(autouse=True)
def _address(server, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_ADDRESS", server.address)


def test_every_kind_of_read_gets_all_of_it(device, transport):
    if transport == "cuda-ipc":
        pytest.skip("the pieces are on the host")

    def zeros():
        return {name: torch.zeros_like(each, device=device) for name, each in STATE_DICT.items()}

    def check(loaded):
        for name, expected in STATE_DICT.items():
            assert_same(loaded[name], expected)

    check(got := sync.get_state_dict("k"))
    assert got["lr"] == 0.1
    check(dict(sync.stream("k", device=device, max_bytes=MIB)))
    sync.subscriber("k", updated := zeros(), strict="subset").update()
    check(updated)
    sync.subscriber("k", applied := zeros(), strict="subset").prefetch().apply()
    check(applied)
    columns = torch.zeros(len(WHOLE), 100, dtype=torch.bfloat16, device=device)
    sync.get("k", ts.LocalShard(columns, (0, 7), WHOLE.shape), entry="w")
    assert_same(columns, WHOLE[:, 7:107].bfloat16())


def test_puts_go_on_beside_a_long_read_of_it():
    streamed = sync.stream("k", max_bytes=1)
    first = next(streamed)

    sync.put("other", torch.ones(60 * MIB, dtype=torch.uint8))

    for name, tensor in (first, *streamed):
        assert_same(tensor, STATE_DICT[name])
    sync.delete("other")


def test_it_is_read_while_a_view_holds_all_the_memory():
    sync.put("other", torch.ones(64 * MIB, dtype=torch.uint8))
    with sync.view("other"):
        assert_same(sync.get("k", entry="bias"), STATE_DICT["bias"])
    sync.delete("other")


def test_a_view_of_it_is_refused_with_what_works():
    with pytest.raises(ts.StoreFull, match="a get or a stream"), sync.view("k"):
        pass


def test_export_writes_all_of_it(tmp_path):
    commands.output("export", "k", file := tmp_path / "model.safetensors")
    for name, tensor in safetensors.torch.load_file(file).items():
        assert_same(tensor, STATE_DICT[name])


def test_java_reads_all_of_it():
    said = java("Counterpart", "cpu", "relay")
    width = -(-COLUMNS // 3)
    assert said[1:-1] == [
        f"{name} {rank} {zlib.crc32(bits(whole.split(width, 1)[rank]).numpy())}"
        for rank in range(3)
        for name, whole in STATE_DICT.items()
    ]
    sync.delete("from-java")
