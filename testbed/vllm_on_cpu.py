"""The `vllm` command of the official CUDA wheel, on a machine with no GPU and no compiler.

PyTorch stands in for the C kernels of vLLM's own CPU runner: the batch's bookkeeping, attention,
experts, block FP8 and sampling. The server, scheduler, models, loaders and weight transfer stay
vLLM's. It has no penalties, sliding windows or speculative decoding. Import it before vLLM.
"""

import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

os.environ.update(
    VLLM_TARGET_DEVICE="cpu",
    VLLM_CPU_OMP_THREADS_BIND="nobind",
    VLLM_NO_USAGE_STATS="1",
    VLLM_HOST_IP="127.0.0.1",
    GLOO_SOCKET_IFNAME="lo",
    TORCHDYNAMO_DISABLE="1",
)

import torch
from torch import Tensor
from torch.nn import functional
from vllm.platforms import CpuArchEnum, cpu

# On x86 it insists on Triton for the CPU, and on AMX it packs weights for kernels that are absent.
cpu.CpuPlatform.get_cpu_architecture = classmethod(lambda _: CpuArchEnum.OTHER)
torch.cpu._is_amx_tile_supported = lambda: False
# Having looked for a GPU counts as having used one, after which vLLM would not fork.
torch.cuda._is_in_bad_fork = lambda: False

from vllm import _cpu_ops

_configure = cpu.CpuPlatform.check_and_update_config


def _configure_for_stand_ins(_: object, config: Any) -> None:
    config.compilation_config.custom_ops = ["none"]
    _configure(config)
    # Each spawned process would import vLLM again, which takes longer than all the rest.
    os.environ["VLLM_WORKER_MULTIPROC_METHOD"] = "fork"


cpu.CpuPlatform.check_and_update_config = classmethod(_configure_for_stand_ins)


def kernel(function: Callable[..., Any]) -> Callable[..., Any]:
    for home in (_cpu_ops, torch.ops._C):
        setattr(home, function.__name__, function)
    return function


def _requests(states: Tensor, starts: Tensor) -> Iterator[tuple[int, int, slice]]:
    """Each one's row in the batch, its row in the runner's state, and its tokens in the batch."""
    bounds = starts.tolist()
    for row, state in enumerate(states.tolist()):
        if state >= 0:
            yield row, state, slice(bounds[row], bounds[row + 1])


@kernel
def init_cpu_memory_env(nodes: object) -> None:
    """Binds no memory."""


@kernel
def gather_block_table_cpu(table: Tensor, out: Tensor, states: Tensor, *_: object) -> None:
    out[: len(states)] = table[states.long()]


