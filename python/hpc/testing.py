"""Comparing a compiled model's results with PyTorch's."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

#: Bounds on `relative_error` that a correct program keeps, by the model's type.
TOLERANCE = {torch.float32: 1e-4, torch.bfloat16: 2e-2}


def relative_error(actual: Tensor, expected: Tensor) -> float:
    """The L2 norm of the difference over that of `expected`; NaN if either has one."""
    if actual.shape != expected.shape:
        raise ValueError(
            f"got shape {list(actual.shape)}, expected {list(expected.shape)}"
        )
    actual, expected = actual.detach().double(), expected.detach().double()
    # Equal infinities agree, and must not swamp the norm.
    difference = torch.where(actual == expected, 0.0, actual - expected).norm()
    scale = expected.nan_to_num(posinf=0.0, neginf=0.0).norm()
    return float(difference / scale if scale > 0 else difference)


def named_outputs(result: object) -> dict[str, Tensor]:
    """Names the tensors that a model returned, as hpc-run does."""
    if isinstance(result, Mapping):
        named: dict[str, Any] = {}
        for key, value in result.items():
            if isinstance(value, tuple | list):
                named |= {f"{key}.{index}": item for index, item in enumerate(value)}
            else:
                named[key] = value
    else:
        values = result if isinstance(result, tuple | list) else [result]
        named = {f"output{index}": value for index, value in enumerate(values)}
    return {name: value for name, value in named.items() if value is not None}
