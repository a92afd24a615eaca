"""Hugging Face models: tiny ones made here, and pretrained ones from the hub."""

import httpx
import huggingface_hub
import pytest
import torch
import transformers

from support.compare import randomize


def tiny_llama():
    """Has tied weights, and rotary frequencies in a non-persistent buffer."""
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=64,
        hidden_size=32,
        intermediate_size=48,
        num_hidden_layers=2,
        num_attention_heads=4,
        num_key_value_heads=2,
        tie_word_embeddings=True,
        initializer_range=0.2,
    )
    return randomize(transformers.LlamaForCausalLM(config))


def tiny_gpt2():
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=64,
        n_positions=16,
        n_embd=32,
        n_layer=2,
        n_head=4,
        bos_token_id=0,
        eos_token_id=0,
    )
    return randomize(transformers.GPT2LMHeadModel(config))


def download(name):
    """Returns a folder that holds the model. Skips only if the hub is out of reach."""
    try:
        return huggingface_hub.snapshot_download(
            name, allow_patterns=["config.json", "model.safetensors"]
        )
    except (
        huggingface_hub.errors.LocalEntryNotFoundError,
        httpx.TransportError,
    ) as error:
        pytest.skip(f"cannot reach the hub for {name}: {error}")
