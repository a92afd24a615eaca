"""What the Python tests share. A typical test:

def test_splits(tmp_path):
    saved = save_model(randomize(Model()), {"x": torch.randn(2, 8)}, tmp_path)
    saved.compile("--tp", 2).check()
"""

from support.compare import assert_matches, eager_outputs, randomize
from support.models import FORMATS, Artifact, SavedModel, save_model, save_tensors
from support.tools import (
    BIN,
    expect_error,
    hpc_opt,
    hpc_run,
    run_tool,
    tool_environment,
)
from support.training import Trainable, save_trainable
from support.training_oracle import (
    ADAMW,
    SGD,
    Recipe,
    Run,
    assert_same_bits,
    assert_same_run,
    train_eagerly,
)

__all__ = [
    "ADAMW",
    "BIN",
    "FORMATS",
    "SGD",
    "Artifact",
    "Recipe",
    "Run",
    "SavedModel",
    "Trainable",
    "assert_matches",
    "assert_same_bits",
    "assert_same_run",
    "eager_outputs",
    "expect_error",
    "hpc_opt",
    "hpc_run",
    "randomize",
    "run_tool",
    "save_model",
    "save_tensors",
    "save_trainable",
    "tool_environment",
    "train_eagerly",
]
