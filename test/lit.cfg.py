"""Runs the *.mlir files under test/, as in `build/env/bin/lit test/passes`."""

import os
import sys
from pathlib import Path

import lit.formats

source = Path(__file__).resolve().parent
build = source.parent / "build"
tools = Path(os.environ.get("HPC_BIN", build / "bin")).resolve()
llvm_utilities = Path(sys.prefix) / "libexec/llvm"

config.name = "hpc"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Inputs"]
config.test_source_root = str(source)
config.test_exec_root = str(build / "lit")
config.environment["PATH"] = os.pathsep.join(
    [str(tools), str(llvm_utilities), config.environment["PATH"]]
)
