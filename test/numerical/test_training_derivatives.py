"""Each op's gradient is PyTorch's, at ties and kinks too.

A group is one model, in which each function has a parameter of its own.
"""

from dataclasses import replace

import pytest
import torch
from small_models import each_plan
from torch import nn
from torch.nn import functional as F

from support import SGD, save_trainable

SHAPE = (4, 6, 8)
CLASSES = torch.arange(24) * 5 % 8
IDS = torch.tensor([[5, 0, 5], [1, 1, 3]])


def of_positives(function):
    return lambda x: function(x * x + 0.5)


def without_grad(x):
    with torch.no_grad():
        scale = x.exp()
    return scale * x


def written_in_place(x):
    y = x * 2
    y[:, 1:3] = x[:, 3:5].sin()
    y[..., 0].mul_(3)
    return y


def attend(x, **options):
    q, k, v = (
        x.roll(shift, 2).unflatten(2, (2, 4)).transpose(1, 2) for shift in (0, 1, 2)
    )
    return F.scaled_dot_product_attention(q, k, v, **options)


def cross_entropy(x, labels=CLASSES, **options):
    return F.cross_entropy(x.flatten(0, 1), labels, **options)


ELEMENTARY = ["exp", "expm1", "sin", "cos", "tanh", "sigmoid", "erf", "neg", "square"]
OF_POSITIVES = ["log", "log1p", "log2", "sqrt", "rsqrt", "reciprocal"]
ACTIVATIONS = ["gelu", "silu", "softplus", "elu", "mish", "logsigmoid", "glu"]

SMOOTH = {
    **{name: getattr(torch, name) for name in ELEMENTARY},
    **{name: of_positives(getattr(torch, name)) for name in OF_POSITIVES},
    **{name: getattr(F, name) for name in ACTIVATIONS},
    "gelu_tanh": lambda x: F.gelu(x, approximate="tanh"),
    "cube": lambda x: x**3,
    "power": lambda x: (x * x + 0.5) ** x.roll(1, 2).tanh(),
    "exponent": lambda x: 2**x,
    "divide": lambda x: x / (x[:, :1] ** 2 + 1),
    "remainder": lambda x: torch.remainder(x, 0.7),
    "floor": lambda x: x.floor() * x,
    "detach": lambda x: x * x.detach().sin(),
    "no_grad": without_grad,
}
#: These get whole numbers, which tie and hit the kinks.
KINKED = {
    "relu": F.relu,
    "leaky_relu": F.leaky_relu,
    "hardtanh": F.hardtanh,
    "abs": torch.abs,
    "clamp": lambda x: x.clamp(-1, 1),
    "clamp_min": lambda x: x.clamp_min(0),
    "maximum": lambda x: torch.maximum(x, x.flip(2)),
    "minimum": lambda x: torch.minimum(x, x.flip(1)),
    "amax": lambda x: x.amax(2),
    "amin": lambda x: x.amin((0, 1)),
    "max_all": torch.max,
    "max_dim": lambda x: x.max(2).values,
    "square_of_zero": lambda x: x**2,
    "norm_of_zero": lambda x: x[..., :1].norm(dim=2),
    "where": lambda x: torch.where(x > 0, x * x, -x),
    "masked_fill": lambda x: x.masked_fill(x < 0, 3),
}
REDUCING = {
    "mean": lambda x: x.mean((0, 2)),
    "var": lambda x: x.var(1),
    "std": lambda x: x.std(2, correction=0),
    "logsumexp": lambda x: x.logsumexp(1),
    "normalize": lambda x: F.normalize(x, dim=2),
    "cumsum": lambda x: x.cumsum(1),
    "softmax": lambda x: x.softmax(1),
    "log_softmax": lambda x: x.log_softmax(2),
    "layer_norm": lambda x: F.layer_norm(x, (8,), x[0, 0], x[1, 1]),
    "rms_norm": lambda x: F.rms_norm(x, (8,), x[0, 0]),
    "group_norm": lambda x: F.group_norm(x, 2),
    "mse": lambda x: F.mse_loss(x, x.flip(1)),
    "cross_entropy_none": lambda x: cross_entropy(x, reduction="none"),
    "cross_entropy_ignored": lambda x: cross_entropy(
        x, reduction="sum", ignore_index=2
    ),
    "cross_entropy_smoothed": lambda x: cross_entropy(x, label_smoothing=0.1),
    "cross_entropy_weighted": lambda x: cross_entropy(x, weight=torch.arange(8.0)),
    "cross_entropy_soft": lambda x: cross_entropy(x, x.flatten(0, 1).cos().softmax(1)),
    "matmul": lambda x: x @ x.mT,
    "matmul_broadcast": lambda x: x @ x[0].T,
    "matmul_vector": lambda x: x @ x[0, 0],
    "attention": attend,
    "attention_causal": lambda x: attend(x, is_causal=True, scale=0.3),
    "attention_masked": lambda x: attend(x, attn_mask=torch.ones(6, 6).tril(-1).bool()),
}
MOVING = {
    "permute": lambda x: x.permute(2, 0, 1).reshape(6, 32),
    "slice": lambda x: x[1:, ::2, 1:7:3],
    "expand": lambda x: x[:, :1].expand(4, 5, 8),
    "cat": lambda x: torch.cat([x, x[:, :2] * 2], 1),
    "stack": lambda x: torch.stack(x.unbind(1)[1:4], 2),
    "pad": lambda x: F.pad(x, (2, -1, 0, 1), value=1.0),
    "repeat": lambda x: x.repeat(1, 2, 1),
    "repeat_interleave": lambda x: x.repeat_interleave(2, 1),
    "roll": lambda x: x.roll(1, 0),
    "tril": torch.tril,
    "index": lambda x: x[:, IDS],
    "index_pairs": lambda x: x[:, IDS[0], IDS[1]],
    "index_select": lambda x: x.index_select(2, IDS[0]),
    "gather": lambda x: x.gather(2, x.argmax(2, keepdim=True).expand(4, 6, 2)),
    "embedding": lambda x: F.embedding(IDS, x[0], padding_idx=1),
    "in_place": written_in_place,
}
GROUPS = {"smooth": SMOOTH, "kinked": KINKED, "reducing": REDUCING, "moving": MOVING}


class Functions(nn.Module):
    def __init__(self, functions, whole_numbers):
        super().__init__()
        self.functions = functions
        for name in functions:
            values = torch.randn(SHAPE)
            values = values.round() if whole_numbers else values
            self.register_parameter(name, nn.Parameter(values))

    def forward(self, x):
        loss = 0
        for name, function in self.functions.items():
            y = function(self.get_parameter(name) * x)
            # Unequal weights, so that an element in the wrong place shows.
            weights = torch.arange(y.numel()).cos().view(y.shape) + 1.5
            loss = loss + (y * weights).sum()
        return loss


@pytest.fixture(scope="module", params=GROUPS)
def saved(request, tmp_path_factory):
    torch.manual_seed(0)
    model = Functions(GROUPS[request.param], request.param == "kinked")
    signs = torch.randn(SHAPE).sign()
    return save_trainable(model, {"x": signs}, tmp_path_factory.mktemp(request.param))


@each_plan("", "--dp=2")
def test_gradients(saved, plan):
    saved.compile(*plan, recipe=replace(SGD, steps=1)).check()
