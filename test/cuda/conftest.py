import pytest
import torch

from numerical.small_models import WITH_LABELS, small_llama, token_batch
from support import save_trainable


@pytest.fixture(scope="session")
def tiny_llama(tmp_path_factory):
    """Small, since every thread of every kernel runs on the host."""
    torch.manual_seed(0)
    model = small_llama(
        vocab_size=45,
        hidden_size=32,
        intermediate_size=40,
        num_heads=4,
        num_kv_heads=2,
        tie_embeddings=True,
    )
    batch = token_batch(45, batch=4, sequence=8, names=WITH_LABELS)
    return save_trainable(model, batch, tmp_path_factory.mktemp("llama"))
