"""One worker's side of an update: fetch and check a version, and only then write it."""

import weakref
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import dataclass
from typing import Any, NoReturn, cast

import torch
from vllm.config import get_current_vllm_config
from vllm.logger import init_logger
from vllm.model_executor.model_loader import reload
from vllm.model_executor.model_loader.reload import direct

from torchstore._call import Call, explaining
from torchstore._errors import InvalidInput, StoreReplaced, TorchStoreError, quoted
from torchstore._models import lora
from torchstore._net import directory
from torchstore._plan.contents import Contents
from torchstore._read.info import VersionInfo, files_of, info_of
from torchstore._read.slices import Slices
from torchstore._read.snapshot import Snapshot, await_newer, reading
from torchstore._read.status import Stopwatch
from torchstore._read.wanted import Wanted
from torchstore.integrations.vllm import planning
from torchstore.integrations.vllm.adapters import Adapter
from torchstore.integrations.vllm.ranks import together
from torchstore.integrations.vllm.repacking import Uses
from torchstore.integrations.vllm.settings import Settings

_log = init_logger("vllm.torchstore")
_by_model: "weakref.WeakKeyDictionary[Any, Receiver]" = weakref.WeakKeyDictionary()


class Unplanned(Exception):
    """The version has other entries than the last. Only the worker's own thread may plan."""

    def __init__(self, contents: Contents) -> None:
        self.contents = contents


@dataclass
class Fetched:
    info: VersionInfo
    snapshot: Snapshot
    source: Slices | Adapter
    watch: Stopwatch


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TorchStoreError("an update failed in mid-copy, and the weights are of no one version")


