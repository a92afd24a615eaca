"""One layer of experts with a given routing, at the benchmark's sizes."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from benchmarks.harness import Settings

TOP_K = 4
#: Large enough that the checked losses fall by more than their tolerance.
CHECKED_LEARNING_RATE = 1.0


class Layer(nn.Module):
    """With a target it gives a loss.

    The two scales stand for the layers before it: they make a training step
    compute the gradients of the tokens and of the routing weights.
    """

    token_scale: nn.Parameter
    slot_scale: nn.Parameter

    def mix(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        raise NotImplementedError

    def forward(
        self, x: Tensor, ids: Tensor, weights: Tensor, target: Tensor | None = None
    ) -> dict[str, Tensor]:
        if target is None:
            return {"y": self.mix(x, ids, weights)}
        y = self.mix(x * self.token_scale, ids, weights * self.slot_scale)
        return {"loss": (y - target).square().mean()}


class Experts(Layer):
    def __init__(self, experts: int, hidden: int, inner: int) -> None:
        super().__init__()
        self.gate_up = nn.Parameter(torch.randn(experts, hidden, 2 * inner))
        self.down = nn.Parameter(torch.randn(experts, inner, hidden))
        with torch.no_grad():
            self.gate_up.mul_(hidden**-0.5)
            self.down.mul_(inner**-0.5)
        self.token_scale = nn.Parameter(torch.ones(hidden))
        self.slot_scale = nn.Parameter(torch.ones(TOP_K))

    def mix(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        return torch.ops.hpc.moe(x, ids, weights, self.gate_up, self.down)


@dataclass(frozen=True)
class MoeCase:
    model: Experts
    inputs: dict[str, Tensor]

    @property
    def is_training(self) -> bool:
        return "target" in self.inputs

    def step_flops(self) -> int:
        _, inner, hidden = self.model.down.shape
        forward = 6 * self.inputs["ids"].numel() * hidden * inner
        return forward * (3 if self.is_training else 1)

    def __str__(self) -> str:
        experts, inner, hidden = self.model.down.shape
        counts = self.inputs["ids"].flatten().bincount(minlength=experts)
        return (
            f"{len(self.inputs['x'])} tokens, H {hidden}, I {inner}, top {TOP_K} of "
            f"{experts} experts with {counts.min()} to {counts.max()} rows"
        )


def named_steps(steps: Iterable[tuple[float, float]]) -> dict[str, Tensor]:
    """The loss and the gradients' norm of each step, for `check_agreement`."""
    return {
        f"{name} {step}": torch.tensor(value)
        for step, values in enumerate(steps, 1)
        for name, value in zip(("loss", "gradient norm"), values, strict=True)
    }


def make_experts(settings: Settings) -> Experts:
    torch.manual_seed(0)
    experts = max(TOP_K, settings.scaled(32, multiple_of=2))
    # The grouped matmul wants rows of whole 16 bytes.
    return Experts(experts, settings.scaled(1024, 8), settings.scaled(512, 8))


def make_moe(
    model: Experts, settings: Settings, skewed: bool, training: bool
) -> MoeCase:
    """If `skewed`, the nth most liked expert is drawn 1/n times as readily."""
    torch.manual_seed(1)
    experts, _, hidden = model.down.shape
    tokens = settings.scaled(1024, multiple_of=2)
    liking = 1 / (1 + torch.randperm(experts)) if skewed else torch.ones(experts)
    inputs = {
        "x": torch.randn(tokens, hidden),
        "ids": liking.expand(tokens, -1).multinomial(TOP_K),
        "weights": torch.randn(tokens, TOP_K).softmax(-1),
    }
    if training:
        inputs["target"] = torch.randn(tokens, hidden)
    return MoeCase(model, inputs)
