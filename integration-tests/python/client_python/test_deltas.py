"""What a subscriber reads of a version that is much like the one it holds."""

import contextlib
import random
import time

import pytest
import torch

import torchstore as ts
from harness.checks import MIB, eventually
from harness.monitoring import Scrape
from harness.processes import CONTEXT, Child
from harness.server import Server, own_token
from harness.steps import assert_bits, bits, bytes_read, step
from torchstore._read.deltas import choosing
from torchstore._transports.choice import Choice

SHAPES = {"large": (1500, 2048), "odd": (33, 7), "norm": (512,)}
NBYTES = 2 * (1500 * 2048 + 33 * 7 + 512)
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)]


@pytest.fixture(autouse=True)
def _deltas(_own_environment, monkeypatch):
    monkeypatch.setenv("TORCHSTORE_DELTAS", "always")
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", "tcp")


def weights_of(shapes=SHAPES, dtype=torch.bfloat16, device="cpu"):
    return {name: torch.randn(shape, device=device).to(dtype) for name, shape in shapes.items()}


class Job:
    def __init__(self, engine=None, trainer=None):
        self.trainer, self.engine = trainer or weights_of(), engine or weights_of()
        self.publisher = ts.sync.publisher("k", self.trainer)
        self.subscriber = ts.sync.subscriber("k", self.engine)
        assert self.sync() == 1

    def publish(self, share=0.01):
        step(self.trainer, share)
        self.publisher.publish()

    def sync(self, share=0.01):
        """Returns the share of the version that was read."""
        self.publish(share)
        read = bytes_read(self.subscriber.update)
        assert_bits(self.engine, {n: it.to(self.engine[n].dtype) for n, it in self.trainer.items()})
        return read / sum(each.nbytes for each in self.trainer.values())


def counted(store, name, **labels):
    return Scrape(store, own_token(store)).sum(f"delta_{name}_bytes_total", **labels)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("transport", ["tcp", "grpc", ""])
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
def test_only_what_changed_is_read(store, monkeypatch, transport, dtype, device):
    monkeypatch.setenv("TORCHSTORE_TRANSPORT", transport)
    job = Job(weights_of(dtype=dtype, device=device))
    assert 0.002 < job.sync() < 0.015
    assert job.sync(share=0) < 1e-5


def test_nan_and_negative_zero_count_and_so_does_an_odd_byte(store):
    def make():
        return weights_of() | {"bytes": torch.zeros(100_001, dtype=torch.int8)}

    job = Job(make(), make())
    for values in ([0, 0x7FC0], [-0x8000, 0x7FC1], [0, -1]):
        bits(job.trainer["large"])[0, :2] = torch.tensor(values)
        job.trainer["bytes"][-1] += 1
        assert job.sync() < 0.02


def test_columns_from_rows_of_several_writers(store, pair):
    whole, columns = weights_of({"w": (2000, 3000)}), torch.empty(2000, 1001, dtype=torch.bfloat16)
    subscriber = ts.sync.subscriber("k", {"w": ts.LocalShard(columns, (0, 999), (2000, 3000))})
    shares = []
    for number, edge in enumerate([900, 900, 1200, 1200]):
        step(whole)
        for ranks, rows in zip(pair, (slice(0, edge), slice(edge, None)), strict=True):
            shard = ts.LocalShard(whole["w"][rows], (rows.start, 0), (2000, 3000))
            ts.sync.put_state_dict({"w": shard}, "k", writers=ranks, step=number)
        shares.append(bytes_read(subscriber.update) / columns.nbytes)
        assert_bits({"w": columns}, {"w": whole["w"][:, 999:2000]})
    assert shares == pytest.approx([1, 0.01, 1, 0.01], abs=0.005)


def test_each_doubt_brings_the_whole_and_is_counted(store, monkeypatch):
    @contextlib.contextmanager
    def counting(name, least, **labels):
        before = counted(store, name, path="network", **labels)
        yield
        eventually(lambda: counted(store, name, path="network", **labels) - before >= least)

    with counting("whole", NBYTES, cause="no_base"):
        job = Job()
    with counting("saved", 0.98 * NBYTES):
        job.sync()
    with counting("whole", MIB, cause="mismatch"):
        job.engine["large"].data[-1, -1] += 1
        assert 0.2 < job.sync() < 0.5
    with counting("whole", NBYTES - 2000, cause="dense"):
        assert job.sync(share=2) == 1
    assert job.sync() < 0.02
    with counting("whole", NBYTES, cause="off"):
        monkeypatch.setenv("TORCHSTORE_DELTAS", " Never ")
        assert job.sync() == 1
    with counting("whole", MIB, cause="fast_link"):
        monkeypatch.delenv("TORCHSTORE_DELTAS")
        monkeypatch.setattr(choosing, "_THREAD_BYTES_PER_SECOND", 1)
        job.sync()
        assert job.sync() == 1
    with counting("whole", NBYTES, cause="unfit"):
        monkeypatch.setenv("TORCHSTORE_DELTAS", "always")
        assert Job(weights_of(), weights_of(dtype=torch.float32)).sync() == 1
    monkeypatch.setenv("TORCHSTORE_DELTAS", "1")
    with pytest.raises(ts.InvalidInput, match="not always, never or auto"):
        job.sync()


