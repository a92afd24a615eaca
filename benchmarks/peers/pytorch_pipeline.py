"""The reference model under torch.distributed.pipelining."""

from collections.abc import Callable
from itertools import combinations, pairwise

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.pipelining import PipelineStage
from torch.distributed.pipelining.schedules import (
    PipelineScheduleSingle,
    get_schedule_class,
)

from benchmarks.peers.pytorch import MICROBATCHES, Peer
from hpc.models.llama import Llama, next_token_loss


class Part(nn.Module):
    def __init__(self, model: Llama, layers: range, first: bool, last: bool) -> None:
        super().__init__()
        decoder = model.model
        self.before = decoder.embed_tokens if first else nn.Identity()
        self.layers = nn.ModuleList(decoder.layers[index] for index in layers)
        self.after = nn.Sequential(*([decoder.norm, model.lm_head] if last else []))

    def forward(self, x: Tensor) -> Tensor:
        positions = torch.arange(x.size(1)).unsqueeze(0)
        x = self.before(x)
        for layer in self.layers:
            x = layer(x, positions)
        return self.after(x)


def balanced_cut(model: Llama, owners: list[int]) -> list[range]:
    """The layers of each part: least arithmetic on the busiest rank, then part."""
    count = len(model.model.layers)
    layer = sum(weight.numel() for weight in model.model.layers[0].parameters())

    def slowest(cut: list[range]) -> tuple[int, int]:
        costs = [len(layers) * layer for layers in cut]
        costs[-1] += model.lm_head.weight.numel()
        loads = [0] * len(owners)
        for owner, cost in zip(owners, costs, strict=True):
            loads[owner] += cost
        return max(loads), max(costs)

    # The head may be a part on its own.
    starts = combinations(range(1, count + 1), len(owners) - 1)
    cuts = ([range(*ends) for ends in pairwise([0, *s, count])] for s in starts)
    return min(cuts, key=slowest)


def pipeline(
    peer: Peer, model: Llama, inputs: dict[str, Tensor]
) -> tuple[nn.Module, Callable[[], Tensor]]:
    """Returns this rank's parts, and a step that gives its share of the loss."""
    assert peer.schedule
    kind = get_schedule_class(peer.schedule)
    is_single = issubclass(kind, PipelineScheduleSingle)
    owners = list(range(peer.ranks))
    if not is_single:
        owners += owners[::-1] if peer.schedule.startswith("ZBV") else owners
    last = len(owners) - 1
    parts, stages = nn.ModuleList(), []
    for index, layers in enumerate(balanced_cut(model, owners)):
        if owners[index] == dist.get_rank():
            part = Part(model, layers, index == 0, index == last)
            if peer.inductor:
                part.compile(fullgraph=True, dynamic=False)
            parts.append(part)
            stages.append(PipelineStage(part, index, len(owners), torch.device("cpu")))
    loss = next_token_loss
    if peer.inductor:
        loss = torch.compile(loss, fullgraph=True, dynamic=False)
    schedule = kind(stages[0] if is_single else stages, MICROBATCHES, loss_fn=loss)
    ids = [inputs["input_ids"]] if stages[0].is_first else []
    labels = inputs["labels"] if stages[-1].is_last else None

    def step() -> Tensor:
        losses: list[Tensor] = []
        schedule.step(*ids, target=labels, losses=losses, return_outputs=False)
        return sum(losses, torch.zeros(())) / MICROBATCHES

    return parts, step
