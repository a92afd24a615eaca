"""Hugging Face models. `transformers` is imported only to load one."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import nn

from hpc._meta import meta_parameters


class LoadError(Exception):
    """A model cannot be loaded; the message says why, for the user."""


@contextmanager
def without_cache(model: nn.Module) -> Iterator[None]:
    """Turns off the key-value cache of every Hugging Face model within `model`."""
    with ExitStack() as restore:
        for module in model.modules():
            config: Any = getattr(module, "config", None)
            is_huggingface = hasattr(config, "model_type")
            if is_huggingface and getattr(config, "use_cache", False):
                config.use_cache = False
                restore.callback(setattr, config, "use_cache", True)
        yield


def import_transformers() -> Any:
    try:
        import transformers
    except ImportError:
        raise LoadError("transformers is missing; install hpc[huggingface]") from None
    return transformers


def is_local(source: str) -> bool:
    """Whether `source` is meant as a path, and not as a name on the hub."""
    return Path(source).exists() or source.startswith((".", "/"))


def load_config(source: str) -> Any:
    """Reads the configuration of a causal language model, from the hub or a folder."""
    transformers = import_transformers()
    if is_local(source) and not Path(source, "config.json").is_file():
        raise LoadError(f"{source} is not a folder with a config.json")
    try:
        config = transformers.AutoConfig.from_pretrained(
            source, trust_remote_code=False
        )
    except Exception as error:
        raise LoadError(f"cannot load {source}: {error}") from error
    if type(config) not in transformers.MODEL_FOR_CAUSAL_LM_MAPPING:
        raise LoadError(
            f"{source} is a {config.model_type} model, not a causal language model; "
            "load it in Python and call hpc.export"
        )
    return config


def load_model(source: str, config: Any, dtype: torch.dtype, meta: bool) -> nn.Module:
    """With `meta`, no weights are read or downloaded."""
    from transformers import AutoModelForCausalLM

    if meta:
        with meta_parameters():
            return AutoModelForCausalLM.from_config(config, dtype=dtype).eval()
    try:
        model, report = AutoModelForCausalLM.from_pretrained(
            source, config=config, dtype=dtype, output_loading_info=True
        )
    except Exception as error:
        raise LoadError(
            f"cannot load the weights of {source}: {error}\n--meta exports without them"
        ) from error
    if missing := sorted(report["missing_keys"]):
        raise LoadError(f"{source} has no weights for {', '.join(missing)}")
    return model.eval()
