"""Fetches the layouts and schemas of a version that this process has not seen."""

from collections.abc import Sequence
from contextlib import suppress

from torchstore._call import Call
from torchstore._layout import Layout, Schema
from torchstore._net.connection import Connection
from torchstore._net.rpc import BlobMissing
from torchstore._net.stubs import Controller
from torchstore._plan.contents import Contents
from torchstore._read.wanted import Wanted
from torchstore.v1 import controller_pb2 as wire
from torchstore.v1 import layout_pb2


def contents_of(located: wire.Located, connection: Connection, call: Call) -> Contents:
    hashes = tuple(piece.layout for piece in located.pieces)
    contents: Contents | None = connection.contents.get(hashes)
    if contents is None:
        contents = connection.in_use.get(hashes) or Contents(_layouts(hashes, connection, call))
        connection.in_use[hashes] = connection.contents.put(hashes, contents)
    return contents


def described(
    connection: Connection, key: str, wanted: Wanted, call: Call
) -> tuple[wire.Located, Contents]:
    """Locates again if the version is evicted before its layouts are fetched."""
    while True:
        located = wanted.locate(connection, key, call)
        with suppress(BlobMissing):
            return located, contents_of(located, connection, call)
        if not call.remaining():
            raise call.expired()


def _layouts(hashes: Sequence[bytes], connection: Connection, call: Call) -> list[Layout]:
    layouts = {each: layout for each in hashes if (layout := connection.layouts.get(each))}
    blobs = _fetch(set(hashes) - layouts.keys(), connection, call)
    schema_of = {each: layout_pb2.Layout.FromString(blob).schema for each, blob in blobs.items()}
    schemas = {
        each: schema for each in schema_of.values() if (schema := connection.schemas.get(each))
    }
    for each, blob in _fetch(set(schema_of.values()) - schemas.keys(), connection, call).items():
        schemas[each] = connection.schemas[each] = Schema(blob)
    for each, blob in blobs.items():
        layouts[each] = connection.layouts[each] = Layout(blob, schemas[schema_of[each]])
    return [layouts[each] for each in hashes]


def _fetch(hashes: set[bytes], connection: Connection, call: Call) -> dict[bytes, bytes]:
    parts: dict[bytes, list[bytes]] = {}
    if hashes:
        request = wire.GetBlobsRequest(hashes=hashes)
        for chunk in connection.controller.collect(Controller.GetBlobs, request, call):
            parts.setdefault(chunk.hash, []).append(chunk.data)
    return {each: b"".join(chunks) for each, chunks in parts.items()}
