"""`torch.ops.hpc.moe`: its schema, and what it computes in eager PyTorch.

Autograd sees one op, so every tracer keeps one node. The gradient is a second
op for the same reason: which rows an expert gets depends on the data.
"""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple, NoReturn

import torch
from torch import Tensor
from torch.nn import functional as F

#: compiler/import/rules/Experts.cpp declares the same.
_ARGUMENTS = (
    "Tensor x, Tensor expert_ids, Tensor expert_weights, Tensor gate_up, Tensor down, "
    'float? swiglu_limit=None, str layout="EIO", Tensor? gate_up_bias=None, '
    'Tensor? down_bias=None, str activation="swiglu", bool interleaved=False'
)
LAYOUTS = ("EIO", "EOI")
ACTIVATIONS = ("swiglu", "gpt_oss")
EMPTY_SLOT = -1
_GPT_OSS_SLOPE = 1.702
_MATMUL_OPERANDS = ("x", "gate_up", "down")


class _Call(NamedTuple):
    """The op's arguments. The dispatcher leaves out those at their default."""

    x: Tensor
    expert_ids: Tensor
    expert_weights: Tensor
    gate_up: Tensor
    down: Tensor
    swiglu_limit: float | None = None
    layout: str = "EIO"
    gate_up_bias: Tensor | None = None
    down_bias: Tensor | None = None
    activation: str = "swiglu"
    interleaved: bool = False

    def floats(self) -> dict[str, Any]:
        """The tensors that have a gradient, by name."""
        return {
            name: value
            for name, value in self._asdict().items()
            if isinstance(value, Tensor) and name != "expert_ids"
        }


def _check_options(call: _Call) -> None:
    for name, known in (("layout", LAYOUTS), ("activation", ACTIVATIONS)):
        if (value := getattr(call, name)) not in known:
            raise ValueError(f"hpc.moe: {name} is {value!r}; use one of {known}")
    if call.swiglu_limit is not None and not 0 < call.swiglu_limit < math.inf:
        raise ValueError(
            f"hpc.moe: swiglu_limit is {call.swiglu_limit}; it must be positive and "
            "finite, or None"
        )


def _check_types(call: _Call) -> None:
    if call.expert_ids.dtype not in (torch.int64, torch.int32):
        raise TypeError(
            f"hpc.moe: expert_ids is {call.expert_ids.dtype}; it must be int64 or int32"
        )
    for name, tensor in call.floats().items():
        if not tensor.is_floating_point():
            raise TypeError(f"hpc.moe: {name} is {tensor.dtype}; it must be a float")
        if name in _MATMUL_OPERANDS and tensor.dtype != call.x.dtype:
            raise TypeError(
                f"hpc.moe: {name} is {tensor.dtype} and x is {call.x.dtype}; give "
                "them one type, or use torch.autocast"
            )


def _check_shapes(call: _Call) -> None:
    if call.x.dim() == 0 or call.expert_ids.dim() == 0 or call.down.dim() != 3:
        raise ValueError(
            "hpc.moe: x and expert_ids need a last dimension, and down three; they "
            f"have {call.x.dim()}, {call.expert_ids.dim()} and {call.down.dim()}"
        )
    *tokens, hidden = call.x.shape
    slots = call.expert_ids.size(-1)
    is_eio = call.layout == "EIO"
    experts, inner = call.down.size(0), call.down.size(1 if is_eio else 2)
    wanted = {
        "expert_ids": [*tokens, slots],
        "expert_weights": [*tokens, slots],
        "down": [experts, inner, hidden] if is_eio else [experts, hidden, inner],
        "gate_up": [experts, *([hidden, 2 * inner] if is_eio else [2 * inner, hidden])],
        "gate_up_bias": [experts, 2 * inner],
        "down_bias": [experts, hidden],
    }
    for name, shape in wanted.items():
        tensor = getattr(call, name)
        if tensor is not None and list(tensor.shape) != shape:
            raise ValueError(
                f"hpc.moe: {name} is {list(tensor.shape)}, but must be {shape}, as x "
                f"is {list(call.x.shape)} and the layout is {call.layout}"
            )
    if not 0 < slots <= experts:
        raise ValueError(
            f"hpc.moe: each token has {slots} slots; with {experts} experts it must "
            f"have 1 to {experts}"
        )


def _check(call: _Call) -> None:
    _check_options(call)
    _check_types(call)
    _check_shapes(call)


def _activate(call: _Call, both: Tensor) -> Tensor:
    gate, up = (both[:, ::2], both[:, 1::2]) if call.interleaved else both.chunk(2, 1)
    if (limit := call.swiglu_limit) is not None:
        gate, up = gate.clamp(max=limit), up.clamp(-limit, limit)
    if call.activation == "gpt_oss":
        return (up + 1) * gate * torch.sigmoid(_GPT_OSS_SLOPE * gate)
    return F.silu(gate) * up


