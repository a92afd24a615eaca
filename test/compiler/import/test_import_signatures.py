"""Names and shapes of inputs and outputs, and TorchScript's control flow."""

import re

import pytest
import torch
from import_support import imported
from torch import Tensor, nn

from support import (
    FORMATS,
    SavedModel,
    assert_matches,
    eager_outputs,
    expect_error,
    save_model,
    save_tensors,
)


def port_names(text):
    return re.findall(r'hpc\.name = "([^"]*)"', text)


class Nested(nn.Module):
    def forward(self, X, pair, scale=1, *, extra=None):
        total = (X + pair["left"] + pair["right"][0]) * scale
        return total, None, {"parts": [total + 1, total + 2]}


def test_names_follow_arguments_and_keys(tmp_path):
    pair = {"left": torch.ones(2), "right": [torch.ones(2)]}
    program = torch.export.export(Nested(), (torch.ones(2), pair, 3), {"extra": None})
    torch.export.save(program, tmp_path / "model.pt2")
    assert port_names(imported(tmp_path / "model.pt2")) == [
        *("X", "pair.left", "pair.right.0"),
        *("output0", "parts.0", "parts.1"),
    ]


class Halves(nn.Module):
    def forward(self, x, ids):
        half = x.shape[1] // 2
        return (x[:, :half] * x[:, half:]).reshape(-1) / x.shape[1], ids + half


def halves_inputs(batch, length):
    return {"x": torch.randn(batch, length), "ids": torch.arange(batch)}


@pytest.fixture
def dynamic(tmp_path):
    inputs = halves_inputs(4, 6)
    saved = save_model(Halves(), inputs, tmp_path)
    batch = torch.export.Dim("batch", min=3, max=8)
    shapes = {"x": {0: batch, 1: 2 * torch.export.Dim("half")}, "ids": {0: batch}}
    program = torch.export.export(Halves(), (), inputs, dynamic_shapes=shapes)
    torch.export.save(program, saved.path)
    return saved


def check_two_examples(saved, folder):
    batches = [halves_inputs(3, 4), halves_inputs(8, 10)]
    files = [
        save_tensors(b, folder / f"{n}.safetensors") for n, b in enumerate(batches)
    ]
    saved.needs_example = False
    artifact = saved.compile("--example", files[0], "--example", files[1])
    for batch, file in zip(batches, files, strict=True):
        assert_matches(artifact.run(inputs=file), eager_outputs(Halves(), batch))


def test_dynamic_export_gives_a_function_for_each_example(dynamic, tmp_path):
    check_two_examples(dynamic, tmp_path)


@pytest.mark.parametrize("format", ["trace", "script"])
def test_torchscript_gives_a_function_for_each_example(tmp_path, format):
    saved = save_model(Halves(), halves_inputs(4, 6), tmp_path, format)
    check_two_examples(saved, tmp_path)


def test_example_must_fit_the_export(dynamic, tmp_path):
    good = halves_inputs(4, 6)
    dynamic.refuse(match=["'x' is dynamic", "--example"])
    for inputs, message in [
        (halves_inputs(9, 6), r"'x' is f32\[9, 6\].*dimension 0 must be at most 8"),
        (halves_inputs(2, 6), "dimension 0 must be at least 3"),
        (halves_inputs(4, 7), "dimension 1 must be a multiple of 2"),
        (good | {"ids": torch.arange(5)}, "'ids'.*dimension 0 must be 4"),
        (good | {"x": torch.ones(4)}, r"'x' is f32\[4\].*f32\[4, 6\]"),
        (good | {"ids": torch.ones(4)}, r"'ids' is f32\[4\].*i64\[4\]"),
        ({"x": good["x"]}, "lacks the input 'ids'"),
        (good | {"mask": torch.ones(1)}, "'mask', which is no input.*x, ids"),
    ]:
        example = save_tensors(inputs, tmp_path / "example.safetensors")
        dynamic.refuse("--example", example, match=message)


def test_example_must_equal_a_static_shape(tmp_path):
    saved = save_model(Halves(), halves_inputs(4, 6), tmp_path)
    example = save_tensors(halves_inputs(4, 8), tmp_path / "example.safetensors")
    saved.refuse("--example", example, match="dimension 1 must be 6")


