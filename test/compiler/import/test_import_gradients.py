"""Imported ops have the gradients of eager PyTorch, and not only its values."""

import math

import pytest
import torch
from import_support import case_inputs
from rule_cases import FAMILIES, attend, each
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

from hpc.testing import TOLERANCE
from support import Recipe, save_trainable

ONE_STEP = Recipe(steps=1)


class TrainedCases(nn.Module):
    """Each case has an `x` and a `y` of its own, so a gradient names its case."""

    def __init__(self, cases, x, y):
        super().__init__()
        self.cases = cases
        self.x = nn.ParameterDict({name: x.clone() for name in cases})
        self.y = nn.ParameterDict({name: y.clone() for name in cases})
        self.register_buffer("noise", torch.randn(1024))

    def forward(self, i, m):
        terms = []
        for name, case in self.cases.items():
            result = case(self.x[name], self.y[name], i, m)
            for part in [result] if isinstance(result, torch.Tensor) else result:
                if part.is_floating_point():
                    noise = self.noise.narrow(0, len(terms), part.numel())
                    finite = part.masked_fill(part == -math.inf, 0)
                    terms.append((finite.float().flatten() * noise).sum())
        return {"loss": sum(terms)}


def check_gradients(trainable, tolerance=TOLERANCE[torch.float32]):
    """Compares element by element: a large one must not hide a wrong corner."""
    training = trainable.compile(recipe=ONE_STEP)
    actual, expected = training.run().gradients, trainable.reference(ONE_STEP).gradients
    assert actual.keys() <= expected.keys()
    faults = []
    for name, wanted in expected.items():
        got = actual.get(name, torch.zeros_like(wanted))
        close = got.isclose(wanted, rtol=tolerance, atol=tolerance)
        if not close.all():
            faults.append(f"{name}: {got[~close][:4]} for {wanted[~close][:4]}")
    assert not faults, "\n".join(faults)
    return training.artifact.warnings


def check_cases(cases, folder, format="export", operands=None, **options):
    inputs = case_inputs() | (operands or {})
    torch.manual_seed(0)
    model = TrainedCases(cases, inputs.pop("x"), inputs.pop("y"))
    return check_gradients(save_trainable(model, inputs, folder, format), **options)


@pytest.mark.parametrize("family", FAMILIES)
def test_rules(tmp_path, family):
    cases = dict(FAMILIES[family])
    # PyTorch rounds this case's gradients to 16 bits.
    narrow = cases.pop("narrow_promotion", None)
    check_cases(cases, tmp_path)
    if narrow:
        check_cases({"narrow": narrow}, tmp_path, tolerance=TOLERANCE[torch.bfloat16])


def unary(**functions):
    return {name: each(function) for name, function in functions.items()}


CORNERS = {
    **unary(relu=F.relu, relu6=F.relu6, hardtanh=F.hardtanh, leaky_relu=F.leaky_relu),
    **unary(hardswish=F.hardswish, hardsigmoid=F.hardsigmoid, abs=torch.abs),
    **unary(elu=F.elu, selu=F.selu, celu=F.celu, softplus=F.softplus, mish=F.mish),
    **unary(logsigmoid=F.logsigmoid, silu=F.silu, gelu=F.gelu),
    "threshold": lambda x, y, i, m: F.threshold(x, 1, 2),
    "prelu": lambda x, y, i, m: F.prelu(x, y[0, :, 0]),
    "number_bounds": lambda x, y, i, m: [
        *(x.clamp(-1, 3), x.clamp(1, 1), x.clamp(1, -1)),
        *(x.clamp_min(0), x.clamp_max(0), x.clamp(min=1)),
    ],
    "tensor_bounds": lambda x, y, i, m: [
        *(x.clamp(y, y.flip(2)), x.clamp(min=y), x.clamp_max(y)),
        *(x.maximum(y), x.minimum(y)),
    ],
    "first_extreme": lambda x, y, i, m: [x.max(2)[0], y.min(1, keepdim=True)[0]],
    "all_extremes": lambda x, y, i, m: [x.amax(2), y.amin(1), x.max(), y.min()],
    "norms": lambda x, y, i, m: [
        torch.linalg.vector_norm(x, order, 2)
        for order in (2, 1, 3, 0.5, -1, math.inf, -math.inf)
    ],
    "spread": lambda x, y, i, m: [x.std(2), x.var(2), F.normalize(x + 1, dim=2)],
    "power": lambda x, y, i, m: [x**2, x**1, x**0, x.abs() ** 1.5, i ** y.clamp(0, 3)],
    "xlogy": lambda x, y, i, m: [
        x.xlogy(y.abs() + 1),
        x.xlogy(x.detach().abs()),
        torch.xlogy(2, y.abs() + 1),
    ],
    "softmax": lambda x, y, i, m: [x.log_softmax(2), x.softmax(2), y.logsumexp(2)],
    "distances": lambda x, y, i, m: [
        loss(x, y, reduction="none")
        for loss in (F.l1_loss, F.smooth_l1_loss, F.huber_loss)
    ],
    "entropies": lambda x, y, i, m: [
        F.binary_cross_entropy_with_logits(x, m.float(), reduction="none"),
        F.binary_cross_entropy(y.sign() / 2 + 0.5 + y - y.detach(), m.float()),
    ],
    "masked_rows": lambda x, y, i, m: [
        attend(a.tanh(), a.cos(), b.sin(), attn_mask=m[0, :, :4] & (i[0, :, :1] > 0))
        for a, b in ((x[0], y[0]), (x, y))
    ],
}