def _mix(call: _Call) -> Tensor:
    """Multiplies in x's type, and does the rest in at least f32."""
    x, ids, weights = (
        tensor.reshape(-1, tensor.size(-1))
        for tensor in (call.x, call.expert_ids, call.expert_weights)
    )
    wide = torch.promote_types(x.dtype, torch.float32)
    gate_up, down = call.gate_up, call.down
    if call.layout == "EOI":
        gate_up, down = gate_up.mT, down.mT
    total = torch.zeros_like(x, dtype=wide)
    for expert, (first, second) in enumerate(zip(gate_up, down, strict=True)):
        tokens, slots = torch.where(ids == expert)
        both = (x[tokens] @ first).to(wide)
        if call.gate_up_bias is not None:
            both = both + call.gate_up_bias[expert].to(wide)
        rows = (_activate(call, both).to(x.dtype) @ second).to(wide)
        if call.down_bias is not None:
            rows = rows + call.down_bias[expert].to(wide)
        total.index_add_(0, tokens, rows * weights[tokens, slots, None].to(wide))
    return total.to(x.dtype).reshape(call.x.shape).contiguous()


def _forward(*arguments: Any) -> Tensor:
    call = _Call(*arguments)
    _check(call)
    ids, experts = call.expert_ids, call.down.size(0)
    if (wrong := ids[(ids < EMPTY_SLOT) | (ids >= experts)]).numel():
        raise IndexError(
            f"hpc.moe: expert id {wrong[0].item()} is out of range for {experts} "
            f"experts; {EMPTY_SLOT} marks an empty slot"
        )
    return _mix(call)


def _forward_shape(*arguments: Any) -> Tensor:
    call = _Call(*arguments)
    _check(call)
    return call.x.new_empty(call.x.shape)


def _backward(gradient: Tensor, *arguments: Any) -> list[Tensor]:
    call = _Call(*arguments)
    with torch.autocast(call.x.device.type, enabled=False):
        pull_back = torch.func.vjp(
            lambda floats: _mix(call._replace(**floats)), call.floats()
        )[1]
        return [tensor.contiguous() for tensor in pull_back(gradient)[0].values()]


def _backward_shapes(_gradient: Tensor, *arguments: Any) -> list[Tensor]:
    floats = _Call(*arguments).floats()
    return [tensor.new_empty(tensor.shape) for tensor in floats.values()]


def _save(ctx: Any, inputs: Sequence[Any], output: Tensor) -> None:
    ctx.save_for_backward(*(v if isinstance(v, Tensor) else None for v in inputs))
    ctx.options = [None if isinstance(v, Tensor) else v for v in inputs]


def _differentiate(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
    pairs = zip(ctx.saved_tensors, ctx.options, strict=True)
    call = _Call(*(option if saved is None else saved for saved, option in pairs))
    gradients = torch.ops.hpc._moe_backward(gradient, *call)
    by_name = dict(zip(call.floats(), gradients, strict=True))
    return tuple(by_name.get(name) for name in call._fields)


def _refuse_second_derivative(_ctx: Any, _gradients: list[Tensor]) -> NoReturn:
    raise NotImplementedError("hpc.moe has no second derivative")


def _autocast(device: str, *arguments: Any) -> Tensor:
    """As `linear` does. The routing weights and the biases keep their type."""
    call = _Call(*arguments)
    narrowed: dict[str, Any] = {
        name: tensor.to(torch.get_autocast_dtype(device))
        for name, tensor in call.floats().items()
        if name in _MATMUL_OPERANDS
        and tensor.is_floating_point()
        and tensor.dtype != torch.float64
    }
    key = getattr(torch._C.DispatchKey, f"Autocast{device.upper()}")
    # A `torch.autocast` block here would be recorded by an export.
    with torch._C._ExcludeDispatchKeyGuard(torch._C.DispatchKeySet(key)):
        return torch.ops.hpc.moe(*call._replace(**narrowed))


_library = torch.library.Library("hpc", "FRAGMENT")
_library.define(f"moe({_ARGUMENTS}) -> Tensor")
_library.define(f"_moe_backward(Tensor gradient, {_ARGUMENTS}) -> Tensor[]")
_library.impl("moe", _forward, "CompositeExplicitAutograd")
_library.impl("_moe_backward", _backward, "CompositeExplicitAutograd")
_library.impl("moe", partial(_autocast, "cpu"), "AutocastCPU")
_library.impl("moe", partial(_autocast, "cuda"), "AutocastCUDA")
torch.library.register_fake("hpc::moe", _forward_shape, lib=_library)
torch.library.register_fake("hpc::_moe_backward", _backward_shapes, lib=_library)
torch.library.register_autograd(
    "hpc::moe", _differentiate, setup_context=_save, lib=_library
)
torch.library.register_autograd(
    "hpc::_moe_backward", _refuse_second_derivative, lib=_library
)
