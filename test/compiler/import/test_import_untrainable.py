"""A model whose file lacks some of its gradient runs, but does not train."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import hpc
from support import save_model, save_trainable


class Sign(torch.autograd.Function):
    """A straight-through estimator."""

    @staticmethod
    def forward(ctx, x):
        return (x > 0).float()

    @staticmethod
    def backward(ctx, gradient):
        return gradient


class Reverse(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        return x.view_as(x)

    @staticmethod
    def backward(ctx, gradient):
        return -gradient


class Around(nn.Module):
    """A loss with `middle` between two parameters."""

    def __init__(self, middle):
        super().__init__()
        self.middle = middle
        self.first = nn.Parameter(torch.randn(4, 4))
        self.last = nn.Parameter(torch.randn(4))
        self.listed = [self.first]

    def forward(self, x):
        return (self.middle(self, x @ self.first) * self.last).sum()


class Binarized(Around):
    def forward(self, x):
        return (Sign.apply(x @ self.first) * self.last).sum()


INPUTS = {"x": torch.linspace(-1, 1, 8).view(2, 4)}


def reentrant(model, x):
    return checkpoint(torch.sin, x, use_reentrant=True)


def by_frequency(model, x):
    return F.embedding(torch.tensor([0, 0, 1]), x, scale_grad_by_freq=True)


def listed(model, x):
    return x @ model.listed[0]


def hooked(model, x):
    if x.requires_grad:
        x.register_hook(torch.neg)
    return x


def inferred(model, x):
    with torch.inference_mode():
        fixed = x * 2
    return x + fixed


def without_grad(model, x):
    with torch.no_grad():
        fixed = x * 2
    return x * fixed


def transposed_twin():
    model = Around(lambda model, x: x @ model.twin)
    model.twin = nn.Parameter(model.first.T)
    return model


@pytest.mark.filterwarnings("ignore:None of the inputs")
@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Binarized(None), "autograd.Function Sign"),
        (lambda: Around(reentrant), "use_reentrant=False"),
        (lambda: Around(by_frequency), "scale_grad_by_freq"),
        (lambda: Around(listed), "constant of parameter 'first'"),
        (transposed_twin, "'first' shares memory with parameter 'twin'"),
    ],
)
def test_plain_export_shows_it(tmp_path, make, cause):
    saved = save_model(make(), INPUTS, tmp_path)
    saved.refuse("--train", match=cause)
    saved.compile().check()


def test_dissolved_no_grad(tmp_path):
    saved = save_model(Around(without_grad), INPUTS, tmp_path)
    torch.export.save(torch.export.load(saved.path).run_decompositions(), saved.path)
    saved.refuse("--train", match="dissolved a torch.no_grad")


def test_exported_under_no_grad(tmp_path):
    model = Around(torch.enable_grad()(lambda model, x: x.sin()))
    with torch.no_grad():
        saved = save_model(model, INPUTS, tmp_path)
    saved.refuse("--train", match="exported under torch.no_grad")


def with_parameter_hook():
    model = Around(lambda model, x: x)
    model.last.register_hook(torch.neg)
    return model


def with_module_hook():
    model = Around(lambda model, x: model.inner(x))
    model.inner = nn.Tanh()
    model.inner.register_full_backward_hook(lambda *_: None)
    return model


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: Around(lambda _, x: Reverse.apply(x)), "autograd.Function Reverse"),
        (lambda: Around(hooked), "gradient hook .*neg"),
        (lambda: Around(inferred), "inference_mode"),
        (lambda: Around(listed), "constant of parameter 'first'"),
        (with_parameter_hook, "hook of parameter 'last'"),
        (with_module_hook, "hook of module 'inner'"),
    ],
)
def test_hpc_export_sees_it(tmp_path, make, cause):
    model = make()
    saved = save_model(model, INPUTS, tmp_path)
    with pytest.warns(UserWarning, match=cause):
        hpc.export(model, INPUTS, saved.path)
    saved.refuse("--train", match=cause)


def branching(model, x):
    return torch.cond(x.shape[0] > 1, torch.sin, torch.cos, (x,))


@pytest.mark.filterwarnings("error:.*not train", "ignore:Pred is a Python constant")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_hpc_export_turns_gradients_on(tmp_path, mode):
    model = Around(lambda model, x: branching(model, without_grad(model, x)))
    trainable = save_trainable(model, INPUTS, tmp_path)
    with mode():
        hpc.export(model, INPUTS, trainable.saved.path)
    trainable.compile().check()


def test_hpc_export_of_a_model_that_needs_no_grad(tmp_path):
    model = Around(lambda model, x: x.unbind()[0].mul_(2))
    with torch.no_grad():
        saved = save_model(model, INPUTS, tmp_path)
        with pytest.warns(UserWarning, match="fails with gradients enabled"):
            hpc.export(model, INPUTS, saved.path)
    saved.compile().check()
