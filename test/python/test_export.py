import json

import pytest
import torch
from torch import nn

import hpc
from hpc.models.llama import Llama, LlamaConfig
from support import assert_matches, eager_outputs
from support.huggingface import tiny_gpt2, tiny_llama

IDS = torch.arange(16).view(2, 8)


def reference():
    return Llama(LlamaConfig(64, 32, 48, num_layers=1, tie_embeddings=True))


@pytest.mark.parametrize("make_model", [reference, tiny_llama, tiny_gpt2])
def test_keeps_names_and_meaning(make_model, tmp_path):
    model = make_model()
    hpc.export(model, {"input_ids": IDS, "labels": IDS}, tmp_path / "model.pt2")

    program = torch.export.load(tmp_path / "model.pt2")
    assert program.state_dict.keys() == model.state_dict().keys()
    # Ids and labels were one tensor in the example, and must still be two inputs.
    inputs = {"input_ids": IDS + 1, "labels": IDS.flip(1)}
    result = program.module()(**inputs)
    assert type(result) is dict
    expected = eager_outputs(model, inputs)
    assert_matches(result, {name: expected[name] for name in ("loss", "logits")})


def test_leaves_the_model_as_it_was(tmp_path):
    model = tiny_llama().train()
    config = model.config.to_dict()
    hpc.export(model, {"input_ids": IDS}, tmp_path / "model.pt2")
    assert model.training
    assert model.config.to_dict() == config
    assert model(IDS).past_key_values is not None


def test_meta_parameters_stay_meta_and_tied(tmp_path):
    with hpc.meta_parameters():
        model = reference()
    parameters = list(model.parameters())
    hpc.export(model, {"input_ids": IDS}, tmp_path / "model.pt2")
    assert list(map(id, model.parameters())) == list(map(id, parameters))

    extra = {"hpc_tied_parameters.json": ""}
    program = torch.export.load(tmp_path / "model.pt2", extra_files=extra)
    assert all(tensor.is_meta for tensor in program.state_dict.values())
    assert json.loads(extra["hpc_tied_parameters.json"]) == [
        ["model.embed_tokens.weight", "lm_head.weight"]
    ]


def test_a_parameter_given_to_two_modules_stays_one():
    with hpc.meta_parameters():
        first, second = nn.Linear(2, 2), nn.Linear(2, 2)
        first.weight = second.weight = nn.Parameter(torch.ones(2, 2))
    assert first.weight.is_meta
    assert first.weight is second.weight


def test_refuses_buffers_without_values(tmp_path):
    with torch.device("meta"):
        model = nn.BatchNorm1d(8)
    with pytest.raises(ValueError, match=r"running_mean.*meta_parameters"):
        hpc.export(model, {"input": torch.ones(2, 8)}, tmp_path / "model.pt2")


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ((IDS,), "is a tuple; pass a dictionary"),
        ({"input_ids": [1, 2]}, "'input_ids' is a list"),
        ({"input_ids": IDS, "lables": IDS}, r"takes \['input_ids', 'labels'.*lables"),
        ({}, "missing.*input_ids"),
    ],
)
def test_refuses_bad_inputs(inputs, message, tmp_path):
    with pytest.raises(TypeError, match=message):
        hpc.export(reference(), inputs, tmp_path / "model.pt2")
    assert not list(tmp_path.iterdir())


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(program, path, **options):
        path.write_bytes(b"half")
        raise OSError("No space left on device")

    monkeypatch.setattr(torch.export, "save", fill_the_disk)
    path = tmp_path / "model.pt2"
    path.write_bytes(b"old")
    with pytest.raises(OSError, match="No space"):
        hpc.export(reference(), {"input_ids": IDS}, path)
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_bytes() == b"old"
