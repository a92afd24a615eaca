"""Trains a model through both tools and in eager PyTorch. A typical test:

def test_trains(tmp_path):
    saved = save_trainable(randomize(Model()), {"x": torch.randn(4, 8)}, tmp_path)
    saved.compile("--dp=2").check()
    saved.compile("--tp=2", recipe=replace(ADAMW, clip=0.5)).check()
"""

import json
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import torch
from safetensors.torch import load_file

from hpc.testing import TOLERANCE
from support.models import Artifact, SavedModel, save_model
from support.tools import hpc_run
from support.training_oracle import SGD, Recipe, Run, assert_same_run, train_eagerly


@dataclass
class Trainable:
    """A model, its batch and its file. Nothing here changes the model."""

    model: torch.nn.Module
    batch: dict[str, torch.Tensor]
    saved: SavedModel
    _references: dict[Recipe, Run] = field(default_factory=dict, init=False)

    def reference(self, recipe=SGD):
        """Eager PyTorch's run, made once for all the plans that are held to it."""
        if recipe not in self._references:
            batches = [self.batch] * recipe.steps
            self._references[recipe] = train_eagerly(self.model, batches, recipe)
        return self._references[recipe]

    def compile(self, *flags, recipe=SGD, env=None):
        artifact = self.saved.compile(*recipe.compiler_flags(), *flags, env=env)
        return Training(self, artifact, recipe)


@dataclass
class Training:
    trainable: Trainable
    artifact: Artifact
    recipe: Recipe

    def run(self, *flags, data=None, outputs=False, env=None):
        """Trains on the model's batch, or on the token files `data`."""
        source = ["--data", data] if data else ["--inputs", self.artifact.model.inputs]
        kinds = ["log", "grads", "save-weights", *(["outputs"] if outputs else [])]
        with tempfile.TemporaryDirectory(dir=self.artifact.path.parent) as folder:
            files = {kind: Path(folder) / kind for kind in kinds}
            result = hpc_run(
                self.artifact.path,
                *source,
                *self.recipe.runtime_flags(),
                *(f"--{kind}={path}" for kind, path in files.items()),
                *flags,
                env=env,
            )
            lines = files["log"].read_text().splitlines()
            return Run(
                log=[json.loads(line) for line in lines],
                gradients=load_file(files["grads"]),
                weights=load_file(files["save-weights"]),
                outputs=load_file(files["outputs"]) if outputs else None,
                messages=result.stderr,
            )

    def check(self, *flags, tolerance=TOLERANCE[torch.float32], **options):
        """Runs, holds the run to eager PyTorch's, and returns it."""
        run = self.run(*flags, **options)
        expected = self.trainable.reference(self.recipe)
        assert_same_run(run, expected, self.trainable.model, self.recipe, tolerance)
        return run


def save_trainable(model, inputs, folder, format="export"):
    return Trainable(model, inputs, save_model(model, inputs, folder, format))
