"""What a saved model has assumed about its inputs."""

import json
import re

import pytest
import torch
from import_support import read_zip, write_zip
from torch import nn

from support import SavedModel, eager_outputs, save_model, save_tensors

AUTO = torch.export.Dim.AUTO


class Parity(nn.Module):
    def forward(self, x):
        return x * 2 if x.size(0) % 2 == 0 else x * 3


def with_example(path, model, inputs):
    example = save_tensors(inputs, path.with_name("example.safetensors"))
    return SavedModel(path, example, eager_outputs(model, inputs), needs_example=True)


def save_parity(folder, length, guards=None):
    """Exported with 4 elements, and to be compiled for `length`."""
    path = folder / "model.pt2"
    program = torch.export.export(Parity(), (torch.ones(4),), dynamic_shapes=[[AUTO]])
    torch.export.save(program, path)
    if guards:
        records, name = read_zip(path), "model/models/model.json"
        model = json.loads(records[name]) | {"guards_code": guards}
        write_zip(path, records | {name: json.dumps(model)})
    return with_example(path, Parity(), {"x": torch.randn(length)})


def test_example_must_meet_the_guards(tmp_path):
    assert save_parity(tmp_path, 6).compile().check().warnings == ""
    save_parity(tmp_path, 7).refuse(match=r"`\(L\['x'\].size\(\)\[0\] % 2\) == 0`")


def test_guards_compute_as_python_does(tmp_path):
    guards = [
        "(-4)*(n // 4) + 4*n == 32",
        "n - 3 - 2 == 5 and -n // 4 == -3 and -n % 4 == 2",
        "-n**2 == -100 and 2**3**2 == 512",
        "n > 9 or n < 0 and n != 10",
        "not n <= 9",
        "math.trunc(n / 4) == 2 and math.ceil(torch.sym_float(n) * 0.25) >= 3",
        "torch.sym_max(1, n) == 10 and min(n, 3) == 3",
    ]
    guards = [re.sub(r"\bn\b", "L['x'].size()[0]", guard) for guard in guards]
    assert save_parity(tmp_path, 10, guards).compile().warnings == ""


@pytest.mark.parametrize(
    "guard",
    ["L['x'].stride()[0] == 1", "f(1)", "(" * 9999],
    ids=["stride", "function", "deep"],
)
def test_unknown_guard_is_quoted_if_the_shapes_differ(tmp_path, guard):
    assert guard in save_parity(tmp_path, 6, [guard]).compile().warnings
    assert save_parity(tmp_path, 4, [guard]).compile().warnings == ""


@pytest.mark.parametrize("strict", [False, True])
def test_guards_find_nested_inputs(tmp_path, strict):
    class Nested(nn.Module):
        def forward(self, scale, batch, *rest, **named):
            tensors = (batch["ids"][0], rest[0], named["z"])
            return sum(Parity()(x).sum() for x in tensors) * scale

    shapes = torch.export.ShapesCollection()
    a, b, c = tensors = [torch.ones(4) for _ in range(3)]
    for tensor in tensors:
        shapes[tensor] = [AUTO]
    program = torch.export.export(
        Nested(), (2, {"ids": [a]}, b), {"z": c}, dynamic_shapes=shapes, strict=strict
    )
    saved = SavedModel(tmp_path / "model.pt2", tmp_path / "example", {}, True)
    torch.export.save(program, saved.path)
    even = {name: torch.ones(6) for name in ("batch.ids.0", "rest_0", "z")}
    save_tensors(even, saved.inputs)
    assert saved.compile().warnings == ""
    for name in even:
        save_tensors(even | {name: torch.ones(7)}, saved.inputs)
        saved.refuse(match="% 2")


def test_trace_with_another_shape_warns(tmp_path):
    path = tmp_path / "model.pt"
    torch.jit.trace(Parity(), torch.ones(4)).save(path)
    same = with_example(path, Parity(), {"x": torch.ones(4)})
    assert same.compile().warnings == ""
    other = with_example(path, Parity(), {"x": torch.ones(7)})
    assert re.search(r"f32\[7\].*f32\[4\].*Python numbers", other.compile().warnings)


def test_tensor_exported_as_two_inputs_warns(tmp_path):
    class Sum(nn.Module):
        def forward(self, x, y):
            return torch.cat([x * 2, y])

    ones = torch.ones(4)
    saved = save_model(Sum(), {"x": ones, "y": ones}, tmp_path)
    assert saved.compile().warnings == ""
    torch.export.save(torch.export.export(Sum(), (ones, ones)), saved.path)
    assert re.search(r"input 'x'.*twice", saved.compile().warnings)
