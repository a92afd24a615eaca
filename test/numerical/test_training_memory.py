"""Each way to save memory does save it."""

import json
from dataclasses import replace

import pytest
from small_models import WITH_LABELS, each_plan, small_llama, token_batch

from support import ADAMW, SGD, hpc_run, save_trainable

NARROW = {"hidden_size": 32, "intermediate_size": 64, "num_heads": 4, "num_kv_heads": 2}
#: The program, its libraries, and the buffers of kernels and transport.
OVERHEAD_BYTES = 60_000_000


def save_llama(folder, batch, sequence, **config):
    model = small_llama(**config)
    tokens = token_batch(model.lm_head.out_features, batch, sequence, WITH_LABELS)
    return save_trainable(model, tokens, folder)


def predicted(training):
    return training.artifact.plan["predicted"]


def arena_bytes(saved, *plan):
    return predicted(saved.compile(*plan))["arena_bytes"]


@pytest.fixture(scope="module")
def large_vocabulary(tmp_path_factory):
    """It returns its logits beside the loss. No size is a round number."""
    folder = tmp_path_factory.mktemp("vocabulary")
    return save_llama(folder, 14, 202, vocab_size=16001, num_layers=1, **NARROW)


@each_plan("", "--tp=2 --sp")
def test_a_rank_never_holds_all_its_logits(large_vocabulary, plan):
    training = large_vocabulary.compile(*plan, recipe=replace(SGD, steps=1))
    logits = large_vocabulary.saved.expected["logits"]
    share = logits.nbytes / training.artifact.plan["mesh"]["tp"]
    assert predicted(training)["arena_bytes"] < share / 2
    training.check()


@pytest.mark.parametrize("attention", ["sdpa", "manual"])
def test_attention_is_linear_in_the_sequence(tmp_path, attention):
    config = {"num_layers": 1, "attention": attention, **NARROW}
    short, long = (
        arena_bytes(save_llama(tmp_path, 1, sequence, **config))
        for sequence in (512, 2048)
    )
    assert long < 4.4 * short
    assert long < 2048 * 2048 * 4, "the arena could hold a head's scores"


def test_activations_shrink(tmp_path):
    saved = save_llama(tmp_path, 8, 256, num_layers=6, **NARROW)
    plain = arena_bytes(saved)
    selective = arena_bytes(saved, "--recompute=selective")
    assert selective < 0.9 * plain
    assert arena_bytes(saved, "--recompute=full") < min(selective, plain / 2)
    assert arena_bytes(saved, "--microbatches=4") < plain / 2
    assert arena_bytes(saved, "--precision=bf16") < 0.75 * plain


def test_only_gpipe_holds_more_for_more_microbatches(tmp_path):
    def peaks(count):
        saved = save_llama(tmp_path, count, 256, **NARROW)
        plan = ("--pp=2", f"--microbatches={count}")
        schedules = ("gpipe", "1f1b", "zero-bubble")
        return [arena_bytes(saved, *plan, f"--schedule={name}") for name in schedules]

    few, many = peaks(4), peaks(16)
    assert many[0] > 2 * few[0]
    # The step holds its whole batch, and the labels once more, shifted.
    assert many[1:] == pytest.approx(few[1:], abs=3 * (16 - 4) * 256 * 8)


def test_frozen_parameters_have_no_gradient_or_moments(trainable_llama):
    saved = trainable_llama()
    layers = sum(weight.nbytes for weight in saved.model.model.layers.parameters())
    whole, frozen = (
        predicted(saved.compile(recipe=replace(ADAMW, freeze=globs)))["peak_bytes"]
        for globs in [(), ("model.layers.*",)]
    )
    assert whole - frozen > 2.5 * layers


def measured_peak(training):
    artifact = training.artifact
    stats = artifact.path.with_name("stats.json")
    flags = training.recipe.runtime_flags()
    hpc_run(artifact.path, "--inputs", artifact.model.inputs, *flags, "--stats", stats)
    artifact.path.unlink()
    peak = max(
        rank["peak_rss_bytes"] for rank in json.loads(stats.read_text())["ranks"]
    )
    assert 0 < peak - predicted(training)["peak_bytes"] < OVERHEAD_BYTES
    return peak


def test_four_shards_need_under_half_the_memory(tmp_path):
    sizes = {"hidden_size": 512, "intermediate_size": 2048, "num_layers": 5}
    saved = save_llama(tmp_path, 4, 8, num_heads=8, num_kv_heads=8, **sizes)
    alone, shard = (
        measured_peak(saved.compile(f"--dp-shard={ranks}", recipe=ADAMW))
        for ranks in (1, 4)
    )
    assert shard < alone / 2
