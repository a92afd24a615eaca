"""The derived plan is the classic one, and ranks hold only their share."""

import pytest
from small_models import SMALL, WITH_LABELS, small_llama, token_batch
from torch import nn

from support import FORMATS, save_model

#: The embedding or the head, and two blocks in each layer.
BOUNDARIES = 2 * SMALL.num_layers + 1
SPLIT_BY_INPUT = ("o_proj.weight", "down_proj.weight")


def classic_share(name, shape, tp):
    share = list(shape)
    if len(share) == 2:
        share[1 if name.endswith(SPLIT_BY_INPUT) else 0] //= tp
    return share


def local_shapes(artifact):
    return {name: artifact.local_shape(name) for name in artifact.plan["parameters"]}


def collectives(artifact):
    return {kind: n for kind, n in artifact.plan["collectives"].items() if n}


@pytest.mark.parametrize("attention", ["sdpa", "manual"])
@pytest.mark.parametrize("format", FORMATS)
def test_sequence_parallel_plan(saved_llama, format, attention):
    artifact = saved_llama(format, attention=attention).compile("--tp=4", "--sp")
    assert artifact.plan["mesh"]["tp"] == 4
    assert collectives(artifact) == {
        "all_gather": BOUNDARIES,
        "reduce_scatter": BOUNDARIES,
    }
    assert local_shapes(artifact) == {
        name: classic_share(name, parameter.shape, 4)
        for name, parameter in small_llama().named_parameters()
    }


def test_without_sp_each_boundary_is_an_all_reduce(saved_llama):
    assert collectives(saved_llama().compile("--tp=3")) == {"all_reduce": BOUNDARIES}


def test_one_rank_has_no_collectives(saved_llama):
    assert collectives(saved_llama().compile("--sp")) == {}


def test_the_loss_gathers_no_logits(saved_llama):
    counts = collectives(saved_llama(inputs=WITH_LABELS).compile("--tp=2", "--sp"))
    assert counts["all_gather"] == counts["reduce_scatter"] == BOUNDARIES


@pytest.mark.parametrize("format", FORMATS)
def test_a_tied_parameter_stands_once(saved_llama, format):
    plan = saved_llama(format, tie_embeddings=True).compile("--tp=2").plan
    embedding = plan["parameters"]["model.embed_tokens.weight"]
    assert embedding["aliases"] == ["lm_head.weight"]
    assert embedding["local_shape"] == [SMALL.vocab_size // 2, SMALL.hidden_size]
    assert "lm_head.weight" not in plan["parameters"]


@pytest.mark.parametrize("tp", [1, 2, 4])
def test_a_rank_holds_only_its_share(saved_llama, tp):
    # Wide enough that packing for the matmul kernels pads nothing.
    sizes = {
        "vocab_size": 1024,
        "hidden_size": 512,
        "intermediate_size": 768,
        "num_heads": 8,
        "num_kv_heads": 4,
        "num_layers": 1,
    }
    whole = sum(parameter.nbytes for parameter in small_llama(**sizes).parameters())
    ranks = saved_llama(**sizes).compile(f"--tp={tp}", "--sp").stats()["ranks"]
    assert len(ranks) == tp
    for rank in ranks:
        assert whole / tp <= rank["parameter_bytes"] <= 1.02 * whole / tp


def hide_names(module):
    """Registers each submodule as `part0`, `part1`, ...; `forward` still finds it."""
    for index, (name, child) in enumerate(list(module.named_children())):
        hide_names(child)
        if not isinstance(module, nn.ModuleList):
            delattr(module, name)
            module.add_module(f"part{index}", child)
            vars(module)[name] = child
    return module


def test_names_play_no_part(saved_llama, tmp_path):
    model = hide_names(small_llama())
    saved = save_model(model, token_batch(SMALL.vocab_size), tmp_path)
    unnamed = saved.compile("--tp=2", "--sp").check()
    named = saved_llama().compile("--tp=2", "--sp")
    assert collectives(unnamed) == collectives(named)
    renaming = zip(model.state_dict(), small_llama().state_dict(), strict=True)
    for new, old in renaming:
        assert "proj" not in new
        assert unnamed.local_shape(new) == named.local_shape(old)
