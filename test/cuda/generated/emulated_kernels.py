"""Compiles a model's generated GPU kernels for the host."""

from support.tools import hpc_opt, run_tool


def emulate_kernels(model, flags, folder):
    """Returns the library for HPC_DOUBLE_KERNELS.

    `flags` are those that made the artifact, `--device cuda` among them, but
    not those that name outputs.
    """
    source, library = folder / "kernels.mlir", folder / "kernels.so"
    flags = [flag for flag in flags if flag != "--external-weights"]
    hpc_opt(model, *flags, "--emit=kernels", "-o", source)
    result = run_tool("hpc-emulate-kernels", source, library)
    assert result.returncode == 0, result.stderr
    return library
