"""The reference model: a Llama-style causal language model.

It is plain PyTorch with Hugging Face's parameter names, and can be exported,
traced and scripted.
"""

from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional as F


@dataclass(frozen=True)
class LlamaConfig:
    """The defaults are the demo's sizes."""

    vocab_size: int = 32000
    hidden_size: int = 256
    intermediate_size: int = 512
    num_layers: int = 2
    num_heads: int = 4
    num_kv_heads: int = 2
    tie_embeddings: bool = False
    #: "manual" spells attention out as matmul, mask, softmax, matmul.
    attention: Literal["sdpa", "manual"] = "sdpa"
    rope_theta: float = 10000.0
    norm_eps: float = 1e-6

    def __post_init__(self) -> None:
        if self.attention not in ("sdpa", "manual"):
            raise ValueError(f"attention is {self.attention!r}; use 'sdpa' or 'manual'")
        if self.hidden_size % (2 * self.num_heads):
            raise ValueError(
                f"hidden size {self.hidden_size} does not split into "
                f"{self.num_heads} heads of even width"
            )
        if self.num_heads % self.num_kv_heads:
            raise ValueError(
                f"{self.num_heads} heads cannot share "
                f"{self.num_kv_heads} key-value heads equally"
            )

    @property
    def head_dim(self) -> int:
        return self.hidden_size // self.num_heads


class RMSNorm(nn.Module):
    def __init__(self, width: int, eps: float) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.ones(width))
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        wide = x.float()
        wide = wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + self.eps)
        return self.weight * wide.to(x.dtype)


def rotary_tables(
    position_ids: Tensor, head_dim: int, theta: float, dtype: torch.dtype
) -> tuple[Tensor, Tensor]:
    """Returns cosines and sines of shape [batch, 1, sequence, head_dim]."""
    channels = torch.arange(0, head_dim, 2, device=position_ids.device).float()
    frequencies = 1.0 / torch.pow(theta, channels / head_dim)
    angles = position_ids.unsqueeze(-1).float() * frequencies
    angles = torch.cat([angles, angles], dim=-1).unsqueeze(1)
    return angles.cos().to(dtype), angles.sin().to(dtype)


def rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    low, high = x.chunk(2, dim=-1)
    return x * cos + torch.cat([-high, low], dim=-1) * sin


def manual_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    group = q.size(1) // k.size(1)
    k = k.repeat_interleave(group, dim=1)
    v = v.repeat_interleave(group, dim=1)
    length = q.size(2)
    future = torch.ones(length, length, dtype=torch.bool, device=q.device).triu(1)
    scores = torch.matmul(q, k.transpose(-2, -1)) * q.size(3) ** -0.5
    scores = scores.masked_fill(future, float("-inf"))
    return torch.matmul(scores.float().softmax(-1).to(q.dtype), v)


class Attention(nn.Module):
    # Scripting compiles only the branch that a constant selects.
    __constants__ = ("use_sdpa",)

    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.head_dim = config.head_dim
        self.rope_theta = config.rope_theta
        self.use_sdpa = config.attention == "sdpa"
        width, kv_width = config.hidden_size, config.num_kv_heads * config.head_dim
        self.q_proj = nn.Linear(width, width, bias=False)
        self.k_proj = nn.Linear(width, kv_width, bias=False)
        self.v_proj = nn.Linear(width, kv_width, bias=False)
        self.o_proj = nn.Linear(width, width, bias=False)

    def split_heads(self, x: Tensor) -> Tensor:
        return x.view(x.size(0), x.size(1), -1, self.head_dim).transpose(1, 2)

    def forward(self, x: Tensor, position_ids: Tensor) -> Tensor:
        cos, sin = rotary_tables(position_ids, self.head_dim, self.rope_theta, x.dtype)
        q = rotate(self.split_heads(self.q_proj(x)), cos, sin)
        k = rotate(self.split_heads(self.k_proj(x)), cos, sin)
        v = self.split_heads(self.v_proj(x))
        if self.use_sdpa:
            y = F.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        else:
            y = manual_attention(q, k, v)
        return self.o_proj(y.transpose(1, 2).flatten(2))


class MLP(nn.Module):
    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        width, inner = config.hidden_size, config.intermediate_size
        self.gate_proj = nn.Linear(width, inner, bias=False)
        self.up_proj = nn.Linear(width, inner, bias=False)
        self.down_proj = nn.Linear(inner, width, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        return self.down_proj(F.silu(self.gate_proj(x)) * self.up_proj(x))


class DecoderLayer(nn.Module):
    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.input_layernorm = RMSNorm(config.hidden_size, config.norm_eps)
        self.self_attn = Attention(config)
        self.post_attention_layernorm = RMSNorm(config.hidden_size, config.norm_eps)
        self.mlp = MLP(config)

    def forward(self, x: Tensor, position_ids: Tensor) -> Tensor:
        x = x + self.self_attn(self.input_layernorm(x), position_ids)
        return x + self.mlp(self.post_attention_layernorm(x))


class Decoder(nn.Module):
    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.embed_tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.layers = nn.ModuleList(
            DecoderLayer(config) for _ in range(config.num_layers)
        )
        self.norm = RMSNorm(config.hidden_size, config.norm_eps)

    def forward(self, input_ids: Tensor, position_ids: Tensor) -> Tensor:
        x = self.embed_tokens(input_ids)
        for layer in self.layers:
            x = layer(x, position_ids)
        return self.norm(x)


def next_token_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Mean cross-entropy of each position against the next label, skipping -100."""
    return F.cross_entropy(
        logits[:, :-1].flatten(0, 1).float(), labels[:, 1:].flatten(), ignore_index=-100
    )


class Llama(nn.Module):
    def __init__(self, config: LlamaConfig) -> None:
        super().__init__()
        self.model = Decoder(config)
        self.lm_head = nn.Linear(config.hidden_size, config.vocab_size, bias=False)
        # At PyTorch's default of 1, a tied head would give logits in the hundreds.
        nn.init.normal_(self.model.embed_tokens.weight, std=config.hidden_size**-0.5)
        if config.tie_embeddings:
            self.lm_head.weight = self.model.embed_tokens.weight

    def forward(
        self,
        input_ids: Tensor,
        labels: Tensor | None = None,
        position_ids: Tensor | None = None,
    ) -> dict[str, Tensor | None]:
        if position_ids is None:
            positions = torch.arange(input_ids.size(1), device=input_ids.device)
            position_ids = positions.unsqueeze(0)
        logits = self.lm_head(self.model(input_ids, position_ids))
        outputs: dict[str, Tensor | None] = {}
        if labels is not None:
            outputs["loss"] = next_token_loss(logits, labels)
        elif not torch.jit.is_tracing():  # A trace can return nothing but tensors.
            outputs["loss"] = None
        outputs["logits"] = logits
        return outputs
