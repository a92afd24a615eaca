"""Names of one tensor are one parameter, within a stage and across stages."""

import copy
from dataclasses import replace

import pytest
import torch
from small_models import Lambda, each_plan
from torch import nn

from support import ADAMW, FORMATS, SGD, randomize, save_tensors, save_trainable

WIDTH = 16
SHARED = "layers.2.first.weight"


class LocalLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return self.linear(x)


class TransformerLayer(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(WIDTH, WIDTH)
        self.second = nn.Linear(WIDTH, WIDTH)
        self.norm = nn.LayerNorm(WIDTH)

    def forward(self, x):
        return self.norm(x + self.second(self.first(x).tanh()))


class MTPLayer(nn.Module):
    def __init__(self, transformer):
        super().__init__()
        self.transformer = transformer
        self.proj = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return self.proj(self.transformer(x))


class Stack(nn.Module):
    def __init__(self, *layers):
        super().__init__()
        self.layers = nn.ModuleList(layers)

    def forward(self, x):
        for layer in self.layers:
            x = layer(x)
        return (x - 1).square().mean()


def with_the_parameters_of(layer):
    """Another module, of the same tensors."""
    return copy.deepcopy(layer, {id(tensor): tensor for tensor in layer.parameters()})


def save_stack(layers, folder, format="export", rows=1):
    x = torch.randn(rows, 4, WIDTH)
    return save_trainable(randomize(Stack(*layers)), {"x": x}, folder, format)


def save_predictor(reuse, folder, format="export"):
    third = TransformerLayer()
    layers = [LocalLayer(), LocalLayer(), third, MTPLayer(reuse(third))]
    return save_stack(layers, folder, format)


def stored_values(training):
    stages = training.artifact.plan["pipeline"]["stages"]
    return [stage["parameter_values"] for stage in stages]


def stages_of(training, parameter):
    return training.artifact.plan["parameters"][parameter]["stages"]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize(
    "reuse", [with_the_parameters_of, lambda layer: layer], ids=["tensors", "module"]
)
def test_a_layer_that_reuses_the_weights_of_another(tmp_path, reuse, format):
    saved = save_predictor(reuse, tmp_path, format)
    within = saved.compile("--pp=2", "--split=layer:LocalLayer")
    within.check()
    assert stored_values(within) == [272, 1120]
    assert stages_of(within, SHARED) == [1]
    aliases = within.artifact.plan["parameters"][SHARED]["aliases"]
    assert aliases == ["layers.3.transformer.first.weight"]

    across = saved.compile("--pp=2", "--split=0,3")
    across.check()
    assert stored_values(across) == [1120, 848]
    assert stages_of(across, SHARED) == [0, 1]


def test_a_stage_holds_a_shared_weight_once(tmp_path):
    saved = save_predictor(with_the_parameters_of, tmp_path)
    training = saved.compile("--pp=2", "--split=layer:LocalLayer", recipe=ADAMW)
    last = training.artifact.stats()["ranks"][1]
    assert 4 * 1120 <= last["parameter_bytes"] < 4 * 1696
    assert 8 * 1120 <= last["optimizer_bytes"] < 8 * 1696


def test_equal_values_are_not_one_parameter(tmp_path):
    third = TransformerLayer()
    model = Stack(LocalLayer(), LocalLayer(), third, MTPLayer(copy.deepcopy(third)))
    saved = save_trainable(model, {"x": torch.randn(1, 4, WIDTH)}, tmp_path)
    training = saved.compile("--pp=2", "--split=layer:LocalLayer")
    training.check()
    assert stored_values(training) == [272, 1696]


@pytest.mark.parametrize(
    ("plan", "stages"),
    [
        ("--pp=4 --schedule=zero-bubble", [0, 2, 3]),
        ("--pp=2 --virtual-stages=2 --schedule=interleaved --dp-shard=2", [0, 1]),
    ],
)
def test_a_module_that_is_called_three_times(tmp_path, plan, stages):
    again = TransformerLayer()
    saved = save_stack([again, LocalLayer(), again, again], tmp_path, rows=6)
    training = saved.compile(*plan.split(), "--microbatches=3")
    training.check()
    assert stages_of(training, "layers.0.first.weight") == stages


@each_plan("--pp=2 --dp=2", "--pp=4 --dp-shard=2")
def test_a_tied_embedding(deep_llama, plan):
    """hpc-run itself fails at the end if the stages' copies differ by a bit."""
    recipe = replace(ADAMW, steps=20, lr=1e-3, clip=0.5)
    training = deep_llama.compile(*plan, "--microbatches=3", recipe=recipe)
    training.check()
    last = training.artifact.plan["mesh"]["pp"] - 1
    assert stages_of(training, "model.embed_tokens.weight") == [0, last]


@pytest.mark.parametrize("missing", ["model.embed_tokens.weight", "lm_head.weight"])
def test_a_tied_embedding_loads_from_either_name(deep_llama, tmp_path, missing):
    state = deep_llama.model.state_dict()
    del state[missing]
    weights = save_tensors(state, tmp_path / "weights.safetensors")
    deep_llama.compile("--pp=2", "--external-weights").check("--weights", weights)


def adding(slope, weight):
    """A layer that gives a `weight` of four elements a gradient of norm `slope`."""
    return Lambda(lambda layer, x: x + slope * layer.weight.sum() / 2, weight=weight)


@pytest.mark.parametrize(
    ("slopes", "tied", "moves"),
    [([3, 4], False, [0.6, 0.8]), ([1, 1, 2, 4, 1], True, [0.4, 0.2, 0.4, 0.8])],
)
@each_plan("--pp=2", "--pp=2 --dp-shard=2 --tp=2 --microbatches=2")
def test_the_norm_spans_the_stages(tmp_path, slopes, tied, moves, plan):
    layers = nn.Sequential(*(adding(slope, torch.ones(4)) for slope in slopes))
    if tied:
        layers[-1].weight = layers[0].weight
    model = Lambda(lambda model, x: model.layers(x).mean(), layers=layers)
    saved = save_trainable(model, {"x": torch.ones(4, 2)}, tmp_path)
    run = saved.compile(*plan, recipe=replace(SGD, steps=1, lr=1, clip=1)).check()
    assert run.log[0]["grad_norm"] == pytest.approx(5, rel=1e-6)
    moved = [
        (run.weights[name] - 1).norm().item() for name, _ in model.named_parameters()
    ]
    assert moved == pytest.approx(moves, rel=1e-5)
