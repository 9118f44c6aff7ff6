"""Values that go in one call and one log record, and share their pages."""

import asyncio

import pytest
import torch

import torchstore as ts
from harness.checks import MIB, assert_same, eventually
from harness.monitoring import Scrape
from torchstore import sync
from torchstore._call import Call
from torchstore._net import directory
from torchstore._net.rpc import RpcClient
from torchstore._net.session import HolderSession
from torchstore._net.stubs import Volume


@pytest.fixture
def calls(monkeypatch):
    """The names of the RPCs that the test's own thread makes."""
    real, made = RpcClient.ask, []

    def ask(client, method, *rest, **options):
        if not method.path.endswith(("Report", "Describe")):
            made.append(method.path.rpartition("/")[2])
        return real(client, method, *rest, **options)

    monkeypatch.setattr(RpcClient, "ask", ask)
    return made


def test_a_batch_is_one_call_each_way_and_one_record(store, calls):
    values = {f"k{n}": torch.rand(n + 1) if n % 2 else {"n": n} for n in range(1000)}
    before = Scrape(store).sum("raft_applied_index")
    versions = sync.put_batch(values)
    found = sync.get_batch(list(values))
    assert (calls, Scrape(store).sum("raft_applied_index") - before) == (["Put", "Get"], 1)
    assert versions["k999"] == sync.versions("k999")[0].version
    for key, value in values.items():
        assert torch.equal(found[key], value) if torch.is_tensor(value) else found[key] == value


def test_small_values_have_their_labels_and_fill_destinations(store, calls):
    value = torch.rand(4, 5)
    sync.put("k", value, step=3, metadata={"a": 1})
    assert_same(sync.get("k", torch.zeros(4, 5, dtype=torch.float64)), value.double())
    assert calls == ["Put", "Get"]
    assert (sync.versions("k")[0].step, sync.versions("k")[0].metadata) == (3, {"a": 1})
    with pytest.raises(ts.Superseded, match='put "k"'):
        sync.put("k", value, step=2)
    sync.put("k", value, ttl=0.05)
    eventually(lambda: not sync.exists("k"))


def test_128_bytes_take_128_and_can_be_viewed(store):
    eventually(lambda: Scrape(store).sum("arena_used_bytes") == 0)
    sync.put_batch({f"k{n}": torch.full((32,), n, dtype=torch.int32) for n in range(1000)})
    assert Scrape(store).sum("arena_used_bytes") == 128_000
    with sync.view("k77") as seen:
        assert seen.tolist() == [77] * 32


def test_scattered_small_values_make_way_for_a_large_one(small_store):
    keys = [f"k{n}" for n in range(14_000)]
    sync.put_batch({key: torch.full((256,), float(n)) for n, key in enumerate(keys)})
    sync.delete_batch(key for n, key in enumerate(keys) if n % 4)
    with sync.view("k400") as held:
        sync.put("k", large := torch.rand(3 * MIB))
        assert held.tolist() == [400] * 256
    found = sync.get_batch(keys[::4])
    assert all((found[key] == 4 * n).all() for n, key in enumerate(keys[::4]))
    assert_same(sync.get("k"), large)


def test_a_full_store_evicts_for_a_small_value_or_refuses_it(small_store):
    for _ in range(2):
        sync.put("k", torch.zeros(2 * MIB))
    sync.put("small", 1)
    assert len(sync.versions("k")) == 1
    sync.put("rest", torch.zeros(2 * MIB - 1024))
    with pytest.raises(ts.StoreFull, match='put "more"'):
        sync.put("more", torch.zeros(2048))


@pytest.mark.parametrize("arrives", [True, False])
def test_a_put_whose_answer_is_lost_applies_once(store, monkeypatch, arrives):
    real, late = HolderSession.ask, []

    def ask(session, method, request, *rest, **options):
        if method is not Volume.Put:
            return real(session, method, request, *rest, **options)
        late.append(lambda: real(session, method, request, Call(None)))
        if arrives:
            late[-1]()
        raise ts.Unavailable("lost")

    queue = sync.queue("q")
    with monkeypatch.context() as patch:
        patch.setattr(HolderSession, "ask", ask)
        queue.put("once")
        first = sync.put("k", 1)
    second = sync.put("k", 2)
    for each in late:
        each()
    assert [each.version for each in sync.versions("k")] == [first, second]
    with queue.take(9) as items:
        assert items == ["once"]
    sync.delete("k")
    eventually(lambda: Scrape(store).sum("arena_used_bytes") == 0)


def test_a_put_that_timed_out_never_overtakes_the_next(store, monkeypatch):
    real, late = HolderSession.ask, []

    def ask(session, method, request, *_, **__):
        late.append(lambda: real(session, method, request, Call(None)))
        raise ts.DeadlineExceeded("on its way")

    directory.connection("torchstore").local_sessions(Call(None))
    with monkeypatch.context() as patch:
        patch.setattr(HolderSession, "ask", ask)
        with pytest.raises(ts.DeadlineExceeded):
            sync.put("k", "old")
    sync.put("k", new := torch.rand(MIB))
    late[0]()
    assert_same(sync.get("k"), new)


def test_readers_never_miss_a_key_that_is_put_again_and_again(store):
    async def main():
        await ts.put("k", torch.zeros(8))

        async def write():
            for step in range(1, 400):
                await ts.put("k", torch.full((8,), float(step)))

        async def read():
            seen = 0
            while seen < 399:
                value = await ts.get("k")
                assert value.min() == value.max() >= seen
                seen = value[0]

        await asyncio.gather(write(), read(), read())

    asyncio.run(main())
