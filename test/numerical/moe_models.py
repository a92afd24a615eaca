"""Experts with a routing that a test dictates, and a plain loop to hold them to."""

import copy
from dataclasses import replace
from pathlib import Path
from tempfile import mkdtemp

import torch
from torch import nn
from torch.nn import functional as F

import hpc  # noqa: F401  (registers torch.ops.hpc)
from support import Trainable, eager_outputs, save_model, save_tensors

BATCH, SEQUENCE, HIDDEN, INNER, EXPERTS, SLOTS = 4, 40, 24, 20, 4, 2


def loop_over_experts(x, ids, weights, gate_up, down, swiglu_limit, layout, **gpt_oss):
    """Each expert computes all tokens, and counts for those that chose it."""
    if layout == "EOI":
        gate_up, down = gate_up.mT, down.mT
    y = torch.zeros_like(x)
    for expert in range(len(down)):
        both = x @ gate_up[expert]
        g, u = both.chunk(2, -1)
        if gpt_oss:
            both = both + gpt_oss["gate_up_bias"][expert]
            g, u = both[..., ::2], both[..., 1::2]
        if swiglu_limit:
            g, u = g.clamp(max=swiglu_limit), u.clamp(-swiglu_limit, swiglu_limit)
        if gpt_oss:
            rows = ((u + 1) * g * torch.sigmoid(1.702 * g)) @ down[expert]
            rows = rows + gpt_oss["down_bias"][expert]
        else:
            rows = (F.silu(g) * u) @ down[expert]
        y = y + rows * (weights * (ids == expert)).sum(-1, keepdim=True)
    return y


class Experts(nn.Module):
    """`shift` and `weights` are parameters, so the op's every gradient shows."""

    def __init__(self, layout="EIO", limit=None, gpt_oss=False, inner=INNER):
        super().__init__()
        gate_up = torch.randn(EXPERTS, HIDDEN, 2 * inner) / HIDDEN**0.5
        down = torch.randn(EXPERTS, inner, HIDDEN) / inner**0.5
        if layout == "EOI":
            gate_up, down = gate_up.mT.contiguous(), down.mT.contiguous()
        self.gate_up, self.down = nn.Parameter(gate_up), nn.Parameter(down)
        self.shift = nn.Parameter(0.1 * torch.randn(BATCH, SEQUENCE, HIDDEN))
        self.weights = nn.Parameter(torch.rand(BATCH, SEQUENCE, SLOTS))
        self.options = {"swiglu_limit": limit, "layout": layout}
        self.biases = nn.ParameterDict()
        if gpt_oss:
            self.options |= {"activation": "gpt_oss", "interleaved": True}
            self.biases["gate_up_bias"] = torch.randn(EXPERTS, 2 * inner)
            self.biases["down_bias"] = torch.randn(EXPERTS, HIDDEN)
        self.is_oracle = False

    def forward(self, x, ids):
        mix = loop_over_experts if self.is_oracle else torch.ops.hpc.moe
        operands = (x + self.shift, ids, self.weights, self.gate_up, self.down)
        y = mix(*operands, **self.options, **dict(self.biases.items()))
        return {"loss": (y - x).square().mean(), "y": y}


def routings():
    """Ids by name. Under --ep 4, row r of the batch and expert r are rank r's."""
    shape = (BATCH, SEQUENCE, SLOTS)
    even = torch.arange(BATCH * SEQUENCE * SLOTS).view(shape) % EXPERTS
    odds = torch.tensor([40.0, 1, 8, 2]).expand(BATCH * SEQUENCE, -1)
    skewed = torch.multinomial(odds, SLOTS).view(shape)
    silent = skewed.masked_fill(torch.rand(shape) < 0.3, -1)
    silent[:2] = -1
    return {
        "even": even,
        "skewed": skewed,
        "empty": torch.full(shape, -1),
        "ranks that send nothing": silent,
        "ranks that receive nothing": even % 2,
        "all to one expert": torch.full(shape, 3),
    }


def save_experts(model, folder, format="export"):
    """Saves `model` with the op, and gives it the plain loop as its oracle."""
    batch = {"x": torch.randn(BATCH, SEQUENCE, HIDDEN), "ids": routings()["skewed"]}
    batch["x"] = batch["x"].to(model.down.dtype)
    saved = save_model(model, batch, folder, format)
    oracle = copy.deepcopy(model)
    oracle.is_oracle = True
    return rerouted(Trainable(oracle, batch, saved), batch["ids"])


def rerouted(trainable, ids):
    batch = {**trainable.batch, "ids": ids}
    folder = Path(mkdtemp(dir=trainable.saved.path.parent))
    saved = replace(
        trainable.saved,
        inputs=save_tensors(batch, folder / "inputs.safetensors"),
        expected=eager_outputs(trainable.model, batch),
    )
    return Trainable(trainable.model, batch, saved)


def on_batch_of(training, trainable):
    """The same artifact, to be run on the batch of `trainable`."""
    artifact = replace(training.artifact, model=trainable.saved)
    return replace(training, trainable=trainable, artifact=artifact)
