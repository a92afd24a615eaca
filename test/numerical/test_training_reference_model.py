"""The reference model trains as in eager PyTorch, however it is saved and split."""

from dataclasses import replace

import pytest
from small_models import EVERY_KIND, each_plan

from support import ADAMW, SGD, assert_same_bits


@each_plan(
    "",
    "--tp=3",
    "--tp=4 --sp",
    "--dp=3",
    "--dp-shard=4",
    "--microbatches=3",
    "--recompute=selective",
    "--recompute=full",
    "--tp=2 --dp=2 --microbatches=2",
    "--dp=2 --dp-shard=2 --recompute=selective",
    EVERY_KIND,
)
def test_untied(trainable_llama, plan):
    training = trainable_llama().compile(*plan)
    training.check()
    assert training.artifact.plan["fallback_ops"] == []


@each_plan("", "--tp=3 --sp --dp=2", "--dp-shard=3 --microbatches=4")
def test_tied(trainable_llama, plan):
    trainable_llama(tie_embeddings=True).compile(*plan).check()


@pytest.mark.parametrize(
    ("format", "attention"),
    [("export", "manual"), ("trace", "sdpa"), ("trace", "manual"), ("script", "sdpa")],
)
def test_formats(trainable_llama, format, attention):
    saved = trainable_llama(format, attention=attention, tie_embeddings=True)
    saved.compile(*EVERY_KIND.split()).check()


@each_plan("", "--tp=2 --sp --dp=2 --dp-shard=2")
def test_adamw_with_clipping(trainable_llama, plan):
    recipe = replace(ADAMW, steps=5, clip=0.25, weight_decay=0.2, betas=(0.8, 0.95))
    run = trainable_llama().compile(*plan, recipe=recipe).check()
    assert min(run.column("grad_norm")) > recipe.clip


def test_sgd_with_weight_decay_and_a_clip_that_is_not_reached(trainable_llama):
    recipe = replace(SGD, weight_decay=0.1, clip=100)
    run = trainable_llama().compile("--dp-shard=2", recipe=recipe).check()
    assert max(run.column("grad_norm")) < recipe.clip


@each_plan("", EVERY_KIND)
def test_asking_for_outputs_changes_nothing_else(trainable_llama, plan):
    """The outputs are the last step's, from before its update."""
    training = trainable_llama().compile(*plan)
    assert_same_bits(training.check(outputs=True), training.run())


def test_the_plan_shows_the_mesh_and_the_shares(trainable_llama):
    saved = trainable_llama()
    artifact = saved.compile("--tp=2", "--dp=3", "--dp-shard=2").artifact
    mesh = artifact.plan["mesh"]
    assert (mesh["tp"], mesh["dp"], mesh["dp_shard"]) == (2, 3, 2)
    for name, parameter in saved.model.named_parameters():
        if parameter.dim() == 2:
            rows, columns = artifact.local_shape(name)
            assert rows * columns == parameter.numel() // 4, name


def test_avx2(trainable_llama):
    env = {"HPC_MAX_ISA": "avx2"}
    trainable_llama().compile("--tp=2", recipe=ADAMW, env=env).check(env=env)
