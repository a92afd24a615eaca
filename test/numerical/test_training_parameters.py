"""What training changes, and what it must leave alone."""

import math
from dataclasses import replace

import pytest
import torch
from small_models import EVERY_KIND, Lambda, each_plan, small_llama
from torch import nn
from torch.nn import functional as F

from support import ADAMW, FORMATS, assert_matches, save_tensors, save_trainable

#: Weight decay would move a parameter that merely had a gradient of zero.
DECAYING = replace(ADAMW, weight_decay=0.5)


class Offsets(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(2))
        self.register_buffer("a", torch.tensor([1.0, 2.0]), persistent=False)
        self.register_buffer("b", torch.tensor([10.0, 20.0]))
        self.c = torch.tensor([100.0, 200.0])

    def forward(self, x):
        y = x + self.a + self.b + self.c
        return (y * self.scale).mean(), y


@pytest.mark.parametrize("format", FORMATS)
def test_buffers_and_attributes_do_not_change(tmp_path, format):
    saved = save_trainable(Offsets(), {"x": torch.zeros(2, 2)}, tmp_path, format)
    run = saved.compile("--dp-shard=2", recipe=DECAYING).run(outputs=True)
    assert run.outputs["output1"].tolist() == [[111, 222]] * 2
    assert run.gradients.keys() == {"scale"}
    assert run.weights["b"].tolist() == [10, 20]
    if format != "export":  # TorchScript makes every buffer persistent.
        assert run.weights.pop("a").tolist() == [1, 2]
    assert_matches(run.weights, saved.reference(DECAYING).weights)


def test_a_buffer_that_counts_calls_is_refused_by_name(tmp_path):
    def forward(model, x):
        model.calls.add_(1)
        return (x * model.scale).sum()

    model = Lambda(forward, scale=torch.ones(2))
    model.register_buffer("calls", torch.zeros(()))
    save_trainable(model, {"x": torch.ones(2, 2)}, tmp_path).saved.refuse(
        "--train", match="calls"
    )


class Mixed(nn.Module):
    def __init__(self):
        super().__init__()
        self.trained = nn.Linear(6, 6)
        self.frozen = nn.Linear(6, 6).requires_grad_(False)
        self.unused = nn.Linear(6, 6)
        self.beside_the_loss = nn.Linear(6, 6)
        self.register_buffer("unread", torch.arange(3))

    def forward(self, x):
        h = self.frozen(self.trained(x).tanh())
        return h.square().mean(), self.beside_the_loss(h)


@pytest.mark.parametrize("format", FORMATS)
def test_frozen_and_unused_parameters_are_saved_as_they_were(tmp_path, format):
    saved = save_trainable(Mixed(), {"x": torch.randn(4, 2, 6)}, tmp_path, format)
    run = saved.compile("--tp=2", "--dp-shard=2", recipe=DECAYING).check(outputs=True)
    assert run.gradients.keys() == {"trained.weight", "trained.bias"}


@each_plan("", EVERY_KIND)
def test_freeze(trainable_llama, plan):
    globs = ("model.embed_tokens.weight", "model.layers.0.*", "*.k_proj.*", "*norm*")
    trainable_llama().compile(*plan, recipe=replace(DECAYING, freeze=globs)).check()


def test_freezing_one_name_of_a_tied_weight_freezes_it(trainable_llama):
    recipe = replace(DECAYING, freeze=("lm_head.weight",))
    run = trainable_llama(tie_embeddings=True).compile(recipe=recipe).check()
    assert "model.embed_tokens.weight" not in run.gradients


def test_training_starts_from_given_weights(trainable_llama, tmp_path):
    saved = trainable_llama()
    other = small_llama()
    with torch.no_grad():
        for parameter in other.parameters():
            parameter.mul_(0.9)
    weights = save_tensors(other.state_dict(), tmp_path / "weights.safetensors")
    training = replace(saved, model=other).compile("--dp-shard=2", "--external-weights")
    training.check("--weights", weights)


@each_plan("", "--tp=2 --sp --dp=2 --microbatches=2")
@pytest.mark.parametrize("spelling", ["sdpa", "manual"])
def test_a_trained_attention_mask(tmp_path, spelling, plan):
    def forward(model, x):
        q, k, v = model.qkv(x).unflatten(-1, (3, 4, 4)).permute(2, 0, 3, 1, 4)
        if spelling == "sdpa":
            y = F.scaled_dot_product_attention(q, k, v, attn_mask=model.mask)
        else:
            y = (q @ k.mT / math.sqrt(4) + model.mask).softmax(-1) @ v
        return model.out(y.transpose(1, 2).flatten(2)).square().mean()

    layers = {"qkv": nn.Linear(16, 48), "out": nn.Linear(16, 16)}
    model = Lambda(forward, mask=torch.randn(4, 6, 6), **layers)
    saved = save_trainable(model, {"x": torch.randn(4, 6, 16)}, tmp_path)
    assert saved.compile(*plan).check().gradients["mask"].any()
