"""Gradients under tensor parallelism, where hand-written splits go wrong."""

import math
from dataclasses import replace

import pytest
import torch
from small_models import (
    WITH_LABELS,
    Lambda,
    VariedConfig,
    VariedModel,
    each_plan,
    plans,
    token_batch,
)
from torch import nn

from support import ADAMW, SGD, save_trainable


def save_varied(model, folder):
    batch = token_batch(model.head.out_features, batch=4, names=WITH_LABELS)
    return save_trainable(model, batch, folder)


@pytest.mark.parametrize(
    ("vocabulary", "plan"),
    [(11, "--tp=2"), (11, "--tp=3 --sp"), (11, "--tp=4"), (5, "--tp=4 --sp")],
)
def test_vocabulary_padding_stays_out_of_loss_and_weights(tmp_path, vocabulary, plan):
    config = VariedConfig(vocabulary, heads=12, kv_heads=12, mlp_width=13, bias=False)
    model = VariedModel(config)
    nn.init.zeros_(model.head.weight)
    run = save_varied(model, tmp_path).compile(*plan.split()).check()
    assert run.log[0]["loss"] == pytest.approx(math.log(vocabulary), rel=1e-6)
    assert run.weights["head.weight"].shape == (vocabulary, config.width)


@pytest.mark.parametrize(("kv_heads", "sp"), [(1, []), (2, ["--sp"])])
def test_fewer_key_value_heads_than_ranks(tmp_path, kv_heads, sp):
    model = VariedModel(VariedConfig(heads=8, kv_heads=kv_heads))
    training = save_varied(model, tmp_path).compile("--tp=4", *sp)
    training.check()
    assert training.artifact.local_shape("blocks.0.qkv.parts.0.weight") == [8, 32]


@each_plan("--tp=2", "--tp=2 --sp --dp-shard=2")
def test_fused_projections_are_saved_in_their_own_row_order(tmp_path, plan):
    saved = save_varied(VariedModel(VariedConfig(fused=True)), tmp_path)
    training = saved.compile(*plan)
    training.check()
    ranks = math.prod(training.artifact.plan["mesh"].values())
    for name, rows in [("qkv", 32), ("gate_up", 48)]:
        share = training.artifact.local_shape(f"blocks.0.{name}.parts.0.weight")
        assert math.prod(share) == rows * 16 // ranks


@plans(4)
def test_a_row_parallel_bias_counts_once(tmp_path, plan):
    def forward(model, x):
        y = model.linear(x)
        return {"loss": y.sum(), "y": y}

    linear = nn.Linear(8, 3)
    nn.init.zeros_(linear.weight)
    linear.bias.data = torch.tensor([1.0, 2.0, 3.0])
    model = Lambda(forward, linear=linear)
    saved = save_trainable(model, {"x": torch.randn(1, 8, 8)}, tmp_path)
    recipe = replace(SGD, steps=1)
    training = saved.compile(*plan, "--shard=linear=rowwise", recipe=recipe)
    run = training.check(outputs=True)
    assert training.artifact.local_shape("linear.weight") == [3, 2]
    assert run.outputs["y"].tolist() == [[[1, 2, 3]] * 8]
    assert run.gradients["linear.bias"].tolist() == [8, 8, 8]


@each_plan("--tp=3", "--dp-shard=4")
def test_padding_gets_no_gradient_from_an_infinite_slope(tmp_path, plan):
    def forward(model, x):
        return model.down(1 / model.up(x).sqrt()).square().mean()

    model = Lambda(forward, up=nn.Linear(7, 10), down=nn.Linear(10, 5))
    nn.init.constant_(model.up.bias, 5.0)
    saved = save_trainable(model, {"x": torch.randn(4, 6, 7)}, tmp_path)
    saved.compile(*plan).check()


class ShowsItsCopies(VariedModel):
    """Returns some weights at each token, from the rank that holds the token."""

    SHOWN = (
        "positions.weight",
        "blocks.0.attention_norm.weight",
        "blocks.0.q_norm.weight",
        "blocks.0.k_norm.weight",
        "blocks.0.down.bias",
        "norm.bias",
    )

    def forward(self, input_ids, labels):
        zeros = 0 * self.tokens(input_ids).sum(-1, keepdim=True)
        copies = {n: zeros + self.get_parameter(n).flatten() for n in self.SHOWN}
        return super().forward(input_ids, labels) | copies


@each_plan("--tp=2 --sp", "--tp=4 --sp --dp=2")
def test_replicated_weights_stay_equal_on_all_ranks(tmp_path, plan):
    saved = save_varied(ShowsItsCopies(VariedConfig(qk_norm=True)), tmp_path)
    training = saved.compile(*plan, recipe=replace(ADAMW, steps=11, clip=0.5))
    run = training.check(outputs=True)
    for name in ShowsItsCopies.SHOWN:
        whole = saved.model.get_parameter(name).shape
        assert training.artifact.local_shape(name) == list(whole)
        assert len(run.outputs[name].flatten(0, 1).unique(dim=0)) == 1, name
