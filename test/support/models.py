"""Takes a model through a file and both tools."""

import json
import tempfile
from dataclasses import dataclass
from pathlib import Path

import torch
from safetensors.torch import load_file, save_file

import hpc
from support.compare import assert_matches, eager_outputs
from support.tools import expect_error, hpc_opt, hpc_run

FORMATS = ("export", "trace", "script")


def save_tensors(tensors, path):
    """Writes a safetensors file, even of views and tied weights."""
    save_file(
        {
            name: tensor.detach().clone(memory_format=torch.contiguous_format)
            for name, tensor in tensors.items()
        },
        path,
    )
    return path


@dataclass
class SavedModel:
    """A model file, a batch for it, and what eager PyTorch makes of that batch."""

    path: Path
    inputs: Path
    expected: dict[str, torch.Tensor]
    #: Whether hpc-opt must be told the shapes of the inputs.
    needs_example: bool = False

    def _arguments(self, flags):
        """Each compilation has a folder of its own, so tests can share a model."""
        output = Path(tempfile.mkdtemp(dir=self.path.parent)) / "model.hpc"
        example = ["--example", self.inputs] if self.needs_example else []
        return output, [self.path, "-o", output, *example, *flags]

    def compile(self, *flags, env=None):
        output, arguments = self._arguments(flags)
        plan = output.with_name("plan.json")
        result = hpc_opt(*arguments, "--plan", plan, env=env)
        return Artifact(self, output, json.loads(plan.read_text()), result.stderr)

    def refuse(self, *flags, match, env=None):
        """Checks that hpc-opt fails as `expect_error` says; returns the message."""
        return expect_error("hpc-opt", *self._arguments(flags)[1], match=match, env=env)


@dataclass
class Artifact:
    model: SavedModel
    path: Path
    plan: dict
    #: What hpc-opt wrote to standard error.
    warnings: str

    def run(self, *flags, inputs=None, env=None):
        """Returns the outputs for the file `inputs`, by default the model's batch."""
        outputs = self.path.with_name("outputs.safetensors")
        inputs = inputs or self.model.inputs
        hpc_run(self.path, "--inputs", inputs, "--outputs", outputs, *flags, env=env)
        tensors = load_file(outputs)
        outputs.unlink()
        return tensors

    def check(self, *flags, tolerance=None, env=None):
        """Runs the model's batch and compares the outputs with eager PyTorch's."""
        assert_matches(self.run(*flags, env=env), self.model.expected, tolerance)
        return self

    def stats(self):
        path = self.path.with_name("stats.json")
        hpc_run(self.path, "--inputs", self.model.inputs, "--stats", path)
        return json.loads(path.read_text())

    def local_shape(self, parameter):
        return self.plan["parameters"][parameter]["local_shape"]


def save_model(model, inputs, folder, format="export"):
    """Saves `model` with plain PyTorch calls, or in the format "hpc" with hpc.export.

    `inputs` go by argument name.
    """
    folder = Path(tempfile.mkdtemp(dir=folder))
    batch = save_tensors(inputs, folder / "inputs.safetensors")
    is_script = format in ("trace", "script")
    path = folder / ("model.pt" if is_script else "model.pt2")
    # A model may change its inputs in place, and export merges inputs that are
    # one tensor.
    example = {name: tensor.clone() for name, tensor in inputs.items()}
    if format == "export":
        torch.export.save(torch.export.export(model, (), example), path)
    elif format == "hpc":
        hpc.export(model, example, path)
    elif format == "trace":
        torch.jit.trace(
            model, example_kwarg_inputs=example, strict=False, check_trace=False
        ).save(path)
    elif format == "script":
        torch.jit.script(model).save(path)
    else:
        raise ValueError(f"{format!r} is not one of {FORMATS}")
    return SavedModel(path, batch, eager_outputs(model, inputs), is_script)
