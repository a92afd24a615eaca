"""The comparison of training runs passes a true run and fails a slightly wrong one."""

import copy
from dataclasses import replace

import pytest
import torch
from small_models import WITH_LABELS, VariedConfig, VariedModel, token_batch

from support import ADAMW, SGD, assert_same_run, train_eagerly

KEY_BIAS = "blocks.0.qkv.parts.1.bias"


@pytest.fixture(params=[SGD, ADAMW], ids=["sgd", "adamw"])
def runs(request):
    """Reversing the batch's rows changes nothing but the rounding."""
    recipe = request.param
    model = VariedModel(VariedConfig(tied=True))
    model.norm.bias.requires_grad_(False)
    batch = token_batch(24, batch=4, names=WITH_LABELS)
    flipped = {name: tensor.flip(0) for name, tensor in batch.items()}
    run, expected = (train_eagerly(model, [b] * 3, recipe) for b in (flipped, batch))
    return replace(copy.deepcopy(run), outputs=None), expected, model, recipe


def test_rounding_passes(runs):
    run, expected, *_ = runs
    assert not torch.allclose(
        run.gradients[KEY_BIAS], expected.gradients[KEY_BIAS], rtol=1e-2, atol=0
    )
    assert_same_run(*runs)


def overshoot(run, model):
    """An error of 1% in one of three steps, which is small beside the weight."""
    weight = run.weights["blocks.0.mlp_norm.weight"]
    weight += (weight - model.blocks[0].mlp_norm.weight.detach()) / 300


FAULTS = {
    "loss": lambda run, _: run.log[1].update(loss=run.log[1]["loss"] * 1.001),
    "grad_norm": lambda run, _: run.log[0].update(grad_norm=float("nan")),
    "relative error": lambda run, _: run.gradients["head.bias"].mul_(1.001),
    "should vanish": lambda run, _: run.gradients[KEY_BIAS].add_(1e-5),
    "is off by": overshoot,
    "is not trained": lambda run, _: run.weights["norm.bias"].add_(1e-6),
    "Missing key": lambda run, _: run.weights.pop("head.weight"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_fails(runs, fault):
    run, _, model, _ = runs
    FAULTS[fault](run, model)
    with pytest.raises((AssertionError, RuntimeError), match=fault):
        assert_same_run(*runs)
