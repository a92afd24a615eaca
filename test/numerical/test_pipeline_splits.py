"""Where --split cuts, and what it refuses."""

import pytest
import torch
from small_models import Lambda
from torch import nn

from support import save_model


class Dense(nn.Linear):
    pass


class Sparse(nn.Linear):
    pass


@pytest.fixture(scope="module")
def ten_layers(tmp_path_factory):
    """Layers 1, 2, 5 and 7 are of another class."""
    layers = [(Sparse if i in (1, 2, 5, 7) else Dense)(4, 4) for i in range(10)]
    model = Lambda(lambda model, x: model.layers(x), layers=nn.Sequential(*layers))
    return save_model(model, {"x": torch.randn(6, 4)}, tmp_path_factory.mktemp("ten"))


def layers_by_stage(artifact):
    """Each layer is the last digit of its path."""
    stages = artifact.plan["pipeline"]["stages"]
    return " ".join("".join(path[-1] for path in stage["layers"]) for stage in stages)


@pytest.mark.parametrize(
    ("flags", "stages"),
    [
        ("--pp=4 --split=uniform", "01 23 456 789"),
        ("--pp=3 --split=0,3,8", "012 34567 89"),
        ("--pp=3 --split=0,3,8,10", "012 34567 89"),
        ("--pp=2 --split=layer:^SPAR", "012 3456789"),
        ("--pp=4 --split=layer:sparse", "01 2 345 6789"),
        (
            "--pp=2 --split=uniform --virtual-stages=2 --schedule=interleaved",
            "01456 23789",
        ),
        ("--pp=10", "0 1 2 3 4 5 6 7 8 9"),
    ],
)
def test_cuts(ten_layers, flags, stages):
    assert layers_by_stage(ten_layers.compile(*flags.split()).check()) == stages


def test_auto_counts_the_head(saved_llama):
    saved = saved_llama(num_layers=4, vocab_size=1600)
    assert layers_by_stage(saved.compile("--pp=2")) == "012 3"


def test_the_idle_share_follows_the_schedule(tmp_path):
    layers = nn.Sequential(*(nn.Linear(256, 256, bias=False) for _ in range(16)))
    model = Lambda(lambda model, x: model.layers(x).sum(), layers=layers)
    saved = save_model(model, {"x": torch.randn(2048, 256)}, tmp_path)

    def idle_share(*flags):
        artifact = saved.compile("--train", "--pp=2", "--microbatches=4", *flags)
        return artifact.plan["pipeline"]["idle_share"]

    plain = idle_share()
    assert plain == pytest.approx(1 / (4 + 1), abs=0.03)
    assert idle_share("--schedule=gpipe") == pytest.approx(plain, abs=0.03)
    interleaved = idle_share("--schedule=interleaved", "--virtual-stages=2")
    assert interleaved == pytest.approx(1 / (8 + 1), abs=0.03)
    assert idle_share("--schedule=zero-bubble") < plain / 2


LAYERS = [r"layers\.1\b", "Sparse"]


@pytest.mark.parametrize(
    ("flags", "match"),
    [
        ("--pp=2 --split=layer:Attention", ["Attention", *LAYERS]),
        ("--pp=3 --split=layer:Sparse", [r"\b4\b", r"\b3\b", *LAYERS]),
        ("--pp=2 --split=layer:(", ["--split", r"\("]),
        ("--pp=11", [r"\b11\b", r"\b10\b", *LAYERS]),
        ("--pp=4 --virtual-stages=3 --schedule=interleaved", [r"\b12\b", *LAYERS]),
        ("--pp=3 --split=0,5,3", ["--split"]),
        ("--pp=3 --split=0,3,3", ["--split"]),
        ("--pp=2 --split=1,3", ["--split", r"\b0\b"]),
        ("--pp=2 --split=0,12", [r"\b12\b", r"\b10\b"]),
        ("--pp=2 --split=0,10", [r"\b10\b"]),
        ("--pp=2 --split=0,3,8", ["--split", r"\b2\b"]),
        ("--pp=2 --split=evenly", ["evenly", "uniform"]),
        ("--pp=2 --microbatches=4", [r"\b6\b", r"\b4\b"]),
        ("--pp=2 --schedule=soon", ["soon", "1f1b"]),
        ("--pp=2 --virtual-stages=0", ["virtual-stages"]),
        ("--pp=0", ["pp"]),
    ],
)
def test_refusals(ten_layers, flags, match):
    ten_layers.refuse(*flags.split(), match=match)


def test_flags_that_need_stages_say_so(ten_layers):
    flags = ["--split=uniform", "--schedule=gpipe", "--virtual-stages=2"]
    warnings = ten_layers.compile(*flags).warnings
    assert all(flag.split("=")[0] in warnings for flag in [*flags, "--pp"])


def test_a_model_without_layers(tmp_path):
    saved = save_model(nn.Linear(4, 4), {"input": torch.randn(2, 4)}, tmp_path)
    saved.refuse("--pp=2", match=["ModuleList", "Sequential"])
