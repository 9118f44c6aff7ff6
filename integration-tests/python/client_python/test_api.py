"""Keys, values and versions."""

import asyncio
import collections
import os

import numpy as np
import pytest
import torch

import torchstore as ts
from harness.checks import assert_same, eventually
from torchstore import sync
from torchstore.transport.types import TensorSlice

pytestmark = pytest.mark.usefixtures("store")


def test_a_key_may_change_shape_dtype_and_kind():
    for value in (
        torch.ones(3),
        torch.arange(50_000).view(-1, 2),
        "text",
        None,
        torch.tensor(True),
    ):
        sync.put("k", value)
        loaded = sync.get("k")
        assert torch.equal(loaded, value) if isinstance(value, torch.Tensor) else loaded == value


@pytest.mark.parametrize("key", ["", "a/b", "重み 1", "100%\n{x}", "x" * 1024])
def test_any_text_is_a_key(key):
    with pytest.raises(KeyError):
        sync.get(key)
    sync.put(key, 7)
    assert (sync.get(key), sync.exists(key), sync.keys()) == (7, True, [key])


def test_a_missing_key_is_a_key_error_and_a_runtime_error():
    for call in (sync.get, sync.get_state_dict, sync.delete):
        with pytest.raises(KeyError, match='"absent"') as caught:
            call("absent")
        assert isinstance(caught.value, RuntimeError)
    sync.delete_batch(["absent"])
    assert (sync.exists("absent"), sync.versions("absent")) == (False, [])


def test_a_prefix_matches_whole_components():
    sync.put_batch(dict.fromkeys(["v0", "v0.x", "v0-y", "v01", "v0.x.y"], 0))
    sync.put_state_dict({"a": 1, "b": 2}, "v1")
    assert sync.keys("v0") == ["v0", "v0.x", "v0.x.y"]
    assert sync.keys("v1") == ["v1"]


def test_thousands_of_keys_are_listed_and_deleted():
    entries = {f"many.{n}": n for n in range(2100)}
    sync.put_batch(entries)
    assert sync.keys("many") == sorted(entries)
    assert sync.get_batch(list(entries)) == entries
    sync.delete_batch(list(entries))
    assert sync.keys() == []


def test_a_batch_fills_destinations_and_one_missing_key_fails_all():
    sync.put_batch({"a": torch.ones(3), "b": {"x": 1}})
    target = torch.zeros(3)
    with pytest.raises(KeyError, match='"c"'):
        sync.get_batch({"a": target, "c": None})
    assert target.sum() == 0
    loaded = sync.get_batch({"a": target, "b": None})
    assert (loaded["a"] is target, target.sum(), loaded["b"]) == (True, 3, {"x": 1})
    for keys in ([], ["a", "a"], "a"):
        with pytest.raises(ValueError, match="batch"):
            sync.get_batch(keys)


def test_a_slice_and_an_entry_are_read_alone():
    weight = torch.arange(24).view(4, 6)
    sync.put_state_dict({"a": {"b": weight, "c/d": 5}}, "run/1")
    box = TensorSlice((1, 2), (0,), (4, 6), (2, 3), (1,))
    assert_same(sync.get("run/1", tensor_slice_spec=box, entry="a.b"), weight[1:3, 2:5])
    assert_same(sync.get("run/1/a.b"), weight)
    assert sync.get("run/1/a.c/d") == 5
    with pytest.raises(KeyError, match=r'no entry "a\.z"'):
        sync.get("run/1/a.z")
    sync.put("run/1/a.b", "a key comes first")
    assert sync.get("run/1/a.b") == "a key comes first"


def test_nesting_survives():
    def nested(n):
        return {
            "": n,
            3: {"t": (torch.full((2,), n), n), "empty": {}},
            "l": [[], {"x": None}],
            "betas": (n, 0.9),
        }

    sync.put_state_dict(nested(1), "k")
    assert (
        repr(sync.get_state_dict("k"))
        == repr(sync.get_state_dict("k", nested(0)))
        == repr(nested(1))
    )
    sync.put_state_dict({}, "k")
    assert sync.get_state_dict("k") == {}


def test_strictness():
    sync.put_state_dict({"a": torch.ones(2), "b": torch.ones(3)}, "k")
    mine = {"a": torch.zeros(2), "z": torch.zeros(1)}
    with pytest.raises(ts.InvalidInput, match=r'version lacks "z".*destination lacks "b"'):
        sync.get_state_dict("k", mine)
    with pytest.raises(ts.InvalidInput, match='version lacks "z"'):
        sync.get_state_dict("k", mine, strict="subset")
    assert mine["a"].sum() == 0
    loaded = sync.get_state_dict("k", mine, strict=False)
    assert (list(loaded), loaded["a"] is mine["a"]) == (["a", "b"], True)
    assert (mine["a"].sum(), loaded["b"].sum(), mine["z"].sum()) == (2, 3, 0)
    assert list(sync.get_state_dict("k", {"b": torch.zeros(3)}, strict="subset")) == ["b"]


