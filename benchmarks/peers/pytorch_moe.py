"""PyTorch's ways to compute a layer of experts, and a step that trains one."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from benchmarks.harness import CHECKED_STEPS, TIMED_LEARNING_RATE
from benchmarks.moe import CHECKED_LEARNING_RATE, Experts, Layer, named_steps


def swiglu(gate_up: Tensor) -> Tensor:
    gate, up = gate_up.chunk(2, -1)
    return F.silu(gate) * up


class Sorted(Layer):
    """Sorts the slots by expert, once. It takes its parameters from `model`."""

    def __init__(self, model: Experts) -> None:
        super().__init__()
        self.experts = len(model.down)
        self.token_scale, self.slot_scale = model.token_scale, model.slot_scale

    def mix(self, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        order = ids.flatten().argsort()
        counts = ids.flatten().bincount(minlength=self.experts)
        tokens = order // ids.size(1)
        return self.mix_sorted(x, tokens, weights.flatten()[order, None], counts)

    def mix_sorted(
        self, x: Tensor, tokens: Tensor, weights: Tensor, counts: Tensor
    ) -> Tensor:
        raise NotImplementedError


class Loop(Sorted):
    """Each expert has parameters of its own, so no gradient is copied to a stack."""

    def __init__(self, model: Experts) -> None:
        super().__init__(model)
        self.gate_up = nn.ParameterList(model.gate_up.detach().unbind())
        self.down = nn.ParameterList(model.down.detach().unbind())

    def mix_sorted(
        self, x: Tensor, tokens: Tensor, weights: Tensor, counts: Tensor
    ) -> Tensor:
        sizes = counts.tolist()
        own_tokens = tokens.split(sizes)
        own_rows: Iterable[Tensor] = (x.index_select(0, own) for own in own_tokens)
        if x.requires_grad:
            # The gradient of each lookup would be as large as x.
            own_rows = x.index_select(0, tokens).split(sizes)
        y = torch.zeros_like(x)
        for gate_up, down, own, rows, weight in zip(
            self.gate_up,
            self.down,
            own_tokens,
            own_rows,
            weights.split(sizes),
            strict=True,
        ):
            inside = swiglu(rows @ gate_up)
            y.index_add_(0, own, (inside * weight.to(inside.dtype) @ down).to(y.dtype))
        return y


class Grouped(Sorted):
    def __init__(self, model: Experts) -> None:
        super().__init__(model)
        self.gate_up, self.down = model.gate_up, model.down

    def mix_sorted(
        self, x: Tensor, tokens: Tensor, weights: Tensor, counts: Tensor
    ) -> Tensor:
        # Autocast does not cover the grouped matmul.
        dtype = torch.bfloat16 if torch.is_autocast_enabled("cpu") else x.dtype
        ends = counts.cumsum(0, dtype=torch.int32)
        rows = x.to(dtype).index_select(0, tokens)
        inside = swiglu(torch._grouped_mm(rows, self.gate_up.to(dtype), ends))
        rows = torch._grouped_mm(inside * weights.to(dtype), self.down.to(dtype), ends)
        return torch.zeros_like(x).index_add_(0, tokens, rows.to(x.dtype))


WAYS: dict[str, type[Sorted]] = {"loop": Loop, "grouped_mm": Grouped}


class SgdTraining:
    """All that hpc-run does in a step, the gradients' norm included."""

    def __init__(
        self, model: nn.Module, inputs: dict[str, Tensor], autocast: bool = False
    ) -> None:
        self.model, self.inputs, self.autocast = model, inputs, autocast
        self.optimizer = torch.optim.SGD(
            model.parameters(), CHECKED_LEARNING_RATE, fused=True
        )
        self.last = (0.0, 0.0)

    def __call__(self) -> None:
        with torch.autocast("cpu", torch.bfloat16, enabled=self.autocast):
            loss = self.model(**self.inputs)["loss"]
        loss.backward()
        # Row by row, it runs on all threads and keeps its precision.
        norms = [
            torch.linalg.vector_norm(parameter.grad, dim=-1).flatten()
            for parameter in self.model.parameters()
        ]
        self.last = (loss.item(), torch.cat(norms).double().norm().item())
        self.optimizer.step()
        self.optimizer.zero_grad()

    def finish_check(self) -> dict[str, Tensor]:
        """Follows the first step."""
        steps = [self.last]
        while len(steps) < CHECKED_STEPS:
            self()
            steps.append(self.last)
        self.optimizer.param_groups[0]["lr"] = TIMED_LEARNING_RATE
        return named_steps(steps)
