"""One version from an iterator."""

import asyncio
import os
import threading

import pytest
import torch
from safetensors.torch import load_file
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Shard, distribute_tensor

import torchstore as ts
from harness import commands
from harness.checks import MIB, assert_same, eventually, spending_at_most
from harness.processes import Child, run_ranks
from harness.rest import get


def from_one_buffer(count, device="cpu", nbytes=MIB):
    buffer = torch.empty(nbytes, dtype=torch.uint8, device=device)
    for number in range(count):
        yield f"layers.{number}.w", buffer.fill_(number)


def assert_numbered(stored, count, nbytes=MIB):
    assert list(stored) == [f"layers.{number}.w" for number in range(count)]
    for number, tensor in enumerate(stored.values()):
        assert_same(tensor, torch.full((nbytes,), number, dtype=torch.uint8))


def open_versions(store):
    return get(store, "/v1/store")["openVersions"]


@pytest.mark.parametrize("max_bytes", [1, 3 * MIB, 1 << 30])
def test_iterator_may_reuse_its_buffer(store, device, max_bytes):
    pairs = from_one_buffer(7, device)

    version = ts.sync.put_stream("k", pairs, max_bytes=max_bytes, step=3, metadata={"loss": 1})

    assert ts.sync.versions("k") == [ts.VersionInfo(version, 3, None, {"loss": 1}, 7 * MIB, False)]
    assert_numbered(ts.sync.get_state_dict("k"), 7)


def test_memory_stays_within_a_batch(store):
    ts.sync.put_stream("k", from_one_buffer(3), max_bytes=MIB)
    with spending_at_most(64 * MIB):
        ts.sync.put_stream("k", from_one_buffer(200, nbytes=2 * MIB), max_bytes=16 * MIB)
    assert ts.sync.versions("k")[-1].nbytes == 400 * MIB


def test_nothing_shows_until_the_end_nor_after_the_iterator_has_raised(store):
    first = ts.sync.put_stream("k", {"old": torch.ones(1)})

    def failing():
        yield from from_one_buffer(3)
        assert [each.version for each in ts.sync.versions("k")] == [first]
        assert open_versions(store) == 1
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        ts.sync.put_stream("k", failing(), max_bytes=1, step=1)

    assert open_versions(store) == 0
    assert list(ts.sync.get_state_dict("k")) == ["old"]
    ts.sync.put_stream("k", from_one_buffer(2), max_bytes=1, step=1)
    assert_numbered(ts.sync.get_state_dict("k"), 2)


def _die_in_the_middle():
    def pairs():
        yield from from_one_buffer(2)
        os._exit(0)

    ts.sync.put_stream("k", pairs(), max_bytes=1)


def test_writer_that_dies_between_pieces_leaves_nothing(store):
    with Child(_die_in_the_middle) as child:
        child.process.join()
    eventually(lambda: open_versions(store) == 0)
    assert not ts.sync.exists("k")


def test_stream_that_outgrows_the_store_gives_its_memory_back(small_store):
    with pytest.raises(ts.StoreFull, match=r'cannot put "k": it needs 1\.0 MiB'):
        ts.sync.put_stream("k", from_one_buffer(17), max_bytes=1)
    ts.sync.put_stream("k", from_one_buffer(16), max_bytes=1)
    assert_numbered(ts.sync.get_state_dict("k"), 16)


def test_coroutine_takes_either_kind_of_iterator_on_the_callers_thread_and_can_be_cancelled(store):
    def here():
        for pair in from_one_buffer(3):
            assert threading.current_thread() is threading.main_thread()
            yield pair

    async def stalling(stalled):
        yield "w", torch.ones(MIB)
        stalled.set()
        await asyncio.Event().wait()

    async def main():
        await ts.put_stream("k", here(), max_bytes=1)
        await ts.put_stream("copy", ts.stream("k"), max_bytes=1)
        task = asyncio.create_task(
            ts.put_stream("k", stalling(stalled := asyncio.Event()), max_bytes=1)
        )
        await stalled.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task

    asyncio.run(main())

    assert open_versions(store) == 0
    for key in ("k", "copy"):
        assert_numbered(ts.sync.get_state_dict(key), 3)


@pytest.mark.parametrize("order", [1, -1])
def test_scale_keeps_its_dtype_in_another_batch_than_its_tensor(store, order):
    quantized = {"w": torch.ones(4).to(torch.float8_e4m3fn), "w_scale_inv": torch.rand(2)}
    pairs = [*list(quantized.items())[::order], ("b", torch.ones(2)), ("kept", torch.ones(2))]

    ts.sync.put_stream("k", pairs, max_bytes=1, transfer_dtype=torch.bfloat16, keep_dtype=["kept"])

    assert {name: each.dtype for name, each in ts.sync.entries("k").items()} == {
        "w": torch.float8_e4m3fn,
        "w_scale_inv": torch.float32,
        "b": torch.bfloat16,
        "kept": torch.float32,
    }


@pytest.mark.parametrize(
    ("pairs", "options", "cause"),
    [
        ([("w", torch.ones(1))] * 2, {"max_bytes": 1}, 'entry "w" comes twice'),
        ([torch.ones(2)], {}, "must be a name and a tensor"),
        ([(1, torch.ones(2))], {}, "must be a name and a tensor"),
        (7, {}, "has no pairs"),
        ([("w", torch.ones(1, device="meta"))], {}, 'entry "w": it is a meta'),
        ([], {"direct_rdma": True}, "offers tensors that last"),
        ([], {"max_bytes": 0}, "max_bytes must be from 1"),
        ([], {"step": "7"}, "step must be an integer"),
    ],
)
def test_bad_input_is_named_and_leaves_the_key_free(store, pairs, options, cause):
    with pytest.raises(ts.InvalidInput, match=cause):
        ts.sync.put_stream("k", pairs, **options)
    assert not ts.sync.exists("k")
    ts.sync.put_stream("k", [], timeout=5)
    assert ts.sync.get_state_dict("k") == {}


def _whole(number):
    return torch.arange(12.0).view(3, 4) + number


def _sharded(rank):
    mesh = init_device_mesh("cpu", (2,))

    def pairs(differing):
        for number in range(3):
            yield f"w{number}", distribute_tensor(_whole(number), mesh, [Shard(0)])
        yield "norm", torch.ones(2) + rank * differing

    # The ranks cut their streams at different places.
    version = ts.sync.put_stream("k", pairs(False), max_bytes=1 + 10_000 * rank, step=1)
    torch.distributed.barrier()
    try:
        ts.sync.put_stream("k", pairs(True), max_bytes=1, step=2)
    except ts.TorchStoreError as error:
        return version, str(error)
    return version, ""


def test_ranks_stream_their_shards_into_one_version_and_must_agree(store):
    versions, errors = zip(*run_ranks(2, _sharded), strict=True)

    assert [each.version for each in ts.sync.versions("k")] == list(set(versions))
    assert any('"norm": ranks' in each for each in errors)
    stored = ts.sync.get_state_dict("k")
    for number in range(3):
        assert_same(stored[f"w{number}"], _whole(number))


def test_java_reads_a_version_of_several_pieces(store, tmp_path):
    ts.sync.put_stream("k", from_one_buffer(3), max_bytes=1)
    commands.output("export", "k", tmp_path / "model.safetensors")
    assert_numbered(dict(sorted(load_file(tmp_path / "model.safetensors").items())), 3)
