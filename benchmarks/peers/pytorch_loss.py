"""Forward and backward, with or without a split."""

import torch
from torch import Tensor, nn


class LossOnly(nn.Module):
    """Drops the logits, so that Inductor need not keep them or their gradient."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.model(**inputs)["loss"]


def differentiate(
    module: nn.Module, inputs: dict[str, Tensor], autocast: bool = False
) -> Tensor:
    device = next(iter(inputs.values())).device.type
    with torch.autocast(device, torch.bfloat16, enabled=autocast):
        loss = module(inputs)
    loss.backward()
    return loss.detach()
