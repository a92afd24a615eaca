"""hpc.export swaps Hugging Face's experts, but only for an op that is their equal."""

from types import MethodType

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import hpc
from hpc.__main__ import main
from support import assert_matches, eager_outputs
from support.huggingface import tiny_moe

TOKENS = {
    "hidden_states": torch.randn(3, 32, generator=torch.Generator().manual_seed(0)),
    "top_k_index": torch.tensor([[0, 1], [2, 4], [4, 4]]),
    "top_k_weights": torch.tensor([[0.3, 0.7], [1.0, 0.0], [0.0, 0.0]]),
}


def mixtral_experts(**settings):
    model = tiny_moe("mixtral", "batched_mm", num_hidden_layers=1, **settings)
    return model.model.layers[0].mlp.experts


def gated_by(gate, **attributes):
    experts = mixtral_experts()
    experts._apply_gate = MethodType(lambda _, both: gate(*both.chunk(2, -1)), experts)
    for name, value in attributes.items():
        setattr(experts, name, value)
    return experts


def count_ops_and_compare(experts, path):
    hpc.export(experts, TOKENS, path)
    program = torch.export.load(path)
    assert_matches(
        eager_outputs(program.module(), TOKENS), eager_outputs(experts, TOKENS)
    )
    return str(program.graph).count("torch.ops.hpc.moe")


def test_finds_the_limit_and_the_empty_slots(tmp_path):
    experts = gated_by(
        lambda g, u: F.silu(g.clamp(max=0.2)) * u.clamp(-0.2, 0.2), limit=0.2
    )
    config, settings = experts.config, experts.config.to_dict()
    assert count_ops_and_compare(experts, tmp_path / "experts.pt2") == 1
    assert experts.config is config
    assert config.to_dict() == settings
    assert config._experts_implementation == "batched_mm"


OTHER_EXPERTS = {
    "gelu": lambda: mixtral_experts(hidden_act="gelu"),
    "distant_limit": lambda: gated_by(lambda g, u: F.silu(g) * u.clamp(max=6e4)),
    "other_gradient": lambda: gated_by(lambda g, u: g * g.sigmoid().detach() * u),
    "learned_gate": lambda: gated_by(
        lambda g, u: F.silu(g) * u, slope=nn.Parameter(torch.ones(()))
    ),
}


@pytest.mark.parametrize("kind", OTHER_EXPERTS)
def test_leaves_other_experts_alone(tmp_path, kind):
    with pytest.warns(UserWarning, match="exported as they are"):
        assert count_ops_and_compare(OTHER_EXPERTS[kind](), tmp_path / "x.pt2") == 0


def test_command_without_weights(tmp_path, capsys):
    model = tiny_moe("qwen3_moe", num_hidden_layers=1)
    model.config.save_pretrained(tmp_path)
    path = tmp_path / "model.pt2"
    words = ["export", str(tmp_path), "--batch=2", "--seq=4", "--meta", f"-o={path}"]
    assert main([*words, "--balance-loss"]) == 1
    assert "needs --labels" in capsys.readouterr().err

    assert main([*words, "--balance-loss", "--labels"]) == 0
    program = torch.export.load(path)
    assert program.state_dict.keys() == model.state_dict().keys()
    assert str(program.graph).count("torch.ops.hpc.moe") == 1
    assert "aux_loss" in program.call_spec.out_spec.context
