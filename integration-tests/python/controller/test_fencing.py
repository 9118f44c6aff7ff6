"""A writer that was replaced, a step that goes backwards, and a job that is started twice."""

import contextlib
import time
import uuid

import pytest
import torch
import torch.distributed as dist

import torchstore as ts
from harness.processes import CONTEXT, Child, run, run_ranks
from torchstore import sync

pytestmark = pytest.mark.usefixtures("store")


def put(value, step, writers=None, **options):
    mine = torch.full((8,), float(value))
    if writers:
        mine = ts.LocalShard(mine, (8 * writers.rank,), (8 * writers.size,))
    try:
        return sync.put_state_dict({"w": mine}, "k", step=step, writers=writers, **options)
    except ts.TorchStoreError as error:
        return error


def obey(pipe):
    while True:
        arguments, options = pipe.recv()
        pipe.send(put(*arguments, **options))


@pytest.fixture
def process():
    """Starts one that puts when told. Its `kill` ends it."""

    def start():
        ours, theirs = CONTEXT.Pipe()
        child = stack.enter_context(Child(obey, theirs))

        def tell(*arguments, **options):
            ours.send((arguments, options))
            return ours.recv()

        tell.kill = child.kill
        return tell

    with contextlib.ExitStack() as stack:
        yield start


def values():
    return sync.get_state_dict("k")["w"].unique().tolist()


@pytest.mark.parametrize("direct", [False, True], ids=["stored", "offered"])
def test_a_replaced_trainer_cannot_publish_over_its_successor(process, direct):
    old, new = process(), process()
    subscriber = sync.subscriber("k", {"w": torch.zeros(8)})
    steps = []
    for trainer, step in ((old, 9), (new, 6), (old, 10), (new, 7)):
        outcome = trainer(step, step, direct_rdma=direct)
        if step == 10:
            assert isinstance(outcome, ts.Superseded)
            assert not outcome.retryable
            assert values() == [6]
        else:
            steps.append(subscriber.update(timeout=60).step)
    assert steps == [9, 6, 7]


def test_a_named_run_is_fenced_by_the_next_one():
    first, second = (ts.Ranks(name, 0, 1) for name in ("first", "second"))
    put(1, 9, first)
    put(2, 6, second)
    assert 'run "second"' in str(put(3, 10, first))
    assert values() == [2]


def test_puts_without_a_step_are_last_writer_wins(process):
    other = process()
    for value, writer in enumerate([put, other, put, other]):
        writer(value, None)
        assert values() == [value]


def test_a_step_repeats_but_goes_back_only_with_rollback():
    mine = {"w": torch.zeros(8)}
    publisher = sync.publisher("k", mine)
    publisher.publish(5)
    publisher.publish(5)
    with pytest.raises(ts.Superseded, match=r"step 4 would follow step 5.*rollback"):
        publisher.publish(4)
    with pytest.raises(ts.InvalidInput, match="step="):
        publisher.publish(rollback=True)
    publisher.publish(2, rollback=True)
    publisher.publish(3)
    assert [each.step for each in sync.versions("k")] == [2, 3]


def test_a_job_that_is_restarted_in_mid_step_forms_no_version_with_the_last_start(process, pair):
    old = [process(), process()]
    for rank in pair:
        old[rank.rank](1, 1, rank)
    old[0](-2, 2, pair[0])
    new = [process(), process()]

    new[1](2, 2, pair[1])
    assert values() == [1]
    assert isinstance(old[1](-2, 2, pair[1]), ts.Superseded)
    new[0](2, 2, pair[0])
    assert values() == [2]


def test_nor_does_one_that_is_restarted_in_its_first_step(process, pair):
    old = process()
    old(-1, 1, pair[0])
    old.kill()
    run(time.sleep, 0.05)  # A process's start is known only to a tick of the clock.
    new = [process(), process()]

    new[1](1, 1, pair[1])
    assert not sync.exists("k")
    new[0](1, 1, pair[0])
    assert values() == [1]


def test_a_rank_that_starts_late_joins_those_that_still_run(process, pair):
    first = process()
    first(1, 1, pair[0])
    run(time.sleep, 0.05)
    process()(1, 1, pair[1])
    assert values() == [1]


def test_ranks_that_end_in_good_order_may_run_one_after_another(pair):
    for rank in pair:
        run(time.sleep, 0.05)
        run(put, 1, 1, rank)
    assert values() == [1]


def test_ranks_that_name_their_start_meet_only_those_of_that_start():
    name = uuid.uuid4().hex
    with pytest.raises(ts.InvalidInput, match="must not be empty"):
        ts.Ranks(name, 0, 2, start="")
    run(put, -1, 1, ts.Ranks(name, 0, 2, start="first"))
    run(put, 1, 1, ts.Ranks(name, 1, 2, start="second"))
    assert not sync.exists("k")
    run(put, 1, 1, ts.Ranks(name, 0, 2, start="second"))
    assert values() == [1]


def take_turns(rank):
    for step in range(4):
        if step % 2 == rank:
            assert isinstance(put(step, step), int)
        dist.barrier()


def test_the_ranks_of_one_job_that_each_put_alone_are_one_run():
    run_ranks(2, take_turns)
    assert values() == [3]
