import functools

import pytest
import torch
from small_models import WITH_LABELS, small_llama, token_batch

from support import save_model, save_trainable


@pytest.fixture(scope="session")
def saved_llama(tmp_path_factory):
    """Saves each variant of `small_llama` once, for all the tests that ask for it."""
    folder = tmp_path_factory.mktemp("llama")
    saved = {}

    def get(format="export", inputs=("input_ids",), dtype=torch.float32, **config):
        key = (format, inputs, dtype, frozenset(config.items()))
        if key not in saved:
            model = small_llama(**config).to(dtype)
            batch = token_batch(model.lm_head.out_features, names=inputs)
            saved[key] = save_model(model, batch, folder, format)
        return saved[key]

    return get


@pytest.fixture(scope="session")
def trainable_llama(tmp_path_factory):
    """Likewise, with labels and a batch that many plans divide."""
    folder = tmp_path_factory.mktemp("trainable")

    @functools.cache
    def get(format="export", dtype=torch.float32, **config):
        model = small_llama(**config).to(dtype)
        batch = token_batch(model.lm_head.out_features, batch=12, names=WITH_LABELS)
        return save_trainable(model, batch, folder, format)

    return get


@pytest.fixture(scope="session")
def deep_llama(trainable_llama):
    """Enough layers for four stages, and an embedding that is also the head."""
    sizes = {"hidden_size": 32, "num_heads": 4, "num_kv_heads": 2}
    return trainable_llama(num_layers=4, tie_embeddings=True, **sizes)
