"""Runs the recipe for vLLM's own update calls on each model, and saves what the engine computes."""

import json
import os
import sys

import vllm_on_cpu  # noqa: F401
from vllm import LLM, SamplingParams

from harness import models, recipes
from torchstore import stats


def read(worker):
    return sum(each["bytes_read"] for each in stats().values())


def reloads(worker):
    return worker.weight_transfer_engine.receiver._reloads


def tried(folder, key):
    llm = LLM(
        folder,
        dtype="bfloat16" if key == "fp8" else "float32",
        load_format="auto" if os.path.exists(f"{folder}/model.safetensors") else "torchstore",
        tensor_parallel_size=2,
        enforce_eager=True,
        kv_cache_memory_bytes=8 << 20,
        weight_transfer_config={"backend": "torchstore"},
        additional_config={"torchstore": {"key": key}},
    )

    def logprobs():
        options = SamplingParams(max_tokens=1, prompt_logprobs=0)
        (result,) = llm.generate({"prompt_token_ids": models.TOKENS}, options, use_tqdm=False)
        pairs = zip(result.prompt_logprobs[1:], models.TOKENS[1:], strict=True)
        return [found[token].logprob for found, token in pairs]

    for step in (0, 1, 2):
        error = None
        try:
            recipes.run("vllm", 1, llm=llm, step=step)
        except Exception as refusal:
            error = str(refusal)
        yield {
            "error": error,
            "logprobs": logprobs(),
            "bytes_read": llm.collective_rpc(read),
            "reloads": llm.collective_rpc(reloads),
        }
    llm.llm_engine.engine_core.shutdown()


results = {key: list(tried(f"{sys.argv[1]}/{key}", key)) for key in sys.argv[2:]}
with open(f"{sys.argv[1]}/results.json", "w") as file:
    json.dump(results, file)
