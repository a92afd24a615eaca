"""Hand-written attention becomes the fused op, and keeps its corner cases."""

import pytest
import torch
from torch import nn

from support import hpc_opt, randomize, save_model

BATCH, HEADS, LENGTH, WIDTH = 2, 4, 9, 8
LOWEST = torch.finfo(torch.float32).min


def future():
    return torch.ones(LENGTH, LENGTH, dtype=torch.bool).triu(1)


# `keep` hides all keys of the second sequence, where a fill and an added mask differ.
MASKINGS = {
    "none": lambda s, keep: s,
    "causal fill": lambda s, keep: s.masked_fill(future(), -1e9),
    "causal added": lambda s, keep: s + future() * LOWEST,
    "small fill": lambda s, keep: s.masked_fill(~keep, -1e4),
    "large fill": lambda s, keep: torch.where(keep, s, LOWEST),
    "scaled fill": lambda s, keep: s.masked_fill(~keep, -1e9) / 3,
    "added": lambda s, keep: (~keep) * LOWEST + s,
    "bias": lambda s, keep: (s + keep * 0.5) * 2,
    "two masks": lambda s, keep: s.masked_fill(future(), -torch.inf) + ~keep * LOWEST,
}


class Attention(nn.Module):
    def __init__(self, masking, merges_heads):
        super().__init__()
        self.masking, self.merges_heads = masking, merges_heads
        self.mix = nn.Linear(HEADS * WIDTH, 3 * HEADS * WIDTH)
        self.out = nn.Linear(HEADS * WIDTH, HEADS * WIDTH)

    def forward(self, x, keep):
        q, k, v = self.mix(x).view(BATCH, LENGTH, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        if self.merges_heads:
            q, k, v = (part.flatten(0, 1) for part in (q, k, v))
        scores = q @ k.transpose(-1, -2) / WIDTH**0.5
        scores = self.masking(scores.view(BATCH, HEADS, LENGTH, LENGTH), keep)
        y = scores.view(*q.shape[:-1], LENGTH).softmax(-1) @ v
        return self.out(y.view(BATCH, HEADS, LENGTH, -1).transpose(1, 2).flatten(2))


@pytest.mark.parametrize(
    ("masking", "merges_heads"),
    [*((name, False) for name in MASKINGS), ("added", True)],
)
def test_spelling(masking, merges_heads, tmp_path):
    keep = torch.rand(BATCH, 1, 1, LENGTH) < 0.7
    keep[1] = False
    inputs = {"x": 3 * torch.randn(BATCH, LENGTH, HEADS * WIDTH), "keep": keep}
    model = randomize(Attention(MASKINGS[masking], merges_heads))
    saved = save_model(model, inputs, tmp_path)
    assert "hpc.attention" in hpc_opt(saved.path, "--emit", "sharded").stdout
    artifact = saved.compile("--tp", 2).check()
    assert artifact.local_shape("mix.weight") == [3 * HEADS * WIDTH // 2, HEADS * WIDTH]
    assert artifact.plan["collectives"]["all_gather"] == 0


def test_a_soft_fill_under_an_added_mask_keeps_its_meaning(tmp_path):
    """With left padding, the first queries attend to the filled, future keys."""
    keep = (torch.arange(LENGTH) >= 3).expand(BATCH, 1, 1, LENGTH)
    inputs = {"x": 3 * torch.randn(BATCH, LENGTH, HEADS * WIDTH), "keep": keep}
    model = Attention(
        lambda s, keep: s.masked_fill(future(), -1e4) + ~keep * LOWEST, False
    )
    save_model(randomize(model), inputs, tmp_path).compile("--tp", 2).check()
