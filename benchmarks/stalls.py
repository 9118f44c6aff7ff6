"""For how long a sync of dense-8b stops a trainer and an engine on a GPU, and what FP8 costs."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from statistics import median

import torch

import torchstore as ts
from figures import Figure, milliseconds_of, print_figures
from services import serving, variables
from torchstore import sync
from weights import StateDict, Weights, are_equal, nudge
from workloads import WORKLOADS

_WORKLOAD = WORKLOADS["dense-8b"]
_WARM_UP_ROUNDS = 4
_TOKENS = 16_384
_SPARE_BYTES = 2 * 10**9


def _medians(rounds: int, *measures: Callable[[], float]) -> list[float]:
    """They take turns."""
    times = [[each() for each in measures] for _ in range(_WARM_UP_ROUNDS + rounds)]
    return list(map(median, zip(*times[_WARM_UP_ROUNDS:], strict=True)))


def _timed(work: Callable[[], object]) -> Callable[[], float]:
    return functools.partial(milliseconds_of, work)


def _filled(casts: bool = False) -> StateDict:
    weights = Weights(replace(_WORKLOAD, casts=casts))
    weights.fill(0)
    return weights.tensors


def _trainer(rounds: int, published: StateDict, model: StateDict, what: str) -> Iterator[Figure]:
    publisher = sync.publisher("policy", published, transfer_dtype=torch.bfloat16)
    matrices = [each for name, each in model.items() if "_proj" in name]
    inputs = {it.size(1): it.new_empty(_TOKENS, it.size(1)).normal_() for it in matrices}
    optimizer = torch.optim.SGD(list(published.values()))
    begun = []

    def step() -> None:
        for each in 2 * matrices:
            torch.nn.functional.linear(inputs[each.size(1)], each)
        optimizer.step()

    def beside() -> float:
        taken = milliseconds_of(lambda: (begun.append(publisher.start()), step()))  # type: ignore[func-returns-value]
        begun.pop().result()
        return taken

    (blocking,) = _medians(rounds, _timed(publisher.publish))
    # These have no gap between them, since a GPU's clock swings for a while after it has idled.
    plain, both = _medians(rounds, _timed(step), beside)
    yield Figure(f"{what}: a step's matrix products alone", plain, "ms")
    yield Figure(f"{what}: the trainer's stall with publish()", blocking, "ms")
    yield Figure(f"{what}: with start()", both - plain, "ms", 10)


def _engine(rounds: int, model: StateDict) -> Iterator[Figure]:
    engine = {name: each.clone() for name, each in model.items()}
    publisher, subscriber = sync.publisher("policy", model), sync.subscriber("policy", engine)
    prefetches = []

    def pause(deltas: str) -> float:
        nudge(model, 0.02)
        publisher.publish()
        torch.cuda.empty_cache()
        ballast = torch.empty(
            torch.cuda.mem_get_info()[0] - _SPARE_BYTES, dtype=torch.uint8, device="cuda"
        )
        with variables(TORCHSTORE_DELTAS=deltas):
            staged = []
            prefetches.append(milliseconds_of(lambda: staged.append(subscriber.prefetch())))
            taken = milliseconds_of(staged[0].apply)
        del ballast
        assert are_equal(engine, model)
        return taken

    whole, changed = _medians(rounds, lambda: pause("never"), lambda: pause("auto"))
    yield Figure("The engine's pause, for the whole", whole, "ms")
    yield Figure("For 2% of the values, with 2 GB to spare", changed, "ms", 25)
    yield Figure("The prefetch before that", median(prefetches[1::2]), "ms")


def _fp8(rounds: int, model: StateDict, where: str) -> Iterator[Figure]:
    ways = None, ts.BlockFP8(["*_proj.weight"])
    publishers = [sync.publisher("policy", model, quantize=each) for each in ways]
    plain, quantized = _medians(rounds, *(_timed(each.publish) for each in publishers))
    yield Figure(f"A publish to {where}, in bfloat16", plain, "ms")
    yield Figure("The same with its projections in FP8", quantized, "ms", plain)


def _figures(rounds: int) -> Iterator[Figure]:
    model = _filled()
    pinned = torch.empty(1 << 30, dtype=torch.uint8, pin_memory=True)
    there = pinned.cuda()
    (gibibyte,) = _medians(rounds, _timed(lambda: pinned.copy_(there)))
    yield Figure("Limit: the bytes to pinned memory", gibibyte * _WORKLOAD.nbytes / 2**30, "ms")
    with serving("--memory=64Gi"):
        yield from _trainer(rounds, model, model, "bfloat16")
        yield from _trainer(rounds, _filled(casts=True), model, "From float32")
        yield from _engine(rounds, model)
        yield from _fp8(rounds, model, "host memory")
    torch.cuda.empty_cache()
    with serving("--gpu-memory=48Gi"):
        yield from _fp8(rounds, model, "gpu_memory")


def report(rounds: int) -> None:
    print_figures(f"dense-8b on one {torch.cuda.get_device_name()}", _figures(rounds))