def test_corners(tmp_path):
    """Exact zeros, bounds and ties, and numbers whose exponential overflows."""
    generator = torch.Generator().manual_seed(0)
    points = torch.tensor([-100.0, -3, -1, 0, 0, 1, 3, 6, 100])
    x, y = points[torch.randint(len(points), (2, 3, 4, 6), generator=generator)]
    x[0, 0] = 0
    x[0, 1] = 3
    check_cases(CORNERS, tmp_path, operands={"x": x, "y": y})


def detached_in_place(x, y, i, m):
    z = x * y
    return z.detach_() * x


def written_through_views(x, y, i, m):
    z = x + 1
    row = z[1]
    z.mT[:, ::2].mul_(3)
    z[:, 1] += y[:, 0]
    z[2, [0, 2]] = y[0, :2]
    z.diagonal(0, 1, 2).copy_(y[..., 0])
    return z.masked_fill_(m, 0), row


def written_through_detach(x, y, i, m):
    z = x + y
    z.detach().round_()
    z[1].detach()[2].add_(1)
    return z * y


def written_after_detach(x, y, i, m):
    z = x + 1
    other = z.detach()
    other[0] += y[1]
    other[1] -= y[2].sin()
    return z.clone(), other.exp()


DETACHED = {
    "detach": lambda x, y, i, m: x * (x * y).detach() + (x.round() - x).detach(),
    "in_place": detached_in_place,
    "strided": lambda x, y, i, m: x.detach().as_strided((6,), (2,)) * x,
    "factories": lambda x, y, i, m: (torch.ones_like(y) + y.new_ones(6)) * x,
    "copied": lambda x, y, i, m: x.new_tensor(x * y) * x + y.clone().copy_(x),
    "casts": lambda x, y, i, m: (x * 4).long() * y + x.double().sin() + x.bool(),
    "padding": lambda x, y, i, m: F.embedding(i, x[0], 1) + F.embedding(i, y[0], -2),
    "log_softmax": lambda x, y, i, m: (
        F.nll_loss(x[0].log_softmax(1).detach(), i[0, :, 0]) * x
    ),
    "views": written_through_views,
    "through_detach": written_through_detach,
    "after_detach": written_after_detach,
}


def computed_without_grad(x, y, i, m):
    with torch.no_grad():
        fixed = x * y
        same = y.contiguous()
        row = x[0]
        with torch.enable_grad():
            free = x.sin()
    return fixed * x, same * 2, row * y, free


def written_without_grad(x, y, i, m):
    z, w = x + y, x - y
    with torch.no_grad():
        z.mul_(y)
        w[1, :2] = 5
    return z.square(), w.square()


GRAD_MODES = {
    "computed": computed_without_grad,
    "written": written_without_grad,
    "checkpoint": lambda x, y, i, m: checkpoint(torch.mul, x, y, use_reentrant=False),
}


@pytest.mark.filterwarnings("ignore:To copy construct")
def test_export_stops_gradients_where_pytorch_does(tmp_path):
    assert check_cases(DETACHED | GRAD_MODES, tmp_path) == ""


@pytest.mark.filterwarnings("ignore:To copy construct")
def test_trace_stops_gradients_and_warns_of_no_grad(tmp_path):
    assert "no_grad" in check_cases(DETACHED, tmp_path, "trace")


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.a, self.b, self.c, self.d = (
            nn.Parameter(torch.randn(5)) for _ in range(4)
        )
        self.register_buffer("alias", self.d.data)

    def forward(self, x):
        y = self.c + x
        with torch.no_grad():
            fixed = self.a * x
            y.clamp_(0, 1)
        return (
            fixed * self.a + self.b.data * self.b + y * x + self.alias * self.d
        ).sum()


def test_script_stops_gradients_where_pytorch_does(tmp_path):
    trainable = save_trainable(Scripted(), {"x": torch.randn(5)}, tmp_path, "script")
    assert check_gradients(trainable) == ""


def test_decomposed_export_keeps_detach_and_warns(tmp_path):
    inputs = case_inputs()
    cases = {name: DETACHED[name] for name in ("detach", "padding")}
    model = TrainedCases(cases, inputs.pop("x"), inputs.pop("y"))
    trainable = save_trainable(model, inputs, tmp_path)
    path = trainable.saved.path
    torch.export.save(torch.export.load(path).run_decompositions(), path)
    assert "run_decompositions" in check_gradients(trainable)
