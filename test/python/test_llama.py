import dataclasses

import pytest
import torch

from hpc.models.llama import Llama, LlamaConfig
from support import assert_matches, eager_outputs
from support.huggingface import tiny_llama

CONFIG = LlamaConfig(64, 32, 48, tie_embeddings=True)


@pytest.mark.parametrize("attention", ["sdpa", "manual"])
def test_agrees_with_the_llama_of_transformers(attention):
    theirs = tiny_llama()
    theirs.config.use_cache = False
    ours = Llama(dataclasses.replace(CONFIG, attention=attention))
    ours.load_state_dict(theirs.state_dict())
    ids = torch.randint(64, (2, 8))
    inputs = {"input_ids": ids, "labels": ids.masked_fill(ids < 16, -100)}
    assert_matches(eager_outputs(ours, inputs), eager_outputs(theirs, inputs))


def test_loss_is_none_without_labels():
    assert Llama(CONFIG)(torch.zeros(1, 4, dtype=torch.int64))["loss"] is None
