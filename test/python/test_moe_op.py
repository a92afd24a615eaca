"""torch.ops.hpc.moe and hpc.nn.MoE in PyTorch alone."""

import itertools
import math

import pytest
import torch
from torch import nn

import hpc

moe = torch.ops.hpc.moe
EXPERTS, HIDDEN, INNER = 4, 3, 2


def operands(*tokens, dtype=torch.float64):
    """Expert 3 is idle, and some slots are empty."""
    torch.manual_seed(0)
    return {
        "x": torch.randn(*tokens, HIDDEN, dtype=dtype),
        "expert_ids": torch.randint(-1, 3, (*tokens, 2)),
        "expert_weights": torch.randn(*tokens, 2, dtype=dtype),
        "gate_up": torch.randn(EXPERTS, HIDDEN, 2 * INNER, dtype=dtype),
        "down": torch.randn(EXPERTS, INNER, HIDDEN, dtype=dtype),
    }


def slot_by_slot(x, expert_ids, expert_weights, gate_up, down, limit):
    result = torch.zeros_like(x)
    for *token, slot in itertools.product(*map(range, expert_ids.shape)):
        if (expert := expert_ids[*token, slot]) >= 0:
            g, u = (x[*token] @ gate_up[expert]).split(INNER)
            g, u = g.clamp(max=limit), u.clamp(-limit, limit)
            row = (g * g.sigmoid() * u) @ down[expert]
            result[*token] += expert_weights[*token, slot] * row
    return result


@pytest.mark.parametrize("limit", [None, 0.8])
@pytest.mark.parametrize("tokens", [(2, 3), (), (0,)], ids=str)
def test_values_and_gradients(tokens, limit):
    given = operands(*tokens)
    given["expert_weights"][given["expert_ids"] < 0] = math.nan
    floats = [t.requires_grad_() for t in given.values() if t.is_floating_point()]
    expected = slot_by_slot(**given, limit=limit or math.inf)
    flipped = given | {name: given[name].mT for name in ("gate_up", "down")}
    gradient = torch.randn_like(expected)
    wanted = [torch.zeros_like(tensor) for tensor in floats]
    if expected.requires_grad:
        wanted = torch.autograd.grad(expected, floats, gradient)
    for result in (
        moe(**given, swiglu_limit=limit),
        moe(**flipped, swiglu_limit=limit, layout="EOI"),
    ):
        torch.testing.assert_close(result, expected)
        gradients = torch.autograd.grad(result, floats, gradient)
        torch.testing.assert_close(gradients, tuple(wanted))


def test_autocast_narrows_only_the_matmuls():
    given = operands(5, dtype=torch.float32)
    given["down"].requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        result = moe(**given)
        result.sum().backward()
    narrow = {name: given[name].bfloat16() for name in ("x", "gate_up", "down")}
    torch.testing.assert_close(result, moe(**given | narrow), rtol=0, atol=0)
    assert given["down"].grad.dtype == torch.float32


def test_meta_tensors():
    given = {name: tensor.to("meta") for name, tensor in operands(2, 3).items()}
    result = moe(**given | {"down": given["down"].requires_grad_()})
    result.sum().backward()
    assert result.shape == (2, 3, HIDDEN)
    assert given["down"].grad.shape == given["down"].shape


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"layout": "IOE"}, "layout is 'IOE'"),
        ({"layout": "EOI"}, r"down is \[4, 2, 3\], but must be \[4, 3, 3\]"),
        ({"activation": "gelu"}, "activation is 'gelu'"),
        ({"swiglu_limit": -1.0}, "swiglu_limit is -1"),
        ({"expert_ids": torch.tensor([[0, 4]])}, "expert id 4 is out of range"),
        ({"expert_ids": torch.tensor([[-2, 0]])}, "expert id -2 is out of range"),
        ({"expert_ids": torch.zeros(1, 2)}, "expert_ids is torch.float32"),
        ({"expert_weights": torch.zeros(1, 3)}, r"expert_weights is \[1, 3\]"),
        ({"down_bias": torch.zeros(HIDDEN)}, r"down_bias is \[3\]"),
        ({"x": torch.zeros(1, HIDDEN)}, "gate_up is torch.float64 and x is"),
        (
            {"expert_ids": torch.zeros(1, 5).int(), "expert_weights": torch.ones(1, 5)},
            "5 slots; with 4 experts",
        ),
    ],
)
def test_bad_arguments(change, message):
    with pytest.raises((ValueError, TypeError, IndexError), match=message):
        moe(**operands(1) | change)


def test_stays_one_node_for_any_number_of_tokens():
    torch.manual_seed(0)
    layer = hpc.nn.MoE(
        4, 3, 6, 2, score="sigmoid", groups=3, top_groups=2, shared_size=5
    )
    x = torch.randn(5, 4)
    exported = torch.export.export(
        layer, (x,), dynamic_shapes=[{0: torch.export.Dim("tokens")}]
    )
    assert str(exported.graph).count("torch.ops.hpc.moe") == 1
    scripts = torch.jit.trace(layer, x), torch.jit.script(layer)
    assert [str(s.inlined_graph).count("hpc::moe") for s in scripts] == [1, 1]
    for module in (exported.module(), *scripts):
        for other in (torch.randn(9, 4), x[:0]):
            torch.testing.assert_close(module(other), layer(other))


def with_logits_as_input(experts, top_k, **options):
    layer = hpc.nn.MoE(experts, 1, experts, top_k, **options)
    nn.init.eye_(layer.router.linear.weight)
    return layer


def test_routing_stays_within_the_best_groups():
    scores = torch.tensor([0.9, 0.1, 0.6, 0.5, 0.2, 0.7])
    router = with_logits_as_input(6, 2, score="sigmoid", groups=3).router
    ids, weights, _ = router(scores.logit())
    assert ids.tolist() == [2, 3]
    assert weights.tolist() == pytest.approx([0.6 / 1.1, 0.5 / 1.1])


def test_balance_loss():
    layer = with_logits_as_input(2, 1)
    x = torch.tensor([[0.75, 0.25], [0.25, 0.75]]).log().repeat_interleave(4, 0)
    losses = [layer.balance_loss(rows).item() for rows in (x, x[:4], x[0], x[:0])]
    assert losses == pytest.approx([1, 1.5, 1.5, 0])
    assert with_logits_as_input(2, 2).balance_loss(x[:4]).item() == pytest.approx(1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"top_k": 7}, "top_k is 7"),
        ({"top_k": 3, "groups": 3}, "top_k is 3; .* 1 to 2"),
        ({"top_k": 1, "groups": 4}, "4 groups do not divide 6"),
        ({"top_k": 1, "top_groups": 2}, "top_groups is 2"),
        ({"top_k": 1, "score": "relu"}, "score is 'relu'"),
    ],
)
def test_bad_layers(options, message):
    with pytest.raises(ValueError, match=message):
        hpc.nn.MoE(4, 4, 6, **options)
