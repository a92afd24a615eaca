"""Models whose parameters have shapes and types, but no memory."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import cast

import torch
from torch import nn
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.nn.modules.module import register_module_parameter_registration_hook
from torch.utils.weak import WeakIdKeyDictionary


@contextmanager
def meta_parameters() -> Iterator[None]:
    """Modules built in this block have their parameters on the meta device.

    Unlike under `torch.device("meta")`, buffers keep their values: no weights
    file would bring back a table of rotary frequencies.
    """

    # A parameter given to two modules must become one; its values may be freed.
    converted = WeakIdKeyDictionary()

    def to_meta(_module: nn.Module, _name: str, value: nn.Parameter) -> nn.Parameter:
        if value.is_meta:  # It is being tied, and must stay the same object.
            return value
        meta = nn.Parameter(value.detach().to("meta"), value.requires_grad)
        return cast("nn.Parameter", converted.setdefault(value, meta))

    with register_module_parameter_registration_hook(to_meta):  # type: ignore[arg-type]
        yield


def require_buffer_values(model: nn.Module) -> None:
    if names := [name for name, buffer in model.named_buffers() if buffer.is_meta]:
        raise ValueError(
            f"the buffers {names} are on the meta device, so their values are lost; "
            "build the model inside `with hpc.meta_parameters():` instead"
        )


@contextmanager
def meta_as_cpu(model: nn.Module) -> Iterator[None]:
    """Lets meta parameters pose as CPU tensors, still without memory.

    They can then meet real buffers, and constants made on their device in
    `forward` keep their values.
    """
    mode = FakeTensorMode(allow_non_fake_inputs=True)
    stand_ins = {}
    for parameter in model.parameters():
        if parameter.is_meta:
            with mode:
                values = torch.empty(parameter.shape, dtype=parameter.dtype)
            stand_ins[parameter] = nn.Parameter(values, parameter.requires_grad)
    with ExitStack() as restore:
        for module in model.modules():
            own = module.named_parameters(recurse=False, remove_duplicate=False)
            for name, parameter in list(own):
                if parameter in stand_ins:
                    setattr(module, name, stand_ins[parameter])
                    restore.callback(setattr, module, name, parameter)
        yield
