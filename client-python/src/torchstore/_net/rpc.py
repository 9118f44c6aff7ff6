"""gRPC calls with a deadline, retries and typed errors."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar, cast

import grpc
from google.protobuf.message import Message

from torchstore import _errors
from torchstore._call import Call, Cancelled
from torchstore._net import forks
from torchstore._net.credentials import Credentials
from torchstore._net.local import Relay, Unanswered
from torchstore._net.silence import Silence
from torchstore._net.stubs import Controller, Method, Volume
from torchstore._process import when_collected
from torchstore.v1 import common_pb2 as common
from torchstore.v1.volume_pb2 import LocalCall

Q = TypeVar("Q", bound=Message)
R = TypeVar("R", bound=Message)
T = TypeVar("T")

# For each address, how long an unreachable store is tried before the call fails.
_RECONNECT_SECONDS = 3.0
_RETRY_PAUSE_SECONDS = 0.05
_SLICE_SECONDS = 1.0
# Longer than an election, during which the others would send a caller round to a silent one again.
_SHUN_SECONDS = 5.0
_KEEPALIVE_SECONDS = 15.0
_PING_SECONDS = 2.0
_PING_RETRIES = 6
_LAST_PING_SECONDS = 0.5

_OPTIONS = {
    "grpc.max_receive_message_length": 256 << 20,
    "grpc.max_metadata_size": 64 << 10,
    "grpc.initial_reconnect_backoff_ms": 100,
    "grpc.max_reconnect_backoff_ms": 500,
    "grpc.enable_http_proxy": 0,
    "grpc.enable_retries": 0,
    "grpc.use_local_subchannel_pool": 1,
    # A call may take any time, as long as its connection shows life.
    "grpc.keepalive_time_ms": 5000,
    "grpc.keepalive_timeout_ms": 10_000,
    "grpc.http2.ping_timeout_ms": 10_000,
    "grpc.http2.max_pings_without_data": 0,
}
# Where there is another address to turn to, a silent one is given up within 3 s.
_IMPATIENT = {
    "grpc.keepalive_time_ms": 1000,
    "grpc.keepalive_timeout_ms": 2000,
    "grpc.http2.ping_timeout_ms": 2000,
    "grpc.min_reconnect_backoff_ms": 2000,
}


class BlobMissing(_errors.TorchStoreError):
    """The controller lacks a schema or a layout. Callers send it, or locate the key again."""


class _Status(Exception):
    """A relayed call's status code, description and Failure."""


_ERRORS: dict[int, type[_errors.TorchStoreError]] = {
    common.INVALID_INPUT: _errors.InvalidInput,
    common.KEY_NOT_FOUND: _errors.KeyNotFound,
    common.STORE_FULL: _errors.StoreFull,
    common.UNAVAILABLE: _errors.Unavailable,
    common.VERSION_EVICTED: _errors.VersionEvicted,
    common.VERSION_LOST: _errors.VersionLost,
    common.PUT_ABORTED: _errors.PutAborted,
    common.SUPERSEDED: _errors.Superseded,
    common.DEADLINE_EXCEEDED: _errors.DeadlineExceeded,
    common.STORE_REPLACED: _errors.StoreReplaced,
    common.TRANSPORT_UNAVAILABLE: _errors.TransportUnavailable,
    common.ACCESS_DENIED: _errors.AccessDenied,
    common.TOKEN_TOO_WEAK: _errors.AccessDenied,
    common.BLOB_MISSING: BlobMissing,
}
# The calls of small values and of a steady-state sync, and the reports and renewals that follow it.
_RELAYED = {
    *(Controller.Open, Controller.Locate, Controller.Wait),
    *(Controller.Report, Controller.ReportReader),
    *(Volume.Reserve, Volume.Seal, Volume.Store, Volume.Lease, Volume.Fetch),
    *(Volume.Release, Volume.Renew, Volume.Report, Volume.Put, Volume.Get, Volume.Prepare),
    *(Controller.Take, Controller.UpdateTake),
}
# A volume cannot tell that a relayed call's client has left, so a long one is made again and again.
_RELAY_SECONDS = 60.0
_HUNG_UP = "Socket closed"
_TLS_HINT = ". If the store has TLS, set TORCHSTORE_CA."
_TIMED_OUT = grpc.StatusCode.DEADLINE_EXCEEDED
_LOST = (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED, grpc.StatusCode.INTERNAL)


def refusal(failure: common.Failure, description: str) -> _errors.TorchStoreError:
    return _ERRORS.get(failure.code, _errors.TorchStoreError)(description)


def failure_of(error: _errors.TorchStoreError) -> common.Failure:
    codes = (code for code, kind in _ERRORS.items() if isinstance(error, kind))
    return common.Failure(code=cast(common.ErrorCode, next(codes, common.UNAVAILABLE)))


