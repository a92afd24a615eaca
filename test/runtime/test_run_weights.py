import copy
import json
import struct

import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from support import (
    assert_matches,
    eager_outputs,
    expect_error,
    hpc_run,
    save_model,
    save_tensors,
)


@pytest.fixture(scope="module")
def external(saved):
    return saved.compile("--tp", 2, "--external-weights")


def refuse(artifact, *flags, match):
    job = [artifact.path, "--inputs", artifact.model.inputs]
    expect_error("hpc-run", *job, *flags, match=match)


def test_a_file_replaces_the_artifacts_weights(llama, split, tmp_path):
    weights = {
        name: (1.5 * tensor).bfloat16() for name, tensor in llama.state_dict().items()
    }
    other = copy.deepcopy(llama)
    other.load_state_dict(weights)
    outputs = split.run("--weights", save_tensors(weights, tmp_path / "weights"))
    assert_matches(outputs, eager_outputs(other, load_file(split.model.inputs)))


def test_a_folder_with_one_file(llama, external, tmp_path):
    refuse(external, "--weights", tmp_path, match="no safetensors file")
    save_tensors(llama.state_dict(), tmp_path / "model.safetensors")
    external.check("--weights", tmp_path)


def test_a_folder_with_an_index(llama, external, tmp_path):
    weights = llama.state_dict()
    files = {name: f"part-{i % 3}.safetensors" for i, name in enumerate(weights)}
    for file in set(files.values()):
        part = {name: weights[name] for name in weights if files[name] == file}
        save_tensors(part, tmp_path / file)
    refuse(external, "--weights", tmp_path, match="3 safetensors files but no")

    index = tmp_path / "model.safetensors.index.json"
    index.write_text(json.dumps({"weight_map": files}))
    external.check("--weights", tmp_path)

    (tmp_path / "part-1.safetensors").unlink()
    refuse(external, "--weights", tmp_path, match="cannot open.*part-1")
    index.write_text("[]")
    refuse(external, "--weights", tmp_path, match="not a safetensors index")


def test_tensors_left_over_are_reported(llama, job, tmp_path):
    path = save_tensors(llama.state_dict(), tmp_path / "weights")
    assert hpc_run(*job, "--weights", path).stderr == ""
    save_tensors({**llama.state_dict(), "extra.weight": torch.ones(1)}, path)
    assert "'extra.weight'" in hpc_run(*job, "--weights", path).stderr


def test_external_weights_are_asked_for(external):
    refuse(external, match="--weights")


def test_a_tensor_beyond_4_gib_is_read_exactly(tmp_path):
    model = nn.Linear(4, 4, bias=False)
    saved = save_model(model, {"input": torch.eye(4)}, tmp_path)
    data = model.weight.detach().numpy().tobytes()
    start = 5 << 30
    header = {
        "unused": {"dtype": "U8", "shape": [start], "data_offsets": [0, start]},
        "weight": {
            "dtype": "F32",
            "shape": [4, 4],
            "data_offsets": [start, start + len(data)],
        },
    }
    text = json.dumps(header).encode()
    with (tmp_path / "sparse").open("wb") as file:
        file.write(struct.pack("<Q", len(text)) + text)
        file.seek(start, 1)
        file.write(data)
    outputs = saved.compile("--external-weights").run("--weights", file.name)
    assert torch.equal(outputs["output0"], model.weight.T)


def test_tied_names_must_agree(tmp_path):
    model = nn.Sequential(nn.Linear(300, 300, False), nn.Linear(300, 300, False))
    model[1].weight = model[0].weight
    artifact = save_model(model, {"input": torch.randn(2, 300)}, tmp_path).compile()
    weights = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    artifact.check("--weights", save_tensors(weights, tmp_path / "same"))
    weights["1.weight"][-1, -1] += 1
    path = save_tensors(weights, tmp_path / "different")
    refuse(artifact, "--weights", path, match="'0.weight' and '1.weight' differ")


def test_two_sets_of_weights_are_not_guessed_between(llama, external, tmp_path):
    weights = {
        f"{prefix}.{name}": tensor
        for prefix in ("ema", "raw")
        for name, tensor in llama.state_dict().items()
    }
    path = save_tensors(weights, tmp_path / "weights")
    refuse(external, "--weights", path, match=["twice", "'ema", "'raw"])


def test_a_buffer_that_is_kept_is_reported(tmp_path):
    model = nn.BatchNorm1d(4).eval()
    saved = save_model(model, {"input": torch.randn(2, 4)}, tmp_path)
    path = save_tensors(dict(model.named_parameters()), tmp_path / "weights")
    result = hpc_run(saved.compile().path, "--inputs", saved.inputs, "--weights", path)
    assert "lacks 2 buffers, such as 'running_" in result.stderr
