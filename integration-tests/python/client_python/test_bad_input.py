"""Each refusal is typed, names the key, the entry and the cause, and changes nothing."""

import socket
import threading

import pytest
import torch

import torchstore as ts
from harness.checks import MIB
from torchstore import LocalShard, LocalShards, sync
from torchstore.transport.types import TensorSlice


def shard(rows, at, shape=(4, 4), dtype=torch.float32):
    return LocalShard(torch.ones(rows, shape[1], dtype=dtype), (at, 0), shape)


def freed():
    tensor = torch.ones(4)
    tensor.untyped_storage().resize_(0)
    return tensor


@pytest.fixture
def unchanged(small_store):
    """Checks afterwards that "k" is as it was."""
    sync.put_state_dict({"w": torch.full((4, 4), 5.0), "n": torch.arange(2), "o": 1}, "k")
    before = sync.versions("k")
    yield
    assert (sync.keys(), sync.versions("k")) == (["k"], before)
    assert sync.get("k/w").unique().tolist() == [5]


BAD_VALUES = {
    "out of bounds of \\[4, 4\\]": lambda: shard(2, 3),
    "at \\[-1, 0\\] is out of bounds": lambda: shard(2, -1),
    "is out of bounds": lambda: shard(2, 2**63 - 1),
    "gap: they cover 8 of the 16": lambda: shard(2, 0),
    "overlaps": lambda: LocalShards([shard(3, 0), shard(2, 2)]),
    "given twice": lambda: LocalShards([shard(4, 0), shard(4, 0)]),
    "one dtype": lambda: LocalShards([shard(2, 0), shard(2, 2, dtype=torch.int8)]),
    "integers": lambda: LocalShard(torch.ones(2), (0.5,), (4,)),
    "above the limit": lambda: LocalShard(torch.ones(1, 1), (0, 0), (2**62, 2**62)),
    "limit of 1 PiB": lambda: torch.ones(1).expand(2**60),
    "sparse": lambda: torch.eye(2).to_sparse(),
    "meta": lambda: torch.empty(2, device="meta"),
    "uninitialized": torch.nn.UninitializedParameter,
    "nested": lambda: torch.nested.nested_tensor([torch.ones(2)], layout=torch.jagged),
    "freed": freed,
    "cannot be pickled": threading.Lock,
}


@pytest.mark.parametrize("cause", BAD_VALUES)
def test_a_bad_entry_is_refused(unchanged, cause):
    with pytest.raises(ts.InvalidInput, match=f'"k".*entry "layer.w".*{cause}'):
        sync.put_state_dict({"fine": torch.ones(2), "layer": {"w": BAD_VALUES[cause]()}}, "k")


@pytest.mark.parametrize(
    ("second", "cause"),
    [
        (shard(1, 2), "gap"),
        (shard(2, 2, shape=(5, 4)), r"\[5, 4\].*\[4, 4\]"),
        (shard(2, 2, dtype=torch.bfloat16), "bfloat16.*float32"),
        ("an object", "an object.*float32"),
    ],
)
def test_writers_who_do_not_fit_together_are_refused(unchanged, pair, second, cause):
    sync.put_state_dict({"w": shard(2, 0)}, "k", writers=pair[0], step=1)
    with pytest.raises(ts.InvalidInput, match=f'"k".*entry "w".*{cause}'):
        sync.put_state_dict({"w": second}, "k", writers=pair[1], step=1)


@pytest.mark.parametrize(
    ("name", "destination", "cause"),
    [
        ("w", torch.zeros(2, 8), r"\[4, 4\].*\[2, 8\]"),
        ("w", shard(2, 0, shape=(8, 4)), r"\[4, 4\].*\[8, 4\]"),
        ("w", shard(2, 3), "out of bounds"),
        ("w", torch.zeros(4).expand(4, 4), "share memory"),
        ("w", torch.empty(4, 4, device="meta"), "meta"),
        ("n", torch.zeros(2), "int64.*float32"),
        ("o", torch.zeros(()), "object"),
    ],
)
def test_a_wrong_destination_is_refused_before_any_byte_is_written(
    unchanged, name, destination, cause
):
    fine = {"w": torch.zeros(4, 4), "n": torch.zeros(2, dtype=torch.int64), "o": 0}
    with pytest.raises(ts.InvalidInput, match=f'"k".*entry "{name}".*{cause}') as caught:
        sync.get_state_dict("k", {**fine, name: destination})
    assert not caught.value.destination_dirty
    assert (fine["w"].sum(), fine["n"].sum()) == (0, 0)


