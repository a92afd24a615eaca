"""Finds what shapes a model's gradients but has no place in an exported graph."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import BackwardCFunction
from torch.nn.modules._functions import BackwardHookFunction
from torch.nn.modules.module import _global_backward_hooks, _global_backward_pre_hooks
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import CheckpointFunction

_UNRECORDED = "an export does not record"
#: How torch.library names the backwards of our ops, which the compiler knows.
_OWN_BACKWARDS = "GeneratedBackwardFor_hpc_"


@contextmanager
def lost_gradients(model: nn.Module) -> Iterator[set[str]]:
    """Yields a set that fills with reasons not to train an export made in the block."""
    reasons = set(_hooks_of(model))
    watcher = _Watcher(model, reasons)
    watching = ExitStack()

    def start(_module: nn.Module, _inputs: object) -> None:
        watching.enter_context(watcher)

    def finish(_module: nn.Module, _inputs: object, result: object) -> None:
        watching.close()
        reasons.update(_custom_backwards(result))

    with (
        model.register_forward_pre_hook(start, prepend=True),
        model.register_forward_hook(finish, always_call=True),
    ):
        yield reasons


def _hooks_of(model: nn.Module) -> Iterator[str]:
    if _global_backward_hooks or _global_backward_pre_hooks:
        yield f"{_UNRECORDED} the backward hooks set on all modules; remove them"
    for name, module in model.named_modules():
        if module._backward_hooks or module._backward_pre_hooks:
            owner = f"module {name!r}" if name else "the model"
            yield f"{_UNRECORDED} the backward hook of {owner}; remove it"
    for name, parameter in model.named_parameters():
        if parameter._backward_hooks or parameter._post_accumulate_grad_hooks:
            yield f"{_UNRECORDED} the gradient hook of parameter {name!r}; remove it"


def _custom_backwards(outputs: object) -> Iterator[str]:
    """Walks the autograd graph, which has only what a gradient would reach."""
    pending = [tensor.grad_fn for tensor in _tensors_in(outputs)]
    seen = set()
    while pending:
        node = pending.pop()
        if node is None or node in seen:
            continue
        seen.add(node)
        pending += [following for following, _ in node.next_functions]
        if not isinstance(node, BackwardCFunction):
            continue
        function = node._forward_cls
        if function is CheckpointFunction:
            yield (
                f"{_UNRECORDED} the backward pass of a reentrant "
                "torch.utils.checkpoint; pass use_reentrant=False"
            )
        elif function.__name__.startswith(_OWN_BACKWARDS):
            continue
        elif function is not BackwardHookFunction:  # Named by its module.
            yield (
                f"{_UNRECORDED} the backward of the autograd.Function "
                f"{function.__name__}; write it with torch ops and detach()"
            )


class _Watcher(TorchFunctionMode):
    """Sees each call that the model makes while it is exported."""

    def __init__(self, model: nn.Module, reasons: set[str]) -> None:
        super().__init__()
        self.reasons = reasons
        # The export puts stand-ins wherever a module has registered these.
        self.originals = {id(value): name for name, value in model.named_parameters()}

    def __torch_function__(
        self,
        func: Callable[..., Any],
        types: object,
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        # The branches of a torch.cond may have no side effects.
        if torch.compiler.is_dynamo_compiling():
            return result
        if func is Tensor.register_hook:
            name = getattr(args[-1], "__qualname__", "of a tensor")
            self.reasons.add(f"{_UNRECORDED} the gradient hook {name}; remove it")
        for operand in _tensors_in((args, kwargs)):
            if operand.requires_grad and (results := _tensors_in(result)):
                self._check_use(operand, results)
        return result

    def _check_use(self, operand: Tensor, results: list[Tensor]) -> None:
        if torch.is_inference_mode_enabled():
            self.reasons.add(
                f"{_UNRECORDED} torch.inference_mode(); use torch.no_grad()"
            )
        elif id(operand) in self.originals and any(x.requires_grad for x in results):
            self.reasons.add(
                f"the export makes a constant of parameter "
                f"{self.originals[id(operand)]!r}; reach it as an attribute of its "
                "module, or through an nn.ParameterList"
            )


def _tensors_in(tree: object) -> list[Tensor]:
    return [leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)]
