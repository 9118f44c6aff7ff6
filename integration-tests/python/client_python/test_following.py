"""Publishers and subscribers of models whose tensors move."""

import asyncio
import gc

import pytest
import torch
from torch import nn
from torch.multiprocessing.reductions import StorageWeakRef

import torchstore as ts
from harness.checks import assert_same
from harness.processes import run
from torchstore import sync
from torchstore._values import slots

pytestmark = pytest.mark.usefixtures("store")


def network(device="cpu"):
    return nn.Sequential(nn.Linear(96, 64), nn.BatchNorm1d(64), nn.Linear(64, 3)).to(device)


def train(model):
    with torch.no_grad():
        for tensor in model.state_dict().values():
            tensor.copy_(torch.randint(1000, tensor.shape))


def assert_equal(model, other):
    torch.testing.assert_close(
        model.state_dict(), other.state_dict(), rtol=0, atol=0, check_device=False
    )


def new_data(model):
    model[2].weight.data = model[2].weight.data.clone()


def assigned(model):
    model.load_state_dict({n: t.clone() for n, t in model.state_dict().items()}, assign=True)


def emptied(model):
    device = model[0].weight.device
    model.to("meta").to_empty(device=device)


def swapped(model):
    torch.utils.swap_tensors(model[2].weight, nn.Parameter(model[2].weight.detach().clone()))


MOVES = {
    "to": lambda model: model.double().float(),
    "data": new_data,
    "assign": assigned,
    "to_empty": emptied,
    "swap_tensors": swapped,
    "new layer": lambda model: model.__setitem__(2, nn.Linear(64, 3).to(model[0].weight.device)),
    "new buffer": lambda model: setattr(model[1], "running_var", model[1].running_var.clone()),
}
FORMS = {"module": lambda model: model, "function": lambda model: model.state_dict}


@pytest.mark.parametrize("form", FORMS)
def test_a_model_is_followed_through_every_move(device, form):
    trainer, engine = network(device), network(device)
    publisher = sync.publisher("k", FORMS[form](trainer))
    subscriber = sync.subscriber("k", FORMS[form](engine))
    for move in MOVES.values():
        for moved in (None, trainer, engine):
            if moved:
                move(moved)
            train(trainer)
            publisher.publish()
            subscriber.update()
            assert_equal(engine, trainer)


def test_a_model_is_followed_on_a_python_whose_dicts_have_no_tag(monkeypatch):
    monkeypatch.setattr(slots, "_TAG_OFFSET", 16)
    monkeypatch.setattr(slots, "_tags_show_changes", slots._tags_show_changes.__wrapped__)
    test_a_model_is_followed_through_every_move("cpu", "module")


@pytest.mark.gpu
def test_a_model_is_followed_off_its_gpu_and_back_and_its_memory_there_is_freed():
    trainer, engine = network("cuda"), network("cuda")
    publisher, subscriber = sync.publisher("k", trainer), sync.subscriber("k", engine)
    for device in ("cuda", "cpu", "cuda"):
        memory = StorageWeakRef(engine[0].weight.untyped_storage())
        stays = engine[0].weight.device.type == device
        train(trainer.to(device))
        engine.to(device)
        assert stays or memory.expired()
        publisher.publish()
        subscriber.update()
        assert_equal(engine, trainer)


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("move", ["to", "assign", "to_empty"])
def test_memory_that_a_model_gives_up_is_freed_at_once(form, move):
    model = network()
    publisher = sync.publisher("k", FORMS[form](model))
    subscriber = sync.subscriber("k", FORMS[form](model))
    for _ in range(2):
        publisher.publish()
        subscriber.update()
    memory = [StorageWeakRef(each.untyped_storage()) for each in model[0].state_dict().values()]
    MOVES[move](model)
    assert all(each.expired() for each in memory)


def test_a_move_between_prefetch_and_apply_is_followed():
    async def main():
        trainer, engine = network(), network()
        await (await ts.publisher("k", trainer)).publish()
        staged = await (await ts.subscriber("k", engine)).prefetch()
        assigned(engine)
        await staged.apply()
        assert_equal(engine, trainer)

    asyncio.run(main())


def test_a_model_may_be_given_before_it_has_memory():
    trainer, engine = network(), network("meta")
    subscriber = sync.subscriber("k", engine)
    sync.publisher("k", trainer).publish()
    with pytest.raises(ts.InvalidInput, match=r'"0\.weight".*meta'):
        subscriber.update()
    engine.to_empty(device="cpu")
    subscriber.update()
    assert_equal(engine, trainer)


def test_parameters_that_come_and_go_are_published():
    model = network()
    publisher = sync.publisher("k", model)
    publisher.publish()
    model[0].gate = nn.Parameter(torch.ones(2))
    model[0].register_buffer("cache", torch.ones(2), persistent=False)
    del model[2]
    publisher.publish()
    torch.testing.assert_close(sync.get_state_dict("k"), dict(model.state_dict()))


def test_a_module_that_has_not_changed_is_not_asked_for_its_state_dict_again():
    model, asked = network(), []
    model.register_state_dict_pre_hook(lambda *_: asked.append(1))
    optimizer, publisher = torch.optim.AdamW(model.parameters()), sync.publisher("k", model)
    for _ in range(3):
        model(torch.randn(4, 96)).sum().backward()
        optimizer.step()
        optimizer.zero_grad()
        publisher.publish()
    assert len(asked) == 1
    torch.testing.assert_close(sync.get_state_dict("k"), dict(model.state_dict()))


