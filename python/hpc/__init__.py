"""Python companion of the hpc compiler and runtime."""

from hpc import _moe, nn  # noqa: F401 (_moe registers torch.ops.hpc.moe)
from hpc._export import export
from hpc._meta import meta_parameters

__all__ = ["export", "meta_parameters", "nn"]
