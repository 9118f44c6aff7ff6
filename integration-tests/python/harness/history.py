"""Clients that record what they asked and were told, and the promises that the record must keep."""

import collections
import contextlib
import itertools
import json
import random
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch

import torchstore as ts
from torchstore import sync

RANKS = 2
ROWS, COLUMNS = 256, 512
KEYS_KEPT = 10
_TIMEOUT = 120
PAUSE_SECONDS = 0.1


class Event(NamedTuple):
    kind: str
    subject: Any
    began: float
    ended: float
    result: Any
    error: str


def _record(file, kind, subject, function, *arguments, **options):
    began, result, error = time.monotonic(), None, ""
    try:
        result = function(*arguments, **options, timeout=_TIMEOUT)
    except ts.TorchStoreError as failure:
        error = f"{type(failure).__name__}: {failure}"
    print(
        json.dumps([kind, subject, began, time.monotonic(), result, error]), file=file, flush=True
    )
    return not error


def write_steps(path, job, rank, barrier, key="policy", durable=(False,)):
    """Every element is the step. Steps rise from job to job, and `durable` goes round."""
    rows = torch.empty(ROWS // RANKS, COLUMNS, dtype=torch.int64)
    shard = ts.LocalShard(rows, offsets=(rank * len(rows), 0), global_shape=(ROWS, COLUMNS))
    options = {"writers": ts.Ranks(f"job{job}", rank, RANKS)}
    with open(path, "a") as file:
        for step in itertools.count(job * 1_000_000):
            barrier.wait()
            rows.fill_(step)
            options |= {"step": step, "durable": durable[step % len(durable)]}
            _record(file, "put", step, sync.put_state_dict, {"w": shard}, key, **options)
            time.sleep(PAUSE_SECONDS)


def read_policy(file, key="policy"):
    """Loads columns, which cross every writer's rows."""
    columns = torch.zeros(ROWS, COLUMNS // 2, dtype=torch.int64)
    shard = ts.LocalShard(columns, offsets=(0, 7), global_shape=(ROWS, COLUMNS))

    def load(timeout):
        sync.get_state_dict(key, {"w": shard}, timeout=timeout)
        return columns.unique().tolist()

    return _record(file, "read", None, load)


def read_steps(path, key="policy"):
    with open(path, "a") as file:
        while True:
            read_policy(file, key)
            time.sleep(PAUSE_SECONDS)


def churn_keys(path, prefix="key"):
    """Puts numbered keys, of which some travel inline, deletes each later, and looks at both."""

    def get(number, timeout):
        return sync.get(f"{prefix}.{number}", timeout=timeout).unique().tolist()

    with open(path, "a") as file:
        for number in itertools.count():
            tensor = torch.full((random.choice([10, 10_000]),), number)
            _record(file, "add", number, sync.put, f"{prefix}.{number}", tensor)
            old = number - KEYS_KEPT
            _record(file, "delete", old, sync.delete_batch, [f"{prefix}.{old}"])
            some = number - random.randrange(2 * KEYS_KEPT)
            _record(file, "get", some, get, some)
            time.sleep(PAUSE_SECONDS)


def load(paths):
    events = []
    for path in filter(Path.exists, paths):
        for line in path.read_text().splitlines():
            # A process may be in the middle of its last line.
            with contextlib.suppress(json.JSONDecodeError):
                events.append(Event(*json.loads(line)))
    return events


def violations(events):
    of = collections.defaultdict(list)
    for event in sorted(events, key=lambda event: event.began):
        of[event.kind].append(event)
    yield from (f"lost: {each}" for each in events if each.error.startswith("VersionLost"))
    yield from _of_the_policy(of["put"], of["read"])
    yield from _of_the_keys(of["add"], of["delete"], of["get"])


def acknowledged(puts):
    """When each step was, and which, for those whose ranks all succeeded in one version."""
    by_version = collections.defaultdict(list)
    for put in puts:
        if put.kind == "put" and not put.error:
            by_version[put.subject, put.result].append(put.ended)
    return [(max(ends), step) for (step, _), ends in by_version.items() if len(ends) == RANKS]


def _of_the_policy(puts, reads):
    numbers = [version for _, version in sorted({(p.subject, p.result) for p in puts if p.result})]
    if len(set(numbers)) < len(numbers) or numbers != sorted(numbers):
        yield "backwards: version numbers do not rise with the steps"
    seen = [(read.ended, read.result[0]) for read in reads if not read.error]
    known, floor = collections.deque(sorted(acknowledged(puts) + seen)), -1
    for read in reads:
        while known and known[0][0] < read.began:
            floor = max(floor, known.popleft()[1])
        if read.error:
            if read.error.startswith("KeyNotFound") and floor >= 0:
                yield f"lost: step {floor}, in {read}"
        elif len(read.result) > 1:
            yield f"mixed: {read}"
        elif read.result[0] < floor:
            yield f"backwards: after step {floor}, {read}"


def _of_the_keys(adds, deletes, gets):
    """One process made these, in turn."""
    added = {add.subject for add in adds if not add.error}
    deleted = {delete.subject: delete for delete in deletes}
    for get in gets:
        delete = deleted.get(get.subject)
        was_deleted = delete and delete.began < get.began
        if get.error.startswith("KeyNotFound") and get.subject in added and not was_deleted:
            yield f"lost: {get}"
        elif not get.error and get.result != [get.subject]:
            yield f"mixed: {get}"
        elif not get.error and was_deleted and not delete.error:
            yield f"back: {get}"
