"""The reference model gives eager PyTorch's results, however it is saved and split."""

import pytest
import torch
from small_models import WITH_LABELS, plans, token_batch

from hpc.models.llama import Llama, LlamaConfig
from support import FORMATS, randomize, save_model

ATTENTION = pytest.mark.parametrize("attention", ["sdpa", "manual"])


def check(saved, plan):
    assert saved.compile(*plan).check().plan["fallback_ops"] == []


@plans(1, 2, 3, 4)
@pytest.mark.parametrize("tied", [False, True], ids=["untied", "tied"])
def test_logits_and_loss(saved_llama, tied, plan):
    check(saved_llama(inputs=WITH_LABELS, tie_embeddings=tied), plan)


@pytest.mark.parametrize("plan", [[], ["--tp=3", "--sp"]], ids="".join)
@ATTENTION
@pytest.mark.parametrize("format", FORMATS)
def test_formats(saved_llama, format, attention, plan):
    check(
        saved_llama(format, WITH_LABELS, attention=attention, tie_embeddings=True), plan
    )


@pytest.mark.parametrize("format", FORMATS)
def test_position_ids_without_labels(saved_llama, format):
    check(saved_llama(format, ("input_ids", "position_ids")), ["--tp=2", "--sp"])


@plans(1, 4)
@ATTENTION
def test_bf16(saved_llama, attention, plan):
    check(saved_llama("export", WITH_LABELS, torch.bfloat16, attention=attention), plan)


def test_sizes_of_the_demo(tmp_path):
    config = LlamaConfig()
    batch = token_batch(config.vocab_size, sequence=128, names=WITH_LABELS)
    saved = save_model(randomize(Llama(config)), batch, tmp_path)
    check(saved, [])
    check(saved, ["--tp=2", "--sp"])


def test_reruns_give_the_same_bits(saved_llama):
    artifact = saved_llama(inputs=WITH_LABELS).compile("--tp=4", "--sp")
    first, second = artifact.run(), artifact.run()
    assert all(torch.equal(first[name], second[name]) for name in ("loss", "logits"))
