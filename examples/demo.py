"""Trains a small language model on two ranks, and again in PyTorch to compare.

`make demo` runs this, with build/bin on the PATH. The files stay in build/demo.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median

import torch
from safetensors.torch import load_file, save_file

import hpc
from hpc.models.llama import Llama, LlamaConfig
from hpc.testing import TOLERANCE

STEPS, LR = 20, 3e-4
folder = Path(__file__).resolve().parents[1] / "build/demo"
folder.mkdir(parents=True, exist_ok=True)


def shell(command: str) -> None:
    print(f"   $ {command}", flush=True)
    if subprocess.run(command.split(), cwd=folder).returncode != 0:
        sys.exit(1)


print("1. Export a plain PyTorch model, with a batch of Python's manual as bytes")
torch.manual_seed(0)
config = LlamaConfig()
model = Llama(config)
ids = torch.tensor(list(topics["assignment"].encode()[:256])).view(2, 128)
batch = {"input_ids": ids, "labels": ids.clone()}
hpc.export(model, batch, folder / "model.pt2")
save_file(batch, folder / "batch.safetensors")
parameters = sum(parameter.numel() for parameter in model.parameters())
print(f"   {parameters / 1e6:.1f}M parameters, a batch of {list(ids.shape)} tokens")

print("\n2. Compile its training step, with tensor and sequence parallelism")
shell("hpc-opt model.pt2 --train --tp 2 --sp -o train.hpc --plan plan.json")
plan = json.loads((folder / "plan.json").read_text())
for name, parameter in model.named_parameters():
    share = plan["parameters"][name]["local_shape"]
    if "layers.1." not in name:
        print(f"   {name:<48}{list(parameter.shape)!s:<14}a rank holds {share}")
counts = [f"{count} {kind}" for kind, count in plan["collectives"].items() if count]
print(f"   collectives: {', '.join(counts)}")

print("\n3. Train on two ranks")
(folder / "log.jsonl").unlink(missing_ok=True)
shell(
    f"hpc-run train.hpc --inputs batch.safetensors --steps {STEPS} --lr {LR} --clip 1 "
    "--log log.jsonl --save-weights trained.safetensors"
)
log = [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]

print("\n4. Train in PyTorch, and compare the loss")
print(f"   {'step':>4}{'hpc':>12}{'PyTorch':>12}")
optimizer = torch.optim.AdamW(model.parameters(), lr=LR, fused=True)
torch_ms = []
for line in log:
    start = time.perf_counter()
    optimizer.zero_grad()
    loss = model(**batch)["loss"]
    loss.backward()
    torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
    optimizer.step()
    torch_ms.append(1e3 * (time.perf_counter() - start))
    print(f"   {line['step']:>4}{line['loss']:>12.5f}{loss.item():>12.5f}")
    if not abs(line["loss"] / loss.item() - 1) < TOLERANCE[torch.float32]:
        sys.exit("   MISMATCH")
ours, theirs = median(line["step_ms"] for line in log), median(torch_ms)
print(
    f"   a step: hpc {ours:.1f} ms, eager PyTorch {theirs:.1f} ms "
    f"({theirs / ours:.2f}x); `make bench` compares with tuned PyTorch"
)

print("\n5. Load hpc's trained weights into PyTorch")
trained = Llama(config)
trained.load_state_dict(load_file(folder / "trained.safetensors"))
print(f"   loss with hpc's weights:     {trained(**batch)['loss']:.5f}")
print(f"   loss with PyTorch's weights: {model(**batch)['loss']:.5f}")
