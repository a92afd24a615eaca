"""Writes programs of the hpc dialect, and computes them in PyTorch alongside."""

from dataclasses import dataclass

import torch

from support.models import SavedModel, save_tensors

ELEMENTS = {
    torch.float32: "f32",
    torch.bfloat16: "bf16",
    torch.float16: "f16",
    torch.float64: "f64",
    torch.int64: "i64",
    torch.int32: "i32",
    torch.int16: "i16",
    torch.int8: "i8",
    torch.uint8: "ui8",
    torch.bool: "i1",
}


def type_of(tensor):
    sizes = "".join(f"{size}x" for size in tensor.shape)
    return f"tensor<{sizes}{ELEMENTS[tensor.dtype]}>"


@dataclass(eq=False)
class Value:
    name: str
    tensor: torch.Tensor

    @property
    def shape(self):
        return list(self.tensor.shape)


class Program:
    def __init__(self, mesh=(), last_axis_is_time=False):
        self.mesh = list(mesh)
        self.axis_names = [f"axis{axis}" for axis in range(len(mesh))]
        if mesh and last_axis_is_time:
            self.axis_names[-1] = "microbatch"
        self.weights = {}
        #: The number of layers that the function declares, and that of the next op.
        self.layers = self.layer = 0
        self.inputs = []
        self.lines = []

    def input(self, tensor):
        self.inputs.append(Value(f"%in{len(self.inputs)}", tensor))
        return self.inputs[-1]

    def weight(self, tensor, spread=()):
        name = f"weight{len(self.weights)}"
        self.weights[name] = tensor.requires_grad_()
        axes = f"{{spread = array<i64: {', '.join(map(str, spread))}>}}"
        self.lines.append(
            f'%{name} = hpc.weight parameter ["{name}"] {list(tensor.shape)} '
            f"{axes if spread else ''} : {type_of(tensor)}"
        )
        return Value(f"%{name}", tensor)

    def op(self, text, operands, result):
        """Adds an op; each `{}` in `text` stands for an operand."""
        value = Value(f"%{len(self.lines)}", result)
        types = ", ".join(type_of(operand.tensor) for operand in operands)
        for operand in operands:
            text = text.replace("{}", operand.name, 1)
        self.lines.append(
            f"{value.name} = hpc.{text} : ({types}) -> {type_of(result)}"
            f" loc(fused<{{layer = {self.layer}}}>[unknown])"
        )
        return value

    def place(self, value, dims):
        """Asks for dimension i of `value` to lie on the mesh axes `dims[i]`."""
        axes = list(range(len(self.mesh)))
        text = f"constrain {{}} <{[list(dim) for dim in dims]}> on {axes}"
        return self.op(text, [value], value.tensor)

    def save(self, outputs, folder):
        def ports(values, names):
            return ", ".join(
                f'{type_of(value.tensor)} {{hpc.name = "{name}"}}'
                for value, name in zip(values, names, strict=True)
            )

        inputs = {value.name[1:]: value.tensor for value in self.inputs}
        expected = {f"out{i}": value.tensor for i, value in enumerate(outputs)}
        arguments = ", ".join(
            f"{value.name}: {ports([value], [value.name[1:]])}" for value in self.inputs
        )
        names = ", ".join(f'"{name}"' for name in self.axis_names)
        mesh = f"attributes {{hpc.mesh = #hpc.mesh<[{names}], {self.mesh}>}}"
        layers = ", ".join(f'["{index}", "Layer"]' for index in range(self.layers))
        lines = [
            f"module {mesh if self.mesh else ''} {{",
            f"func.func @forward({arguments}) -> ({ports(outputs, expected)})",
            f"attributes {{hpc.layers = [{layers}]}} {{",
            *self.lines,
            f"return {', '.join(value.name for value in outputs)}"
            f" : {', '.join(type_of(value.tensor) for value in outputs)}",
            "}}",
        ]
        path = folder / "program.mlir"
        path.write_text("\n".join(lines) + "\n")
        return SavedModel(
            path, save_tensors(inputs, folder / "in.safetensors"), expected
        )
