"""The benchmark's own checks. Its timings are not tested."""

from dataclasses import replace

import pytest
import torch

import compare
import groups
import isolation
import lineup
import results
import tables
import trial
from contenders.base import Side
from contenders.packing import Loader
from files import LIMIT_OF, START, measure_files
from harness import CLONE
from results import Calls, Result, Timings
from scale import of_a_lone_controller, of_many_keys, of_many_nodes, of_many_syncs
from targets import verdicts
from weights import Weights
from workloads import WORKLOADS, Workload

TINY = Workload("tiny", "Two tensors", {"a": (300, 200), "b": (32,)})
DOCS = CLONE / "docs/benchmarks"


def test_the_workloads_have_their_models_sizes():
    sizes = {
        name: (len(WORKLOADS[name].shapes), round(WORKLOADS[name].nbytes / 1e9, 2))
        for name in ("dense-1b", "experts-small", "dense-8b", "experts")
    }
    assert sizes == {
        "dense-1b": (146, 2.47),
        "experts-small": (18_432, 1.81),
        "dense-8b": (291, 16.06),
        "experts": (18_432, 7.25),
    }


@pytest.mark.parametrize("shapes", [TINY.shapes, {"a": (3, 5), "b": (7,)}])
def test_every_tensor_changes_each_round_and_any_wrong_element_shows(shapes):
    weights = Weights(replace(TINY, shapes=shapes))
    weights.fill(0)
    before = [tensor.clone() for tensor in weights.tensors.values()]
    weights.fill(1)
    assert (weights.hold(0), weights.hold(1)) == (False, True)
    assert not any(map(torch.equal, before, weights.tensors.values()))
    weights.tensors["a"][-1, -1] += 8
    assert not weights.hold(1)


@pytest.mark.parametrize("rank", [0, 1])
def test_a_baseline_makes_a_readers_columns_from_wider_rows(rank):
    workload = replace(TINY, writers=4, readers=2, casts=True)
    writers = [Weights(workload, True, each) for each in range(4)]
    for each in writers:
        each.fill(5)
    reader = Weights(workload, False, rank)
    assert (writers[1].tensors["a"].shape, reader.tensors["a"].shape) == ((75, 200), (300, 100))
    loader = Loader(workload, Side(False, rank, reader.tensors, reader.boxes, []))
    loader.load(list(each.tensors.values()) for each in writers)
    assert reader.hold(5)


@pytest.mark.slow
def test_a_sync_between_several_writers_and_readers_is_timed_each_round():
    timings = trial.run("contenders.ours:Prepared", replace(TINY, writers=2, readers=2), 3)
    assert len(timings.seconds) == len(timings.limit_seconds) == 3
    assert 0 < timings.publish < timings.cold_seconds


@pytest.mark.release
@pytest.mark.parametrize(
    ("contender", "kind"), [("Queue", {"batch": 1}), ("Plain", {"one_by_one": True})]
)
def test_small_values_are_carried_and_checked(contender, kind):
    assert len(trial.run(f"contenders.ours:{contender}", replace(TINY, **kind), 3).seconds) == 3


def test_wrong_bytes_fail_the_run(tmp_path, monkeypatch):
    (tmp_path / "lossy.py").write_text(
        "from contenders.plain import Safetensors\n"
        "class Lossy(Safetensors):\n"
        "    def reader(self, side):\n"
        "        side.tensors = {'a': side.tensors['a']}\n"
        "        return super().reader(side)\n"
    )
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=":")
    with pytest.raises(trial.Failed) as failure:
        trial.run("lossy:Lossy", TINY, 1)
    assert "bytes differ" in failure.value.output


def test_a_peer_never_runs_on_this_machines_network(monkeypatch):
    monkeypatch.setattr(isolation, "prefix", list)
    monkeypatch.setattr(lineup, "entries", lambda _: lineup.PEERS)
    result = compare.measure(TINY, 1, with_baselines=True)
    assert not result.ran
    assert ["namespace" in each for each in result.left_out.values()] == [True] * 4


def took(seconds):
    return Timings([seconds], [seconds / 2], [1.0])


@pytest.mark.parametrize(
    ("workload", "ours", "peer", "met"),
    [
        ("dense-1b", 1.09, 1.0, [True]),
        ("dense-1b", 1.2, 1.9, [True]),
        ("dense-1b", 1.2, 1.7, [False]),
        ("dense-1b-tcp", 1.2, 1.1, [True, False]),
        ("experts", 2, 6.1, [False, True]),
    ],
)
def test_targets_are_judged_against_the_fastest_peer(workload, ours, peer, met):
    ran = {lineup.PREPARED: took(ours), lineup.RAY: took(99), lineup.VINEYARD: took(peer)}
    result = Result("a test", {entry.name: timings for entry, timings in ran.items()})
    assert [each.is_met for each in verdicts(WORKLOADS[workload], result)] == met


def test_a_run_replaces_its_workload_on_the_page_and_shows_a_loss(tmp_path):
    calls = Calls(0.001, 0.003, 0.002)
    small = Result("a test", {lineup.PLAIN.name: replace(took(1), puts=calls, gets=calls)})
    compare.write(WORKLOADS["small"], small, tmp_path)
    for ours in (1, 4):
        ran = {lineup.PREPARED.name: took(ours), lineup.RAY.name: took(2)}
        compare.write(WORKLOADS["dense-1b"], Result("a test", ran, {"X": "it cannot"}), tmp_path)
    page = (tmp_path / "cpu.md").read_text()
    assert "| **Behind** | Ray | 4,000 | 2,000 | 0.50 |" in page
    assert "**Missed**" in page
    assert "Not X: it cannot." in page
    assert results.load(tmp_path / "cpu.jsonl")["small"] == small
    assert "4,000 ms" in (tmp_path / "cpu.svg").read_text()


def test_a_workload_that_nobody_could_run_is_written_with_the_reason(tmp_path):
    result = Result("a test", left_out={lineup.PREPARED.name: "it needs a network namespace"})
    compare.write(WORKLOADS["dense-1b-ucx"], result, tmp_path)
    assert "it needs a network namespace" in (tmp_path / "cpu.md").read_text()


def test_the_docs_show_what_was_measured():
    kept = list(DOCS.glob("*.jsonl"))
    assert kept
    for each in kept:
        page = tables.page(compare.PAGES[each.stem], f"{each.stem}.svg", results.load(each))
        assert each.with_suffix(".md").read_text() == page


@pytest.mark.release
def test_import_and_export_are_timed_beside_their_limits():
    assert measure_files(TINY, 1).keys() == {START, *LIMIT_OF, *LIMIT_OF.values()}


@pytest.mark.release
def test_the_controller_is_measured_at_a_small_scale():
    figures = [*of_a_lone_controller(1, writers=4), *of_many_keys(2000, 4000), *of_many_syncs(20)]
    assert len(figures) == 14
    assert all(each.value > 0 for each in figures if not each.what.startswith("Growth"))


@pytest.mark.slow
def test_no_simulated_nic_carries_much_more_than_its_share():
    """It counts bytes, and times nothing."""
    later = [each for each in of_many_nodes([8]) if each.most]
    assert [1 <= each.value <= each.most for each in later] == [True, True]


@pytest.mark.release
def test_groups_are_measured_beside_gloo(capfd):
    groups.report(1, count=5)
    assert capfd.readouterr().out.count(" µs |") >= 6
