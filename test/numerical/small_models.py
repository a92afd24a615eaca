"""Models and batches for the numerical tests."""

from dataclasses import dataclass, replace

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hpc.models.llama import Llama, LlamaConfig, RMSNorm, next_token_loss
from support import randomize

#: Every size divides by 2, 3 and 4, as does the batch's sequence.
SMALL = LlamaConfig(
    vocab_size=108,
    hidden_size=192,
    intermediate_size=132,
    num_layers=2,
    num_heads=24,
    num_kv_heads=12,
)
WITH_LABELS = ("input_ids", "labels")
EVERY_KIND = "--tp=2 --sp --dp-shard=2 --microbatches=2 --recompute=full"


def plans(*degrees):
    """Parametrises `plan`, a list of flags: each degree, with and without --sp."""
    flags = [[f"--tp={tp}", *sp] for tp in degrees for sp in ([], ["--sp"])]
    return pytest.mark.parametrize("plan", flags, ids="".join)


def each_plan(*texts):
    """Parametrises `plan`, a list of flags, from command lines."""
    return pytest.mark.parametrize(
        "plan", [text.split() for text in texts], ids="".join
    )


each_schedule = pytest.mark.parametrize(
    "schedule",
    [
        ["--schedule=gpipe"],
        ["--schedule=1f1b"],
        ["--schedule=interleaved", "--virtual-stages=2"],
        ["--schedule=zero-bubble"],
    ],
    ids=["gpipe", "1f1b", "interleaved", "zero-bubble"],
)


def small_llama(**config):
    torch.manual_seed(0)
    return randomize(Llama(replace(SMALL, **config)))


def token_batch(vocabulary, batch=2, sequence=12, names=("input_ids",)):
    shape = (batch, sequence)
    ids, labels = torch.randint(vocabulary, (2, *shape))
    # The ends of the vocabulary, where a shard's range or its padding goes wrong.
    ids[0, :2] = labels[0, -2:] = torch.tensor([0, vocabulary - 1])
    labels[1:, ::3] = -100
    tensors = {
        "input_ids": ids,
        "labels": labels,
        "position_ids": torch.randint(100, shape),
    }
    return {name: tensors[name] for name in names}


class Lambda(nn.Module):
    """Computes `function(self, x)`; `members` are its modules and parameters."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            is_tensor = isinstance(member, torch.Tensor)
            setattr(self, name, nn.Parameter(member) if is_tensor else member)

    def forward(self, x):
        return self.function(self, x)


@dataclass(frozen=True)
class VariedConfig:
    vocabulary: int = 24
    heads: int = 4
    kv_heads: int = 2
    head_dim: int = 4
    mlp_width: int = 24
    layers: int = 1
    fused: bool = False
    qk_norm: bool = False
    bias: bool = True
    tied: bool = False

    @property
    def width(self):
        return self.heads * self.head_dim


class Projections(nn.Module):
    """Several projections of one input, with one weight or with one each."""

    def __init__(self, config, widths):
        super().__init__()
        self.widths = widths
        self.parts = nn.ModuleList(
            nn.Linear(config.width, width, config.bias)
            for width in ([sum(widths)] if config.fused else widths)
        )

    def forward(self, x):
        if len(self.parts) > 1:
            return [part(x) for part in self.parts]
        if len(set(self.widths)) == 1:
            return self.parts[0](x).chunk(len(self.widths), dim=-1)
        return self.parts[0](x).split(self.widths, dim=-1)


class VariedBlock(nn.Module):
    def __init__(self, config):
        super().__init__()
        self.head_dim = config.head_dim
        kv_width = config.kv_heads * config.head_dim
        self.attention_norm = nn.LayerNorm(config.width)
        self.qkv = Projections(config, [config.width, kv_width, kv_width])
        self.q_norm, self.k_norm = (
            RMSNorm(config.head_dim, 1e-6) if config.qk_norm else nn.Identity()
            for _ in range(2)
        )
        self.out = nn.Linear(config.width, config.width, config.bias)
        self.mlp_norm = nn.LayerNorm(config.width)
        self.gate_up = Projections(config, [config.mlp_width] * 2)
        self.down = nn.Linear(config.mlp_width, config.width, config.bias)

    def forward(self, x):
        q, k, v = (
            y.unflatten(-1, (-1, self.head_dim)).transpose(1, 2)
            for y in self.qkv(self.attention_norm(x))
        )
        y = F.scaled_dot_product_attention(
            self.q_norm(q), self.k_norm(k), v, is_causal=True, enable_gqa=True
        )
        x = x + self.out(y.transpose(1, 2).flatten(2))
        gate, up = self.gate_up(self.mlp_norm(x))
        return x + self.down(F.silu(gate) * up)


class VariedModel(nn.Module):
    """Has what the reference model lacks: biases, fused weights, learned positions."""

    def __init__(self, config):
        super().__init__()
        self.tokens = nn.Embedding(config.vocabulary, config.width)
        self.positions = nn.Embedding(128, config.width)
        self.blocks = nn.Sequential(
            *(VariedBlock(config) for _ in range(config.layers))
        )
        self.norm = nn.LayerNorm(config.width)
        self.head = nn.Linear(config.width, config.vocabulary, config.bias)
        if config.tied:
            self.head.weight = self.tokens.weight
        randomize(self)

    def forward(self, input_ids, labels):
        x = self.tokens(input_ids) + self.positions(torch.arange(input_ids.size(1)))
        logits = self.head(self.norm(self.blocks(x)))
        return {"loss": next_token_loss(logits, labels), "logits": logits}
