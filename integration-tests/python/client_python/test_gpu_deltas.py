"""A prefetch from host memory, after which `apply` writes only what has changed."""

import pytest
import torch

import torchstore as ts
from harness.steps import assert_bits, bits, bytes_read, step
from torchstore._copy import cuda
from torchstore._read.deltas import gpu

pytestmark = pytest.mark.gpu

SHAPES = {"large": (20_000, 4096), "odd": (33, 7), "norm": (512,)}


@pytest.fixture(autouse=True)
def _in_host_memory(_own_environment, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", "shm")
    monkeypatch.delenv("TORCHSTORE_DELTAS")


class Job:
    """The trainer has two shards of columns, so that the engine's rows come in parts."""

    def __init__(self, pair, dtype=torch.bfloat16):
        self.pair, self.steps = pair, 0
        self.trainer = {n: torch.randn(it, device="cuda").bfloat16() for n, it in SHAPES.items()}
        self.engine = {name: each.to(dtype, copy=True) for name, each in self.trainer.items()}
        self.subscriber = ts.sync.subscriber("k", self.engine)

    def prefetch(self, share=0.02):
        step(self.trainer, share)
        self.steps += 1
        large = self.trainer["large"]
        for ranks, columns in zip(self.pair, (slice(0, 3584), slice(3584, None)), strict=True):
            shard = {"large": ts.LocalShard(large[:, columns], (0, columns.start), large.shape)}
            ts.sync.put_state_dict(self.trainer | shard, "k", writers=ranks, step=self.steps)
        before = {name: each.clone() for name, each in self.engine.items()}
        staged = self.subscriber.prefetch()
        assert_bits(self.engine, before)
        return staged

    def apply(self, staged):
        """Returns the share of the version that it has read."""
        read = bytes_read(staged.apply)
        assert_bits(self.engine, {n: it.to(self.engine[n].dtype) for n, it in self.trainer.items()})
        return read / staged.info.nbytes


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_apply_reads_almost_nothing_whatever_the_engine_held(store, pair, dtype):
    job = Job(pair, dtype)
    assert job.apply(job.prefetch()) < 0.001
    job.prefetch(0.01).release()
    job.engine["large"][5] = float("nan")
    job.trainer["large"][6], job.engine["large"][6] = -0.0, 0.0
    assert job.apply(job.prefetch(0.01)) < 0.001


def test_change_after_the_prefetch_brings_the_whole(store, pair):
    job = Job(pair)
    staged = job.prefetch()
    bits(job.engine["large"].data)[-1, :100] ^= 1
    assert job.apply(staged) == 1
    assert job.apply(job.prefetch()) < 0.001


def test_what_has_no_room_is_copied_whole(store, pair, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_DELTAS", "always")
    job = Job(pair)
    assert job.apply(job.prefetch(share=2)) == 1
    job.trainer["large"][:, 3584:] *= -1
    assert 0.1 < job.apply(job.prefetch()) < 0.5

    def full(*_):
        raise torch.OutOfMemoryError

    monkeypatch.setattr(gpu, "Changes", full)
    assert job.apply(job.prefetch()) == 1


def test_memory_that_is_not_mapped_is_not_read(store, pair, monkeypatch):
    monkeypatch.setattr(cuda, "allocation_ids", lambda addresses, _: [0] * len(addresses))
    job = Job(pair)
    assert job.apply(job.prefetch()) == 1
