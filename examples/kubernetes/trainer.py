"""Publishes its weights after each step, to the store that its environment names."""

import argparse
import json

import torch
from policy import make_policy, score

import torchstore as ts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=20)
    policy = make_policy()
    optimizer = torch.optim.SGD(policy.parameters(), lr=0.1)
    publisher = ts.sync.publisher("policy", policy)
    for step in range(1, parser.parse_args().steps + 1):
        optimizer.zero_grad()
        score(policy).backward()
        optimizer.step()
        publisher.publish(step=step)
        print(json.dumps({"step": step, "score": score(policy).item()}), flush=True)


if __name__ == "__main__":
    main()
