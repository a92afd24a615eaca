import pytest
import torch
from small_models import SMALL, plans
from torch import nn

from support import save_model

HIDDEN, INNER = SMALL.hidden_size, SMALL.intermediate_size
LAYER = "model.layers.0"
OVERRIDES = {
    "*.mlp.*_proj=replicate": {
        f"{LAYER}.mlp.up_proj": [INNER, HIDDEN],
        f"{LAYER}.mlp.down_proj": [HIDDEN, INNER],
        f"{LAYER}.self_attn.o_proj": [HIDDEN, HIDDEN // 2],
    },
    "*.up_proj=rowwise": {f"{LAYER}.mlp.up_proj": [INNER, HIDDEN // 2]},
    f"{LAYER}.mlp.down_proj=colwise": {
        f"{LAYER}.mlp.down_proj": [HIDDEN // 2, INNER],
        "model.layers.1.mlp.down_proj": [HIDDEN, INNER // 2],
    },
    "*.q_proj=replicate": {f"{LAYER}.self_attn.q_proj": [HIDDEN, HIDDEN]},
    "lm_head=replicate": {"lm_head": [SMALL.vocab_size, HIDDEN]},
    "*.embed_tokens=replicate": {"model.embed_tokens": [SMALL.vocab_size, HIDDEN]},
}


@plans(2)
@pytest.mark.parametrize("override", OVERRIDES)
def test_changes_the_placement_but_not_the_result(saved_llama, override, plan):
    artifact = saved_llama().compile(*plan, "--shard", override).check()
    for module, shape in OVERRIDES[override].items():
        assert artifact.local_shape(f"{module}.weight") == shape


def test_is_repeatable(saved_llama):
    overrides = ["--shard=lm_head=rowwise", "--shard", "*.up_proj=replicate"]
    artifact = saved_llama().compile("--tp=2", *overrides).check()
    assert artifact.local_shape("lm_head.weight") == [SMALL.vocab_size, HIDDEN // 2]
    assert artifact.local_shape(f"{LAYER}.mlp.up_proj.weight") == [INNER, HIDDEN]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("*.qq_proj=colwise", ["qq_proj", "match"]),
        ("lm_head=diagonal", ["diagonal", "colwise", "rowwise", "replicate"]),
        ("lm_head", ["lm_head", "colwise"]),
    ],
)
def test_errors(saved_llama, override, message):
    saved_llama().refuse("--tp=2", "--shard", override, match=message)


@plans(4)
def test_a_row_parallel_bias_is_added_once(tmp_path, plan):
    model = nn.Sequential(nn.Linear(8, 3))
    model.load_state_dict(
        {"0.weight": torch.zeros(3, 8), "0.bias": torch.tensor([1.0, 2.0, 3.0])}
    )
    saved = save_model(model, {"input": torch.randn(1, 8, 8)}, tmp_path)
    artifact = saved.compile(*plan, "--shard=0=rowwise")
    assert artifact.local_shape("0.weight") == [3, 2]
    assert artifact.run()["output0"].tolist() == [[[1, 2, 3]] * 8]
