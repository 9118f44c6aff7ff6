"""The weight-transfer backend, which vLLM's own update calls drive, or else a follower."""

import functools
from concurrent import futures
from dataclasses import asdict, dataclass
from typing import Any

from torchstore.integrations.vllm.plugin import check_hooks

check_hooks()

from vllm.config import set_current_vllm_config
from vllm.distributed.weight_transfer import base

from torchstore._call import Call
from torchstore._errors import InvalidInput, TorchStoreError
from torchstore._read.status import Listing
from torchstore._read.wanted import Wanted
from torchstore._stats import stats
from torchstore.integrations.vllm import adapters
from torchstore.integrations.vllm.adapters import Adapter
from torchstore.integrations.vllm.receiver import Fetched, Receiver, Unplanned

# For how long a question may hold up generation, so that a quick fetch needs no second one.
_PATIENCE_SECONDS = 0.004


@dataclass
class InitInfo(base.WeightTransferInitInfo):
    """Nothing: there is no group to form."""


@dataclass
class UpdateInfo(base.WeightTransferUpdateInfo):
    """With neither, the newest version."""

    version: int | None = None
    step: int | None = None


class Backend(base.WeightTransferEngine):
    init_info_cls = InitInfo
    update_info_cls = UpdateInfo
    supports_draft_weight_update = False

    def __init__(self, config: Any, vllm_config: Any, device: Any, model: Any) -> None:
        super().__init__(config, vllm_config, device, model)
        self.receiver = Receiver.of(model, vllm_config)
        self._fetcher = futures.ThreadPoolExecutor(1, "torchstore-fetch")
        self._fetching: futures.Future[Fetched] | None = None
        self._ahead: Fetched | None = None
        self._written: Fetched | None = None
        self._is_followed = False
        is_first = vllm_config.parallel_config.rank == 0
        self._listing = Listing(self.receiver.settings.key, silent=not is_first)

    def init_transfer_engine(self, init_info: InitInfo) -> None:
        self.receiver.plan()

    def start_weight_update(self) -> None:
        """The model is left alone until a version is leased and has passed its checks."""

    def receive_weights(self, update_info: UpdateInfo) -> None:
        if self._written:
            raise InvalidInput("one update loads one whole version: call finish_weight_update")
        if self._is_followed and not self._ahead:
            raise InvalidInput("this engine follows its key by itself")
        with self._listing.noting_failure():
            fetched = self._ahead or self.receiver.fetch_together(Wanted(**asdict(update_info)))
            try:
                self.receiver.write(fetched)
            except BaseException:
                self._listing.holds_none()
                raise
        self._written = fetched

    def finish_weight_update(self) -> None:
        fetched, self._written = self._written, None
        if fetched:
            self.receiver.finish(fetched)
            if not self._is_followed:
                fetched.watch.lap("engine")
                self._listing.at(fetched.snapshot.connection)
                info, store_id = fetched.info, fetched.snapshot.located.store_id
                self._listing.holds(info.version, info.step, store_id, fetched.watch.seconds)

    def shutdown(self) -> None:
        self.drop(None)

    # The follower's steps, each of which takes the worker.

    def follow(self, worker: Any) -> None:
        self._is_followed = True
        self.receiver.plan()

    def status(self, worker: Any) -> dict[str, Any]:
        info, store_id = self.receiver.held or (None, "")
        return {
            "version": info and info.version,
            "step": info and info.step,
            "store_id": store_id,
            "whole": self.receiver.is_whole,
            "bytes_read": sum(each["bytes_read"] for each in stats().values()),
        }

    def fetch(self, worker: Any, version: int, store_id: str) -> bool:
        """Returns whether it is ready. It goes on in the background between the calls."""
        if self._ahead:
            return True
        if self._fetching is None:
            call = Call(self.receiver.settings.timeout)
            task = functools.partial(self.receiver.fetch, version, store_id, call, is_ahead=True)
            self._fetching = self._fetcher.submit(call.as_caller, lambda: call.on_its_device(task))
        if not futures.wait([self._fetching], _PATIENCE_SECONDS).done:
            return False
        done, self._fetching = self._fetching, None
        try:
            self._ahead = done.result()
        except Unplanned as new:
            self.receiver.plan(new.contents)
            return self.fetch(worker, version, store_id)
        if isinstance(self._ahead.source, Adapter):
            self._check(worker, self._ahead.source)
        return True

    def _check(self, worker: Any, adapter: Adapter) -> None:
        if not self.vllm_config.lora_config:
            raise InvalidInput("it is a LoRA adapter, and vLLM runs without --enable-lora")
        try:
            request = adapter.request(self.receiver.settings.key, adapters.FOLLOWED_ID)
            worker.model_runner.lora_manager._load_adapter(request)
        except Exception as error:
            raise InvalidInput(f"vLLM refuses the adapter: {error}") from error

    def apply(self, worker: Any) -> dict[str, Any]:
        fetched = self._ahead
        assert fetched, "nothing has been fetched"
        if is_adapter := isinstance(fetched.source, Adapter):
            number, key = adapters.FOLLOWED_ID, self.receiver.settings.key
            fetched.watch.start()
            worker.add_lora(fetched.source.request(key, number, load_inplace=True))
            fetched.watch.lap("copy")
            adapters.held[number] = fetched.source
            self.receiver.holds(fetched)
        else:
            worker.start_weight_update()
            worker.update_weights({})
            worker.finish_weight_update()
        self.drop(worker)
        return {"seconds": dict(fetched.watch.seconds), "is_adapter": is_adapter}

    def drop(self, worker: Any) -> bool:
        """Gives up what has been fetched. Returns whether the fetch has ended."""
        if self._fetching and not self._fetching.done():
            return False
        if self._fetching and not self._fetching.exception():
            self._ahead = self._fetching.result()
        if self._ahead:
            self._ahead.snapshot.release()
        self._fetching = self._ahead = None
        return True


def answer(worker: Any, step: str, *arguments: Any) -> dict[str, Any]:
    """An error of the store is an answer too, which tells whether to try the version again."""
    backend = worker.weight_transfer_engine
    try:
        with set_current_vllm_config(worker.vllm_config):
            return {"result": getattr(backend, step)(worker, *arguments)}
    except TorchStoreError as error:
        return {"error": str(error), "is_refusal": isinstance(error, InvalidInput)}
