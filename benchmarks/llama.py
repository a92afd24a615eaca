"""The reference model at the benchmarks' sizes."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor

from benchmarks.harness import Settings
from hpc.models.llama import Llama, LlamaConfig
from hpc.testing import named_outputs

DTYPES = {"f32": torch.float32, "bf16": torch.bfloat16}


@dataclass(frozen=True)
class LlamaCase:
    config: LlamaConfig
    model: Llama
    inputs: dict[str, Tensor]

    @torch.no_grad()
    def expected(self) -> dict[str, Tensor]:
        """Eager PyTorch's outputs, computed in f32 from the same weights."""
        return named_outputs(copy.deepcopy(self.model).float()(**self.inputs))

    def forward_flops(self) -> int:
        """Counts the matmuls, and the unmasked half of attention."""
        batch, sequence = self.inputs["input_ids"].shape
        linears = (m for m in self.model.modules() if isinstance(m, torch.nn.Linear))
        projections = sum(linear.weight.numel() for linear in linears)
        attention = self.config.num_layers * sequence * self.config.hidden_size
        return 2 * batch * sequence * (projections + attention)

    def __str__(self) -> str:
        batch, sequence = self.inputs["input_ids"].shape
        config = self.config
        return (
            f"vocabulary {config.vocab_size}, hidden {config.hidden_size}, "
            f"MLP {config.intermediate_size}, {config.num_layers} layers, "
            f"{batch} x {sequence} tokens"
        )


def make_llama(settings: Settings, precision: str) -> LlamaCase:
    torch.manual_seed(0)
    config = LlamaConfig(
        vocab_size=settings.scaled(8192),
        hidden_size=settings.scaled(512, multiple_of=16),
        intermediate_size=settings.scaled(1408),
        num_layers=settings.scaled(4),
        num_heads=8,
        num_kv_heads=2,
    )
    shape = (settings.scaled(4), settings.scaled(256, multiple_of=2))
    inputs = {"input_ids": torch.randint(config.vocab_size, shape)}
    return LlamaCase(config, Llama(config).to(DTYPES[precision]).eval(), inputs)
