"""The demo's models: a built-in transformer when the name is None, or one from Hugging Face.

All are float32 and in eval mode, even to train: with no dropout, equal weights give equal logits.
"""

import os
from pathlib import Path
from typing import Any

import torch
from demo_ranks import DemoError
from torch import nn
from torch.nn import functional

_VOCABULARY = 8192
_WIDTH = 512
_HEADS = 8
_LAYERS = 4
_BATCH = 2
_TOKENS = 16


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention_norm = nn.LayerNorm(_WIDTH)
        self.qkv = nn.Linear(_WIDTH, 3 * _WIDTH)
        self.projection = nn.Linear(_WIDTH, _WIDTH)
        self.mlp = nn.Sequential(
            nn.LayerNorm(_WIDTH),
            nn.Linear(_WIDTH, 4 * _WIDTH),
            nn.GELU(),
            nn.Linear(4 * _WIDTH, _WIDTH),
        )

    def forward(self, hidden: torch.Tensor) -> torch.Tensor:
        qkv = self.qkv(self.attention_norm(hidden)).unflatten(-1, (3, _HEADS, -1))
        query, key, value = qkv.permute(2, 0, 3, 1, 4)
        attended = functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        hidden = hidden + self.projection(attended.transpose(1, 2).flatten(2))
        output: torch.Tensor = hidden + self.mlp(hidden)
        return output


class Transformer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.tokens = nn.Embedding(_VOCABULARY, _WIDTH)
        self.positions = nn.Parameter(torch.randn(_TOKENS, _WIDTH))
        self.blocks = nn.Sequential(*(Block() for _ in range(_LAYERS)))
        self.norm = nn.LayerNorm(_WIDTH)
        self.head = nn.Linear(_WIDTH, _VOCABULARY, bias=False)

    def forward(self, input_ids: torch.Tensor) -> dict[str, torch.Tensor]:
        hidden = self.blocks(self.tokens(input_ids) + self.positions)
        return {"logits": self.head(self.norm(hidden))}


def fetch(name: str | None) -> int:
    """Downloads the model if need be, and checks that it runs. Returns its size in bytes."""
    if name is not None and not Path(name).is_dir():
        if Path(name).exists():
            raise DemoError(f'cannot load "{name}": it is a file. Give the model\'s folder.')
        if not name or name.startswith(("/", ".", "~")) or name.count("/") > 1:
            raise DemoError(f'cannot load "{name}": there is no such folder')
    try:
        model = load(name)
    except Exception as error:
        raise DemoError(f'cannot load "{name}": {_first_line(error)}') from error
    try:
        predict(model, torch.device("cpu"))
    except Exception as error:
        raise DemoError(f'cannot run "{name}" on random input: {_first_line(error)}') from error
    return sum(tensor.nbytes for tensor in model.state_dict().values())


def _first_line(error: Exception) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def load(name: str | None) -> nn.Module:
    """The model that the trainers start from, the same in every process."""
    torch.manual_seed(0)
    if name is None:
        return Transformer().eval()
    architecture, config = _architecture(name)
    model: nn.Module = architecture.from_pretrained(name, config=config, dtype=torch.float32)
    return model.eval()


def untrained(name: str | None) -> nn.Module:
    """The same architecture with other, random weights."""
    torch.manual_seed(1)
    if name is None:
        return Transformer().eval()
    architecture, config = _architecture(name)
    model: nn.Module = architecture(config)
    return model.float().eval()


def _architecture(name: str) -> tuple[Any, Any]:
    """The class that the checkpoint was saved from, or else its base model, and its config."""
    os.environ.setdefault("TRANSFORMERS_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    import transformers

    config = transformers.AutoConfig.from_pretrained(
        name, dtype=torch.float32, trust_remote_code=False
    )
    known = [each for each in config.architectures or () if hasattr(transformers, each)]
    if known:
        return getattr(transformers, known[0]), config
    return transformers.MODEL_MAPPING[type(config)], config


def loss(model: nn.Module, device: torch.device, seed: int) -> torch.Tensor:
    """How badly the model has memorized the random labels of one random batch."""
    random = torch.Generator().manual_seed(seed)
    logits = _logits(model, device, random).flatten(0, -2)
    labels = torch.randint(logits.shape[1], logits.shape[:1], generator=random)
    return functional.cross_entropy(logits, labels.to(device))


@torch.no_grad()
def predict(model: nn.Module, device: torch.device) -> torch.Tensor:
    """The logits for an input that is the same in every process."""
    return _logits(model, device, torch.Generator().manual_seed(1000))


def _logits(model: nn.Module, device: torch.device, random: torch.Generator) -> torch.Tensor:
    """A model without a head gives its hidden states instead."""
    output = model(**{name: value.to(device) for name, value in _inputs(model, random).items()})
    logits: torch.Tensor = output["logits" if "logits" in output else next(iter(output))]
    return logits


def _inputs(model: nn.Module, random: torch.Generator) -> dict[str, torch.Tensor]:
    """A random batch of the text, images or sound that the model takes."""
    config: Any = getattr(model, "config", None)
    vocabulary = getattr(config, "vocab_size", _VOCABULARY)
    tokens = torch.randint(vocabulary, (_BATCH, _TOKENS), generator=random)
    match kind := getattr(model, "main_input_name", "input_ids"):
        case "pixel_values":
            size = getattr(config, "image_size", 224)
            sides = (size, size) if isinstance(size, int) else size
            channels = getattr(config, "num_channels", 3)
            value = torch.randn(_BATCH, channels, *sides, generator=random)
        case "input_features":
            frames = 2 * config.max_source_positions
            value = torch.randn(_BATCH, config.num_mel_bins, frames, generator=random)
        case "input_values":
            value = torch.randn(_BATCH, 8000, generator=random)
        case _:
            value = tokens
            if isinstance(end := getattr(config, "eos_token_id", None), int) and end < vocabulary:
                # BART's classifier reads each row at its end token.
                tokens[:, -1] = end
    if getattr(config, "is_encoder_decoder", False):
        return {kind: value, "decoder_input_ids": tokens}
    return {kind: value}