def wait_millis(call: Call) -> int:
    """How long a service may hold a call that it cannot grant yet, before saying why."""
    return int(min(_SLICE_SECONDS, call.remaining() / 2) * 1000)


class RpcClient:
    """One service, at any of some addresses. Every request to it must be safe to repeat."""

    def __init__(
        self,
        what: str,
        addresses: Sequence[str],
        credentials: Credentials,
        silence: Silence | None = None,
    ) -> None:
        self.silence = silence or Silence()
        self._what = what
        self._addresses = addresses
        self._name = f"the {self._what} at {', '.join(addresses)}"
        self._credentials = [credentials.at(each) for each in addresses]
        options = _OPTIONS | (_IMPATIENT if len(addresses) > 1 else {})
        with forks.calling(brief=True):
            channels = [
                there.channel(address, list(options.items()))
                for address, there in zip(addresses, self._credentials, strict=True)
            ]
        self._channels = channels
        self._current = 0
        self._shunned_until = [0.0] * len(addresses)
        self._methods: dict[tuple[int, object], Any] = {}
        self._closed = False
        self.relay: Relay | None = None
        self._relaying: set[Call] = set()
        self._close = when_collected(self, lambda: [channel.close() for channel in channels])

    def close(self) -> None:
        self._closed = True
        for call in list(self._relaying):
            call.interrupt()
        self._close()

    def ask(self, method: Method[Q, R], request: Q, call: Call, *, background: bool = False) -> R:
        def attempt(timeout: float) -> R:
            relayed = self._relayed(method, request, timeout, call)
            if relayed is not None:
                return method.reply.FromString(relayed)
            with forks.calling(brief=True):
                send, metadata = self._method(method)
                answer: R = send(request, call.attempt_seconds(), metadata)
            return answer

        return self._persist(attempt, call, background)

    def wait_for(self, method: Method[Q, R], request: Q, call: Call, grace_seconds: float = 0) -> R:
        """For a long call, which ends at once if its task is cancelled or the peer is closed."""

        def attempt(timeout: float) -> R:
            relayed = self._relayed(method, request, timeout, call)
            if relayed is not None:
                return method.reply.FromString(relayed)
            with forks.calling(brief=False):
                timeout = call.attempt_seconds() + grace_seconds
                send, metadata = self._method(method)
                future = send.future(request, timeout, metadata)
                call.interrupts.add(future.cancel)
                try:
                    call.check_cancelled()
                    answer: R = future.result()
                except grpc.FutureCancelledError:
                    raise Cancelled from None
                finally:
                    call.interrupts.discard(future.cancel)
                    future.cancel()
            return answer

        return self._persist(attempt, call, background=False)

    def collect(self, method: Method[Q, R], request: Q, call: Call) -> list[R]:
        def attempt(timeout: float) -> list[R]:
            with forks.calling(brief=True):
                stream, metadata = self._method(method, "unary_stream")
                return list(stream(request, timeout, metadata))

        return self._persist(attempt, call, background=False)

    def _relayed(
        self, method: Method[Q, R], request: Q, timeout: float, call: Call
    ) -> bytes | None:
        """The reply by way of a local volume, or None if gRPC must carry the call."""
        if self.relay is None or method not in _RELAYED or self._closed or self.silence.seconds:
            return None
        timeout = min(timeout, _RELAY_SECONDS)
        relayed = LocalCall(
            method=method.path,
            request=request.SerializeToString(),
            timeout_millis=int(timeout * 1000),
            token=self.relay.credentials.token,
        )
        self._relaying.add(call)
        try:
            answer = self.relay.ask(relayed, timeout, call.interrupts, call.run_deferred)
        except TimeoutError:
            raise _Status(_TIMED_OUT, "", None) from None
        except Unanswered as unanswered:
            self.silence.note(*unanswered.args)
            self._await_life(call)
            return None
        finally:
            self._relaying.discard(call)
        if answer and answer.HasField("reply"):
            return answer.reply
        if answer and answer.status == _TIMED_OUT.value[0]:
            raise _Status(_TIMED_OUT, "", None)
        if answer and answer.HasField("failure"):
            raise _Status(grpc.StatusCode.UNKNOWN, answer.description, answer.failure)
        return None

    def _method(self, method: Method[Q, R], kind: str = "unary_unary") -> tuple[Any, Any]:
        """With the metadata for that same address."""
        key = self._current, method
        if key not in self._methods:
            self._methods[key] = getattr(self._channels[key[0]], kind)(
                f"/{method.path}",
                request_serializer=lambda request: request.SerializeToString(),
                response_deserializer=method.reply.FromString,
            )
        return self._methods[key], self._credentials[key[0]].metadata()

    def _turn_from(self, used: int) -> None:
        now, count = time.monotonic(), len(self._channels)
        after = [(used + step) % count for step in range(1, count + 1)]
        self._current = min(after, key=lambda each: max(now, self._shunned_until[each]))

    def _is_silent(self, seconds: float, retries: int = _PING_RETRIES) -> bool:
        """Any answer will do, also that a volume has no Ping, or that nobody listens."""
        used = self._current
        try:
            with forks.calling(brief=True):
                send, metadata = self._method(Controller.Ping)
                send(common.Done(), seconds, metadata)
        except grpc.RpcError as error:
            if error.code() == _TIMED_OUT:
                self.silence.note(seconds)
                self._turn_from(used)
                return True
            if error.code() in _LOST:
                # The keepalive may be closing the connection, and only a new one can tell.
                time.sleep(_RETRY_PAUSE_SECONDS)
                return retries > 0 and self._is_silent(seconds, retries - 1)
        except ValueError:
            if not self._closed:
                raise
        self.silence.end()
        return False

    def _await_life(self, call: Call) -> None:
        """After a silence, a request is made only of a peer that shows life in the time left."""
        gives_up = time.monotonic() + self.silence.patience()
        while self._is_silent(min(_PING_SECONDS, call.attempt_seconds())):
            call.check_cancelled()
            if time.monotonic() >= gives_up or (self.silence.is_too_long and not call.remaining()):
                raise self.silence.of(self._name, 0)
            if not call.remaining():
                raise self._expired(call)

    def _expired(self, call: Call) -> _errors.DeadlineExceeded:
        return _errors.DeadlineExceeded(f"{call.expired()}, and {self._name} is silent")

    def _persist(self, attempt: Callable[[float], T], call: Call, background: bool) -> T:
        refused: tuple[common.Failure, str] | None = None
        first_refused = first_lost = math.inf
        reconnect = _RECONNECT_SECONDS * len(self._channels)
        while True:
            call.check_cancelled()
            if self.silence.seconds:
                self._await_life(call)
            used, began = self._current, time.monotonic()
            try:
                return attempt(call.attempt_seconds())
            except _Status as status:
                code, details, failure = status.args
                trailers = {}
            except grpc.RpcError as error:
                trailers = _trailers(error)
                code, details, failure = error.code(), error.details() or "", _failure(trailers)
            except ValueError:
                if not self._closed:
                    raise
            if self._closed:
                raise _errors.Unavailable("the client was shut down or reset")
            now = time.monotonic()
            if code == _TIMED_OUT and not failure and call.remaining() > _RETRY_PAUSE_SECONDS:
                continue
            if failure:
                if failure.code == common.ACCESS_DENIED and self._credentials[used].are_renewed(
                    began
                ):
                    continue
                if not refused or refused[0].patience_millis != failure.patience_millis:
                    first_refused = began
                refused, first_lost = (failure, details), math.inf
                if now - first_refused >= failure.patience_millis / 1000 or not call.remaining():
                    raise refusal(*refused)
                if "torchstore-try-another" in trailers:
                    self._turn_from(used)
                if failure.code == common.UNAVAILABLE:
                    call.cancelled.wait(min(began + _RETRY_PAUSE_SECONDS - now, call.remaining()))
            elif code == _TIMED_OUT:
                if refused:
                    raise refusal(*refused)
                # A caller that polls must learn of it too if the store is silent.
                raise self._expired(call) if self._is_silent(_LAST_PING_SECONDS) else call.expired()
            elif code in _LOST:
                first_lost = now if now - began > reconnect else min(first_lost, now)
                if now - first_lost > reconnect or not call.remaining() or background:
                    raise _errors.Unavailable(
                        f"no {self._what} answers at {', '.join(self._addresses)} ({details})"
                        + (
                            _TLS_HINT
                            if self._credentials[used].ca is None and _HUNG_UP in details
                            else ""
                        )
                    )
                if now - began > _SLICE_SECONDS:
                    self._shunned_until[used] = now + _SHUN_SECONDS
                    if len(self._channels) == 1:
                        self.silence.note(min(now - began, _KEEPALIVE_SECONDS))
                self._turn_from(used)
                call.cancelled.wait(min(_RETRY_PAUSE_SECONDS, call.remaining()))
            elif code == grpc.StatusCode.RESOURCE_EXHAUSTED:
                raise _errors.InvalidInput(f"the request is too large: {details}")
            else:
                is_unknown = code == grpc.StatusCode.UNIMPLEMENTED
                kind = _errors.Unsupported if is_unknown else _errors.TorchStoreError
                raise kind(f"{self._addresses[used]} answered {code.name}: {details}")


def _trailers(error: grpc.RpcError) -> dict[str, bytes]:
    pairs: Any = error.trailing_metadata() or ()
    return dict(pairs)


def _failure(trailers: dict[str, bytes]) -> common.Failure | None:
    encoded = trailers.get("torchstore-failure-bin")
    return None if encoded is None else common.Failure.FromString(encoded)
