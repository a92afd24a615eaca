"""Real models from the Hugging Face hub, saved by plain PyTorch calls."""

import shutil

import pytest
import torch
import transformers
from small_models import plans, token_batch

from support import save_model
from support.huggingface import download


def save_pretrained(name, format, tmp_path_factory):
    model = transformers.AutoModelForCausalLM.from_pretrained(
        download(name), dtype=torch.float32, use_cache=False
    )
    torch.manual_seed(0)
    batch = token_batch(model.config.vocab_size, sequence=24)
    folder = tmp_path_factory.mktemp("pretrained")
    yield save_model(model.eval(), batch, folder, format)
    shutil.rmtree(folder)


@pytest.fixture(scope="module", params=["export", "trace"])
def gpt2(request, tmp_path_factory):
    yield from save_pretrained("openai-community/gpt2", request.param, tmp_path_factory)


@pytest.fixture(scope="module")
def smol(tmp_path_factory):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    yield from save_pretrained(name, "export", tmp_path_factory)


def check(saved, plan):
    artifact = saved.compile(*plan)
    try:
        artifact.check()
    finally:
        artifact.path.unlink()
    assert artifact.plan["fallback_ops"] == []
    return artifact


@plans(1, 2, 4)
def test_gpt2(gpt2, plan):
    artifact = check(gpt2, plan)
    tp = artifact.plan["mesh"]["tp"]
    block = "transformer.h.0"
    assert artifact.local_shape(f"{block}.attn.c_attn.weight") == [768, 2304 // tp]
    assert artifact.local_shape(f"{block}.mlp.c_proj.weight") == [3072 // tp, 768]
    if "--sp" in plan and tp > 1:
        counts = artifact.plan["collectives"]
        assert counts["all_gather"] == counts["reduce_scatter"] == 2 * 12 + 1


@pytest.mark.parametrize("plan", [[], ["--tp=3"], ["--tp=3", "--sp"]], ids="".join)
def test_smol(smol, plan):
    artifact = check(smol, plan)
    keys = artifact.local_shape("model.layers.0.self_attn.k_proj.weight")
    assert keys == [192 // artifact.plan["mesh"]["tp"], 576]


def test_smol_has_nine_heads_which_two_ranks_cannot_share(smol):
    smol.refuse("--tp=2", match=[r"model\.layers\.0\.self_attn", r"\b1\D+3\D+9\b"])
