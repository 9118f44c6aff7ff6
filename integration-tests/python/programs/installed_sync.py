"""Syncs weights to a second process through a private store, and prints which files did it."""

import json
import subprocess
import sys

import psutil
import torch

import torchstore as ts


def layer(seed):
    torch.manual_seed(seed)
    return torch.nn.Linear(512, 512)


if sys.argv[1:] == ["subscribe"]:
    engine = layer(seed=2)
    step = ts.sync.subscriber("policy", engine).update().step
    sys.exit(step != 7 or not torch.equal(engine.weight, layer(seed=1).weight))

ts.sync.initialize()
(store,) = psutil.Process().children()
ts.sync.publisher("policy", layer(seed=1)).publish(step=7)
subprocess.run([sys.executable, __file__, "subscribe"], check=True)
print(json.dumps({"client": ts.__file__, "java": store.exe()}))
ts.sync.shutdown()
