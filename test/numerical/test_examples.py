"""The examples run. Each compares itself with PyTorch, and fails on a mismatch."""

import os
import subprocess
import sys
from pathlib import Path

from support import BIN, tool_environment

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_multi_token_prediction():
    env = tool_environment({"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"})
    command = [sys.executable, EXAMPLES / "multi_token_prediction.py"]
    output = subprocess.check_output(command, env=env, text=True, timeout=120)
    assert "embed.weight is on stages [0, 1]" in output
