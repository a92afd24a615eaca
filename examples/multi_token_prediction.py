"""Trains a model that predicts two tokens ahead, on a pipeline of two stages.

Its last layer borrows the weights of the first, and the embedding is also the
head. Nothing tells hpc so: it keeps a copy of each on both stages, and sums
their gradients. After `make build`:

    PATH=$PWD/build/bin:$PATH build/env/bin/python examples/multi_token_prediction.py
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

import hpc
from hpc.models.llama import DecoderLayer, LlamaConfig, RMSNorm, next_token_loss
from hpc.testing import TOLERANCE, relative_error

CONFIG = LlamaConfig(vocab_size=256, hidden_size=64, intermediate_size=176)
STEPS, LR = 5, 0.1


class MTPLayer(nn.Module):
    """Looks one token further, given each position's state and its next token."""

    def __init__(self, block: nn.Module) -> None:
        super().__init__()
        self.proj = nn.Linear(2 * CONFIG.hidden_size, CONFIG.hidden_size, bias=False)
        self.block = block

    def forward(self, state: Tensor, following: Tensor, positions: Tensor) -> Tensor:
        return self.block(self.proj(torch.cat([state, following], dim=-1)), positions)


class Predictor(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.embed = nn.Embedding(CONFIG.vocab_size, CONFIG.hidden_size)
        nn.init.normal_(self.embed.weight, std=CONFIG.hidden_size**-0.5)
        blocks = [DecoderLayer(CONFIG) for _ in range(3)]
        self.layers = nn.ModuleList([*blocks, MTPLayer(blocks[0])])
        self.norm = RMSNorm(CONFIG.hidden_size, CONFIG.norm_eps)
        self.head = nn.Linear(CONFIG.hidden_size, CONFIG.vocab_size, bias=False)
        self.head.weight = self.embed.weight

    def forward(self, input_ids: Tensor) -> Tensor:
        *blocks, mtp = self.layers
        positions = torch.arange(input_ids.size(1)).unsqueeze(0)
        state = self.embed(input_ids)
        for block in blocks:
            state = block(state, positions)
        following = input_ids[:, 1:]
        further = mtp(state[:, :-1], self.embed(following), positions[:, :-1])
        near = next_token_loss(self.head(self.norm(state)), input_ids)
        far = next_token_loss(self.head(self.norm(further)), following)
        return near + 0.3 * far


torch.manual_seed(0)
model = Predictor()
batch = {"input_ids": torch.randint(CONFIG.vocab_size, (8, 32))}

with tempfile.TemporaryDirectory() as name:
    folder = Path(name)
    hpc.export(model, batch, folder / "model.pt2")
    save_file(batch, folder / "batch.safetensors")
    for command in (
        "hpc-opt model.pt2 --train --optimizer sgd --pp 2 --microbatches 4 "
        "--schedule zero-bubble -o train.hpc --plan plan.json",
        f"hpc-run train.hpc --inputs batch.safetensors --steps {STEPS} --lr {LR} "
        "--save-weights trained.safetensors",
    ):
        print(f"$ {command}", flush=True)
        subprocess.run(command.split(), cwd=folder, check=True)
    plan = json.loads((folder / "plan.json").read_text())
    trained = load_file(folder / "trained.safetensors")

for index, stage in enumerate(plan["pipeline"]["stages"]):
    print(f"stage {index} runs {', '.join(stage['layers'])}")
for name, parameter in plan["parameters"].items():
    if parameter["aliases"]:
        print(f"{name} is on stages {parameter['stages']}")

optimizer = torch.optim.SGD(model.parameters(), lr=LR)
for _ in range(STEPS):
    optimizer.zero_grad()
    model(**batch).backward()
    optimizer.step()
errors = [relative_error(trained[name], w) for name, w in model.state_dict().items()]
print(f"after {STEPS} steps, the weights are within {max(errors):.1e} of PyTorch's")
if not all(error < TOLERANCE[torch.float32] for error in errors):
    sys.exit("MISMATCH")
