"""The benchmark's own checks. Its timings are not tested."""

import pytest

import groups
from contenders import Prepared, Safetensors
from files import LIMIT_OF, START, measure_files
from pair import measure
from scale import of_a_lone_controller, of_many_keys, of_many_syncs
from workloads import WORKLOADS, Weights, Workload

TINY = Workload("tiny", {"a": (300, 200), "b": (7,)}, "cpu", "shm", 1)


def test_the_workloads_have_their_models_sizes():
    sizes = {
        name: (len(each.shapes), round(each.nbytes / 1e9, 2)) for name, each in WORKLOADS.items()
    }
    assert sizes == {
        "dense-1b": (146, 2.47),
        "experts-small": (18_432, 1.81),
        "dense-8b": (291, 16.06),
        "experts": (18_432, 7.25),
        "dense-8b-host": (291, 16.06),
        "dense-8b-direct": (291, 16.06),
        "dense-1b-tcp": (146, 2.47),
        "dense-1b-ucx": (146, 2.47),
    }


def test_every_tensor_changes_each_round():
    weights = Weights(TINY)
    weights.fill(0)
    before = [tensor.clone() for tensor in weights._bits]
    weights.fill(1)
    assert (weights.hold(0), weights.hold(1)) == (False, True)
    assert not any(a.equal(b) for a, b in zip(before, weights._bits, strict=True))


def test_a_sync_is_timed_each_round(monkeypatch):
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", "shm")
    monkeypatch.setattr("contenders.idle_store", str)
    assert len(measure(Prepared(TINY), 3, list).seconds) == 3


class LosesATensor(Safetensors):
    def reader(self, tensors, peer):
        return super().reader({"a": tensors["a"]}, peer)


def test_wrong_bytes_fail_the_run():
    with pytest.raises(RuntimeError, match="bytes differ"):
        measure(LosesATensor(TINY), 1, list)


@pytest.mark.slow
def test_import_and_export_are_timed_beside_their_limits():
    assert measure_files(TINY, 1).keys() == {START, *LIMIT_OF, *LIMIT_OF.values()}


@pytest.mark.slow
def test_the_controller_is_measured_at_a_small_scale():
    figures = [*of_a_lone_controller(1, writers=4), *of_many_keys(2000, 4000), *of_many_syncs(20)]
    assert len(figures) == 13
    assert all(each.value > 0 for each in figures if not each.what.startswith("Growth"))


@pytest.mark.slow
def test_groups_are_measured_beside_gloo(capfd):
    groups.report(1, count=5)
    assert capfd.readouterr().out.count(" µs |") >= 6
