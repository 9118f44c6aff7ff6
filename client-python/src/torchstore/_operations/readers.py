"""The calls that say which subscribers hold what."""

from torchstore import _limits
from torchstore._call import Call, Work
from torchstore._errors import DeadlineExceeded, quoted
from torchstore._limits import Seconds
from torchstore._net.connection import Connection
from torchstore._net.directory import DEFAULT_NAME
from torchstore._net.stubs import Controller
from torchstore._operations.arguments import on_store
from torchstore._read.status import ReaderInfo, reader_info_of
from torchstore._read.wanted import Wanted, last_up_to
from torchstore.v1 import controller_pb2 as wire

_NAMED = 3


def _all(connection: Connection, key: str, call: Call) -> list[ReaderInfo]:
    request = wire.ListReadersRequest(key=connection.key(key))
    reply = connection.controller.ask(Controller.ListReaders, request, call)
    return list(map(reader_info_of, reply.readers))


def readers(
    key: str, store_name: str = DEFAULT_NAME, *, timeout: Seconds | None = None
) -> Work[list[ReaderInfo]]:
    """A `ReaderInfo` for each of the key's subscribers that was heard from in the last 15 s."""
    return on_store(
        f"list the readers of {quoted(key)}",
        store_name,
        timeout,
        lambda connection, call: _all(connection, key, call),
    )


def wait_for_readers(
    key: str,
    count: int = 1,
    store_name: str = DEFAULT_NAME,
    *,
    version: int | None = None,
    step: int | None = None,
    timeout: Seconds | None = None,
) -> Work[list[ReaderInfo]]:
    """Waits until `count` subscribers hold that version, that step, or else the newest version.

    One that has gone on to a later one counts. Returns all that do.
    """

    def work(connection: Connection, call: Call) -> list[ReaderInfo]:
        wanted = Wanted(version, step).checked()
        request = wire.ListReadersRequest(
            key=connection.key(key),
            count=_limits.integer("count", count, 0, _limits.WRITERS),
            least_version=wanted.version,
        )
        if wanted.step is None and wanted.version is None:
            request.least_version = connection.locate(key, None, call).version.number
        elif wanted.step is not None:
            # A reader may hold a higher step that the trainer has since undone.
            last = last_up_to(connection.versions(key, call).versions, wanted.step)
            request.least_version = last.number + (last.step < wanted.step) if last else 0
            request.least_step = wanted.step
        try:
            reply = connection.controller.wait_for(Controller.ListReaders, request, call)
        except DeadlineExceeded:
            if connection.controller.silence.seconds:
                raise
            raise _too_few(request, _all(connection, key, call), call) from None
        return list(map(reader_info_of, reply.readers))

    return on_store(f"wait for the readers of {quoted(key)}", store_name, timeout, work, waits=True)


def _too_few(request: wire.ListReadersRequest, listed: list[ReaderInfo], call: Call) -> Exception:
    by_step = request.HasField("least_step")
    behind = [
        each
        for each in listed
        if (each.version or 0) < request.least_version
        or (by_step and (each.step is None or each.step < request.least_step))
    ]
    goal = f"step {request.least_step}" if by_step else f"version {request.least_version}"
    causes = (
        f". The one of {each.process} holds "
        + (f"version {each.version}" if each.version else "none")
        + (f", and failed: {each.error}" if each.error else "")
        for each in behind[:_NAMED]
    )
    return DeadlineExceeded(
        f"after {call.timeout:g} s, {len(listed) - len(behind)} of {request.count} readers hold "
        f"{goal}, and the store knows of {len(listed)}{''.join(causes)}"
    )
