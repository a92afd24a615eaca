"""torch.ops.hpc.moe in each file format, and the ops of its routers."""

import math

import pytest
import torch
from import_support import imported
from torch import nn

import hpc
from support import (
    FORMATS,
    expect_error,
    save_model,
    save_tensors,
    save_trainable,
)
from support.huggingface import tiny_moe


class Experts(nn.Module):
    """Uses every argument of the op, and the layer that uses none."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.layer = hpc.nn.MoE(
            8, 4, 6, 2, score="sigmoid", groups=3, top_groups=2, shared_size=5
        )
        self.gate_up = nn.Parameter(torch.randn(3, 10, 8) / 3)
        self.down = nn.Parameter(torch.randn(3, 8, 5) / 3)
        self.gate_up_bias = nn.Parameter(torch.randn(3, 10))
        self.down_bias = nn.Parameter(torch.randn(3, 8))

    def forward(self, x, ids, weights):
        y = torch.ops.hpc.moe(
            x + self.layer(x),
            ids,
            weights,
            self.gate_up,
            self.down,
            swiglu_limit=0.9,
            layout="EOI",
            gate_up_bias=self.gate_up_bias,
            down_bias=self.down_bias,
            activation="gpt_oss",
            interleaved=True,
        )
        return {"y": y, "loss": y.sin().mean() + self.layer.balance_loss(x)}


def routed_batch(slots=2):
    generator = torch.Generator().manual_seed(0)
    ids = torch.randint(-1, 3, (2, 5, slots), generator=generator)
    weights = torch.rand(ids.shape, generator=generator)
    return {
        "x": torch.randn(2, 5, 8, generator=generator),
        "ids": ids,
        "weights": weights.masked_fill(ids < 0, math.nan),
    }


@pytest.mark.parametrize("format", FORMATS)
def test_trains_from_each_format(tmp_path, format):
    training = save_trainable(Experts(), routed_batch(), tmp_path, format).compile()
    assert training.artifact.plan["fallback_ops"] == []
    training.check(outputs=True)


def test_autocast(tmp_path):
    class Narrow(Experts):
        def forward(self, x, ids, weights):
            with torch.autocast("cpu", torch.bfloat16):
                return torch.ops.hpc.moe(
                    x, ids, weights, self.gate_up, self.down, layout="EOI"
                )

    save_model(Narrow(), routed_batch(), tmp_path).compile().check()


def test_bad_routing(tmp_path):
    saved = save_model(Experts(), routed_batch(), tmp_path, "script")
    wrong = routed_batch()
    wrong["ids"][1, 2, 0] = 3
    inputs = save_tensors(wrong, tmp_path / "wrong.safetensors")
    artifact = saved.compile()
    expect_error("hpc-run", artifact.path, "--inputs", inputs, match="'ids'.* holds 3")

    saved.inputs = save_tensors(routed_batch(slots=4), tmp_path / "four.safetensors")
    saved.refuse(match="hpc::moe .* 4 slots; with 3 experts")


def test_plain_export_of_hugging_face_experts(tmp_path):
    model = tiny_moe("mixtral", "grouped_mm", num_hidden_layers=1)
    inputs = {"input_ids": torch.arange(4)[None]}
    save_model(model, inputs, tmp_path).refuse(match="experts; export with hpc.export")
    saved = save_model(model.bfloat16(), inputs, tmp_path)
    assert "with hpc.export" in saved.compile().warnings


class Choices(nn.Module):
    def forward(self, x):
        best = x.topk(5)
        return *best, *x.topk(6, largest=False), x.gather(1, best.indices)


def test_topk_is_a_stable_sort_with_nan_greatest(tmp_path):
    points = torch.tensor([-math.inf, -math.inf, -1, 0, 1, math.inf, math.nan])
    generator = torch.Generator().manual_seed(0)
    x = points[torch.randint(len(points), (64, 6), generator=generator)]
    saved = save_model(Choices(), {"x": x}, tmp_path)
    artifact = saved.compile("--dp=2")
    assert not any(artifact.plan["collectives"].values())
    assert "check_range" not in imported(saved.path)

    down = [part[:, :5] for part in x.sort(stable=True, descending=True)]
    expected = [*down, *x.sort(stable=True), down[0]]
    actual = [tensor for _, tensor in sorted(artifact.run().items())]
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def test_bincount_has_a_fixed_length(tmp_path):
    class Counts(nn.Module):
        def forward(self, ids, weights):
            return ids.bincount(minlength=5), ids.bincount(weights, minlength=5)

    inputs = {"ids": torch.tensor([3, 0, 3, 1]), "weights": torch.rand(4)}
    artifact = save_model(Counts(), inputs, tmp_path).compile("--dp=2").check()
    assert artifact.plan["fallback_ops"] == []
    inputs["ids"][2] = 5
    wrong = save_tensors(inputs, tmp_path / "wrong.safetensors")
    expect_error("hpc-run", artifact.path, "--inputs", wrong, match="holds 5")
