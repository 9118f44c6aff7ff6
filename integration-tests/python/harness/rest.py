"""A plain HTTP client of a service."""

import http.client
import json
from typing import Any, NamedTuple
from urllib.parse import urlencode

from harness.server import own_token


class Reply(NamedTuple):
    status: int
    body: Any
    type: str


def ask(service, method, path, token=None, tls=None, headers=None, body=None, **query):
    """The token is by default the service's own, if it has one."""
    token = own_token(service) if token is None else token
    connection = (
        http.client.HTTPSConnection(service.http, context=tls)
        if tls
        else http.client.HTTPConnection(service.http)
    )
    shown = {"Authorization": f"Bearer {token}"} if token else {}
    try:
        url = f"{path}?{urlencode(query, doseq=True)}" if query else path
        connection.request(method, url, body, headers=shown | (headers or {}))
        reply = connection.getresponse()
        body, kind = reply.read(), reply.getheader("Content-Type", "")
    finally:
        connection.close()
    return Reply(reply.status, json.loads(body) if body and "json" in kind else body, kind)


def get(service, path, **options):
    reply = ask(service, "GET", path, **options)
    assert reply.status == 200, reply
    return reply.body
