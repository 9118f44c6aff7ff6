"""Real models fit well within the limits, and a refusal names the one that was passed."""

import grpc
import pytest
import torch

import torchstore as ts
from harness.checks import assert_same
from harness.rest import get
from harness.server import own_token
from torchstore import sync
from torchstore.v1 import controller_pb2 as wire


@pytest.mark.slow
def test_4096_writers_fit(store):
    rows = torch.rand(4096, 8)
    for rank, row in enumerate(rows):
        shard = ts.LocalShard(row[None], (rank, 0), rows.shape)
        sync.put("k", shard, writers=ts.Ranks("many", rank, len(rows)), step=1)
    assert_same(sync.get("k"), rows)
    (entry,) = get(store, "/v1/versions/newest/entries", key="k")["entries"]
    assert len(entry["parts"]) == len(rows)


@pytest.mark.slow
def test_250_000_entries_fit(store):
    rows = torch.rand(250_000, 8)
    names = [f"model.layers.{n // 4096}.mlp.experts.{n % 4096}.weight" for n in range(len(rows))]
    sync.put_state_dict(dict(zip(names, rows, strict=True)), "k")
    loaded = torch.zeros_like(rows)
    sync.get_state_dict("k", dict(zip(names, loaded, strict=True)))
    assert_same(loaded, rows)


@pytest.mark.parametrize(
    ("change", "limit"),
    [
        (
            lambda open_: setattr(open_.put.key, "name", "k" * 1025),
            "key in bytes is 1025, and the limit is 1024",
        ),
        (lambda open_: setattr(open_, "metadata", " " * 65537), "metadata in bytes is 65537"),
        (lambda open_: setattr(open_.put.writer, "size", 65537), "the limit is 65536"),
        (lambda open_: setattr(open_, "object_bytes", 1 + (16 << 30)), "objects in bytes"),
        (lambda open_: open_.blobs.append(bytes(4 << 20)), "4194304"),
    ],
    ids=["key", "metadata", "writers", "objects", "request"],
)
def test_the_controller_names_the_limit_whatever_the_client(store, change, limit):
    sync.put("k", "an object")
    with grpc.insecure_channel(store.address, [("grpc.enable_http_proxy", 0)]) as channel:

        def call(method, request):
            return channel.unary_unary(f"/torchstore.v1.Controller/{method}")(
                request.SerializeToString(),
                metadata=[("authorization", f"Bearer {own_token(store)}")],
            )

        key = {"space": "torchstore", "name": "k"}
        located = wire.Located.FromString(call("Locate", wire.LocateRequest(key=key)))
        request = wire.OpenRequest(
            put={"id": limit[:9], "key": key}, client_id="c", layout=located.pieces[0].layout
        )
        change(request)
        with pytest.raises(grpc.RpcError, match=limit):
            call("Open", request)
    assert get(store, "/v1/store")["openVersions"] == 0
