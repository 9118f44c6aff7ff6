"""Has vLLM's server load each new version of a key by itself."""

import asyncio
import time
from contextlib import suppress
from typing import Any

from torchstore.integrations.vllm.plugin import NAME, check_hooks

check_hooks()

from fastapi.responses import JSONResponse
from vllm.logger import init_logger
from vllm.lora.request import LoRARequest

from torchstore._call import Call
from torchstore._errors import (
    DeadlineExceeded,
    InvalidInput,
    StoreReplaced,
    TorchStoreError,
    quoted,
)
from torchstore._net.connection import Connection
from torchstore._operations.arguments import on_store
from torchstore._read.info import VersionInfo, info_of
from torchstore._read.snapshot import await_newer
from torchstore._read.status import Listing
from torchstore.integrations.vllm import adapters
from torchstore.integrations.vllm.settings import Settings

_log = init_logger("vllm.torchstore")
_WAIT_SECONDS = 60.0
_LONGEST_POLL_SECONDS = 0.05
_RETRY_SECONDS = 1.0


class Follower:
    """For `--middleware`. It passes all requests on, and adds `GET /torchstore`."""

    def __init__(self, app: Any) -> None:
        self._app = app

    async def __call__(self, scope: Any, receive: Any, send: Any) -> None:
        if scope["type"] != "lifespan":
            await self._app(scope, receive, send)
            return
        tasks = []

        async def begin_with_the_server(message: dict[str, Any]) -> None:
            if message["type"] == "lifespan.startup.complete":
                following = _Following(scope["app"].state)
                scope["app"].add_api_route("/torchstore", following.status)
                if not following.engine.engine_core.client_index:
                    await following.begin()
                    tasks.append(asyncio.create_task(following.run()))
            await send(message)

        try:
            await self._app(scope, receive, begin_with_the_server)
        finally:
            for task in tasks:
                task.cancel()


