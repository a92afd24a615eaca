"""Random ops have PyTorch's distributions, though not its numbers."""

import math

import pytest
import torch
from import_support import Cases
from torch import nn
from torch.nn import functional as F

from support import Recipe, save_model, save_trainable

SHAPE = (64, 64, 4)


def attend(x, y, i, m):
    """With equal scores and these values, it shows the dropout of its weights."""
    query = x.new_zeros(1, 4, 64, 64) * x[0, 0, 0]
    values = torch.eye(64).expand_as(query) * 64
    return F.scaled_dot_product_attention(query, query, values, dropout_p=0.25)


CASES = {
    "dropout": lambda x, y, i, m: F.dropout(x, 0.25),
    "again": lambda x, y, i, m: F.dropout(x, 0.25),
    "in_place": lambda x, y, i, m: F.dropout(x.clone(), 0.25, inplace=True),
    "constant": lambda x, y, i, m: F.dropout(torch.ones(SHAPE), 0.25),
    "native": lambda x, y, i, m: torch.native_dropout(x, 0.25, True),
    "channels": lambda x, y, i, m: F.dropout1d(x, 0.25),
    "attention": attend,
    "none": lambda x, y, i, m: F.dropout(y, 0.0) * 1,
    "all": lambda x, y, i, m: F.dropout(y, 1.0),
    "bernoulli": lambda x, y, i, m: [
        *(torch.bernoulli(x * 0.75), torch.empty_like(x).bernoulli_(0.75)),
        torch.bernoulli(m.float()),
    ],
    "uniform": lambda x, y, i, m: [
        *(torch.rand(SHAPE), torch.rand_like(x, dtype=torch.bfloat16)),
        (torch.empty_like(x).uniform_(-1, 3) + 1) / 4,
    ],
}


def assert_frequency(events, chance):
    deviation = math.sqrt(chance * (1 - chance) / events.numel())
    assert events.float().mean().item() == pytest.approx(chance, abs=5 * deviation)


@pytest.mark.parametrize("format", ["export", "trace", "decomposed"])
def test_distributions(tmp_path, format):
    y = torch.randn(SHAPE)
    inputs = {"x": torch.ones(SHAPE), "y": y, "i": torch.zeros(1), "m": y > 0}
    saved = save_model(
        Cases(CASES), inputs, tmp_path, "trace" if format == "trace" else "export"
    )
    if format == "decomposed":
        program = torch.export.load(saved.path).run_decompositions()
        torch.export.save(program, saved.path)
    artifact = saved.compile()
    assert artifact.plan["fallback_ops"] == []
    drawn = artifact.run()

    for name in ("dropout", "in_place", "constant", "native.0", "attention"):
        assert drawn[name].unique().tolist() == pytest.approx([0, 4 / 3]), name
        assert_frequency(drawn[name] == 0, 0.25)
    assert_frequency((drawn["dropout"] == 0) & (drawn["again"] == 0), 0.25**2)
    assert torch.equal(drawn["native.1"], drawn["native.0"] != 0)
    channels = drawn["channels"]
    assert torch.equal(channels, channels[..., :1].expand(SHAPE))
    assert_frequency(channels[..., 0] == 0, 0.25)
    assert torch.equal(drawn["none"], y)
    assert not drawn["all"].any()
    assert_frequency(drawn["bernoulli.0"], 0.75)
    assert_frequency(drawn["bernoulli.1"], 0.75)
    assert torch.equal(drawn["bernoulli.2"], inputs["m"].float())
    for name in ("uniform.0", "uniform.1", "uniform.2"):
        assert 0 <= drawn[name].min() <= drawn[name].max() < 1
        assert_frequency(drawn[name] < 0.25, 0.25)


def test_gradient_has_the_mask_of_its_step(tmp_path):
    class Dropping(nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = nn.Parameter(torch.ones(256))

        def forward(self, x):
            kept = F.dropout(self.weight, 0.5)
            return {"loss": (kept * x).sum(), "kept": kept}

    x = torch.randn(256)
    trainable = save_trainable(Dropping(), {"x": x}, tmp_path)
    run = trainable.compile(recipe=Recipe(steps=2)).run(outputs=True)
    is_kept = run.outputs["kept"] != 0
    assert_frequency(is_kept, 0.5)
    torch.testing.assert_close(run.gradients["weight"], 2 * x * is_kept)
