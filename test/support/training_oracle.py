"""The oracle for training: the unsplit model under torch.optim, in f32."""

import copy
from dataclasses import dataclass
from fnmatch import fnmatchcase

import torch

from hpc.testing import TOLERANCE, named_outputs, relative_error

F32_EPSILON = torch.finfo(torch.float32).eps


@dataclass(frozen=True)
class Recipe:
    """How to train. A setting of None is left to each side's own default."""

    optimizer: str = "sgd"
    steps: int = 3
    lr: float = 0.05
    weight_decay: float | None = None
    betas: tuple[float, float] | None = None
    eps: float | None = None
    clip: float | None = None
    freeze: tuple[str, ...] = ()

    def settings(self):
        """The arguments of the optimizer, which hpc-run names alike."""
        names = ("lr", "weight_decay", "betas", "eps")
        values = {name: getattr(self, name) for name in names}
        return {name: value for name, value in values.items() if value is not None}

    def compiler_flags(self):
        frozen = (f"--freeze={glob}" for glob in self.freeze)
        return ["--train", f"--optimizer={self.optimizer}", *frozen]

    def runtime_flags(self):
        values = {"steps": self.steps, "clip": self.clip, **self.settings()}
        if self.betas:
            values["betas"] = ",".join(map(str, self.betas))
        return [
            f"--{name.replace('_', '-')}={value}"
            for name, value in values.items()
            if value is not None
        ]


#: Shows a wrong constant factor, which Adam hides.
SGD = Recipe()
#: At the default eps, Adam makes a full step out of a gradient's rounding error.
ADAMW = Recipe("adamw", lr=3e-3, eps=1e-3)


@dataclass
class Run:
    #: For each step: `step`, `loss`, `grad_norm` and `lr`.
    log: list[dict]
    #: The last step's, before clipping.
    gradients: dict[str, torch.Tensor]
    weights: dict[str, torch.Tensor]
    #: The last step's, if they were asked for.
    outputs: dict[str, torch.Tensor] | None = None
    #: What hpc-run wrote to standard error.
    messages: str = ""

    def column(self, key):
        return [line[key] for line in self.log]


def _widen(tensor):
    return tensor.float() if tensor.is_floating_point() else tensor


def _loss(outputs):
    if "loss" in outputs:
        return outputs["loss"]
    (scalar,) = (tensor for tensor in outputs.values() if tensor.dim() == 0)
    return scalar


def train_eagerly(model, batches, recipe, rates=None, autocast=False):
    """Trains an f32 copy of `model`, a step for each batch.

    `rates` gives each step a learning rate of its own. With `autocast`, PyTorch
    computes in bf16 where it sees fit.
    """
    model = copy.deepcopy(model).float()
    for name, parameter in model.named_parameters(remove_duplicate=False):
        if any(fnmatchcase(name, glob) for glob in recipe.freeze):
            parameter.requires_grad_(False)
    kind = {"sgd": torch.optim.SGD, "adamw": torch.optim.AdamW}[recipe.optimizer]
    optimizer = kind(model.parameters(), **recipe.settings())
    log = []
    for batch, lr in zip(batches, rates or [recipe.lr] * len(batches), strict=True):
        optimizer.param_groups[0]["lr"] = lr
        optimizer.zero_grad()
        inputs = {name: _widen(tensor).clone() for name, tensor in batch.items()}
        with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
            outputs = named_outputs(model(**inputs))
        loss = _loss(outputs)
        loss.backward()
        gradients = {
            name: parameter.grad.clone() if recipe.clip else parameter.grad
            for name, parameter in model.named_parameters()
            if parameter.grad is not None
        }
        norm = _norm(*gradients.values())
        if recipe.clip:
            torch.nn.utils.clip_grad_norm_(model.parameters(), recipe.clip)
        optimizer.step()
        log.append(
            {"step": len(log) + 1, "loss": loss.item(), "grad_norm": norm, "lr": lr}
        )
    outputs = {name: tensor.detach() for name, tensor in outputs.items()}
    return Run(log, gradients, model.state_dict(), outputs)


def _norm(*tensors):
    """In f64: PyTorch's f32 norm of a large tensor is off by more than 1e-4."""
    squares = (torch.linalg.vector_norm(t, dtype=torch.float64) ** 2 for t in tensors)
    return float(sum(squares)) ** 0.5


