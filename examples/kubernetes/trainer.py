"""Teaches a model one sentence, and publishes each step to the store that its environment names."""

import argparse
import json

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import torchstore as ts

SENTENCE = "The weights of this engine come from TorchStore."


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--steps", type=int, default=20)
    options = parser.parse_args()
    tokens = AutoTokenizer.from_pretrained(options.model)(SENTENCE, return_tensors="pt").input_ids
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    publisher = ts.sync.publisher("policy", model, transfer_dtype=torch.bfloat16)
    for step in range(options.steps):
        publisher.publish(step)
        loss = model(tokens, labels=tokens).loss
        print(json.dumps({"step": step, "loss": loss.item()}), flush=True)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()


if __name__ == "__main__":
    main()
