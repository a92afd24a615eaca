"""What hpc-opt cannot train, it refuses with the cause."""

import pytest
import torch
from small_models import Lambda
from torch import nn

from support import save_model, save_trainable


def save_linear(forward, folder, trained=True):
    model = Lambda(lambda model, x: forward(model.linear(x)), linear=nn.Linear(4, 4))
    return save_model(model.requires_grad_(trained), {"x": torch.randn(2, 4)}, folder)


def test_no_scalar_output(saved_llama):
    saved_llama().refuse("--train", match=["scalar", "logits"])


@pytest.mark.parametrize(
    ("forward", "match"),
    [
        (lambda y: {"low": y.min(), "high": y.max()}, ["low", "high", "loss"]),
        (lambda y: {"loss": y.sum(0), "mean": y.mean()}, ["loss", "scalar"]),
        (lambda y: {"loss": (y > 0).sum()}, ["loss", "float"]),
        (lambda y: y.detach().sum(), ["parameter"]),
    ],
    ids=["ambiguous", "not_scalar", "integer", "detached"],
)
def test_no_usable_loss(tmp_path, forward, match):
    save_linear(forward, tmp_path).refuse("--train", match=match)


def test_all_ops_without_a_derivative_are_named(tmp_path):
    saved = save_linear(lambda y: (y.lgamma() + y.logcumsumexp(1)).sum(), tmp_path)
    saved.refuse("--train", match=["lgamma", "logcumsumexp", "derivative"])


def test_an_op_without_a_derivative_may_serve_where_none_is_needed(tmp_path):
    def forward(model, x):
        y = model.linear(x.logcumsumexp(1))
        return y.square().mean(), y.logcumsumexp(1)

    model = Lambda(forward, linear=nn.Linear(4, 4))
    saved = save_trainable(model, {"x": torch.randn(4, 4)}, tmp_path)
    saved.compile("--dp=2", "--microbatches=2").check(outputs=True)


def test_nothing_to_train(tmp_path):
    save_linear(torch.sum, tmp_path, trained=False).refuse(
        "--train", match="nothing to train"
    )
    save_linear(torch.sum, tmp_path).refuse(
        "--train", "--freeze=*", match="nothing to train"
    )


@pytest.mark.parametrize(
    "flags",
    [
        "--train --dp=5",
        "--train --dp-shard=5",
        "--train --microbatches=5",
        "--train --dp=2 --dp-shard=2 --microbatches=2",
        "--dp=5",
    ],
)
def test_the_batch_must_divide(trainable_llama, flags):
    parts = r"\b5\b" if "5" in flags else r"\b8\b"
    trainable_llama().saved.refuse(*flags.split(), match=["batch", r"\b12\b", parts])


def test_a_glob_that_freezes_nothing(trainable_llama):
    flags = ("--train", "--freeze=lm_head.*", "--freeze=encoder.*")
    trainable_llama().saved.refuse(*flags, match=["--freeze", r"encoder\.\*"])


@pytest.mark.parametrize(
    "flag", ["--optimizer=adamw", "--recompute=full", "--freeze=*"]
)
def test_flags_that_need_train(trainable_llama, flag):
    trainable_llama().saved.refuse(flag, match=[flag.split("=")[0], "--train"])


@pytest.mark.parametrize(
    "flag",
    [
        "--optimizer=lion",
        "--recompute=some",
        "--precision=f16",
        "--dp=0",
        "--dp-shard=-1",
        "--microbatches=0",
    ],
)
def test_bad_values(trainable_llama, flag):
    trainable_llama().saved.refuse("--train", flag, match=flag.split("=")[0][2:])
