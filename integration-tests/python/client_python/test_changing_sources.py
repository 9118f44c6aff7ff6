"""Tensors that change while they are being copied, or while they are on offer."""

import threading

import pytest
import torch

import torchstore as ts
from harness.checks import MIB, assert_same
from harness.processes import around_volume_call
from harness.ucx import needs_ucx
from torchstore import sync
from torchstore._values import holdings

pytestmark = pytest.mark.usefixtures("store")


class RawStep(torch.optim.Optimizer):
    """Writes one element as a fused kernel does, where no counter and no sample sees it."""

    def __init__(self, parameters, meanwhile=lambda: None):
        super().__init__(parameters, {})
        self.meanwhile = meanwhile

    def step(self):
        self.param_groups[0]["params"][0].data[1000] += 1
        self.meanwhile()


def step_adam(tensor):
    tensor.grad = torch.ones_like(tensor)
    torch.optim.Adam([tensor.requires_grad_()], fused=True).step()


def step_raw(tensor):
    step_raw.kept = RawStep([tensor.requires_grad_()])
    step_raw.kept.step()


CHANGES = {
    "in place": lambda tensor: tensor.add_(1),
    "one element": lambda tensor: tensor[1000:1001].add_(1),
    "through data": lambda tensor: tensor.data.add_(1),
    "fused Adam": step_adam,
    "a kernel of an optimizer": step_raw,
}

OFFER_ROUTES = [
    pytest.param("tcp", "cpu"),
    pytest.param("ucx", "cpu", marks=needs_ucx),
    pytest.param("tcp", "cuda", marks=pytest.mark.gpu),
    pytest.param("cuda-ipc", "cuda", marks=pytest.mark.gpu),
]


def model(device="cpu"):
    return {name: torch.ones(MIB // 2, device=device) for name in "ab"}


def change_during(method, change):
    return around_volume_call(method, after=change)


@pytest.mark.parametrize("prepared", [False, True], ids=["plain", "prepared"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_put_whose_source_changes_commits_nothing(device, change, prepared):
    mine = model(device)
    put = sync.publisher("k", mine).publish if prepared else lambda: sync.put_state_dict(mine, "k")
    # From a GPU, later puts copy while they are being opened.
    versions = [put() for _ in range(4 * prepared)]
    with (
        change_during("Reserve", lambda: CHANGES[change](mine["b"])),
        pytest.raises(ts.PutAborted, match='entry "b"'),
    ):
        put()
    assert [each.version for each in sync.versions("k")][-1:] == versions[-1:]
    put()
    assert_same(sync.get("k/b"), mine["b"].detach())


@pytest.mark.parametrize(("transport", "place"), OFFER_ROUTES)
@pytest.mark.parametrize("when", ["before", "during"])
@pytest.mark.parametrize("change", CHANGES)
def test_a_reader_of_an_offer_that_changes_gets_an_error(
    monkeypatch, change, when, transport, place
):
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", transport)
    mine = model(place)
    sync.put_state_dict(mine, "k", direct_rdma=True)
    if when == "before":
        CHANGES[change](mine["b"])
    during = (lambda: CHANGES[change](mine["b"])) if when == "during" else bool
    with change_during("Lease", during), pytest.raises(ts.VersionLost, match='entry "b"'):
        sync.get_state_dict("k", model(place))
    sync.put_state_dict(None, "k", direct_rdma=True)
    assert_same(sync.get_state_dict("k", model(place))["b"], mine["b"].detach())


@pytest.mark.parametrize("has_fingerprints", [True, False])
def test_the_guard_of_an_offer_is_neither_tripped_nor_turned_off_by_autograd(
    monkeypatch, has_fingerprints
):
    monkeypatch.setattr(holdings, "is_reliable", lambda: has_fingerprints)
    mine = model()
    for spoil, words in (
        (lambda: mine["a"].detach()[1000].add_(1), '"a" was changed'),
        (lambda: setattr(mine["a"], "data", mine["a"].data.clone()), '"a" was moved'),
    ):
        sync.put_state_dict(mine, "k", direct_rdma=True)
        mine["a"].requires_grad_()
        mine["b"].grad = torch.ones_like(mine["b"])
        mine["a"].sum().backward()
        assert_same(sync.get("k/a"), mine["a"].detach())
        spoil()
        with pytest.raises(ts.VersionLost, match=words):
            sync.get("k/a")


@pytest.mark.parametrize("elements", [1, 1001, MIB])
def test_one_element_of_an_inference_tensor_shows(elements):
    with torch.inference_mode():
        mine = {"a": torch.ones(elements)}
        sync.put_state_dict(mine, "k", direct_rdma=True)
        assert_same(sync.get("k/a"), mine["a"])
        mine["a"][elements // 3] += 1
    with pytest.raises(ts.VersionLost):
        sync.get("k/a")


def test_the_rest_of_a_buffer_may_change_and_the_part_that_is_put_may_not(device):
    ring = torch.zeros(4, MIB // 4, device=device)
    for row, other in ((ring[1], ring[2]), (ring[:, ::2], ring[:, 1::2])):
        with change_during("Reserve", lambda other=other: other.add_(1)):
            sync.put("k", row)
        with (
            change_during("Reserve", lambda row=row: row[..., 777].add_(1)),
            pytest.raises(ts.PutAborted),
        ):
            sync.put("k", row)


def test_another_models_optimizer_may_step():
    critic = torch.ones(2000)
    with change_during("Reserve", lambda: step_raw(critic)):
        sync.put_state_dict(model(), "k")
    assert critic[1000] == 2


def test_a_step_that_is_under_way_for_all_of_a_put_is_seen_and_one_that_raised_is_not():
    mine = model()
    halfway, go_on = threading.Event(), threading.Event()
    raised, done = threading.Event(), threading.Event()

    def pause_and_fail():
        halfway.set()
        go_on.wait()
        raise MemoryError

    def train():
        with pytest.raises(MemoryError):
            optimizer.step()
        raised.set()
        done.wait()

    optimizer = RawStep([mine["a"].requires_grad_()], pause_and_fail)
    threading.Thread(target=train, daemon=True).start()
    halfway.wait()
    with pytest.raises(ts.PutAborted, match='an optimizer stepped entry "a"'):
        sync.put_state_dict(mine, "k")
    go_on.set()
    raised.wait()
    sync.put_state_dict(mine, "k")
    done.set()


def test_a_put_from_an_optimizers_own_hook_is_taken():
    mine = model()
    optimizer = RawStep([mine["a"].requires_grad_()])
    optimizer.register_step_post_hook(lambda *_: sync.put_state_dict(mine, "k"))
    optimizer.step()
    assert sync.get("k/a")[1000] == 2


def test_no_version_is_torn_beside_a_thread_that_trains():
    parameters = torch.nn.ParameterList(torch.zeros(MIB // 8) for _ in range(16))
    optimizer = torch.optim.SGD(parameters.parameters(), lr=1)
    for each in parameters:
        each.grad = torch.ones_like(each)
    publisher, stop = sync.publisher("k", parameters), threading.Event()

    def train():
        while not stop.wait(0.003):
            optimizer.step()

    trainer, refused = threading.Thread(target=train), 0
    trainer.start()
    try:
        while refused < 10:
            try:
                publisher.publish()
            except ts.PutAborted:
                refused += 1
            else:
                assert len(torch.cat(list(sync.get_state_dict("k").values())).unique()) == 1
    finally:
        stop.set()
        trainer.join()
