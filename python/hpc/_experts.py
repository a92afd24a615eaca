"""Has Hugging Face's experts call `torch.ops.hpc.moe` while a model is exported.

A module's class says little about what it computes, since a configuration or a
subclass may change its activation. So each module is run on small stand-in
weights, and is swapped only if the op gives the same values and gradients.
"""

import copy
import inspect
import itertools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from hpc._moe import ACTIVATIONS, EMPTY_SLOT

_IMPLEMENTATION = "hpc"
#: What transformers' `use_experts_implementation` sets on a module.
_MARKS = ("config", "has_gate", "has_bias", "is_transposed", "is_concatenated")
#: These compute the same as "batched_mm", but only for some types and devices.
_FAST_IMPLEMENTATIONS = ("grouped_mm", "sonicmoe")
_PROBE_HIDDEN, _PROBE_INNER, _PROBE_TOKENS = 6, 5, 48
_PROBE_TOLERANCE = 1e-6


class _UnfitError(Exception):
    """Why the op cannot stand for a module."""


@dataclass(frozen=True)
class _Variant:
    activation: str
    limit: float | None

    def __call__(self, experts: Any, x: Tensor, ids: Tensor, weights: Tensor) -> Tensor:
        return torch.ops.hpc.moe(
            x,
            ids.masked_fill(ids == experts.down_proj.size(0), EMPTY_SLOT),
            weights,
            experts.gate_up_proj,
            experts.down_proj,
            swiglu_limit=self.limit,
            layout="EIO" if experts.is_transposed else "EOI",
            gate_up_bias=experts.gate_up_proj_bias if experts.has_bias else None,
            down_bias=experts.down_proj_bias if experts.has_bias else None,
            activation=self.activation,
            interleaved=not experts.is_concatenated,
        )


@contextmanager
def fused_experts(model: nn.Module) -> Iterator[list[str]]:
    """Swaps the experts within the block. Yields why it left any as they are."""
    left: dict[str, list[str]] = {}
    with ExitStack() as restore:
        for name, module in model.named_modules():
            if not all(hasattr(module, mark) for mark in _MARKS):
                continue
            try:
                variant = _find_variant(module)
            except _UnfitError as reason:
                left.setdefault(str(reason), []).append(name)
                continue
            restore.callback(setattr, module, "config", module.config)
            _swap(module, variant)
        yield [
            f"the experts {', '.join(map(repr, names))} are exported as they are, "
            f"not as torch.ops.hpc.moe: {reason}"
            for reason, names in left.items()
        ]


def _swap(experts: Any, variant: _Variant) -> None:
    from transformers.integrations.moe import ExpertsInterface

    ExpertsInterface.register(_IMPLEMENTATION, _forward)
    experts.config = _configured(experts.config, _IMPLEMENTATION)
    experts.config.hpc_variant = variant


def _forward(experts: Any, *inputs: Tensor, **named_inputs: Tensor) -> Tensor:
    # The classes do not agree on the names of their arguments.
    call = inspect.signature(type(experts).forward).bind(
        experts, *inputs, **named_inputs
    )
    return experts.config.hpc_variant(*call.args)


def _configured(config: Any, implementation: str | None) -> Any:
    """A copy, as the whole model shares its configuration."""
    config = copy.copy(config)
    config._experts_implementation_internal = implementation
    return config


def _weight_shapes(experts: Any, count: int) -> dict[str, tuple[int, ...]]:
    """Of `count` experts of the probe's size."""
    hidden, inner = _PROBE_HIDDEN, _PROBE_INNER
    order = 1 if experts.is_transposed else -1
    shapes: dict[str, tuple[int, ...]] = {
        "gate_up_proj": (count, *(hidden, 2 * inner)[::order]),
        "down_proj": (count, *(inner, hidden)[::order]),
    }
    if experts.has_bias:
        shapes["gate_up_proj_bias"] = (count, 2 * inner)
        shapes["down_proj_bias"] = (count, hidden)
    return shapes


def _find_variant(experts: Any) -> _Variant:
    if not experts.has_gate:
        raise _UnfitError("they have no gate")
    state = [
        name for name, _ in (*experts.named_parameters(), *experts.named_buffers())
    ]
    if set(state) != set(known := _weight_shapes(experts, 0)):
        raise _UnfitError(f"they hold {state}, and the op takes {list(known)}")
    with torch.inference_mode(False), torch.enable_grad(), torch.device("cpu"):
        run = _make_probe(experts)
        try:
            expected = run(type(experts).forward)
        except Exception as error:
            cause = str(error).partition("\n")[0]
            raise _UnfitError(f"they fail on small trial weights: {cause}") from error
        for activation, limit in itertools.product(ACTIVATIONS, _limits_of(experts)):
            variant = _Variant(activation, limit)
            if all(map(_agree, run(variant), expected)):
                return variant
    raise _UnfitError("they compute neither SwiGLU nor gpt-oss's variant of it")


def _limits_of(experts: Any) -> list[float | None]:
    """The limits worth trying."""
    named = (
        getattr(owner, name, None)
        for owner in (experts, experts.config)
        for name in ("limit", "swiglu_limit")
    )
    numbers = {float(value) for value in named if isinstance(value, int | float)}
    return [None, *(number for number in numbers if 0 < number < torch.inf)]


def _make_probe(experts: Any) -> Callable[[Callable[..., Tensor]], list[Tensor]]:
    """Returns what runs a `forward` on a small copy, for its result and gradients."""
    generator = torch.Generator().manual_seed(0)
    draw = partial(torch.randn, dtype=torch.float64, generator=generator)
    count = experts.down_proj.size(0)
    small = copy.copy(experts)
    small._parameters = {
        name: nn.Parameter(draw(shape))
        for name, shape in _weight_shapes(experts, count).items()
    }
    if experts.config._experts_implementation in _FAST_IMPLEMENTATIONS:
        small.config = _configured(experts.config, "batched_mm")
    # Tokens of many sizes, so that a limit shows wherever it lies.
    sizes = torch.logspace(-2, 6, _PROBE_TOKENS, dtype=torch.float64)
    x = (draw(_PROBE_TOKENS, _PROBE_HIDDEN) * sizes[:, None]).requires_grad_()
    ids = draw(_PROBE_TOKENS, count).topk(min(2, count)).indices
    weights = draw(ids.shape).requires_grad_()
    gradient = draw(x.shape)

    def run(forward: Callable[..., Tensor]) -> list[Tensor]:
        result = forward(small, x, ids.clone(), weights)
        operands = (x, weights, *small._parameters.values())
        return [result, *torch.autograd.grad(result, operands, gradient)]

    return run


def _agree(actual: Tensor, expected: Tensor) -> bool:
    """Row by row, so that a large token cannot hide a small one."""
    error = (actual - expected).norm(dim=-1)
    return bool((error <= _PROBE_TOLERANCE * expected.norm(dim=-1)).all())
