"""The reference model under PyTorch's own kinds of parallelism."""

from collections.abc import Callable
from contextlib import nullcontext

import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import Replicate, Shard
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    ParallelStyle,
    PrepareModuleInput,
    RowwiseParallel,
    SequenceParallel,
    loss_parallel,
    parallelize_module,
)
from torch.nn.parallel import DistributedDataParallel

from benchmarks.peers.pytorch import Peer
from benchmarks.peers.pytorch_loss import LossOnly, differentiate
from benchmarks.peers.pytorch_pipeline import pipeline
from hpc.models.llama import Llama


def split(
    peer: Peer, model: Llama, inputs: dict[str, Tensor]
) -> tuple[nn.Module, Callable[[], Tensor]]:
    """Returns this rank's module, and a step that gives its share of the loss."""
    if peer.split == "pipelining":
        return pipeline(peer, model, inputs)
    mesh = init_device_mesh("cpu", (peer.ranks,))
    module: nn.Module = LossOnly(model)
    layers: list[nn.Module] = list(model.model.layers)
    if peer.inductor:
        # As much at once as each kind of split lets Inductor see.
        parts: dict[str, list[nn.Module]] = {
            "DDP": [module],
            "DTensor": [model.model],
            "FSDP2": layers,
        }
        for part in parts[str(peer.split)]:
            part.compile(fullgraph=True, dynamic=False)
    if peer.split == "DTensor":
        split_tensors(model, mesh)
    else:
        rank = dist.get_rank()
        inputs = {name: rows.chunk(peer.ranks)[rank] for name, rows in inputs.items()}
    if peer.split == "DDP":
        module = DistributedDataParallel(module, gradient_as_bucket_view=True)
    if peer.split == "FSDP2":
        for part in (*layers, module):
            # Keeping the gathered weights saves a gather in the backward pass.
            fully_shard(part, mesh=mesh, reshard_after_forward=False)

    def step() -> Tensor:
        with loss_parallel() if peer.split == "DTensor" else nullcontext():
            # Every rank has as many labels as the others.
            return differentiate(module, inputs) / peer.ranks

    return module, step


def split_tensors(model: Llama, mesh: DeviceMesh) -> None:
    """Tensor and sequence parallel, with the loss on shards of the vocabulary."""
    sequence, whole = Shard(1), Replicate()
    plan: dict[str, ParallelStyle] = {
        "model.embed_tokens": RowwiseParallel(
            input_layouts=whole, output_layouts=sequence
        ),
        "model.layers.*.*_layernorm": SequenceParallel(),
        "model.layers.*.self_attn": PrepareModuleInput(
            input_layouts=(sequence, None), desired_input_layouts=(whole, None)
        ),
        "model.layers.*.self_attn.[qkv]_proj": ColwiseParallel(),
        "model.layers.*.self_attn.o_proj": RowwiseParallel(output_layouts=sequence),
        "model.layers.*.mlp": PrepareModuleInput(
            input_layouts=sequence, desired_input_layouts=whole
        ),
        "model.layers.*.mlp.gate_proj": ColwiseParallel(),
        "model.layers.*.mlp.up_proj": ColwiseParallel(),
        "model.layers.*.mlp.down_proj": RowwiseParallel(output_layouts=sequence),
        "model.norm": SequenceParallel(),
        "lm_head": ColwiseParallel(input_layouts=sequence, use_local_output=False),
    }
    parallelize_module(model, mesh, plan)
