from functools import cache

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

from hpc.models.llama import Llama, LlamaConfig
from support import ADAMW, randomize, save_model, save_trainable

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


@pytest.fixture(scope="session")
def trainable(llama, tmp_path_factory):
    ids = torch.randint(CONFIG.vocab_size, (4, 8))
    inputs = {"input_ids": ids, "labels": ids}
    return save_trainable(llama, inputs, tmp_path_factory.mktemp("trainable"))


@pytest.fixture(scope="session")
def training(trainable):
    return trainable.compile("--tp=2", "--sp", "--microbatches=2", recipe=ADAMW)


class Motley(nn.Module):
    """Has dropout, every kind of state, and parameters that four ranks split badly."""

    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(7, 5)
        self.up = nn.Linear(5, 6)
        self.down = nn.Linear(6, 5)
        self.head = nn.Linear(5, 7, bias=False)
        self.head.weight = self.embed.weight
        self.gain = nn.Parameter(torch.rand(1))
        self.frozen = nn.Parameter(torch.rand(5), requires_grad=False)
        self.unused = nn.Parameter(torch.rand(3))
        self.register_buffer("shift", torch.rand(5))
        self.register_buffer("transient", torch.rand(5), persistent=False)

    def forward(self, input_ids, labels):
        x = self.embed(input_ids) * self.frozen + self.shift + self.transient
        hidden = F.dropout(self.up(x).tanh(), 0.25, training=True)
        logits = self.head(self.down(hidden) * self.gain)
        loss = F.cross_entropy(logits.flatten(0, 1), labels.flatten())
        return {"loss": loss, "logits": logits}


@pytest.fixture(scope="session")
def motley(tmp_path_factory):
    torch.manual_seed(0)
    inputs = {name: torch.randint(7, (4, 8)) for name in ("input_ids", "labels")}
    return save_trainable(Motley(), inputs, tmp_path_factory.mktemp("motley"))


@pytest.fixture(scope="session")
def motley_plan(motley):
    """Gives the path of `motley`'s artifact for some flags, compiled once."""
    return cache(lambda *flags: motley.saved.compile("--train", *flags).path)


@pytest.fixture(scope="session")
def tokens(tmp_path_factory):
    """For `motley`: an epoch of five steps."""
    path = tmp_path_factory.mktemp("tokens") / "tokens.npy"
    ids = np.random.default_rng(0).integers(7, size=5 * 4 * 8 + 1)
    np.save(path, ids.astype(np.uint16))
    return path