class Receiver:
    """Owns the plan for one model, and knows what that holds."""

    @staticmethod
    def of(model: Any, vllm_config: Any = None) -> "Receiver":
        """The loader's is also the backend's."""
        if model not in _by_model:
            _by_model[model] = Receiver(model, vllm_config or get_current_vllm_config())
        return _by_model[model]

    def __init__(self, model: Any, vllm_config: Any) -> None:
        self.settings = Settings.of(vllm_config)
        self._model_ref = weakref.ref(model)
        self._config = vllm_config
        self._device = torch.empty(0, device=vllm_config.device_config.device).device
        self._plan: planning.Plan | None = None
        self._slices: Slices | None = None
        self._uses: Uses | None = None
        """For the plan's first update, which shows whether the next ones need a reload."""
        self._reloads = True
        self._loaded: Contents | None = None
        self.held: tuple[VersionInfo, str] | None = None
        """With its store's id."""
        self.is_whole = True

    @property
    def _model(self) -> Any:
        return self._model_ref()

    def plan(self, contents: Contents | None = None) -> None:
        """By default for versions like the one that it started from."""
        if contents := contents or self._loaded:
            before = (
                {name: it.shape for name, it in self._loaded.forms.items()} if self._loaded else {}
            )
            self._plan = planning.plan(self._model, self._config, contents.forms, before)
            self._slices, self._reloads = None, True
            self._uses = Uses(self._model.parameters()) if self._may_skip_reloads() else None

    def _may_skip_reloads(self) -> bool:
        """After a sleep, a reload also restores what does not depend on the weights."""
        config = self._config.model_config
        assert self._plan
        return not (self._plan.loose or config.quantization or config.enable_sleep_mode)

    def _watched(self) -> AbstractContextManager[None]:
        return self._uses.watched() if self._uses else nullcontext()

    def fetch(self, version: int, store_id: str, call: Call, is_ahead: bool = False) -> Fetched:
        """It changes nothing of the model, and so may run ahead, beside generation."""
        key, watch = self.settings.key, Stopwatch()
        connection = directory.connection(self.settings.store_name)

        def begin(snapshot: Snapshot) -> Slices | Adapter:
            contents, plan = snapshot.contents, self._plan
            if snapshot.located.store_id != store_id:
                raise StoreReplaced("the store was replaced by a new one")
            if lora.CONFIG in files_of(info_of(snapshot.located.version), contents):
                return Adapter.fetch(self.settings, key, version, call)
            if self._slices is None or self._slices.contents is not contents:
                if plan is None or plan.forms != contents.forms:
                    raise Unplanned(contents)
                self._slices = Slices(contents, plan.in_place, plan.loose, self._device)
            watch.lap("plan")
            # A sleep may take the weights' memory at any time.
            may_sleep = self._config.model_config.enable_sleep_mode
            self._slices.fetch(snapshot, call, compares=is_ahead and not may_sleep)
            return self._slices

        snapshot, source = reading(
            connection, lambda: (key, connection.locate(key, version, call)), begin, call, True
        )
        watch.lap("fetch")
        return Fetched(info_of(snapshot.located.version), snapshot, source, watch)

    def fetch_together(self, wanted: Wanted | None) -> Fetched:
        """On all workers' own threads. With None it waits for the key's first version."""
        key, call = self.settings.key, Call(self.settings.timeout)
        mine: list[Fetched] = []

        def choose() -> tuple[int, str]:
            connection = directory.connection(self.settings.store_name)
            located = (
                await_newer(connection, key, 0, "", call)
                if wanted is None
                else wanted.locate(connection, key, call)
            )
            return located.version.number, located.store_id

        def fetch() -> None:
            try:
                mine.append(self.fetch(version, store_id, call))
            except Unplanned as new:
                self.plan(new.contents)
                mine.append(self.fetch(version, store_id, call))
            if isinstance(mine[0].source, Adapter):
                raise InvalidInput(f"it is a LoRA adapter, whose path is {mine[0].source.path}")

        with explaining(f"load {quoted(key)}"):
            version, store_id = max(together(choose))
            try:
                together(fetch)
            except BaseException:
                for each in mine:
                    each.snapshot.release()
                raise
        return mine[0]

    def load_first(self) -> None:
        """The loaders must run here, since they also fill the padding."""
        _log.info("Loading the newest version of %s, once it has one.", quoted(self.settings.key))
        for attempts_left in (2, 1, 0):
            try:
                fetched = self.fetch_together(None)
                break
            except TorchStoreError as error:  # A trainer may put versions while this one plans.
                if isinstance(error, TimeoutError) or not attempts_left:
                    raise
        self._fill(fetched)
        self.holds(fetched)
        self._plan = self._slices = None

    def _fill(self, fetched: Fetched) -> None:
        slices, call = fetched.source, Call(self.settings.timeout)
        assert isinstance(slices, Slices)
        try:
            with torch.no_grad():
                fetched.watch.start()
                slices.fill_in_place(call)
                if slices.has_loose:
                    self._model.load_weights(slices.loose(call))
                fetched.watch.lap("copy")
            fetched.snapshot.note_loaded()
        finally:
            fetched.snapshot.release()
        self._loaded = slices.contents

    def write(self, fetched: Fetched) -> None:
        """From here until `finish` has returned, the model computes no logits."""
        model = self._model
        self.is_whole, model.compute_logits = False, _refuse
        try:
            self._reloads = self._reloads or bool(self._moved())
            if self._reloads:
                self._start_reload()
            self._fill(fetched)
        except BaseException:
            fetched.snapshot.release()
            if not direct.reloads_directly(model):
                with suppress(Exception):  # Or the next update would count these tensors too.
                    reload.finish_reload(model, self._config.model_config, self._device)
            raise

    def _moved(self) -> list[str]:
        assert self._plan
        return [
            name for name, (it, address) in self._plan.filled.items() if it.data_ptr() != address
        ]

    def _start_reload(self) -> None:
        model = self._model
        assert self._plan
        for module in model.modules() if self._device.type == "cpu" else ():
            # vLLM packs experts for the CPU only as it makes their kernel, and so just once.
            if hasattr(method := getattr(module, "quant_method", None), "moe_kernel"):
                cast(Any, method).moe_kernel = None
        with self._watched():
            reload.start_reload(model)
        if moved := self._moved():
            self._plan = self._slices = None
            raise TorchStoreError(f"vLLM has moved {quoted(moved[0])}")
        for name in self._plan.filled:
            direct.mark_loaded(model, name)

    def finish(self, fetched: Fetched) -> None:
        if self._reloads:
            with self._watched():
                reload.finish_reload(self._model, self._config.model_config, self._device)
            self._reloads, self._uses = not self._uses or self._uses.were_seen, None
        del self._model.compute_logits
        self.is_whole = True
        self.holds(fetched)

    def holds(self, fetched: Fetched) -> None:
        self.held = fetched.info, fetched.snapshot.located.store_id
