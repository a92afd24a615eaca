import pytest
import torch

from hpc.models.llama import Llama, LlamaConfig
from support import randomize, save_model

CONFIG = LlamaConfig(vocab_size=101, hidden_size=32, intermediate_size=48)


@pytest.fixture(scope="session")
def llama():
    torch.manual_seed(0)
    return randomize(Llama(CONFIG))


@pytest.fixture(scope="session")
def saved(llama, tmp_path_factory):
    ids = torch.randint(CONFIG.vocab_size, (2, 8))
    inputs = {"input_ids": ids, "labels": ids}
    return save_model(llama, inputs, tmp_path_factory.mktemp("llama"))


@pytest.fixture(scope="session")
def split(saved):
    return saved.compile("--tp", 2, "--sp")


@pytest.fixture(scope="session")
def job(split):
    """The arguments that run `split` on its batch."""
    return [split.path, "--inputs", split.model.inputs]
