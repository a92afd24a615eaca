"""Exports a small language model, splits it over two ranks, and runs it.

`make demo` runs this, with build/bin on the PATH. The files stay in build/demo.
"""

import json
import subprocess
import sys
import timeit
from pathlib import Path
from statistics import median

import torch
from safetensors.torch import load_file, save_file

import hpc
from hpc.models.llama import Llama, LlamaConfig
from hpc.testing import TOLERANCE, relative_error

STEPS = 20
folder = Path(__file__).resolve().parents[1] / "build/demo"
folder.mkdir(parents=True, exist_ok=True)


def shell(command: str) -> None:
    print(f"   $ {command}", flush=True)
    if subprocess.run(command.split(), cwd=folder).returncode != 0:
        sys.exit(1)


print("1. Export a plain PyTorch model")
torch.manual_seed(0)
torch.set_grad_enabled(False)
config = LlamaConfig()
model = Llama(config).eval()
ids = torch.randint(config.vocab_size, (2, 128))
batch = {"input_ids": ids, "labels": ids.clone()}
hpc.export(model, batch, folder / "model.pt2")
save_file(batch, folder / "batch.safetensors")
parameters = sum(parameter.numel() for parameter in model.parameters())
print(f"   {parameters / 1e6:.1f}M parameters, a batch of {list(ids.shape)} tokens")

print("\n2. Compile it for two ranks, with tensor and sequence parallelism")
shell("hpc-opt model.pt2 --tp 2 --sp -o model.hpc --plan plan.json")
plan = json.loads((folder / "plan.json").read_text())
for name, parameter in model.named_parameters():
    share = plan["parameters"][name]["local_shape"]
    if "layers.1." not in name:
        print(f"   {name:<48}{list(parameter.shape)!s:<14}a rank holds {share}")
counts = [f"{count} {kind}" for kind, count in plan["collectives"].items() if count]
print(f"   collectives: {', '.join(counts)}")

print("\n3. Run it")
run = "hpc-run model.hpc --inputs batch.safetensors"
shell(f"{run} --outputs outputs.safetensors")
shell(f"{run} --bench {STEPS} --stats stats.json")
outputs = load_file(folder / "outputs.safetensors")
hpc_ms = json.loads((folder / "stats.json").read_text())["median_ms"]

print("\n4. Compare with PyTorch")
expected = model(**batch)
print(f"   loss: hpc {outputs['loss']:.6f}, PyTorch {expected['loss']:.6f}")
for name, tensor in expected.items():
    error = relative_error(outputs[name], tensor)
    if not error < TOLERANCE[tensor.dtype]:
        sys.exit(f"   {name}: MISMATCH, relative error {error:.1e}")
    print(f"   {name}: agrees, relative error {error:.1e}")
torch_ms = 1e3 * median(timeit.repeat(lambda: model(**batch), number=1, repeat=STEPS))
print(
    f"   a step: hpc {hpc_ms:.1f} ms, eager PyTorch {torch_ms:.1f} ms "
    f"({torch_ms / hpc_ms:.2f}x); `make bench` compares with tuned PyTorch"
)
