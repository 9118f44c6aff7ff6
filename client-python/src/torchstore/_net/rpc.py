"""gRPC calls with a deadline, retries and typed errors."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import grpc
from google.protobuf.message import Message

from torchstore import _errors
from torchstore._call import Call, Cancelled
from torchstore._net import forks
from torchstore._process import when_collected
from torchstore.v1 import common_pb2 as common

R = TypeVar("R", bound=Message)
T = TypeVar("T")

# How long an unreachable store is tried before the call fails.
_RECONNECT_SECONDS = 3.0
_RETRY_PAUSE_SECONDS = 0.05
# A call with no time left still gets one attempt, so that timeout=0 can find what is there.
_LEAST_ATTEMPT_SECONDS = 0.25
_SLICE_SECONDS = 1.0

_OPTIONS = {
    "grpc.max_receive_message_length": 256 << 20,
    "grpc.max_metadata_size": 64 << 10,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    "grpc.use_local_subchannel_pool": 1,
}


class BlobMissing(_errors.TorchStoreError):
    """The controller lacks a schema or a layout. Callers send it, or locate the key again."""


_ERRORS: dict[int, type[_errors.TorchStoreError]] = {
    common.INVALID_INPUT: _errors.InvalidInput,
    common.KEY_NOT_FOUND: _errors.KeyNotFound,
    common.STORE_FULL: _errors.StoreFull,
    common.UNAVAILABLE: _errors.Unavailable,
    common.VERSION_EVICTED: _errors.VersionEvicted,
    common.VERSION_LOST: _errors.VersionLost,
    common.PUT_ABORTED: _errors.PutAborted,
    common.DEADLINE_EXCEEDED: _errors.DeadlineExceeded,
    common.STORE_REPLACED: _errors.StoreReplaced,
    common.TRANSPORT_UNAVAILABLE: _errors.TransportUnavailable,
    common.BLOB_MISSING: BlobMissing,
}
_LOST = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL)


def wait_millis(call: Call) -> int:
    """How long a service may hold a call that it cannot grant yet, before saying why."""
    return int(min(_SLICE_SECONDS, call.remaining() / 2) * 1000)


class Peer:
    """One service, at any of some addresses. Every request to it must be safe to repeat."""

    def __init__(self, service: str, addresses: Sequence[str], token: str | None) -> None:
        self._service = service
        self._addresses = addresses
        self._metadata = (("authorization", f"Bearer {token}"),) if token else ()
        with forks.calling(background=False):
            channels = [grpc.insecure_channel(each, list(_OPTIONS.items())) for each in addresses]
        self._channels = channels
        self._current = 0
        self._methods: dict[tuple[int, str], Any] = {}
        self._closed = False
        self._close = when_collected(self, lambda: [channel.close() for channel in channels])

    def close(self) -> None:
        self._closed = True
        self._close()

    def ask(
        self, method: str, request: Message, reply: type[R], call: Call, *, background: bool = False
    ) -> R:
        def attempt(timeout: float) -> R:
            answer: R = self._method(method, reply)(request, timeout, self._metadata)
            return answer

        return self._persist(attempt, call, background)

    def wait_for(
        self, method: str, request: Message, reply: type[R], call: Call, grace_seconds: float = 0
    ) -> R:
        """For a long call, which ends at once if its task is cancelled."""

        def attempt(timeout: float) -> R:
            future = self._method(method, reply).future(
                request, timeout + grace_seconds, self._metadata
            )
            call.interrupt = future.cancel
            try:
                call.check_cancelled()
                answer: R = future.result()
                return answer
            except grpc.FutureCancelledError:
                raise Cancelled from None
            finally:
                call.interrupt = None
                future.cancel()

        return self._persist(attempt, call, background=False)

    def collect(self, method: str, request: Message, reply: type[R], call: Call) -> list[R]:
        def attempt(timeout: float) -> list[R]:
            return list(
                self._method(method, reply, "unary_stream")(request, timeout, self._metadata)
            )

        return self._persist(attempt, call, background=False)

    def _method(self, name: str, reply: type[Message], kind: str = "unary_unary") -> Any:
        key = self._current, name
        if key not in self._methods:
            self._methods[key] = getattr(self._channels[key[0]], kind)(
                f"/torchstore.v1.{self._service}/{name}",
                request_serializer=lambda request: request.SerializeToString(),
                response_deserializer=reply.FromString,
            )
        return self._methods[key]

    def _persist(self, attempt: Callable[[float], T], call: Call, background: bool) -> T:
        refusal: tuple[type[_errors.TorchStoreError], str] | None = None
        first_refused = first_lost = math.inf
        while True:
            call.check_cancelled()
            used, began = self._current, time.monotonic()
            try:
                with forks.calling(background):
                    return attempt(max(call.remaining(), _LEAST_ATTEMPT_SECONDS))
            except grpc.RpcError as error:
                code, details, failure = error.code(), error.details() or "", _failure(error)
            except ValueError:
                if not self._closed:
                    raise
            if self._closed:
                raise _errors.Unavailable("the client was shut down or reset")
            now = time.monotonic()
            if failure:
                refusal = _ERRORS.get(failure.code, _errors.TorchStoreError), details
                first_refused = min(first_refused, began)
                if now - first_refused >= failure.patience_millis / 1000 or not call.remaining():
                    raise refusal[0](refusal[1])
            elif code == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise refusal[0](refusal[1]) if refusal else call.expired()
            elif code in _LOST:
                first_lost = now if now - began > _RECONNECT_SECONDS else min(first_lost, now)
                if now - first_lost > _RECONNECT_SECONDS or not call.remaining() or background:
                    raise _errors.Unavailable(
                        f"no store answers at {', '.join(self._addresses)} ({details})"
                    )
                self._current = (used + 1) % len(self._channels)
                call.cancelled.wait(min(_RETRY_PAUSE_SECONDS, call.remaining()))
            elif code == grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise _errors.InvalidInput(f"the request is too large: {details}")
            else:
                raise _errors.TorchStoreError(
                    f"{self._addresses[used]} answered {code.name}: {details}"
                )


def _failure(error: grpc.RpcError) -> common.Failure | None:
    trailers: Any = error.trailing_metadata() or ()
    for key, value in trailers:
        if key == "torchstore-failure-bin":
            return common.Failure.FromString(value)
    return None
