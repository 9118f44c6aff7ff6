"""The REST API, through a plain HTTP client."""

import math
import re

import pytest
import torch

import torchstore as ts
from harness import handles
from harness.checks import MIB, assert_same
from harness.processes import run
from harness.rest import ask, get
from harness.server import own_token
from harness.ucx import needs_ucx
from torchstore import sync
from torchstore.v1.handles_pb2 import UcxHandle

ODD_KEYS = ["", " ", "a/b", "../..", "100%", "%2F", "a b+c", "a&b=c#d;e,f", "\\", "权重.🔥", "ف\n"]


@pytest.fixture(autouse=True)
def _on_the_host(monkeypatch):
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", "shm")


def pages(store, path, field, **query):
    token = ""
    while token is not None:
        page = get(store, path, pageToken=token, **query)
        yield page[field]
        token = page["nextPageToken"]


def test_the_store_and_its_volumes_show_their_use(store):
    sync.put("k", torch.zeros(MIB, dtype=torch.uint8))
    totals = get(store, "/v1/store")
    assert (totals["keys"], totals["usedBytes"], totals["volumesUp"]) == (1, MIB, 1)
    assert totals["storeNames"] == ["torchstore"]
    (volume,) = get(store, "/v1/volumes")["volumes"]
    assert (volume["id"], volume["state"], volume["pieces"]) == ("0", "UP", 1)
    sizes = {"capacityBytes": 6 << 30, "memoryBytes": 6 << 30, "usedBytes": MIB}
    assert volume["pools"][0] == {"gpu": None, **sizes}


def test_any_key_can_be_listed_page_by_page_shown_pinned_and_deleted(store):
    versions = {key: sync.put(key, torch.ones(3)) for key in ODD_KEYS}
    listed = list(pages(store, "/v1/keys", "keys", pageSize=1))
    assert {each["key"]: each["version"] for (each,) in listed} == versions
    for key, version in versions.items():
        assert ask(store, "PUT", f"/v1/pins/{version}", key=key).status == 204
        assert [each["pinned"] for each in get(store, "/v1/versions", key=key)["versions"]] == [
            True
        ]
        assert ask(store, "DELETE", f"/v1/pins/{version}", key=key).status == 204
        assert not sync.versions(key)[0].pinned
        assert ask(store, "DELETE", "/v1/keys", key=key).status == 204
    assert sync.keys() == []


def test_a_prefix_and_a_store_name_narrow_the_keys(store):
    sync.put_batch(dict.fromkeys(["v0", "v0.x", "v01"], 1))
    sync.put("elsewhere", 1, store_name="other")
    try:
        assert [each["key"] for each in get(store, "/v1/keys", prefix="v0")["keys"]] == [
            "v0",
            "v0.x",
        ]
        assert [each["key"] for each in get(store, "/v1/keys", storeName="other")["keys"]] == [
            "elsewhere"
        ]
        assert get(store, "/v1/store")["storeNames"] == ["other", "torchstore"]
    finally:
        sync.delete("elsewhere", store_name="other")
        sync.shutdown("other")


def put_columns(pair, whole):
    for writers, half in zip(pair, whole.chunk(2, 1), strict=True):
        shard = ts.LocalShard(half, (0, writers.rank * half.shape[1]), whole.shape)
        state = {"bias": torch.ones(3), "layer": {"w": shard}, "note": "text"}
        version = sync.put_state_dict(
            state, "k", writers=writers, step=7, metadata={"loss": math.nan}
        )
    return version


def test_a_version_shows_its_entries_and_placement(store, pair):
    version = put_columns(pair, torch.rand(4, 6))
    shown = get(store, "/v1/versions/newest", key="k")
    assert shown == get(store, f"/v1/versions/{version}", key="k")
    assert (shown["stateDict"], shown["entryCount"]) == (True, 3)
    assert (shown["version"]["step"], shown["version"]["metadata"]) == (7, {"loss": "NaN"})
    stored = [{"volume": "0", "gpu": None, "kind": "STORED"}]
    assert [piece["holders"] for piece in shown["pieces"]] == [stored, stored]

    listing = pages(store, "/v1/versions/newest/entries", "entries", key="k", pageSize=2)
    bias, weight = next(listing)
    sync.put("k", 1)
    assert next(listing) == [{"name": "note", "dtype": "object", "shape": [], "parts": []}]
    assert (bias["name"], len(bias["parts"])) == ("bias", 1)
    assert (weight["name"], weight["dtype"], weight["shape"]) == ("layer.w", "float32", [4, 6])
    assert [part["offsets"] for part in weight["parts"]] == [[0, 0], [0, 3]]


