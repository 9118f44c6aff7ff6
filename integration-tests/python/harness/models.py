"""Small Transformers models with random weights."""

import torch
import transformers

SIZES = {
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 32,
    "max_position_embeddings": 128,
    "initializer_range": 0.1,
    # No multiple of 64, so that vLLM pads it.
    "vocab_size": 250,
}
KINDS = {
    "llama": {"tie_word_embeddings": True, "hidden_size": 128, "eos_token_id": 1},
    "qwen3": {"hidden_size": 128},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 64},
    "mixtral": {"num_local_experts": 3},
}
TOKENS = [5, 17, 249, 3, 128, 64, 200, 9]


def make(kind="llama", seed=0, **sizes):
    torch.manual_seed(seed)
    config = transformers.AutoConfig.for_model(kind, **SIZES | KINDS[kind] | sizes)
    model = transformers.AutoModelForCausalLM.from_config(config)
    for parameter in model.parameters():
        if parameter.dim() == 1:
            parameter.data += 0.1 * torch.randn_like(parameter)
    return model.eval()


@torch.no_grad()
def logprobs(model, tokens=TOKENS):
    """Of each token after the first."""
    ids = torch.tensor([tokens], device=model.device)
    return model(ids).logits[0, :-1].float().log_softmax(-1).gather(1, ids[0, 1:, None])[:, 0].cpu()


def save(model, folder):
    """With a tokenizer that has a token for each of the first 250 characters."""
    from tokenizers import Tokenizer, decoders, models

    characters = Tokenizer(models.BPE({chr(n): n for n in range(SIZES["vocab_size"])}, []))
    characters.decoder = decoders.Fuse()
    transformers.PreTrainedTokenizerFast(
        tokenizer_object=characters,
        pad_token=chr(0),
        eos_token=chr(1),
        chat_template="{% for each in messages %}{{ each.content }}\n{% endfor %}",
    ).save_pretrained(folder)
    model.save_pretrained(folder)
    return folder
