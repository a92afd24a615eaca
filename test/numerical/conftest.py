import pytest
import torch
from small_models import small_llama, token_batch

from support import save_model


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
