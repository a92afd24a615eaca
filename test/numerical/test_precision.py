"""--precision sets the type of matmuls and activations; master weights stay f32."""

import copy
from dataclasses import replace

import pytest
import torch
from small_models import EVERY_KIND, Lambda, each_plan
from torch import nn

from hpc.models import llama
from hpc.testing import TOLERANCE, relative_error
from support import SGD, eager_outputs, save_trainable

F32, BF16 = torch.float32, torch.bfloat16
MODEL_TYPES = pytest.mark.parametrize("dtype", [F32, BF16], ids=["f32", "bf16"])


def round_rotary_tables(dtype, monkeypatch):
    """They are constants in the model's file, so they keep the model's rounding."""
    compute = llama.rotary_tables
    monkeypatch.setattr(
        llama,
        "rotary_tables",
        lambda *args: [t.float() for t in compute(*args[:3], dtype)],
    )


@MODEL_TYPES
def test_forward(trainable_llama, dtype, monkeypatch):
    saved = trainable_llama(dtype=dtype)
    round_rotary_tables(dtype, monkeypatch)
    exact = eager_outputs(copy.deepcopy(saved.model).float(), saved.batch)
    wide, narrow = (
        saved.saved.compile(f"--precision={name}", "--tp=2", "--dp=2").run()
        for name in ("f32", "bf16")
    )
    assert relative_error(wide["loss"], exact["loss"]) < TOLERANCE[F32]
    assert relative_error(narrow["loss"], exact["loss"]) < TOLERANCE[BF16]
    assert relative_error(wide["logits"], exact["logits"]) < TOLERANCE[F32]
    error = relative_error(narrow["logits"], exact["logits"])
    assert TOLERANCE[F32] < error < TOLERANCE[BF16]


@each_plan("", EVERY_KIND)
@MODEL_TYPES
def test_training_in_bf16(trainable_llama, dtype, plan):
    saved = trainable_llama(dtype=dtype)
    run = saved.compile("--precision=bf16", *plan).check(tolerance=TOLERANCE[BF16])
    assert {tensor.dtype for tensor in run.weights.values()} == {F32}
    exact = saved.reference().gradients["lm_head.weight"]
    assert relative_error(run.gradients["lm_head.weight"], exact) > TOLERANCE[F32]


def test_training_a_bf16_model_in_f32(trainable_llama, monkeypatch):
    saved = replace(trainable_llama(dtype=BF16))  # Without the cached references.
    round_rotary_tables(BF16, monkeypatch)
    saved.compile("--precision=f32", "--dp-shard=2").check()


def test_a_bf16_model_keeps_its_type_by_default(trainable_llama):
    run = trainable_llama(dtype=BF16).compile("--tp=2").check(tolerance=TOLERANCE[BF16])
    assert {tensor.dtype for tensor in run.weights.values()} == {BF16}


def save_unit_weights(rows, dtype, folder):
    """Each row adds 1 to the gradient of a matrix, and to that of a scale."""

    def forward(model, x):
        return model.linear(x).float().sum() + (model.scale * x).float().sum()

    model = Lambda(forward, linear=nn.Linear(1, 1, bias=False), scale=torch.ones(1))
    nn.init.ones_(model.linear.weight)
    return save_trainable(
        model.to(dtype), {"x": torch.ones(rows, 1, dtype=dtype)}, folder
    )


@MODEL_TYPES
def test_gradients_accumulate_in_f32(tmp_path, dtype):
    """In bf16, 256 + 1 is 256."""
    saved = save_unit_weights(512, dtype, tmp_path)
    run = saved.compile("--precision=bf16", "--microbatches=512").run()
    assert [gradient.item() for gradient in run.gradients.values()] == [512, 512]


@MODEL_TYPES
def test_small_updates_add_up_across_a_resume(tmp_path, dtype):
    """In bf16, 1 - 1e-4 is 1."""
    training = save_unit_weights(1, dtype, tmp_path).compile("--precision=bf16")
    for steps in (50, 100):
        training.recipe = replace(SGD, steps=steps, lr=1e-4)
        run = training.run("--checkpoint", tmp_path / "checkpoint")
    assert run.column("step") == list(range(51, 101))
    weights = [weight.item() for weight in run.weights.values()]
    assert weights == pytest.approx([0.99, 0.99], abs=1e-5)
