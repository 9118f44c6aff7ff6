"""The model that the trainer and the engine share."""

import torch

WIDTH = 1024


def make_policy() -> torch.nn.Module:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    return torch.nn.Linear(WIDTH, WIDTH, device=device)


def score(policy: torch.nn.Module) -> torch.Tensor:
    """Its loss on one fixed input, which equal weights give alike."""
    device = next(policy.parameters()).device
    loss: torch.Tensor = policy(torch.linspace(-1, 1, WIDTH, device=device)).square().mean()
    return loss