class Doubled(nn.Linear):
    """Its state dict has a tensor that it does not, and extra state."""

    updates = 0

    def _save_to_state_dict(self, destination, prefix, keep_vars):
        super()._save_to_state_dict(destination, prefix, keep_vars)
        destination[prefix + "weight"] = self.weight.detach() * 2

    def _load_from_state_dict(self, state_dict, prefix, *others):
        state_dict[prefix + "weight"] = state_dict[prefix + "weight"] / 2
        super()._load_from_state_dict(state_dict, prefix, *others)

    def get_extra_state(self):
        return {"updates": self.updates}

    def set_extra_state(self, state):
        self.updates = state["updates"]


def test_a_state_dict_that_the_module_computes_is_computed_and_loaded_each_time():
    trainer, engine = Doubled(4, 4), Doubled(4, 4)
    publisher, subscriber = sync.publisher("k", trainer), sync.subscriber("k", engine)
    for trainer.updates in (1, 2):
        nn.init.normal_(trainer.weight)
        publisher.publish()
        subscriber.update()
        assert_same(engine.weight, trainer.weight)
        assert engine.updates == trainer.updates


def test_a_function_whose_result_nobody_keeps_cannot_be_filled():
    model = network()
    with pytest.raises(ts.InvalidInput, match='entry "w" anew'):
        sync.subscriber("k", lambda: {"w": model[0].weight.half()})
    with pytest.raises(ts.InvalidInput, match='entry "step" anew'):
        sync.subscriber("k", lambda: {"w": model[0].weight, "step": 0})
    with pytest.raises(ts.InvalidInput, match="a module, a state dict or a function"):
        sync.publisher("k", [model])


@pytest.mark.parametrize("move", MOVES)
def test_a_dict_that_its_model_has_left_behind_is_refused_until_it_is_renewed(move):
    model = network()
    held = [] if move == "swap_tensors" else [model[2], *model.parameters(), model.state_dict()]
    state_dict = model.state_dict()
    publisher, subscriber = sync.publisher("k", state_dict), sync.subscriber("k", state_dict)
    version = publisher.publish()
    MOVES[move](model)
    entry = {"new buffer": "1.running_var", "new layer": "2.weight"}.get(move, ".weight")
    for call in (publisher.publish, subscriber.update) * 2:
        with pytest.raises(ts.InvalidInput, match=f'left entry "[02]?{entry}".*follows the module'):
            call()
    assert sync.versions("k")[-1].version == version
    state_dict.update(model.state_dict())
    train(model)
    publisher.publish()
    torch.testing.assert_close(sync.get_state_dict("k"), dict(model.state_dict()))
    del held
    new_data(model)
    with pytest.raises(ts.InvalidInput, match=r'"2\.weight" behind'):
        publisher.publish()


def test_parameters_are_followed_until_their_model_replaces_them():
    model = network()
    publisher = sync.publisher("k", dict(model.named_parameters()))
    train(model.double())
    publisher.publish()
    assert_same(sync.get("k/0.weight"), model[0].weight)
    assigned(model)
    with pytest.raises(ts.InvalidInput, match="behind"):
        publisher.publish()


def test_an_offer_is_not_made_again_of_tensors_that_their_model_has_left():
    model = network()
    for _ in range(2):
        sync.put_state_dict(model.state_dict(), "k", direct_rdma=True)
        sync.put_state_dict(None, "k", direct_rdma=True)
        sync.retract("k")
        new_data(model)
        with pytest.raises(ts.InvalidInput, match=r'"2\.weight" behind'):
            sync.put_state_dict(None, "k", direct_rdma=True)


def test_the_search_for_a_dicts_model_keeps_nothing_alive():
    bystander = torch.ones(4)
    memory = StorageWeakRef(bystander.untyped_storage())
    sync.publisher("k", network().state_dict())
    del bystander
    assert memory.expired()


def test_a_slice_of_a_parameter_is_left_behind_too():
    model = network()
    shard = ts.LocalShard(model[2].weight.detach()[:2], (0, 0), (2, 64))
    publisher = sync.publisher("k", {"rows": shard})
    new_data(model)
    with pytest.raises(ts.InvalidInput, match='"rows" behind'):
        publisher.publish()


def left_behind_in_a_frozen_heap():
    model = network()
    gc.freeze()
    publisher = sync.publisher("k", model.state_dict())
    model.double()
    with pytest.raises(ts.InvalidInput, match="behind"):
        publisher.publish()


def test_a_model_is_found_after_gc_freeze():
    run(left_behind_in_a_frozen_heap)


def test_a_dict_that_outlives_its_model_or_never_had_one_is_the_callers_own():
    model, other, loose = network(), network(), torch.zeros(4)
    state_dict = {**model.state_dict(), "loose": loose.detach()}
    other.load_state_dict(model.state_dict(), assign=True)
    publisher = sync.publisher("k", state_dict)
    other.double()
    publisher.publish()
    del model, loose
    for value in (1, 2):
        for tensor in state_dict.values():
            tensor.fill_(value)
        publisher.publish()
        torch.testing.assert_close(sync.get_state_dict("k"), state_dict)