def test_lazy_views_and_expanded_tensors_are_stored_as_they_read():
    base = torch.randn(4, dtype=torch.complex64)
    source = {"conj": base.conj(), "neg": base.conj().imag, "expanded": base.expand(3, 4)}
    sync.put_state_dict(source, "k")
    for name, tensor in sync.get_state_dict("k").items():
        assert_same(tensor, source[name])


def test_autograd_notices_that_a_saved_tensor_was_loaded_over():
    sync.put("k", torch.ones(3))
    weight = torch.nn.Parameter(torch.zeros(3))
    loss = (weight * weight).sum()
    sync.get("k", weight)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_inference_tensors_load_in_and_out_of_inference_mode():
    sync.put("k", torch.ones(3))
    with torch.inference_mode():
        target = sync.get("k", torch.zeros(3, dtype=torch.bfloat16))
    sync.put("k", target * 2)
    assert sync.get("k", target).tolist() == [2, 2, 2]


def test_a_state_dict_of_a_quarter_of_a_million_entries_survives():
    values = torch.arange(250_000)
    sync.put_state_dict({f"model.layers.{n}.weight": each for n, each in enumerate(values)}, "k")
    ts.reset_client()
    assert sync.get("k", entry="model.layers.249999.weight") == 249_999


def test_versions_are_kept_pinned_and_never_renumbered():
    first = sync.put("k", 1, step=np.int64(10), metadata={"loss": torch.tensor(0.5)})
    sync.pin("k", first)
    later = [sync.put("k", n) for n in range(2, 5)]
    listed = sync.versions("k")
    assert [each.version for each in listed] == [first, *later[1:]]
    assert (listed[0].step, listed[0].metadata, listed[0].pinned) == (10, {"loss": 0.5}, True)
    assert sync.get("k", version=first) == 1
    sync.unpin("k", first)
    with pytest.raises(ts.VersionEvicted):
        sync.get("k", version=first)
    sync.delete("k")
    assert sync.put("k", 5) > later[-1]


def test_a_key_goes_at_its_ttl_and_no_older_version_takes_its_place():
    sync.put("k", "old")
    sync.put_batch({"k": "new"}, ttl=0.05)
    sync.put("kept", 1, ttl=3600)
    eventually(lambda: not sync.exists("k"))
    assert (sync.keys(), sync.versions("k")) == (["kept"], [])


def test_a_wait_ends_with_a_newer_version_or_at_its_timeout():
    async def main():
        first = await ts.put("k", 1)
        assert (await ts.wait("k")).version == first
        with pytest.raises(TimeoutError, match=f"no version after {first}"):
            await ts.wait("k", after=first, timeout=0.05)
        waiting = asyncio.create_task(ts.wait("k", after=first, timeout=60))
        second = await ts.put("k", 2, step=7)
        assert ((await waiting).version, (await waiting).step) == (second, 7)

    asyncio.run(main())


def test_each_store_name_is_a_key_space_of_its_own():
    async def main():
        other = await ts.client("other")
        await other.put("k", 1)
        assert (await ts.exists("k"), await ts.get("k", store_name="other")) == (False, 1)
        await other.delete("k")
        await ts.shutdown("other")

    asyncio.run(main())


def test_plain_data_loads_from_any_store():
    plain = [1, 2j, "s", b"b", {3}, collections.OrderedDict(a=[()]), np.float32(2), torch.bfloat16]
    tensor = torch.randn(3, 4).bfloat16()[:, ::2]
    sync.put("k", (plain, tensor, torch.nn.Parameter(torch.ones(())), np.eye(2), torch.empty(0, 2)))
    loaded = sync.get("k")
    assert repr(loaded[0]) == repr(plain)
    assert_same(loaded[1], tensor)
    assert (loaded[2].requires_grad, loaded[3].tolist(), loaded[4].shape) == (
        True,
        [[1, 0], [0, 1]],
        (0, 2),
    )


class MakesFolder:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.mark.parametrize("allow", ["by connect", "by the environment"])
def test_other_objects_load_only_when_allowed(store, tmp_path, monkeypatch, allow):
    sync.put_state_dict(
        {"w": torch.ones(2), "code": MakesFolder(tmp_path.as_posix() + "/ran")}, "k"
    )
    mine = {"w": torch.zeros(2), "code": None}
    with pytest.raises(ts.PickleRefused, match=r'entry "code".*mkdir.*allow_pickle'):
        sync.get_state_dict("k", mine)
    assert (os.listdir(tmp_path), mine["w"].sum()) == ([], 0)
    if allow == "by connect":
        sync.connect(f" grpc://{store.address}/ ", allow_pickle=True)
    else:
        monkeypatch.setenv("TORCHSTORE_ALLOW_PICKLE", "1")
    sync.get_state_dict("k", mine)
    assert os.listdir(tmp_path) == ["ran"]
