"""Every rule of the op table, against eager PyTorch."""

import math

import pytest
import torch
from import_support import check_each, save_cases
from torch.nn import functional as F

from support import save_model

aten = torch.ops.aten


def each(*functions):
    return lambda x, y, i, m: [function(x) for function in functions]


POINTWISE = {
    "unary": each(
        *(torch.abs, torch.neg, torch.cos, torch.sin, torch.erf, torch.exp),
        *(torch.expm1, torch.sigmoid, torch.tanh, torch.clone),
    ),
    "positive": lambda x, y, i, m: [
        function(x.abs() + 0.1)
        for function in (
            *(torch.log, torch.log1p, torch.log2, torch.log10),
            *(torch.sqrt, torch.rsqrt, torch.reciprocal),
        )
    ],
    "rounding": lambda x, y, i, m: [
        function(operand)
        for function in (torch.ceil, torch.floor, torch.round, torch.trunc)
        for operand in (x * 4, i)
    ],
    "arithmetic": lambda x, y, i, m: [
        *(x + y[0], x - y[:, :1], x * y, x / y, 2 - x, 3 / x, x * 0.1 + 0.7),
        *(x.add(y, alpha=2), x.sub(y, alpha=0.5), x.maximum(y), x.minimum(y)),
        *(x.addcmul(y, y, value=0.5), x.addcdiv(x, y, value=2), x.lerp(y, 0.25)),
    ],
    "division": lambda x, y, i, m: [
        result
        for a, b in ((x * 4, y), (i * 3 - 4, i - 3), (i - 1, 2))
        for result in (
            *(a % b, a // b, a / b, torch.fmod(a, b)),
            *(a.div(b, rounding_mode=mode) for mode in ("floor", "trunc")),
        )
    ],
    "power": lambda x, y, i, m: [
        *(x**2, x**3, x**-2, x**0, i**2, 2**x),
        *(x.abs() ** exponent for exponent in (0.5, -0.5, 1.7, y)),
    ],
    "comparison": lambda x, y, i, m: [
        *(x < y, x <= 0.5, x > y, x >= 0, i == 1, i != m, i < 1.5, m > (i > 0)),
        *(x.sqrt().isnan(), (x / i).isinf()),
    ],
    "bits": lambda x, y, i, m: [
        *(i & 1, i | 4, i ^ i[0], ~i, ~m, m & m[0], m | m[0], m ^ m[0]),
        *(m.logical_and(i), m.logical_or(i), m.logical_xor(i), i.logical_not()),
        *(m + m[0], m * m[0]),
    ],
    "promotion": lambda x, y, i, m: [
        *(i + 0.5, i * x, m + 1, i.int() + i[0, 0, 0], i.exp(), x.double() + y),
        *(x.half() + y.bfloat16(), i.byte() - 1, i.char() - i.byte(), i.short() * 2),
        *(x.long(), i.bool(), x.bfloat16() * y.sum()),
    ],
    "selection": lambda x, y, i, m: [
        *(torch.where(m, x, y), torch.where(m, 1, 0.5), torch.where(m[0], i, x)),
        *(x.masked_fill(m, -math.inf), x.masked_fill(m[0], y[0, 0, 0])),
        *(x.clamp(-0.5, 0.5), x.clamp(max=y), x.clamp_min(0), i.clamp_max(1)),
        *(x.tril(), x.triu(1), x.sign(), x.clone().zero_(), x.clone().fill_(2)),
    ],
}

ACTIVATIONS = {
    "plain": each(
        *(F.relu, F.gelu, F.silu, F.mish, F.elu, F.selu, F.softplus, F.glu),
        *(F.leaky_relu, F.hardtanh, F.hardswish, F.hardsigmoid, F.logsigmoid),
        *(F.relu6, torch.exp2),
    ),
    "tanh_gelu": lambda x, y, i, m: F.gelu(x, approximate="tanh"),
    "norms": lambda x, y, i, m: [
        F.layer_norm(x, [6], y[0, 0], y[0, 1]),
        F.layer_norm(x, [4, 6]),
        F.rms_norm(x, [6], y[0, 0], 1e-5),
        F.rms_norm(x, [6]),
        F.group_norm(x, 2, y[0, :, 0], y[0, :, 1]),
        F.batch_norm(x, y[0, :, 0], y[0, :, 1].exp(), y[0, :, 2], y[0, :, 3]),
        F.normalize(x, dim=-1),
    ],
    "dropout": lambda x, y, i, m: [
        F.dropout(x, 0.5, training=False) + 1,
        F.dropout(x, 0.0, training=True) + 2,
        aten.native_dropout(x, 0.5, False)[0],
    ],
}

REDUCTIONS = {
    "sums": lambda x, y, i, m: [
        *(x.sum(), x.sum((0, 2)), x.sum(-1, keepdim=True), m.sum(1), i.int().sum()),
        *(x.abs().mean(), x.mean(1), x.sum(0, dtype=torch.float64)),
        *(x.cumsum(1), m.cumsum(-1), i.cumsum(0)),
    ],
    "extremes": lambda x, y, i, m: [
        *(x.amax((0, 1)), x.amin(-1, keepdim=True), x.max(), i.min()),
        *(*x.max(1), *i.min(-1, keepdim=True), x.argmax(), i.argmax(1), x.argmin(0)),
        *(m.any(), m.all(0), i.any(-1, keepdim=True)),
    ],
    "spread": lambda x, y, i, m: [
        *(x.var(-1), x.var(0, unbiased=False), x.std(), *torch.var_mean(x, (0, 1))),
        *(x.logsumexp(-1), x.norm(), x.norm(1, 0), x.norm(3, 1), x.norm(math.inf, 2)),
        *(F.mse_loss(x, y), F.mse_loss(x, y, reduction="none")),
    ],
}

MOVEMENT = {
    "join": lambda x, y, i, m: [
        torch.cat([x, y[:, :2], i], 1),
        torch.cat([x[..., :0], y], -1),
        torch.stack([x, y], -1),
    ],
    "pad": lambda x, y, i, m: [F.pad(x, (1, 2, 0, 1)), F.pad(i, (-1, 1), value=-100)],
    "repeat": lambda x, y, i, m: [
        *(x.repeat(2, 1, 2, 1), x.repeat_interleave(2, 1), x.tile(2)),
        x.repeat_interleave(x.size(2) // x.size(0), 1),
        *(x.roll(2, -1), x.roll((-1, 4), (0, 1)), x.roll(5), x.flip(0, 2)),
    ],
    "scatter": lambda x, y, i, m: [
        x.select_scatter(y[:, 0], 1, 2),
        x.slice_scatter(y[..., :2], 2, 1, 5, 2),
    ],
    "lookup": lambda x, y, i, m: [
        *(F.embedding(i, x[0]), x.index_select(1, i[0, 0]), F.one_hot(i, 3)),
        *(x.gather(1, i), x.gather(-1, i[:2, :2, :3])),
    ],
    "index": lambda x, y, i, m: [
        *(x[i[0]], x[:, i[0] - 3], x[i[0], :, i[1]], x[:, i[0, 0], i[1]]),
        x[..., [0, -1]],
    ],
}


def heads(x):
    return x.view(1, 3, 4, 6).repeat(2, 2, 1, 1).cumsum(0).cumsum(1) / 2


def attend(*operands, **options):
    return F.scaled_dot_product_attention(*operands, **options)


LAYERS = {
    "products": lambda x, y, i, m: [
        *(F.linear(x, y[0], y[1, :, 0]), F.linear(x[0, 0], y[0]), x @ y.mT),
        *(x[0] @ y.mT, x @ y[0, 0], x[0, 0] @ y.mT, x[:, None] @ y.mT),
        *(x[0].mm(y[0].T), x.bmm(y.mT), x[0].mv(y[0, 0]), x[0, 0].dot(x[0, 0])),
        *(x[..., :1] @ y[:, :1], torch.einsum("bij,bkj->bik", x, y)),
        torch.addmm(y[0, :, 0], x[0], y[0].T),
        torch.baddbmm(y[..., :4], x, y.mT, beta=0.5, alpha=2),
    ],
    "patches": lambda x, y, i, m: [
        F.conv1d(x, y[..., :4], y[:, 0, 0], stride=4),
        F.conv2d(x[None], y.view(4, 3, 2, 3), stride=(2, 3)),
    ],
    "attention": lambda x, y, i, m: [
        attend(heads(x), heads(y), heads(x + y), is_causal=True),
        attend(heads(x), heads(y)[:, :2], heads(x)[:, :2], enable_gqa=True, scale=0.3),
        attend(heads(x), heads(y), heads(y), attn_mask=m[0, :, :4]),
        attend(x, y, y[..., :2], attn_mask=x[..., :4]),
        attend(x, y[:1], y[:1], enable_gqa=True),
        attend(x[0], y[0], y[1], attn_mask=m[0, :, :4] & (i[0, :, :1] > 0)),
    ],
    "softmax": lambda x, y, i, m: [
        *(x.softmax(-1), x.softmax(0), x.softmax(1, dtype=torch.float32)),
        x.log_softmax(1),
    ],
    "loss": lambda x, y, i, m: [
        F.cross_entropy(x.flatten(0, 1), i[..., 0].flatten()),
        F.cross_entropy(x, i[:, 0], ignore_index=1, reduction="none"),
        F.cross_entropy(x[0], i[0, :, 0], y[0, 0].abs(), label_smoothing=0.1),
        F.cross_entropy(x[0], y[0].softmax(-1)),
        F.nll_loss(x.log_softmax(-1).view(-1, 6), i[..., 0].flatten(), reduction="sum"),
        F.nll_loss(x[0].abs(), i[0, :, 0], ignore_index=2),
    ],
}

FAMILIES = {
    "pointwise": POINTWISE,
    "activations": ACTIVATIONS,
    "reductions": REDUCTIONS,
    "movement": MOVEMENT,
    "layers": LAYERS,
}


@pytest.mark.parametrize("format", ["export", "trace", "decomposed"])
@pytest.mark.parametrize("family", FAMILIES)
def test_rules_agree_with_pytorch(tmp_path, family, format):
    artifact = save_cases(FAMILIES[family], tmp_path, format).compile()
    assert artifact.plan["fallback_ops"] == []
    check_each(artifact)


@pytest.mark.parametrize("family", ["activations", "reductions", "layers"])
def test_rules_in_bf16(tmp_path, family):
    saved = save_cases(FAMILIES[family], tmp_path, "export", torch.bfloat16)
    check_each(saved.compile(), tolerance=2e-2)


@pytest.mark.parametrize("format", ["export", "trace"])
def test_rotation_by_complex_numbers(tmp_path, format):
    def rotate(x, y, i, m):
        table = torch.polar(torch.ones(4, 3), torch.arange(12.0).view(4, 3))
        pairs = torch.view_as_complex(x.reshape(3, 4, 3, 2))
        return torch.view_as_real(pairs * table).flatten(2)

    check_each(save_cases({"rotate": rotate}, tmp_path, format).compile())


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_exact_results_stay_exact(tmp_path, dtype):
    class Exact(torch.nn.Module):
        def forward(self, n, twos, tens):
            one = torch.ones_like(tens)
            ends = (tens * 1e8).lerp(one, 1.0), one.lerp(tens * 1e8, tens * 0)
            return n.exp2(), twos.log2(), tens.log10(), *ends

    n = torch.arange(-30, 31, dtype=dtype)
    tens = torch.tensor([10**k for k in range(11)], dtype=dtype)
    saved = save_model(Exact(), {"n": n, "twos": 2**n, "tens": tens}, tmp_path)
    torch.testing.assert_close(saved.compile().run(), saved.expected, rtol=0, atol=0)


def test_attention_broadcasts_over_ranks(tmp_path):
    attend = F.scaled_dot_product_attention
    cases = {
        "query": lambda x, y, i, m: attend(x[:1], y[None, :1], y[None, :1]),
        "heads": lambda x, y, i, m: attend(x, y[:, None], y[:, None]),
        "value": lambda x, y, i, m: attend(x, y, y[:, None]),
    }
    check_each(save_cases(cases, tmp_path, "export").compile())


def test_bf16_ops_round_once(tmp_path):
    """Only a remainder rounds its scalar, and no op rounds each step."""
    cases = {
        "scalar": lambda x, y, i, m: [x * 0.1, x / 0.3, x % 0.3, x.fmod(0.3)],
        "composite": lambda x, y, i, m: [F.silu(x), x.mean(-1), F.layer_norm(x, [6])],
    }
    saved = save_cases(cases, tmp_path, "export", torch.bfloat16)
    check_each(saved.compile(), tolerance=1e-6)


@pytest.mark.parametrize("format", ["export", "trace"])
def test_other_ops_run_through_libtorch(tmp_path, format):
    lstm = torch.nn.LSTM(6, 2).requires_grad_(False)
    cases = {
        "one_result": lambda x, y, i, m: x.atan2(y[0]) + 1,
        "two_results": lambda x, y, i, m: x.mT.topk(2),
        "list_of_indices": lambda x, y, i, m: x.index_put((i[0, 0, :1],), y[0], True),
        "optional_tensor": lambda x, y, i, m: F.conv1d(x, y[:2, :, :3], padding=1),
        "infinity": lambda x, y, i, m: F.threshold(x, 0.1, -math.inf),
        "text": lambda x, y, i, m: x.scatter_reduce(1, i, y, "amax"),
        "number_for_tensor": lambda x, y, i, m: torch.xlogy(2, x.abs()),
        "dtype": lambda x, y, i, m: x.cumprod(1, dtype=torch.float64),
        "in_place": lambda x, y, i, m: x.clone().mT.acosh_().isnan(),
        "unused_results": lambda x, y, i, m: lstm(x)[0],
        "integer_product": lambda x, y, i, m: i[0] @ i[1].T,
    }
    artifact = save_cases(cases, tmp_path, format).compile()
    assert len(artifact.plan["fallback_ops"]) == len(cases)
    check_each(artifact)
