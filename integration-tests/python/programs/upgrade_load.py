"""upgrade_load.py FOLDER OWN OTHER: uses a store until its input ends, with any release's client.

It writes the keys of OWN, and reads those of both. The histories go into a folder for each.
"""

import multiprocessing
import sys
from pathlib import Path

from harness import history

folder, own, other = Path(sys.argv[1]), *sys.argv[2:]
# Leaves two cores the time to start services.
history.PAUSE_SECONDS = 1
context = multiprocessing.get_context("fork")
barrier = context.Barrier(history.RANKS)


def start(function, owner, name, *arguments):
    (folder / owner).mkdir(parents=True, exist_ok=True)
    path = folder / owner / f"{name}.jsonl"
    context.Process(target=function, args=(path, *arguments), daemon=True).start()


for rank in range(history.RANKS):
    durable = True, False, False, False
    start(history.write_steps, own, f"rank{rank}", 1, rank, barrier, f"{own}.policy", durable)
for owner in (own, other):
    start(history.read_steps, owner, f"reader-{own}", f"{owner}.policy")
start(history.churn_keys, own, "keys", own)
sys.stdin.read()
