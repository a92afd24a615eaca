"""200 steps on real text follow PyTorch's loss curve."""

from dataclasses import replace
from pydoc_data.topics import topics

import numpy as np
import pytest
import torch
from small_models import WITH_LABELS, small_llama, token_batch
from torch import nn

from support import SGD, Recipe, save_trainable, train_eagerly

STEPS, BATCH, SEQUENCE = 200, 4, 32
SEED = "--seed=3"


class Recorder(nn.Module):
    """A step of SGD at rate 1 moves the tape on by one batch, and adds the new one."""

    def __init__(self):
        super().__init__()
        self.tape = nn.Parameter(torch.zeros(STEPS, BATCH, SEQUENCE))

    def forward(self, input_ids):
        moved = torch.cat([self.tape.detach()[1:], input_ids.float().unsqueeze(0)])
        return (self.tape - moved).square().sum() / 2


def batches_fed_from(data, folder):
    saved = save_trainable(Recorder(), token_batch(256, BATCH, SEQUENCE), folder)
    recorder = saved.compile(recipe=replace(SGD, steps=STEPS, lr=1))
    return recorder.run(SEED, data=data).weights["tape"].long()


def test_the_loss_curve(tmp_path):
    text = "".join(topics.values()).encode()
    data = tmp_path / "text.bin"
    np.frombuffer(text, np.uint8).astype(np.uint16).tofile(data)
    fed = batches_fed_from(data, tmp_path)
    assert all(bytes(row) in text for row in fed.flatten(0, 1).tolist())

    sizes = {"hidden_size": 64, "num_heads": 4, "num_kv_heads": 2}
    model = small_llama(vocab_size=256, **sizes)
    example = token_batch(256, BATCH, SEQUENCE, WITH_LABELS)
    recipe = Recipe("adamw", STEPS, lr=3e-3, clip=1)
    training = save_trainable(model, example, tmp_path).compile(
        "--tp=2", "--sp", "--dp-shard=2", recipe=recipe
    )
    run = training.run(SEED, "--warmup=20", "--lr-schedule=cosine", data=data)

    batches = [{"input_ids": ids, "labels": ids} for ids in fed]
    expected = train_eagerly(model, batches, recipe, rates=run.column("lr"))
    losses = run.column("loss")
    assert losses == pytest.approx(expected.column("loss"), rel=1e-4)
    assert np.mean(losses[-20:]) < losses[0] / 2
