"""A value that the compiler computes again must be the same value."""

import pytest
import torch
from torch import nn

from hpc.testing import TOLERANCE
from support import save_model, save_trainable


class Pool(nn.Linear):
    def forward(self, x):
        return (super().forward(x).tanh() * 1.3).amax(1)


class Maxima(nn.Module):
    """Takes maxima within a layer, over a padded dimension and over the batch."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(8, 8), Pool(8, 8)])
        self.head = nn.Linear(8, 11)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        scores = self.head(x)
        return {"loss": scores.amax(-1).float().mean() + scores.amax().float()}


@pytest.fixture(scope="module")
def maxima(tmp_path_factory):
    torch.manual_seed(0)
    batch = {"x": torch.randn(4, 3, 8).bfloat16()}
    return save_trainable(Maxima().bfloat16(), batch, tmp_path_factory.mktemp("maxima"))


@pytest.mark.parametrize("flag", ["--tp=2", "--recompute=full", "--microbatches=2"])
def test_gradient_of_a_bf16_maximum(maxima, flag):
    first_step = maxima.compile(flag).run().log[0]
    assert first_step["grad_norm"] == pytest.approx(
        maxima.reference().log[0]["grad_norm"], rel=TOLERANCE[torch.bfloat16]
    )


class BestRow(nn.Module):
    def forward(self, x):
        return (x * x * x).argmax(0)


def test_bf16_argmax_over_microbatches(tmp_path):
    saved = save_model(BestRow(), {"x": torch.randn(8, 40).bfloat16()}, tmp_path)
    saved.compile("--microbatches=2").check()


class Bilinear(nn.Module):
    """Each weight is the other's gradient."""

    def __init__(self):
        super().__init__()
        self.a, self.b = nn.Parameter(torch.randn(7)), nn.Parameter(torch.randn(7))

    def forward(self, x):
        return (self.a * self.b).sum() + x.sum()


@pytest.mark.parametrize("flags", [[], ["--dp-shard=2"]])
def test_a_gradient_is_taken_before_any_update(tmp_path, flags):
    save_trainable(Bilinear(), {"x": torch.randn(4)}, tmp_path).compile(*flags).check()


class Repeated(nn.Module):
    def __init__(self):
        super().__init__()
        block = nn.Sequential(nn.Linear(16, 256), nn.GELU(), nn.Linear(256, 16))
        self.layers = nn.ModuleList([block])

    def forward(self, input):
        for _ in range(8):
            input = input + self.layers[0](input)
        return input.square().mean()


class Stack(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(Repeated().layers[0] for _ in range(8))

    def forward(self, input):
        for layer in self.layers:
            input = input + layer(input)
        return input.square().mean()


@pytest.mark.parametrize(
    "make", [Repeated, lambda: nn.Sequential(nn.Linear(16, 16), Stack())]
)
def test_each_call_of_a_layer_is_recomputed_by_itself(tmp_path, make):
    saved = save_trainable(make(), {"input": torch.randn(512, 16)}, tmp_path)
    arena = {}
    for mode in ("none", "full"):
        training = saved.compile(f"--recompute={mode}")
        training.check()
        arena[mode] = training.artifact.plan["predicted"]["arena_bytes"]
    assert arena["full"] < arena["none"] / 2
