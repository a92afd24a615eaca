"""The loss and the gradient norm are those of the whole batch and the whole model."""

import math
import re
from dataclasses import replace

import pytest
import torch
from small_models import EVERY_KIND, Lambda, each_plan, each_schedule
from torch import nn
from torch.nn import functional as F

from support import ADAMW, SGD, assert_matches, save_tensors, save_trainable


class TwoClasses(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(2, 2, False), nn.Linear(2, 2, False))
        for layer in self.layers:
            nn.init.eye_(layer.weight)

    def forward(self, x, labels):
        return F.cross_entropy(self.layers(x).flatten(0, 1), labels.flatten())


@each_plan("--microbatches=2", "--dp=2", "--dp-shard=2", "--pp=2 --microbatches=2")
def test_each_valid_label_counts_alike(tmp_path, plan):
    """One label of loss 4 and seven of loss 1; the mean of the rows' means is 2.5."""
    x = torch.zeros(2, 8, 2)
    x[:, :, 1] = torch.tensor([[4.0], [1.0]]).expm1().log()
    labels = torch.zeros(2, 8, dtype=torch.int64)
    labels[0, 1:] = labels[1, 7] = -100
    saved = save_trainable(TwoClasses(), {"x": x, "labels": labels}, tmp_path)
    run = saved.compile(*plan).check()
    assert run.log[0]["loss"] == pytest.approx(1.375, rel=1e-6)


def with_labels_ignored(saved, rows, folder):
    """The same model file, with another batch."""
    labels = saved.batch["labels"].clone()
    labels[rows] = -100
    batch = saved.batch | {"labels": labels}
    inputs = save_tensors(batch, folder / "inputs.safetensors")
    return replace(saved, batch=batch, saved=replace(saved.saved, inputs=inputs))


@each_plan("--dp=2", "--pp=2")
def test_ranks_and_microbatches_without_labels(trainable_llama, tmp_path, plan):
    """Only the first row has any."""
    saved = with_labels_ignored(trainable_llama(), slice(1, None), tmp_path)
    saved.compile(*plan, "--microbatches=2").check()


def assert_skipped(run, model):
    assert re.search("(?i)skipp|not finite|non-finite", run.messages)
    for name, tensor in model.state_dict().items():
        assert torch.equal(run.weights[name], tensor), name


def test_a_batch_without_labels_changes_no_weight(trainable_llama, tmp_path):
    saved = with_labels_ignored(trainable_llama(), slice(None), tmp_path)
    recipe = replace(ADAMW, weight_decay=0.5)
    assert_skipped(
        saved.compile("--pp=2", *EVERY_KIND.split(), recipe=recipe).run(), saved.model
    )


@pytest.mark.parametrize("value", [0.0, math.inf], ids=["gradient", "loss"])
def test_a_non_finite_value_on_one_rank_changes_no_weight(tmp_path, value):
    """The root of zero is finite, but its slope is not."""

    def forward(model, x):
        return (x * model.first).sqrt().sum() + model.second.sum()

    x = torch.ones(4, 8)
    x[3, 7] = value
    model = Lambda(forward, first=torch.ones(8), second=torch.ones(8))
    saved = save_trainable(model, {"x": x}, tmp_path)
    assert_skipped(saved.compile("--dp-shard=2", "--dp=2").run(), model)


@each_plan("", "--tp=4", "--dp=2 --dp-shard=2", "--tp=2 --sp --dp=2 --microbatches=2")
def test_each_gradient_counts_once_in_the_norm(tmp_path, plan):
    def forward(model, x):
        """On ones, the mean of each term has a gradient of norm 1."""
        scaled = (x[..., :4] * model.replicated).sum(-1) / 2
        column, row, tied, twin = (
            layer(x).sum(-1) / 8
            for layer in (model.column, model.row, model.tied, model.twin)
        )
        return (scaled + 2 * column + (tied + twin) + 4 * row).mean()

    names = ("column", "row", "tied", "twin")
    layers = {name: nn.Linear(8, 8, bias=False) for name in names}
    model = Lambda(forward, replicated=torch.ones(4), **layers)
    model.twin.weight = model.tied.weight
    saved = save_trainable(model, {"x": torch.ones(4, 4, 8)}, tmp_path)
    placements = ("--shard=column=colwise", "--shard=row=rowwise")
    recipe = replace(SGD, steps=1, lr=1, clip=1)
    run = saved.compile(*plan, *placements, recipe=recipe).check()
    assert run.log[0]["grad_norm"] == pytest.approx(5, rel=1e-6)
    moves = [(run.weights[n] - p).norm().item() for n, p in model.named_parameters()]
    assert moves == pytest.approx([0.2, 0.4, 0.8, 0.4], rel=1e-5)


def normalised_over_the_batch(model, h):
    h = (h - h.mean(0)) / (h.var(0) + 0.1).sqrt()
    return model.second(h.tanh()).square().mean()


def contrastive(model, h):
    scores = h.mean(1) @ model.second(h).mean(1).T
    return F.cross_entropy(scores, torch.arange(len(h)))


BATCH_STATISTICS = {
    "log_of_mean": lambda model, h: model.second(h).square().mean().log(),
    "product_of_means": lambda model, h: (
        h.softmax(-1).mean((0, 1)) * model.second(h).sigmoid().mean((0, 1))
    ).sum(),
    "maximum": lambda model, h: model.second(h).amax(0).square().mean(),
    "normalised": normalised_over_the_batch,
    "contrastive": contrastive,
}


@each_plan("--dp=2", "--dp-shard=2 --microbatches=2")
@pytest.mark.parametrize("statistic", BATCH_STATISTICS)
def test_a_loss_that_is_not_a_sum_over_rows(tmp_path, statistic, plan):
    def forward(model, x):
        return BATCH_STATISTICS[statistic](model, model.first(x))

    model = Lambda(forward, first=nn.Linear(6, 6), second=nn.Linear(6, 6))
    x = torch.randn(8, 3, 6) + torch.randn(8, 1, 6)
    saved = save_trainable(model, {"x": x}, tmp_path)
    saved.compile(*plan).check()
    if statistic == "normalised":
        assert_matches(saved.saved.compile(*plan).run(), saved.saved.expected)


@each_schedule
def test_a_batch_statistic_on_each_stage(tmp_path, schedule):
    def normalised(layer, x):
        h = layer.linear(x)
        return (h * h.square().mean(0).rsqrt()).tanh()

    layers = (Lambda(normalised, linear=nn.Linear(6, 6)) for _ in range(4))
    model = Lambda(
        lambda model, x: model.layers(x).exp().mean(), layers=nn.Sequential(*layers)
    )
    saved = save_trainable(model, {"x": torch.randn(12, 6)}, tmp_path)
    training = saved.compile("--pp=2", "--microbatches=3", *schedule)
    training.check()
    assert "warning" in training.artifact.warnings


def test_a_penalty_on_the_weights_counts_once(tmp_path):
    def forward(model, x):
        error = model.linear(x).square().mean()
        penalty = model.linear.weight.square().sum()
        return {"error": error, "loss": error + penalty, "penalty": penalty}

    model = Lambda(forward, linear=nn.Linear(6, 6))
    saved = save_trainable(model, {"x": torch.randn(8, 6)}, tmp_path)
    saved.compile("--dp=2", "--dp-shard=2", "--microbatches=2").check(outputs=True)
