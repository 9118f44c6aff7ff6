"""Deltas to a subscriber behind a shaped link, and their size in a real GRPO run."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import torch

import isolation
from figures import Figure, milliseconds_of, print_figures
from services import serving, variables
from torchstore import stats, sync
from weights import StateDict, Weights, are_equal, nudge
from workloads import WORKLOADS

_SHAPING = "tc qdisc add dev lo root tbf rate 1gbit burst 512k latency 20ms"
_GRPO_STEPS = 7


class _Job:
    """The writer is beside the store, and the reader across TCP."""

    def __init__(self, key: str, trainer: StateDict, deltas: str = "auto") -> None:
        self.trainer, self._deltas = trainer, deltas
        self._engine = {name: torch.zeros_like(each) for name, each in trainer.items()}
        self._publisher = sync.publisher(key, trainer)
        self._subscriber = sync.subscriber(key, self._engine)

    def _sync(self) -> None:
        self._publisher.publish()
        with variables(TORCHSTORE_TRANSPORT="tcp", TORCHSTORE_DELTAS=self._deltas):
            self._subscriber.update()

    def sync(self) -> tuple[float, float]:
        """Its milliseconds, and the share of its bytes that moved."""
        before, taken = stats()["tcp"]["bytes_read"], milliseconds_of(self._sync)
        assert are_equal(self._engine, self.trainer)
        nbytes = sum(each.nbytes for each in self.trainer.values())
        return taken, (stats()["tcp"]["bytes_read"] - before) / nbytes


def _sparse(rounds: int) -> Iterator[Figure]:
    weights = Weights(WORKLOADS["dense-1b"])
    weights.fill(0)
    job, syncs = _Job("sparse", weights.tensors), []
    for _ in range(3 + rounds):
        syncs.append(job.sync())
        nudge(job.trainer, 0.02)
    taken, share = map(median, zip(*syncs[3:], strict=True))
    yield Figure("dense-1b at 1 Gbit/s, whole", syncs[0][0], "ms")
    yield Figure("With 2% of the values changed", taken, "ms", 1500)
    yield Figure("Of its bytes, that moves", 100 * share, "%")


def _in_vain(rounds: int, what: str, is_dense: bool) -> Figure:
    weights = Weights(WORKLOADS["dense-100m"])
    weights.fill(0)
    jobs, ratios = [_Job(each, weights.tensors, each) for each in ("auto", "never")], []
    for number in range(2 + rounds):
        weights.fill(number) if is_dense else nudge(weights.tensors, 0.02)
        times = {job: job.sync()[0] for job in jobs[:: (-1) ** number]}
        ratios.append(times[jobs[0]] / times[jobs[1]])
    return Figure(f"dense-100m {what}, beside no deltas", median(ratios[2:]), "x", 1.05)


def _on_links(rounds: int) -> Iterator[Figure]:
    with serving("--memory=10Gi"):
        yield _in_vain(8 * rounds, "on loopback", is_dense=False)
        subprocess.run(_SHAPING.split(), check=True)
        yield _in_vain(rounds, "at 1 Gbit/s with all values changed", is_dense=True)
        yield from _sparse(rounds)


def report(rounds: int) -> None:
    """In a namespace, whose loopback may be shaped."""
    subprocess.run([*isolation.prefix(), sys.executable, __file__, str(rounds)], check=True)


def _of_grpo() -> Iterator[Figure]:
    command = [Path(__file__).parents[1] / "torchstore", "grpo", "--learning-rate=1e-6"]
    with serving(), subprocess.Popen([*map(str, command), f"--steps={_GRPO_STEPS}"]):
        info = sync.wait("policy")
        masters = sync.get_state_dict("policy", version=info.version)
        # Unlike a long run's, its weights start on bfloat16's grid, where no small step shows.
        shifts = {
            name: (torch.rand_like(each) - 0.5) * 2.0 ** (each.frexp().exponent - 8)
            for name, each in masters.items()
        }
        job = _Job(
            "rounded", {n: (it + shifts[n]).bfloat16() for n, it in masters.items()}, "always"
        )
        job.sync()
        while info.step != _GRPO_STEPS - 1:
            info, changed = sync.wait("policy", after=info.version), 0
            for name, each in sync.get_state_dict("policy", masters, version=info.version).items():
                rounded = (each + shifts[name]).bfloat16()
                changed += int((rounded != job.trainer[name]).sum())
                job.trainer[name].copy_(rounded)
            share = changed / sum(each.numel() for each in masters.values())
            yield Figure(f"Step {info.step}, with {share:.2%} changed", 100 * job.sync()[1], "%", 1)


def report_grpo(rounds: int) -> None:
    print_figures("The share of the bytes that move", list(_of_grpo()))


if __name__ == "__main__":
    assert os.getpid() == 1, "it shapes loopback, and so needs a namespace of its own"
    isolation.raise_loopback()
    print_figures("Deltas", _on_links(int(sys.argv[1])))