def holding_itself():
    loop = {"w": torch.ones(1)}
    loop["again"] = loop
    return loop


def with_a_list_that_holds_itself_twice():
    loop = []
    loop += loop, loop
    return {"loop": loop, "bad": torch.empty(1, device="meta")}


BAD_CALLS = {
    "must be a string": lambda: sync.put(["k"], 1),
    "limit is 1024": lambda: sync.put("é" * 513, 1),
    "not valid Unicode": lambda: sync.get("\ud800"),
    "must be a dict": lambda: sync.put_state_dict(torch.ones(2), "k"),
    'both be entry "a.b"': lambda: sync.put_state_dict({"a.b": 1, "a": {"b": 2}}, "k"),
    "holds itself": lambda: sync.put_state_dict(holding_itself(), "k"),
    "bad.*meta": lambda: sync.put_state_dict(with_a_list_that_holds_itself_twice(), "k"),
    "key .* not valid Unicode": lambda: sync.put_state_dict({"\ud800": 1}, "k"),
    "transfer_dtype": lambda: sync.put_state_dict({}, "k", transfer_dtype=torch.int8),
    "step must be an integer": lambda: sync.put("k", 1, step=1.5),
    "metadata must be JSON": lambda: sync.put("k", 1, metadata={"f": print}),
    "metadata has .* limit": lambda: sync.put("k", 1, metadata={"f": "x" * 70_000}),
    "ttl": lambda: sync.put("k", 1, ttl=-1),
    "timeout": lambda: sync.get("k", timeout="soon"),
    "Ranks or a ProcessGroup": lambda: sync.put("k", 1, writers=2),
    "rank must be from 0 to 1": lambda: ts.Ranks("run", 2, 2),
    '"bad".*meta': lambda: sync.put_batch({"k": 1, "bad": torch.empty(1, device="meta")}),
    "cannot be durable": lambda: sync.put_state_dict({}, "k", direct_rdma=True, durable=True),
    "strict": lambda: sync.get_state_dict("k", {}, strict="yes"),
    "state dict: name an entry": lambda: sync.get("k", torch.zeros(2)),
    "out of bounds": lambda: sync.get("k/w", None, TensorSlice((3, 0), (), (4, 4), (2, 4), ())),
    "not host:port": lambda: sync.connect("localhost:seven"),
}


@pytest.mark.parametrize("cause", BAD_CALLS)
def test_a_bad_argument_is_refused(unchanged, cause):
    with pytest.raises(ts.InvalidInput, match=cause):
        BAD_CALLS[cause]()


def test_a_full_store_says_what_holds_the_space_and_evicts_nothing(small_store):
    older = sync.put("k", torch.ones(MIB // 4))
    pinned = sync.put("pinned", torch.ones(2 * MIB))
    sync.pin("pinned", pinned)
    sync.put("k", torch.ones(MIB))
    message = rf'"new".*needs 8.0 MiB.*16.0 MiB.*{pinned} of "pinned" is pinned.*"k" is the newest'
    with pytest.raises(ts.StoreFull, match=message):
        sync.put("new", torch.ones(2 * MIB))
    assert sync.versions("k")[0].version == older
    sync.put("new", torch.ones(MIB))
    assert older not in [each.version for each in sync.versions("k")]


def test_an_unreachable_store_is_never_a_key_error(monkeypatch):
    with socket.socket() as unanswered:
        unanswered.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unanswered.getsockname()[1]}"
        monkeypatch.setenv("TORCHSTORE_ADDRESS", address)
        with pytest.raises(ts.Unavailable, match=address) as caught:
            sync.get("k")
    assert caught.value.retryable
    assert not isinstance(caught.value, KeyError)