def by_tcp(volume, piece, token):
    return handles.on_data_port(volume, piece, token)[1]


@pytest.mark.parametrize("read", [handles.by_shm, by_tcp])
def test_a_lease_gives_handles_to_the_right_bytes_and_outlasts_a_delete(store, pair, read):
    whole = torch.rand(512, 256)
    put_columns(pair, whole)
    _, entry, _ = get(store, "/v1/versions/newest/entries", key="k")["entries"]
    status, lease, _ = ask(store, "POST", "/v1/leases", key="k")
    assert status == 201
    sync.delete("k")
    sync.put("k", torch.zeros(MIB))

    (volume,) = lease["volumes"]
    token = own_token(store)
    pieces = {piece["id"]: bytearray(read(volume, piece, token)) for piece in lease["pieces"]}
    halves = [
        torch.frombuffer(
            pieces[part["piece"]],
            dtype=torch.float32,
            count=math.prod(part["sizes"]),
            offset=part["pieceOffset"],
        ).view(part["sizes"])
        for part in entry["parts"]
    ]
    assert_same(torch.cat(halves, 1), whole)

    assert ask(store, "PUT", f"/v1/leases/{lease['id']}").status == 204
    assert ask(store, "DELETE", f"/v1/leases/{lease['id']}").status == 204
    assert ask(store, "PUT", f"/v1/leases/{lease['id']}").status == 410


@needs_ucx
def test_a_lease_gives_a_ucx_handle_and_says_why_it_gives_no_other(store):
    sync.put("k", torch.ones(MIB))
    lease = ask(store, "POST", "/v1/leases", key="k", transport=["ucx", "cuda-ipc"]).body
    (volume,), (piece,) = lease["volumes"], lease["pieces"]
    extent = piece["extents"][0]
    handle = UcxHandle.FromString(handles.handle_of(volume, "ucx", extent["arena"]))
    assert handle.worker
    assert handle.size_bytes >= extent["offset"] + extent["sizeBytes"]
    assert "does not reach" in volume["handles"][1]["refusal"]
    ask(store, "DELETE", f"/v1/leases/{lease['id']}")


def test_an_offer_is_shown_and_cannot_be_leased(store, monkeypatch):
    monkeypatch.delenv("TORCHSTORE_TRANSPORT")
    sync.put_state_dict({"w": torch.ones(MIB)}, "k", direct_rdma=True)
    assert get(store, "/v1/versions/newest", key="k")["pieces"][0]["holders"][0]["kind"] == "OFFER"
    assert ask(store, "POST", "/v1/leases", key="k").status == 409


def test_a_drain_closes_a_volume_until_it_is_cancelled(store):
    sync.put("k", torch.ones(MIB))
    try:
        assert ask(store, "PUT", "/v1/drains", volume="0").body["state"] == "DRAINING"
        assert "no other volume" in get(store, "/v1/volumes")["volumes"][0]["obstacle"]
        with pytest.raises(ts.Unavailable, match="a drain has closed every volume"):
            sync.put("other", 1, timeout=5)
    finally:
        assert ask(store, "DELETE", "/v1/drains", volume="0").body["state"] == "UP"
    sync.put("other", 1)