@kernel
def compute_slot_mapping_cpu(
    table: Tensor,
    slots: Tensor,
    states: Tensor,
    starts: Tensor,
    positions: Tensor,
    block_size: int,
    enabled: bool,
    padding: int,
) -> None:
    slots.fill_(padding)
    for _, state, tokens in _requests(states, starts) if enabled else ():
        at = positions[tokens]
        slots[tokens] = table[state, at // block_size] * block_size + at % block_size


@kernel
def prepare_prefill_inputs_cpu(
    inputs: Tensor,
    following: Tensor,
    states: Tensor,
    starts: Tensor,
    known: Tensor,
    prompt_lengths: Tensor,
    computed: Tensor,
) -> None:
    for _, state, tokens in _requests(states, starts):
        if (first := int(computed[state])) < prompt_lengths[state]:
            end = first + tokens.stop - tokens.start
            inputs[tokens] = known[state, first:end]
            following[..., state] = known[state, end] if end < prompt_lengths[state] else 0


@kernel
def get_prompt_logprobs_token_ids_cpu(
    count: int, starts: Tensor, states: Tensor, computed: Tensor, known: Tensor
) -> Tensor:
    targets = torch.zeros(count, dtype=torch.int64)
    for _, state, tokens in _requests(states, starts):
        targets[tokens] = known[state, computed[state] + 1 :][: tokens.stop - tokens.start]
    return targets


@kernel
def prepare_pos_seq_lens_cpu(
    states: Tensor, starts: Tensor, computed: Tensor, positions: Tensor, lengths: Tensor
) -> None:
    lengths.zero_()
    for row, state, tokens in _requests(states, starts):
        first = int(computed[state])
        lengths[row] = end = first + tokens.stop - tokens.start
        positions[tokens] = torch.arange(first, end)


@kernel
def combine_sampled_and_draft_tokens_cpu(
    inputs: Tensor,
    states: Tensor,
    last_sampled: Tensor,
    starts: Tensor,
    lengths: Tensor,
    prompt_lengths: Tensor,
    *_: object,
) -> Tensor:
    lasts, rows = starts[1 : len(states) + 1].long() - 1, states.long()
    decodes = lengths[: len(states)] > prompt_lengths[rows]
    inputs[lasts[decodes]] = last_sampled.view(-1)[rows[decodes]].to(inputs.dtype)
    return lasts


@kernel
def post_update_cpu(
    states: Tensor,
    computed: Tensor,
    last_sampled: Tensor,
    bin_counts: object,
    sampled: Tensor,
    sampled_counts: Tensor,
    rejected_counts: Tensor,
    starts: Tensor,
    known: Tensor,
    totals: Tensor,
) -> None:
    for row, state, tokens in _requests(states, starts):
        computed[state] += tokens.stop - tokens.start
        if sampled_counts[row]:
            last_sampled[state] = known[state, totals[state]] = sampled[row, 0]
            totals[state] += 1


@kernel
def gumbel_sample_cpu(
    logits: Tensor,
    states: Tensor,
    temperatures: Tensor,
    seeds: Tensor,
    positions: Tensor,
    applies_temperature: bool,
    *_: object,
) -> Tensor:
    chosen = logits.argmax(-1)
    for row, state in enumerate(states.tolist()):
        if (temperature := float(temperatures[state])) > 0:
            scaled = logits[row].float() / (temperature if applies_temperature else 1)
            seed = hash((int(seeds[state]), int(positions[row]))) % (1 << 63)
            point = torch.rand((), generator=torch.Generator().manual_seed(seed))
            shares = scaled.softmax(-1).cumsum(-1)
            chosen[row] = torch.searchsorted(shares, point * shares[-1], right=True).clamp(
                max=len(shares) - 1
            )
    return chosen


@kernel
def cpu_attn_get_scheduler_metadata(**_: object) -> Tensor:
    return torch.empty(0)


@kernel
def cpu_attn_reshape_and_cache(
    key: Tensor, value: Tensor, keys: Tensor, values: Tensor, slots: Tensor, *_: Any, **__: Any
) -> None:
    """A cache is [block, head, token, channel]."""
    (rows,) = (slots[: len(key)] >= 0).nonzero(as_tuple=True)
    blocks, tokens = slots[rows] // keys.size(2), slots[rows] % keys.size(2)
    keys[blocks, :, tokens], values[blocks, :, tokens] = key[rows], value[rows]


@kernel
def cpu_attention_with_kv_cache(
    query: Tensor,
    key_cache: Tensor,
    value_cache: Tensor,
    output: Tensor,
    query_start_loc: Tensor,
    seq_lens: Tensor,
    scale: float,
    block_table: Tensor,
    **_: object,
) -> None:
    """All requests in one call, each padded to the longest."""
    starts, counts = query_start_loc[:-1].long(), query_start_loc.diff().long()
    longest, steps = int(seq_lens.max()), torch.arange(int(counts.max()))
    is_real = steps < counts[:, None]
    tokens = (starts[:, None] + steps) * is_real
    visible = torch.arange(longest) <= ((seq_lens - counts)[:, None] + steps)[..., None]
    blocks = block_table[: len(counts), : -(-longest // key_cache.size(2))].long()
    is_written = (torch.arange(longest) < seq_lens[:, None])[:, None, :, None]
    keys, values = (
        cache[blocks].transpose(1, 2).flatten(2, 3)[:, :, :longest].where(is_written, 0)
        for cache in (key_cache, value_cache)
    )
    attended = functional.scaled_dot_product_attention(
        query[tokens].transpose(1, 2), keys, values, visible[:, None], scale=scale, enable_gqa=True
    )
    output[tokens[is_real]] = attended.transpose(1, 2)[is_real]


@kernel
def cpu_prepack_moe_weight(weight: Tensor, isa: str) -> Tensor:
    """It does reorder them, as real kernels do, so that an update must pack them again."""
    return weight.flip(1)


@kernel
def cpu_fused_moe(
    output: Tensor,
    hidden: Tensor,
    gate_up: Tensor,
    down: Tensor,
    gate_up_bias: object,
    down_bias: object,
    shares: Tensor,
    experts: Tensor,
    *_: object,
    **__: object,
) -> None:
    output.zero_()
    for expert in experts.unique().tolist():
        tokens, choices = (experts == expert).nonzero(as_tuple=True)
        gate, up = functional.linear(hidden[tokens], gate_up[expert].flip(0)).chunk(2, -1)
        result = functional.linear(functional.silu(gate) * up, down[expert].flip(0))
        output.index_add_(0, tokens, (result * shares[tokens, choices, None]).to(output.dtype))


@kernel
def convert_weight_packed(weight: Tensor) -> Tensor:
    return weight.view(torch.uint8).flip(0).view(weight.dtype)


@kernel
def fp8_scaled_mm_cpu(
    inputs: Tensor,
    weight: Tensor,
    scales: Tensor,
    block: list[int],
    bias: Tensor | None,
    *_: object,
) -> Tensor:
    each = scales.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)
    widened = weight.float().flip(0) * each[: weight.size(0), : weight.size(1)]
    return functional.linear(inputs, widened.to(inputs.dtype), bias)


from vllm.model_executor.kernels.linear.fp8.cpu import CPUFp8BlockLinearKernel
from vllm.model_executor.models import registry

CPUFp8BlockLinearKernel.is_supported = classmethod(lambda *_: (True, None))

# It would start another interpreter, to keep a model's imports from touching CUDA.
registry._run_in_subprocess = lambda inspect: inspect()

if __name__ == "__main__":
    from vllm.entrypoints.cli.main import main

    sys.exit(main())