def test_base_outlives_its_version_until_a_put_needs_its_memory(monkeypatch):
    with Server("32Mi", "--gpu-memory=0") as store:
        monkeypatch.setenv("TORCHSTORE_ADDRESS", store.address)
        job = Job()
        for _ in range(5):
            job.publish()
        assert job.subscriber.info.version not in [each.version for each in ts.sync.versions("k")]
        assert 0.03 < job.sync() < 0.08

        ts.sync.delete("k")
        eventually(lambda: Scrape(store, own_token(store)).sum("arena_used_bytes") == 0)
        ts.sync.put("all the room", torch.ones(32 * MIB, dtype=torch.uint8), timeout=10)
        ts.sync.delete("all the room")
        assert job.sync() == 1


def test_dense_changes_are_soon_no_longer_asked_about(store, monkeypatch):
    monkeypatch.delenv("TORCHSTORE_DELTAS")
    monkeypatch.setattr(choosing, "_THREAD_BYTES_PER_SECOND", 1e18)
    monkeypatch.setattr(choosing, "_LEAST_SECONDS", 0)
    real, asked = Choice.delta, []
    monkeypatch.setattr(Choice, "delta", lambda *arguments: asked.append(1) or real(*arguments))
    job = Job()
    assert job.sync() < 0.02
    asked.clear()
    assert [job.sync(share=2) for _ in range(12)] == [1] * 12
    assert 0 < len(asked) <= 7
    assert min(job.sync() for _ in range(40)) < 0.02


SOAK = {"a": (300, 256), "b": (1001,)}
STEPS = 1000


def trained():
    """The trainer's weights after each step. A few steps change everything."""
    random_ = torch.Generator().manual_seed(0)
    weights = {name: torch.zeros(shape, dtype=torch.bfloat16) for name, shape in SOAK.items()}
    for number in range(STEPS):
        for flat in (bits(each).view(-1) for each in weights.values()):
            count = len(flat) * (100 if number % 97 == 0 else 1) // 100
            places = torch.randint(len(flat), (count,), generator=random_).unique()
            flat[places] += torch.randint(-300, 300, places.shape, generator=random_).short()
        yield number, weights


def read_on(seed, held, tally):
    """It skips versions, changes its tensors and loses replies."""
    chance, real = random.Random(seed), Choice.delta

    def lossy(*arguments):
        delta = real(*arguments)
        if chance.random() < 0.02:
            raise ts.Unavailable("the reply was lost")
        return delta

    Choice.delta = lossy
    left, width = chance.choice([(0, 256), (64, 101)])
    a, b = torch.empty(300, width, dtype=torch.bfloat16), torch.empty(1001, dtype=torch.bfloat16)
    subscriber = ts.sync.subscriber("k", {"a": ts.LocalShard(a, (0, left), (300, 256)), "b": b})
    steps, number = trained(), -1
    while number < STEPS - 1:
        if chance.random() < 0.05:
            bits(a.data)[chance.randrange(300), 0] ^= 1
        try:
            read = bytes_read(subscriber.update)
        except ts.Unavailable:
            continue
        number, weights = next(each for each in steps if each[0] == subscriber.info.step)
        assert_bits(
            {"a": a, "b": b}, {"a": weights["a"][:, left : left + width], "b": weights["b"]}
        )
        tally[read < a.nbytes / 4] += 1
        held.value = number
        if chance.random() < 0.05:
            while ts.sync.wait("k").step < min(number + 4, STEPS - 1):
                time.sleep(0.002)


def test_thousand_steps_with_readers_that_misbehave(store):
    publisher, chance = None, random.Random(0)
    held = [CONTEXT.RawValue("i", -1) for _ in range(2)]
    tallies = [CONTEXT.RawArray("i", 2) for _ in held]
    with contextlib.ExitStack() as stack:

        def start(index, seed):
            return stack.enter_context(Child(read_on, seed, held[index], tallies[index]))

        def keep_up(number):
            for reader in readers:
                assert reader.process.is_alive(), reader.result()
            return all(each.value > number - 8 for each in held)

        readers = [start(index, index) for index in range(2)]
        for number, weights in trained():
            publisher = publisher or ts.sync.publisher("k", weights)
            publisher.publish(number)
            if number % 120 == 60:
                readers[index := chance.randrange(2)].kill()
                readers[index] = start(index, number)
            while number < STEPS - 1 and not keep_up(number):
                time.sleep(0.002)
        for reader in readers:
            reader.result()
    for whole, by_delta in tallies:
        assert by_delta > whole > 0
