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

__all__ = [
    "BIN",
    "FORMATS",
    "Artifact",
    "SavedModel",
    "assert_matches",
    "eager_outputs",
    "expect_error",
    "hpc_opt",
    "hpc_run",
    "randomize",
    "run_tool",
    "save_model",
    "save_tensors",
    "tool_environment",
]
