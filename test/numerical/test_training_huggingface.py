"""Hugging Face models train as in eager PyTorch: pretrained GPT-2 and tiny others."""

import shutil
from dataclasses import replace

import pytest
import torch
import transformers
from small_models import EVERY_KIND, WITH_LABELS, each_schedule, token_batch
from torch.nn import functional as F

from support import SGD, randomize, save_trainable
from support.huggingface import download

TINY = {
    "vocab_size": 67,
    "hidden_size": 32,
    "intermediate_size": 48,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "max_position_embeddings": 16,
    "initializer_range": 0.1,
    "use_cache": False,
} | dict.fromkeys(["bos_token_id", "eos_token_id", "pad_token_id"], 0)
GROUPED = {"num_key_value_heads": 2, "head_dim": 8}
FAMILIES = {
    "llama": GROUPED,
    "qwen3": GROUPED,
    "gpt2": {},
    "gpt_neox": {},
    "gemma2": GROUPED | {"sliding_window": 4, "attn_implementation": "eager"},
    "bert": {},
}


@pytest.mark.parametrize("family", FAMILIES)
def test_tiny_model(tmp_path, family):
    """Some rows are padded, and the embedding's padding row must get no gradient."""
    config = transformers.AutoConfig.for_model(family, **TINY | FAMILIES[family])
    task = "MaskedLM" if family == "bert" else "CausalLM"
    model = getattr(transformers, f"AutoModelFor{task}").from_config(config)
    batch = token_batch(config.vocab_size, batch=4, names=WITH_LABELS)
    batch["attention_mask"] = (
        torch.arange(12) < torch.tensor([[12], [9], [12], [5]])
    ).long()
    batch["labels"].masked_fill_(batch["attention_mask"] == 0, -100)
    training = save_trainable(randomize(model), batch, tmp_path).compile(
        "--pp=2", *EVERY_KIND.split()
    )
    training.check()
    assert training.artifact.plan["fallback_ops"] == []


def loss_in_f64(logits, labels, **_):
    """PyTorch's f32 softmax over 50257 classes puts gradients off by over 1e-4."""
    return F.cross_entropy(
        logits[:, :-1].flatten(0, 1).double(), labels[:, 1:].flatten()
    )


@pytest.fixture(scope="module")
def gpt2(tmp_path_factory):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        download("openai-community/gpt2"), dtype=torch.float32, use_cache=False
    )
    torch.manual_seed(0)
    batch = token_batch(model.config.vocab_size, 4, 8, WITH_LABELS)
    folder = tmp_path_factory.mktemp("gpt2")
    saved = save_trainable(model.eval(), batch, folder)
    model.loss_function = loss_in_f64  # For the oracle; the file has the model's own.
    yield saved
    shutil.rmtree(folder)


@each_schedule
def test_pretrained_gpt2(gpt2, schedule):
    plan = ("--pp=2", "--tp=2", "--sp", "--dp-shard=2", "--microbatches=2", *schedule)
    training = gpt2.compile(*plan, recipe=replace(SGD, steps=2, lr=0.01, clip=1))
    try:
        training.check()
    finally:
        training.artifact.path.unlink()
    assert training.artifact.plan["parameters"]["transformer.wte.weight"]["stages"] == [
        0,
        1,
    ]