@pytest.mark.parametrize(
    ("method", "path", "status", "cause"),
    [
        ("GET", "/v1/versions", 400, "'key'"),
        ("GET", "/v1/versions?key=none", 404, "no such key"),
        ("GET", "/v1/versions/last?key=k", 400, "not the number"),
        ("GET", "/v1/versions/1?key=k", 410, "does not hold"),
        ("GET", "/v1/versions?key=" + "%C3%A9" * 513, 400, "limit is 1024"),
        ("GET", "/v1/keys?pageSize=2001", 400, "from 1 to 2000"),
        ("GET", "/v1/keys?pageSize=many", 400, "pageSize"),
        ("GET", "/v1/keys?pageToken=junk", 400, "pageToken"),
        ("GET", "/v1/keys?prefix=100%", 400, "percent-encoded"),
        ("GET", "/v1/keys?prefix=%ff", 400, "percent-encoded"),
        ("GET", "/v1/versions/newest/entries?key=k&pageToken=kYQ", 400, "pageToken"),
        ("GET", "/v1/versions/2/entries?key=k&pageToken=kMCAx", 400, "another version"),
        ("DELETE", "/v1/keys?key=k&store_name=other", 400, "It takes key, storeName"),
        ("DELETE", "/v1/keys?key=k&version=3", 400, 'no parameter "version"'),
        ("DELETE", "/v1/keys?key=k&key=other", 400, "key is given 2 times"),
        ("DELETE", "/v1/keys?key=k&storeName=", 400, "storeName is empty"),
        ("DELETE", "/v1/keys;version=3?key=k", 400, "not allowed"),
        ("DELETE", "/v1/keys/3?key=k", 404, "No endpoint"),
        ("POST", "/v1/leases?key=k&version=", 400, "version is empty"),
        ("DELETE", "/v1/keys", 400, "'key'"),
        ("DELETE", "/v1/keys?key=none", 404, "no such key"),
        ("PUT", "/v1/drains?volume=none", 404, "no volume"),
        ("POST", "/v1/leases?key=k&transport=smoke", 400, "transport"),
        ("PUT", "/v1/leases/junk", 400, "id of a lease"),
        ("POST", "/v1/store", 405, "POST"),
        ("GET", "/v1/nothing", 404, "No endpoint"),
    ],
    ids=lambda value: str(value)[:40],
)
def test_a_mistake_gets_a_problem_that_names_it(store, method, path, status, cause):
    for _ in range(3):
        sync.put("k", 1)
    logged = store.log.read_text()
    reply = ask(store, method, path)
    assert (reply.status, reply.type) == (status, "application/problem+json")
    assert cause in reply.body["detail"]
    assert (sync.keys(), store.log.read_text()) == (["k"], logged)


def test_no_route_ignores_a_parameter_or_a_body(store):
    version = str(sync.put("k", 1))
    paths = get(store, "/v3/api-docs")["paths"]
    routes = [(method, path) for path in paths for method in paths[path]]
    assert len(routes) >= 14
    for method, path in routes:
        known = {each["name"] for each in paths[path][method].get("parameters", ())}
        query = {name: text for name, text in (("key", "k"), ("volume", "0")) if name in known}
        request = store, method.upper(), re.sub(r"\{.*?\}", version, path)
        replies = {'parameter "dryRun"': ask(*request, dryRun="true", **query)}
        for kind, body in (("json", '{"dryRun": true}'), ("x-www-form-urlencoded", "dryRun=true")):
            reply = ask(
                *request, headers={"Content-Type": f"application/{kind}"}, body=body, **query
            )
            replies["body" if kind == "json" else "body|dryRun"] = reply
        for cause, reply in replies.items():
            assert reply.status == 400, request
            assert re.search(cause, reply.body["detail"]), request
    assert [each.pinned for each in sync.versions("k")] == [False]
    assert get(store, "/v1/volumes")["volumes"][0]["state"] == "UP"


def test_the_openapi_description_is_whole_and_has_its_page(store):
    api = get(store, "/v3/api-docs")
    schemas = api["components"]["schemas"]
    assert set(schemas["Volume"]["properties"]) == set(get(store, "/v1/volumes")["volumes"][0])
    assert schemas["Volume"]["properties"]["obstacle"]["type"] == ["string", "null"]
    assert {"extents", "holders"} <= {
        *schemas["LeasedPiece"]["properties"],
        *schemas["Piece"]["properties"],
    }
    assert [each["name"] for each in api["paths"]["/v1/leases/{id}"]["put"]["parameters"]] == ["id"]
    assert b"swagger-ui" in get(store, "/swagger-ui/index.html")
    assert b"/v3/api-docs" in get(store, "/swagger-ui/swagger-initializer.js")


def _read_by_cuda_ipc(volume, piece, token):
    torch.zeros(1, device="cuda")
    return handles.by_cuda_ipc(volume, piece, token)


@pytest.mark.gpu
def test_a_lease_gives_a_cuda_ipc_handle_that_reads(store, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", "cuda-ipc")
    sync.put("k", source := torch.rand(MIB, device="cuda"))
    lease = ask(store, "POST", "/v1/leases", key="k", transport="cuda-ipc").body
    (volume,), (piece,) = lease["volumes"], lease["pieces"]
    assert run(_read_by_cuda_ipc, volume, piece, own_token(store)) == source.cpu().numpy().tobytes()
    assert ask(store, "DELETE", f"/v1/leases/{lease['id']}").status == 204
