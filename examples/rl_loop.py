"""Reinforcement learning in which the trainer never waits for the generator.

    .venv/bin/python examples/rl_loop.py

The policy sees four numbers, and is rewarded for picking the largest. Weights go one way through
the store and rollouts the other, and each side takes the newest that there is.
"""

import multiprocessing
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.distributions import Categorical

import torchstore as ts

ACTIONS = 4
CLIP = 0.2


def roll_out(policy: nn.Module, step: int | None) -> dict[str, Any]:
    states = torch.randn(256, ACTIONS)
    with torch.no_grad():
        choice = Categorical(logits=policy(states))
    actions = choice.sample()
    return {
        "step": step,
        "states": states,
        "actions": actions,
        "log_probs": choice.log_prob(actions),
        "rewards": (actions == states.argmax(dim=1)).float(),
    }


def loss(policy: nn.Module, batch: dict[str, Any]) -> torch.Tensor:
    """PPO's. The ratio corrects for stale weights, and its clip bounds what one batch teaches."""
    log_probs = Categorical(logits=policy(batch["states"])).log_prob(batch["actions"])
    ratio: torch.Tensor = (log_probs - batch["log_probs"]).exp()
    advantage: torch.Tensor = batch["rewards"] - batch["rewards"].mean()
    return -torch.min(ratio * advantage, ratio.clamp(1 - CLIP, 1 + CLIP) * advantage).mean()


def generate(batches: int) -> None:
    torch.manual_seed(1)
    policy = nn.Linear(ACTIONS, ACTIONS)
    subscriber = ts.sync.subscriber("policy", policy)
    for _ in range(batches):
        info = subscriber.update()  # skips the versions that it was too slow for
        ts.sync.put_state_dict(roll_out(policy, info.step), "rollouts", step=info.step)


def train(goes_on: Callable[[], bool]) -> None:
    torch.manual_seed(0)
    policy = nn.Linear(ACTIONS, ACTIONS)
    optimizer = torch.optim.SGD(policy.parameters(), lr=1.0)
    publisher = ts.sync.publisher("policy", policy)
    # With a first batch of its own, it need not even wait for the generator's start.
    ts.sync.put_state_dict(roll_out(policy, 0), "rollouts", step=0)
    step, shown = 0, None
    while goes_on():
        batch = ts.sync.get_state_dict("rollouts")  # the same again, if there is no newer one
        if batch["step"] != shown:
            shown = batch["step"]
            print(f"step {step}: reward {batch['rewards'].mean():.2f} by the weights of {shown}")
        optimizer.zero_grad()
        loss(policy, batch).backward()
        optimizer.step()
        step += 1
        publisher.publish(step=step)  # waits for no reader


if __name__ == "__main__":
    ts.sync.initialize()
    generator = multiprocessing.get_context("spawn").Process(
        target=generate, args=(100,), daemon=True
    )
    generator.start()
    train(generator.is_alive)
    ts.sync.shutdown()
    sys.exit(generator.exitcode)
