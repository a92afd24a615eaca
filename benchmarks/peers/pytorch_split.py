"""The reference model under PyTorch's own kinds of parallelism."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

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
from hpc.models.llama import DecoderLayer, Llama


def split(
    peer: Peer, module: nn.Module, inputs: dict[str, Tensor]
) -> tuple[nn.Module, dict[str, Tensor], Callable[[], Any]]:
    """Returns this rank's module and inputs, and the context of a step."""
    mesh = init_device_mesh("cpu", (peer.ranks,))
    rows = {name: t.chunk(peer.ranks)[dist.get_rank()] for name, t in inputs.items()}
    layers = [part for part in module.modules() if isinstance(part, DecoderLayer)]

    def compile_each(*parts: nn.Module) -> None:
        for part in parts if peer.inductor else ():
            part.compile(fullgraph=True, dynamic=False)

    if peer.split == "DTensor":
        (model,) = (part for part in module.modules() if isinstance(part, Llama))
        split_tensors(model, mesh)
        compile_each(*layers)
        return module, inputs, loss_parallel
    if peer.split == "DDP":
        compile_each(module)
        wrapped = DistributedDataParallel(module, gradient_as_bucket_view=True)
        return wrapped, rows, nullcontext
    compile_each(*layers)
    for part in (*layers, module):
        # The fastest setting: it keeps the gathered weights for the backward pass.
        fully_shard(part, mesh=mesh, reshard_after_forward=False)
    return module, rows, nullcontext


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
