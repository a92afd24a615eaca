"""Any small model gives eager PyTorch's results under any plan that fits it."""

import random

import pytest
import torch
from small_models import WITH_LABELS, VariedConfig, VariedModel, token_batch

from support import save_model


def draw_config(draw, tp):
    kv_heads = draw.choice([1, tp, 2 * tp])
    return VariedConfig(
        vocabulary=draw.randint(2, 70),
        heads=max(kv_heads, tp) * draw.randint(1, 3),
        kv_heads=kv_heads,
        head_dim=draw.choice([3, 4, 10, 16, 24]),
        mlp_width=draw.randint(1, 70),
        layers=draw.randint(1, 2),
        fused=draw.random() < 0.5,
        qk_norm=draw.random() < 0.5,
        bias=draw.random() < 0.5,
        tied=draw.random() < 0.5,
    )


@pytest.mark.parametrize("seed", range(20))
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
        module = draw.choice(["*.out", "*.down", "*.gate_up.parts.0"])
        style = draw.choice(["colwise", "rowwise", "replicate"])
        plan.append(f"--shard={module}={style}")
    batch = token_batch(config.vocabulary, draw.randint(1, 3), sequence, WITH_LABELS)
    format = draw.choice(["export", "trace"])
    print(config, plan, format, batch["input_ids"].shape)

    saved = save_model(VariedModel(config), batch, tmp_path, format)
    saved.compile(*plan).check("--threads", draw.randint(1, 3))