class _Following:
    """Leads all workers through each update, so that they switch together or not at all."""

    def __init__(self, state: Any) -> None:
        self._state = state
        self.engine = state.engine_client
        config = self.engine.vllm_config
        if getattr(config.weight_transfer_config, "backend", None) != NAME:
            raise InvalidInput(
                f"to follow a key, vLLM needs --weight-transfer-config.backend={NAME}"
            )
        self._settings = Settings.of(config)
        self._listing = Listing(self._settings.key)
        self._after, self._store_id = 0, ""
        self._has_paused = False
        self._error: str | None = None
        self._last_sync: dict[str, float] = {}

    async def _ask(self, step: str, *arguments: Any) -> list[Any]:
        """`collective_rpc` would return only the first answers under data parallelism."""
        engines = await self.engine.engine_core.call_utility_all_async(
            "collective_rpc", NAME, None, (step, *arguments), None
        )
        answers = [answer for workers in engines for answer in workers]
        for answer in answers:
            if "error" in answer:
                raise (InvalidInput if answer["is_refusal"] else TorchStoreError)(answer["error"])
        return [answer["result"] for answer in answers]

    async def status(self) -> JSONResponse:
        ranks, model = await self._ask("status"), self.engine.model_config
        held = {(each["version"], each["step"]) for each in ranks}
        is_whole = len(held) == 1 and all(each["whole"] for each in ranks)
        version, step = held.pop() if is_whole else (None, None)
        status = {
            "key": self._settings.key,
            "store_name": self._settings.store_name,
            "version": version,
            "step": step,
            "whole": is_whole,
            "error": self._error,
            "last_sync": self._last_sync,
            "bytes_read": [each["bytes_read"] for each in ranks],
            "model_config": {
                "dtype": str(model.dtype).removeprefix("torch."),
                "logprobs_mode": model.logprobs_mode,
                "return_sampling_mask": model.return_sampling_mask,
            },
        }
        return JSONResponse(status, 200 if is_whole else 503)

    async def begin(self) -> None:
        await self._ask("follow")
        ranks = await self._ask("status")
        # Engines of several data-parallel ranks may have started from different versions.
        if len({each["version"] for each in ranks}) == 1 and (first := ranks[0])["version"]:
            self._after, self._store_id = first["version"], first["store_id"]
            await self._label(first["version"], first["step"])
            self._listing.holds(first["version"], first["step"], self._store_id, {})

    async def _label(self, version: int, step: int | None) -> None:
        await self.engine.update_weight_version(f"v{version}" if step is None else str(step))

    async def run(self) -> None:
        while True:
            info = None
            try:
                if (info := await self._next()) and await self._load(info):
                    self._after, self._error = info.version, None
            except StoreReplaced:
                self._after, self._store_id = 0, ""
            except Exception as error:
                if info and isinstance(error, InvalidInput) and not self._has_paused:
                    self._after = info.version
                self._report(f"version {info.version}: {error}" if info else str(error))
                await asyncio.sleep(0 if info and self._after == info.version else _RETRY_SECONDS)

    def _report(self, error: str) -> None:
        if error != self._error:
            serves = "nothing until it has a whole version" if self._has_paused else "on"
            _log.error(
                "Cannot load %s, and the engine serves %s: %s",
                quoted(self._settings.key),
                serves,
                error,
            )
        self._error = error
        if self._has_paused:
            self._listing.holds_none()
        self._listing.failed(error)

    async def _next(self) -> VersionInfo | None:
        def work(connection: Connection, call: Call) -> VersionInfo | None:
            self._listing.at(connection)
            with suppress(DeadlineExceeded):
                located = await_newer(
                    connection, self._settings.key, self._after, self._store_id, call
                )
                self._store_id = located.store_id
                return info_of(located.version)
            return None

        what = f"wait for {quoted(self._settings.key)}"
        return await on_store(
            what, self._settings.store_name, _WAIT_SECONDS, work, True
        ).run_async()

    async def _until(self, step: str, *arguments: Any) -> None:
        began = time.monotonic()
        while not all(await self._ask(step, *arguments)):
            await asyncio.sleep(min((time.monotonic() - began) / 8, _LONGEST_POLL_SECONDS))

    async def _is_paused_by_another(self) -> bool:
        return not self._has_paused and await self.engine.is_paused()

    async def _load(self, info: VersionInfo) -> bool:
        """Loads nothing into an engine that someone else has paused, which may be asleep."""
        engine, began = self.engine, time.monotonic()
        try:
            await self._until("fetch", info.version, self._store_id)
            if await self._is_paused_by_another():
                await self._until("drop")
                while await self._is_paused_by_another():
                    await asyncio.sleep(_LONGEST_POLL_SECONDS)
                return False
            paused, self._has_paused = time.monotonic(), True
            # The engine's own pause_generation then sleeps for 20 ms.
            await engine.engine_core.pause_generation_async(
                mode=self._settings.pause, clear_cache=True
            )
            ranks = await self._ask("apply")
        except Exception:
            await self._until("drop")
            raise
        if ranks[0]["is_adapter"]:
            key = self._settings.key
            request = LoRARequest(key, adapters.FOLLOWED_ID, adapters.SCHEME + key)
            self._state.openai_serving_models.lora_requests[key] = request
        await self._label(info.version, info.step)
        await engine.resume_generation()
        self._has_paused, ended = False, time.monotonic()
        seconds = {
            it: max(each["seconds"].get(it, 0) for each in ranks)
            for it in ("plan", "fetch", "copy")
        }
        seconds["wait"] = max(0, paused - began - seconds["plan"] - seconds["fetch"])
        seconds["engine"] = max(0, ended - paused - seconds["copy"])
        self._last_sync = seconds | {"pause": ended - paused}
        self._listing.holds(info.version, info.step, self._store_id, seconds)
        _log.info(
            "Serving version %d of %s, step %s, after a pause of %.1f ms.",
            *(info.version, quoted(self._settings.key), info.step, 1e3 * (ended - paused)),
        )
        return True
