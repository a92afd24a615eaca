"""Runs CUDA artifacts against the doubles of NVIDIA's libraries. A typical test:

def test_trains(tmp_path):
    saved = save_trainable(randomize(Model()), {"x": torch.randn(4, 8)}, tmp_path)
    training, env = compile_for_cuda(saved, "--tp=2")
    training.check(env=env)
"""

import os

import pytest

from cuda.generated.emulated_kernels import emulate_kernels
from support.tools import BIN
from support.training import Trainable

DOUBLES = BIN.parent / "lib/doubles"

needs_cuda = pytest.mark.skipif(
    not (DOUBLES / "libcuda.so.1").exists(), reason="built without nvcc"
)


def doubles_environment(**settings):
    """Each setting is a variable of test/cuda/doubles/Machine.h, such as `gpus`."""
    folders = [str(DOUBLES), os.environ.get("LD_LIBRARY_PATH")]
    return {
        "LD_LIBRARY_PATH": os.pathsep.join(filter(None, folders)),
        # cuDNN has no double.
        "HPC_CUDNN": "0",
        **{f"HPC_DOUBLE_{name.upper()}": str(v) for name, v in settings.items()},
    }


def compile_for_cuda(saved, *flags, **options):
    """Returns what `saved.compile` does, and the environment to run that in.

    `saved` is a SavedModel or a Trainable.
    """
    flags = ["--device=cuda", *flags]
    compiled = artifact = saved.compile(*flags, **options)
    if isinstance(saved, Trainable):
        artifact = compiled.artifact
        flags += compiled.recipe.compiler_flags()
    model = artifact.model
    if model.needs_example:
        flags += ["--example", model.inputs]
    kernels = emulate_kernels(model.path, flags, artifact.path.parent)
    return compiled, doubles_environment(kernels=kernels)
