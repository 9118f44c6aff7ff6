"""Reinforcement learning in which the trainer and the generator work at the same time.

    .venv/bin/python examples/rl_loop.py

The policy sees four numbers, and is rewarded for picking the largest. Weights go one way through
the store, and the generator takes the newest. Rollouts go the other way through a queue, and each
is trained on once.
"""

import contextlib
import multiprocessing
from typing import Any

import torch
from torch import nn
from torch.distributions import Categorical

import torchstore as ts

ACTIONS = 4
BATCH = 16
CLIP = 0.2


def roll_out(policy: nn.Module, step: int | None) -> dict[str, Any]:
    states = torch.randn(16, ACTIONS)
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


def generate() -> None:
    torch.manual_seed(1)
    policy = nn.Linear(ACTIONS, ACTIONS)
    subscriber = ts.sync.subscriber("policy", policy)
    rollouts = ts.sync.queue("rollouts", max_items=2 * BATCH)  # bounds how stale they get
    info = subscriber.update()
    while True:
        rollouts.put_many(roll_out(policy, info.step) for _ in range(BATCH))
        with contextlib.suppress(ts.DeadlineExceeded):
            info = subscriber.update(timeout=0)  # skips the versions that it was too slow for


def train(steps: int) -> None:
    torch.manual_seed(0)
    policy = nn.Linear(ACTIONS, ACTIONS)
    optimizer = torch.optim.SGD(policy.parameters(), lr=1.0)
    publisher, rollouts = ts.sync.publisher("policy", policy), ts.sync.queue("rollouts")
    for step in range(steps):
        publisher.publish(step=step)  # waits for no reader
        with rollouts.take(BATCH) as samples:  # they come again if this block fails
            batch = torch.utils.data.default_collate(samples)
            optimizer.zero_grad()
            loss(policy, batch).backward()
            optimizer.step()
        reward, used = batch["rewards"].mean(), batch["step"][0]
        print(f"step {step}: reward {reward:.2f} by the weights of {used}")


if __name__ == "__main__":
    ts.sync.initialize()
    generator = multiprocessing.get_context("spawn").Process(target=generate, daemon=True)
    generator.start()
    train(100)
    generator.terminate()
    ts.sync.shutdown()