def _vanishing(expected, tolerance):
    """Finds the gradients that are zero in exact arithmetic, such as a key bias's.

    Their terms cancel, so both sides hold only the rounding error of those terms,
    and no relative error is defined. The terms are shared with other gradients,
    which makes that error a few units in the last place of the whole norm. Returns
    the names and the bound, which grows with the tolerance for a narrower type.
    """
    noise = 4 * F32_EPSILON * expected.log[-1]["grad_norm"]
    names = {name for name, g in expected.gradients.items() if _norm(g) <= noise}
    return names, noise * tolerance / TOLERANCE[torch.float32]


def _compare(kind, actual, expected, tolerance):
    for name, tensor in expected.items():
        if not (error := relative_error(actual[name], tensor)) < tolerance:
            yield f"{kind} {name} has a relative error of {error:.3g}"


def _gradient_faults(run, expected, model, tolerance):
    aliases = model.state_dict().keys() - dict(model.named_parameters()).keys()
    assert run.gradients.keys() - aliases == expected.gradients.keys()
    vanishing, noise = _vanishing(expected, tolerance)
    for name in vanishing:
        if not (size := _norm(run.gradients[name])) <= noise:
            yield f"gradient {name} should vanish, but has norm {size:.3g}"
    others = {
        name: g for name, g in expected.gradients.items() if name not in vanishing
    }
    yield from _compare("gradient", run.gradients, others, tolerance)


def _weight_faults(run, expected, model, recipe, tolerance):
    """A step is small beside its weight, so the change is held to the tolerance too."""
    # Every name must load. Assigning keeps the file's types and unties the names.
    shell = copy.deepcopy(model)
    shell.load_state_dict(run.weights, strict=True, assign=True)
    vanishing, noise = _vanishing(expected, tolerance)
    gain = 1 if recipe.optimizer == "sgd" else 1 / (recipe.eps or 1e-8)
    trained = {model.get_parameter(name): name for name in expected.gradients}
    for name, start in model.state_dict(keep_vars=True).items():
        actual, wanted = run.weights[name], expected.weights[name]
        if start not in trained:
            if not torch.equal(_widen(actual), wanted):
                yield f"{name} is not trained, but has changed"
            continue
        # Both sides round in each step, and a narrower file rounds once more.
        rounding = len(run.log) * F32_EPSILON + torch.finfo(actual.dtype).eps / 2
        change = _norm(wanted - start.detach())
        bound = tolerance * min(change, _norm(wanted)) + rounding * _norm(wanted)
        if trained[start] in vanishing:
            bound += gain * noise * sum(expected.column("lr"))
        if not (error := _norm(actual - wanted)) <= bound:
            yield f"weight {name} is off by {error:.3g}; it moved by {change:.3g}"


def _agree(actual, expected, tolerance):
    """Without pytest, which a GPU host may lack. A log has null for NaN."""
    return all(
        mine is not None and abs(mine - theirs) <= tolerance * abs(theirs)
        for mine, theirs in zip(actual, expected, strict=True)
    )


def assert_same_run(run, expected, model, recipe, tolerance=TOLERANCE[torch.float32]):
    """Compares the log, gradients, outputs and weights; `model` is the start."""
    assert run.column("step") == expected.column("step")
    assert _agree(run.column("lr"), expected.column("lr"), 1e-6), run.column("lr")
    faults = [
        f"{key} is {run.column(key)}, not {expected.column(key)}"
        for key in ("loss", "grad_norm")
        if not _agree(run.column(key), expected.column(key), tolerance)
    ]
    faults += _gradient_faults(run, expected, model, tolerance)
    if run.outputs is not None:
        assert run.outputs.keys() == expected.outputs.keys()
        faults += _compare("output", run.outputs, expected.outputs, tolerance)
    faults += _weight_faults(run, expected, model, recipe, tolerance)
    assert not faults, "\n".join(faults)


def assert_same_bits(run, other):
    for key in ("loss", "grad_norm"):
        assert run.column(key) == other.column(key), key
    torch.testing.assert_close(run.gradients, other.gradients, rtol=0, atol=0)
    torch.testing.assert_close(run.weights, other.weights, rtol=0, atol=0)
