"""One rank of the trainer, which run.py starts. Three of its lines are TorchStore's."""

import json
import os
import sys
import time
import urllib.error
import urllib.request
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.nn.utils.rnn import pad_sequence
from transformers import AutoModelForCausalLM, AutoTokenizer

import torchstore as ts

QUESTIONS = [
    "Say hello.",
    "Name a fruit.",
    "Name a country.",
    "What is RAM?",
    "Name a planet.",
    "Cheer!",
]
GROUP, TOKENS = 12, 8
TOLERANCE = 0.01


def sample(url: str, prompt: list[int], seed: int) -> list[dict[str, Any]]:
    """Waits for an engine that is starting."""
    body = {"prompt": prompt, "n": GROUP, "max_tokens": TOKENS, "seed": seed, "logprobs": 0}
    body |= {"temperature": 1, "top_p": 1, "return_token_ids": True}
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(f"{url}/v1/completions", json.dumps(body).encode(), headers)
    while True:
        try:
            with urllib.request.urlopen(request) as reply:
                return list(json.load(reply)["choices"])
        except urllib.error.HTTPError:
            raise
        except OSError:
            time.sleep(0.2)


def reward(text: str) -> float:
    """The share of its characters that are capitals."""
    return sum(map(str.isupper, text)) / max(len(text), TOKENS)


def main(url: str, name: str, steps: int, learning_rate: float) -> None:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        torch.cuda.set_device(device := torch.device("cuda", int(os.environ["LOCAL_RANK"])))
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    tokenizer: Any = AutoTokenizer.from_pretrained(name)
    model: Any = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    for module in (*model.model.layers, model):
        fully_shard(module, reshard_after_forward=False)
    optimizer = torch.optim.AdamW(model.parameters(), learning_rate, weight_decay=0)
    publisher = ts.sync.publisher("policy", model)

    def padded(rows: list[list[float]]) -> torch.Tensor:
        return pad_sequence(list(map(torch.tensor, rows)), batch_first=True).to(device)

    for step in range(steps):
        publisher.publish(step)
        (engine,) = ts.sync.wait_for_readers("policy", step=step)[-1:]

        turn = step * ranks + rank
        chat = [
            {"role": "system", "content": "Be brief."},
            {"role": "user", "content": QUESTIONS[turn % len(QUESTIONS)]},
        ]
        prompt = tokenizer.apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
        group = sample(url, prompt, seed=GROUP * turn)
        rewards = torch.tensor([reward(each["text"]) for each in group], device=device)
        advantages = (rewards - rewards.mean()) / (rewards.std() + 1e-4)
        tokens = padded([prompt + each["token_ids"] for each in group])
        mask = padded([[1.0] * len(each["token_ids"]) for each in group])
        sampled = padded([each["logprobs"]["token_logprobs"] for each in group])

        logits = model(tokens[:, :-1], logits_to_keep=mask.size(1), use_cache=False).logits
        logprobs = logits.log_softmax(-1).gather(2, tokens[:, len(prompt) :, None])[..., 0]
        gap = ((logprobs.detach() - sampled) * mask).abs().max()
        # Each group is used once, by the weights that made it, so the ratio needs no clipping.
        ratios = (logprobs - sampled).exp()
        (-(ratios * advantages[:, None] * mask).sum() / mask.sum()).backward()
        optimizer.step()
        optimizer.zero_grad()

        dist.all_reduce(gap, dist.ReduceOp.MAX)
        dist.all_reduce(mean := rewards.mean() / ranks)
        if rank == 0:
            pause = 1e3 * (engine.last_sync["copy"] + engine.last_sync["engine"])
            print(
                f"step {step:2}  reward {mean:.2f}  log-probabilities within {gap:.0e}  "
                f"pause {pause:3.0f} ms  {group[0]['text']!r}",
                flush=True,
            )
        if not gap < TOLERANCE:
            sys.exit(f"the engine does not have the weights of step {step}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4]))