def test_only_a_trace_records_its_shapes(tmp_path):
    inputs = halves_inputs(4, 6)
    saved = save_model(Halves(), inputs, tmp_path)
    torch.jit.trace(Halves(), tuple(inputs.values())).save(saved.path)
    saved.compile().check()
    torch.jit.script(Halves()).save(saved.path)
    saved.refuse(match="--example")


@pytest.mark.parametrize("format", FORMATS)
def test_bad_batch_names_the_input(tmp_path, format):
    ids = torch.tensor([[1, 4]])
    saved = save_model(nn.Embedding(5, 2), {"input": ids}, tmp_path, format)
    artifact = saved.compile()
    batch = tmp_path / "batch.safetensors"
    command = [artifact.path, "--inputs", batch, "--outputs", tmp_path / "out"]
    for inputs, message in [
        ({"input": ids + 1}, ["'input'", r"\b5\b"]),
        ({"input": ids[0]}, ["'input'", r"\[2\]", r"\[1, 2\]"]),
        ({"other": ids}, ["input", "other"]),
    ]:
        save_tensors(inputs, batch)
        expect_error("hpc-run", *command, match=message)
    save_tensors({"input": ids.int()}, batch)
    assert_matches(artifact.run(inputs=batch), saved.expected)


def halve(x: Tensor, times: int) -> Tensor:
    while times > 0:
        x = x / 2
        times -= 1
    return x


class Scripted(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(3))
        self.scales = [1.0, 2.0, 3.0]

    def forward(self, x: Tensor, shift: Tensor | None = None, times: int = 2):
        if x.dim() != 2:
            raise ValueError(f"needs rank 2, not {x.dim()}")
        states: list[Tensor] = []
        for index, layer in enumerate(self.layers):
            x = layer(x) * self.scales[index]
            states.append(x)
        if shift is not None:
            x = x + shift
        rows, columns = x.shape
        total = torch.zeros(columns)
        for row in range(rows):
            if row % 2 == 1:
                continue
            total += x[row]
        with torch.no_grad():
            first, second = (total, halve(x, times), x)[:2]
        return {"states": torch.stack(states[1:]), "total": first, "half": second}


@pytest.mark.parametrize("names", [["x"], ["x", "shift"]])
def test_scripted_control_flow(tmp_path, names):
    inputs = {name: torch.randn(3, 4) for name in names}
    save_model(Scripted(), inputs, tmp_path, "script").compile().check()


def test_scripted_errors_reach_the_user(tmp_path):
    saved = save_model(Scripted(), {"x": torch.randn(3, 4)}, tmp_path, "script")
    save_tensors({"x": torch.randn(4)}, saved.inputs)
    saved.refuse(match="needs rank 2, not 1")
    save_tensors({"x": torch.randn(3, 5)}, saved.inputs)
    saved.refuse(match=[r"\[3, 5\] and \[4, 4\]", "'layers.0'"])


class Containers(nn.Module):
    def forward(
        self, xs: list[Tensor], pair: tuple[Tensor, Tensor], named: dict[str, Tensor]
    ):
        with torch.autocast("cpu", dtype=torch.bfloat16):
            product = pair[0] @ pair[1]
        return torch.cat(xs) + named["bias"], product


def test_scripted_containers_and_autocast(tmp_path):
    names = ["xs.0", "xs.1", "pair.0", "pair.1"]
    flat = {name: torch.randn(2, 2) for name in names} | {"named.bias": torch.randn(2)}
    a, b, c, d, bias = flat.values()
    inputs = {"xs": [a, b], "pair": (c, d), "named": {"bias": bias}}
    saved = SavedModel(
        tmp_path / "model.pt",
        save_tensors(flat, tmp_path / "inputs.safetensors"),
        eager_outputs(Containers(), inputs),
        needs_example=True,
    )
    torch.jit.script(Containers()).save(saved.path)
    saved.compile().check()


def test_imported_mlir_is_a_model_too(tmp_path):
    saved = save_model(Halves(), halves_inputs(4, 6), tmp_path)
    renamed = tmp_path / "model.txt"
    renamed.write_text(imported(saved.path))
    saved.path = renamed
    saved.compile().check()
