"""What a PyTorch worker does in one step."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor, nn

from benchmarks.harness import CHECKED_STEPS, TIMED_LEARNING_RATE, named_losses
from benchmarks.peers.pytorch import Peer
from hpc.testing import named_outputs


class Forward:
    def __init__(self, peer: Peer, model: nn.Module, inputs: dict[str, Tensor]) -> None:
        if peer.openblas:
            # Else freezing packs the weights for MKL, and bypasses OpenBLAS.
            torch._C.has_mkl = False
        if peer.inductor:
            model.compile(fullgraph=True, dynamic=False, options={"freezing": True})
        self.model, self.inputs = model, inputs

    @torch.no_grad()
    def __call__(self) -> object:
        return self.model(**self.inputs)

    def finish_check(self) -> dict[str, Tensor]:
        return named_outputs(self())


class LossOnly(nn.Module):
    """Drops the logits, so that Inductor need not keep them or their gradient."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return self.model(**inputs)["loss"]


class Training:
    def __init__(self, peer: Peer, model: nn.Module, inputs: dict[str, Tensor]) -> None:
        self.peer, self.inputs = peer, inputs
        self.module: nn.Module = LossOnly(model)
        self.context: Callable[[], Any] = nullcontext
        if peer.split:
            # Only then, because its imports would count as any peer's memory.
            from benchmarks.peers.pytorch_split import split

            self.module, self.inputs, self.context = split(peer, self.module, inputs)
        elif peer.inductor:
            self.module.compile(fullgraph=True, dynamic=False)
        self.optimizer = torch.optim.AdamW(self.module.parameters(), fused=True)
        self.loss = torch.zeros(())

    def __call__(self) -> None:
        with self.context():
            with torch.autocast("cpu", torch.bfloat16, enabled=self.peer.autocast):
                self.loss = self.module(self.inputs)
            self.loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def finish_check(self) -> dict[str, Tensor]:
        """Follows the first step, and returns the losses of all checked ones."""
        losses = [self.loss.item()]
        while len(losses) < CHECKED_STEPS:
            self()
            losses.append(self.loss.item())
        self.optimizer.param_groups[0]["lr"] = TIMED_LEARNING_RATE
        # Every rank has as many labels as the others.
        mean = torch.tensor(losses) / self.peer.ranks
        if self.peer.split:
            dist.all_reduce(mean)
        return named_losses(mean.tolist())
