"""Publishers, subscribers and views."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import torchstore as ts
from harness.checks import MIB, assert_same
from torchstore import sync
from torchstore._call import Call
from torchstore._net import directory


def ones(value=1.0, elements=8192):
    return torch.full((elements,), float(value))


def test_each_update_loads_a_newer_version_with_its_objects(store, device):
    async def main():
        source = {"w": torch.zeros(9000, device=device), "step": 0}
        target = {"w": torch.zeros(9000, device=device), "step": None}
        publisher = await ts.publisher("k", source, transfer_dtype=torch.bfloat16)
        subscriber = await ts.subscriber("k", target)
        for step in range(1, 6):
            updating = asyncio.create_task(subscriber.update(timeout=60))
            source["w"].fill_(step)
            source["step"] = step
            version = await publisher.publish(step=step)
            assert (await updating).version == subscriber.info.version == version
            assert (target["w"].unique().tolist(), target["step"]) == ([step], step)
        with pytest.raises(TimeoutError):
            await subscriber.update(timeout=0.05)

    asyncio.run(main())


def test_a_prefetch_touches_nothing_and_keeps_its_version(store, device):
    target = {"w": torch.zeros(8192, device=device)}
    version = sync.put_state_dict({"w": ones(1)}, "k")
    staged = sync.subscriber("k", target).prefetch()
    for value in range(2, 6):
        sync.put_state_dict({"w": ones(value)}, "k")
    assert target["w"].sum() == 0
    assert staged.apply().version == version
    assert_same(target["w"], ones(1))
    with pytest.raises(ts.InvalidInput, match="already applied"):
        staged.apply()


def test_a_prefetch_takes_the_version_asked_for(store):
    target = {"w": ones(0)}
    older, _ = (sync.put_state_dict({"w": ones(value)}, "k") for value in (1, 2))
    sync.subscriber("k", target).prefetch(older).apply()
    assert_same(target["w"], ones(1))


MOVES = {
    "new data": lambda tensor: setattr(tensor, "data", torch.zeros_like(tensor)),
    "another dtype": lambda tensor: setattr(tensor, "data", torch.zeros_like(tensor).double()),
    "transposed in place": lambda tensor: tensor.t_(),
}


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("moved_after_prefetch", [False, True])
def test_prepared_calls_follow_a_tensor_that_moves(store, device, move, moved_after_prefetch):
    source, target = (torch.zeros(96, 96, device=device) for _ in range(2))
    publisher, subscriber = sync.publisher("k", {"w": source}), sync.subscriber("k", {"w": target})
    publisher.publish()
    subscriber.update()
    given_up = target.detach()
    MOVES[move](source)
    source.copy_(torch.randn(96, 96))
    publisher.publish()
    staged = subscriber.prefetch() if moved_after_prefetch else None
    MOVES[move](target)
    staged.apply() if staged else subscriber.update()
    assert_same(target, source)
    assert given_up.data_ptr() == target.data_ptr() or given_up.abs().sum() == 0


@pytest.mark.parametrize("left", [0, 64])
def test_prepared_calls_refuse_a_tensor_whose_storage_has_shrunk(store, device, left):
    source, target = (torch.ones(8192, device=device) for _ in range(2))
    publisher, subscriber = sync.publisher("k", {"w": source}), sync.subscriber("k", {"w": target})
    publisher.publish()
    subscriber.update()
    version = publisher.publish()
    for tensor in (source, target):
        tensor.untyped_storage().resize_(0)
        tensor.untyped_storage().resize_(left)
    for call in (publisher.publish, subscriber.update):
        with pytest.raises(ts.InvalidInput, match=r'entry "w".*freed'):
            call()
    target.untyped_storage().resize_(target.nbytes)
    assert subscriber.update().version == version
    assert_same(target, ones())


def test_a_publisher_sees_entries_that_are_added_or_replaced(store):
    source = {"a": ones(1)}
    publisher = sync.publisher("k", source)
    publisher.publish()
    source.update(a=ones(2), b=ones(3))
    publisher.publish()
    torch.testing.assert_close(sync.get_state_dict("k"), source)


def test_an_apply_that_fails_on_one_reader_raises_on_all(store, pair):
    sync.put_state_dict({"w": ones()}, "k")
    targets = [ones(0), ones(0)]
    subscribers = [
        sync.subscriber("k", {"w": t}, readers=r) for t, r in zip(targets, pair, strict=True)
    ]
    with ThreadPoolExecutor() as pool:
        staged = list(pool.map(sync.Subscriber.prefetch, subscribers))
        targets[1].untyped_storage().resize_(0)
        first, second = [each.exception() for each in [pool.submit(s.apply) for s in staged]]
        assert "reader 1 failed" in str(first)
        assert (type(first), type(second)) == (ts.InvalidInput, ts.InvalidInput)
        assert (first.destination_dirty, second.destination_dirty) == (True, False)
        targets[1].data = ones(0)
        assert len({info.version for info in pool.map(sync.Subscriber.update, subscribers)}) == 1
    assert_same(targets[1], ones())


def test_a_reader_that_never_comes_is_named(store, pair):
    sync.put_state_dict({"w": ones()}, "k")
    target = ones(0)
    with pytest.raises(TimeoutError, match=r"ranks \[1\]"):
        sync.subscriber("k", {"w": target}, readers=pair[0]).update(timeout=2)
    assert target.sum() == 0


def test_fifty_versions_take_no_more_memory_and_the_one_being_read_is_intact(store, device):
    source = torch.zeros(4 * MIB, device=device)
    publisher = sync.publisher("k", {"w": source, "tail": source[:5]})
    publisher.publish()
    being_read = sync.stream("k", max_bytes=1)
    next(being_read)

    def memory():
        """The host's arenas by their size, and a GPU's by how many this writer has opened."""
        (session,) = directory.connection("torchstore").local_sessions(Call(None))
        return store.arena_bytes(), len(session._attached)

    for step in range(1, 51):
        source.fill_(step)
        publisher.publish()
        if step == 5:
            settled = memory()
    assert memory() == settled
    assert len(sync.versions("k")) == 2
    assert next(being_read)[1].tolist() == [0] * 5


def test_a_view_shows_one_version_and_a_write_to_it_harms_nobody(store):
    sync.put_state_dict({"a": {"w": ones(1)}, "empty": torch.ones(0, 3), "step": 1}, "k")
    read = ts.stats()["shm"]["bytes_read"]
    with sync.view("k") as weights:
        assert ts.stats()["shm"]["bytes_read"] - read < 100
        weights["a"]["w"][0] = 9
        assert_same(sync.get("k/a.w"), ones(1))
        for value in range(2, 6):
            sync.put_state_dict({"a": {"w": ones(value)}}, "k")
        assert (weights["a"]["w"][1:].unique().tolist(), weights["step"]) == ([1], 1)
    assert (weights["a"]["w"].numel(), weights["empty"].shape) == (0, (0, 3))


def test_a_view_of_a_sharded_entry_gives_its_boxes(store, pair):
    for writers in pair:
        sync.put(
            "k", ts.LocalShard(ones(writers.rank, 3), (3 * writers.rank,), (6,)), writers=writers
        )
    with sync.view("k") as shards:
        assert [(each.offsets, each.tensor.tolist()) for each in shards] == [
            ((0,), [0] * 3),
            ((3,), [1] * 3),
        ]


def test_a_slice_of_a_view_holds_its_memory_until_it_goes(small_store):
    sync.put("k", ones(1, 2 * MIB))
    with sync.view("k") as tensor:
        escaped = tensor[:4]
    ts.reset_client()
    sync.put("k", ones(2, 2 * MIB))
    with pytest.raises(ts.StoreFull, match=r"8\.0 MiB in views"):
        sync.put("k", ones(3, 2 * MIB), timeout=5)
    assert escaped.tolist() == [1] * 4
    del escaped
    sync.put("k", ones(3, 2 * MIB))


def test_a_piece_over_scattered_extents_reads_and_views_whole(small_store, device, transport):
    sync.put_batch({f"slab.{n}": torch.ones(MIB // 4, device=device) for n in range(16)})
    sync.delete_batch([f"slab.{n}" for n in range(0, 16, 2)])
    source = torch.randn(1999, 1001, device=device)
    sync.put("k", source.t())
    assert_same(sync.get("k", torch.zeros(1001, 1999, device=device)), source.t())
    if transport in ("shm", "cuda-ipc"):
        with sync.view("k") as tensor:
            assert_same(tensor, source.t())
