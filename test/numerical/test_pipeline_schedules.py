"""Every schedule gives eager PyTorch's results, under any other parallelism."""

from dataclasses import replace

import pytest
import torch
from small_models import EVERY_KIND, each_plan, each_schedule
from torch import nn

from hpc.testing import TOLERANCE
from support import ADAMW, SGD, assert_same_run, save_trainable


class Skipping(nn.Module):
    """Values of the first two of its eight layers skip to the last ones."""

    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(8))

    def forward(self, x):
        early = self.layers[1](self.layers[0](x).tanh())
        positive, largest = early > 0, early.argmax(1, keepdim=True)
        h = early
        for index in range(2, 8):
            h = h + self.layers[index](h).tanh()
            if index in (4, 6):
                h = h * early.cos()
        y = torch.where(positive, h, x) + h.gather(1, largest)
        return {"loss": y.square().mean(), "y": y, "largest": largest, "early": early}


@pytest.fixture(scope="module")
def skipping(tmp_path_factory):
    """Every number of micro-batches up to 7 divides its batch."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("skipping")
    return save_trainable(Skipping(), {"x": torch.randn(420, 4)}, folder)


@each_schedule
@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 7])
def test_values_skip_stages_with_any_number_of_microbatches(skipping, schedule, count):
    plan = ["--pp=4", "--split=uniform", f"--microbatches={count}", *schedule]
    skipping.compile(*plan).check(outputs=count == 3)


@each_schedule
def test_without_training(skipping, schedule):
    skipping.saved.compile("--pp=4", "--microbatches=3", *schedule).check()


@each_schedule
def test_with_every_other_kind(deep_llama, schedule):
    deep_llama.compile("--pp=2", *EVERY_KIND.split(), *schedule).check()


@each_plan(
    "--pp=3 --tp=2 --sp --microbatches=3 --recompute=full",
    "--pp=2 --virtual-stages=2 --schedule=zero-bubble --microbatches=3 --dp-shard=2",
)
def test_cuts_inside_layers(deep_llama, plan):
    training = deep_llama.compile(*plan, "--split=fine")
    stages = training.artifact.plan["pipeline"]["stages"]
    assert sum(len(stage["layers"]) for stage in stages) > 4
    training.check()


@each_plan("--pp=3", "--pp=2 --tp=2 --sp --dp=2 --microbatches=3")
def test_logits(deep_llama, plan):
    deep_llama.saved.compile(*plan).check()
    deep_llama.compile(*plan).check(outputs=True)


@pytest.mark.parametrize("format", ["trace", "script"])
def test_torchscript(trainable_llama, format):
    saved = trainable_llama(format, attention="sdpa", tie_embeddings=True)
    saved.compile("--pp=2", "--microbatches=3", "--split=layer:decoder").check()


def test_bf16(trainable_llama):
    plan = ("--pp=2", "--microbatches=3", "--precision=bf16", "--schedule=zero-bubble")
    trainable_llama().compile(*plan).check(tolerance=TOLERANCE[torch.bfloat16])


@each_schedule
def test_a_first_stage_with_nothing_to_train(deep_llama, schedule):
    recipe = replace(SGD, freeze=("*.embed_tokens.*", "*.layers.0.*", "*.layers.1.*"))
    plan = ("--pp=2", "--split=uniform", "--microbatches=3", *schedule)
    deep_llama.compile(*plan, recipe=recipe).check()


def test_a_checkpoint_moves_between_splits(deep_llama, tmp_path):
    recipe = replace(ADAMW, steps=3)
    plans = ["--pp=2 --split=0,1", "--pp=3 --tp=2 --microbatches=2", "--dp-shard=2"]
    log = []
    for steps, plan in enumerate(plans, start=1):
        training = deep_llama.compile(
            *plan.split(), recipe=replace(recipe, steps=steps)
        )
        run = training.run("--checkpoint", tmp_path / "checkpoint")
        log += run.log
    expected = deep_llama.reference(recipe)
    assert_same_run(replace(run, log=log), expected, deep_llama.model, recipe)
