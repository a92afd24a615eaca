"""Any small model gives eager PyTorch's results under any plan that fits it."""

import random

import torch
from random_cases import draw_config, draw_override, seeds
from small_models import WITH_LABELS, VariedModel, token_batch

from support import save_model


@seeds(20)
def test_random_model_and_plan(seed, tmp_path):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    tp = draw.randint(1, 5)
    config = draw_config(draw, tp)
    plan = [f"--tp={tp}"]
    sequence = draw.randint(2, 100)
    if draw.random() < 0.5:
        plan.append("--sp")
        sequence += -sequence % tp
    if draw.random() < 0.4:
        plan.append(draw_override(draw))
    batch = token_batch(config.vocabulary, draw.randint(1, 3), sequence, WITH_LABELS)
    format = draw.choice(["export", "trace"])
    print(config, plan, format, batch["input_ids"].shape)

    saved = save_model(VariedModel(config), batch, tmp_path, format)
    saved.compile(*plan).check("--threads", draw.randint(1, 3))
