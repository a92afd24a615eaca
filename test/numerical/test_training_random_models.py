"""Any small model trains as in eager PyTorch under any plan that fits it."""

import random
from dataclasses import replace

import torch
from random_cases import draw_config, draw_plan, seeds
from small_models import WITH_LABELS, VariedModel, token_batch

from support import ADAMW, SGD, save_trainable


def draw_batch(draw, plan, vocabulary):
    rows = plan.batch_multiple * draw.randint(1, 2)
    sequence = draw.randint(3, 70)
    sequence += -sequence % plan.sequence_multiple
    batch = token_batch(vocabulary, rows, sequence, WITH_LABELS)
    # Ranks and micro-batches get unequal numbers of labels, some none at all.
    for labels in batch["labels"][1:]:
        labels[draw.choice([0, draw.randrange(sequence), sequence]) :] = -100
    return batch


def draw_recipe(draw):
    return replace(
        draw.choice([replace(SGD, lr=0.01), replace(ADAMW, lr=1e-3)]),
        clip=draw.choice([None, 0.3]),
        weight_decay=draw.choice([None, 0.1]),
        freeze=draw.choice([(), (), ("tokens.weight",), ("*norm*", "blocks.0.qkv.*")]),
    )


@seeds(12)
def test_random_model_and_plan(seed, tmp_path):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    plan = draw_plan(draw)
    config = draw_config(draw, plan.heads_multiple)
    config = replace(config, layers=max(config.layers, plan.least_layers))
    batch = draw_batch(draw, plan, config.vocabulary)
    recipe, format = draw_recipe(draw), draw.choice(["export", "trace"])
    print(config, plan.flags, recipe, format, batch["input_ids"].shape)

    saved = save_trainable(VariedModel(config), batch, tmp_path, format)
    saved.compile(*plan.flags, recipe=recipe).check(
        "--threads", draw.randint(1, 3), outputs=draw.random() < 0.3
    )
