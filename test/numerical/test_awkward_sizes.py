"""Sizes that tp does not divide, and weights that cannot be cut in equal runs."""

import math
import re

import pytest
import torch
from small_models import (
    SMALL,
    WITH_LABELS,
    VariedConfig,
    VariedModel,
    plans,
    small_llama,
    token_batch,
)
from torch import nn

from support import randomize, save_model


def save_varied(folder, **options):
    config = VariedConfig(**options)
    batch = token_batch(config.vocabulary, names=WITH_LABELS)
    return save_model(VariedModel(config), batch, folder)


def test_sequence_must_divide_only_with_sp(tmp_path):
    batch = token_batch(SMALL.vocab_size, sequence=13)
    saved = save_model(small_llama(num_layers=1), batch, tmp_path)
    saved.refuse("--tp=4", "--sp", match=[r"\b13\b", r"\b4\b", "sequence"])
    saved.compile("--tp=4").check()


@pytest.mark.parametrize(("vocabulary", "tp"), [(11, 2), (11, 3), (11, 4), (5, 4)])
def test_vocabulary_padding_stays_out_of_the_loss(tmp_path, vocabulary, tp):
    model = small_llama(vocab_size=vocabulary, num_layers=1)
    nn.init.zeros_(model.lm_head.weight)
    saved = save_model(model, token_batch(vocabulary, names=WITH_LABELS), tmp_path)
    for sp in ([], ["--sp"]):
        artifact = saved.compile(f"--tp={tp}", *sp)
        assert artifact.local_shape("lm_head.weight")[0] == math.ceil(vocabulary / tp)
        outputs = artifact.run()
        assert outputs["loss"].item() == pytest.approx(math.log(vocabulary), rel=1e-6)
        assert torch.equal(outputs["logits"], torch.zeros(2, 12, vocabulary))


@plans(4)
@pytest.mark.parametrize("fused", [False, True], ids=["separate", "fused"])
def test_padded_vocabulary_and_mlp(tmp_path, fused, plan):
    saved = save_varied(tmp_path, vocabulary=5, mlp_width=13, tied=True, fused=fused)
    artifact = saved.compile(*plan).check()
    assert artifact.local_shape("tokens.weight") == [2, 16]
    assert artifact.local_shape("blocks.0.down.weight") == [16, 4]


@plans(3)
def test_padding_is_masked_where_the_activation_does_not_keep_zero(tmp_path, plan):
    class Reciprocal(nn.Module):
        def forward(self, x):
            return 1 / x.abs().sqrt()

    model = nn.Sequential(nn.Linear(8, 10), Reciprocal(), nn.Linear(10, 8))
    nn.init.constant_(model[0].bias, 5.0)
    saved = save_model(model, {"input": torch.randn(2, 6, 8)}, tmp_path)
    assert saved.compile(*plan).check().local_shape("2.weight") == [8, 4]


@plans(4)
@pytest.mark.parametrize("attention", ["sdpa", "manual"])
@pytest.mark.parametrize("kv_heads", [1, 2])
def test_fewer_key_value_heads_than_ranks(saved_llama, kv_heads, attention, plan):
    saved = saved_llama(
        hidden_size=64, num_heads=8, num_kv_heads=kv_heads, attention=attention
    )
    artifact = saved.compile(*plan).check()
    assert artifact.local_shape("model.layers.0.self_attn.q_proj.weight") == [16, 64]


def test_heads_that_cannot_be_split(saved_llama):
    saved = saved_llama(hidden_size=80, num_heads=10, num_kv_heads=10)
    saved.refuse("--tp=4", match=[r"model\.layers\.0\.self_attn", r"\b2\D+5\D+10\b"])


@plans(2)
def test_fused_projections_split_by_their_parts(tmp_path, plan):
    artifact = save_varied(tmp_path, fused=True).compile(*plan).check()
    assert artifact.local_shape("blocks.0.qkv.parts.0.weight") == [32 // 2, 16]
    assert artifact.local_shape("blocks.0.gate_up.parts.0.weight") == [48 // 2, 16]
    assert artifact.plan["collectives"]["all_gather"] == (3 if "--sp" in plan else 0)


def test_head_norms_and_learned_positions(tmp_path):
    artifact = save_varied(tmp_path, qk_norm=True).compile("--tp=2", "--sp").check()
    assert artifact.local_shape("blocks.0.qkv.parts.0.weight") == [8, 16]
    assert artifact.local_shape("blocks.0.q_norm.weight") == [4]
    assert artifact.local_shape("blocks.0.mlp_norm.weight") == [16]


def test_an_op_without_a_rule_runs_replicated_with_a_warning(tmp_path):
    class Scan(nn.Module):
        def forward(self, x):
            return x.logcumsumexp(-1)

    model = randomize(nn.Sequential(nn.Linear(8, 20), Scan(), nn.Linear(20, 8)))
    saved = save_model(model, {"input": torch.randn(2, 4, 8)}, tmp_path)
    artifact = saved.compile("--tp=2", "--shard=0=colwise").check()
    assert re.search(rf"logcumsumexp.*\b{2 * 4 * 20 * 4} bytes", artifact.warnings)
    assert "logcumsumexp" in str(artifact.plan["fallback_ops"])
