"""Turns a table of small functions into one model, so that one compile serves all."""

import zipfile

import torch

from hpc.testing import TOLERANCE
from support import assert_matches, hpc_opt, save_model


class Cases(torch.nn.Module):
    """Returns the result of each case under the case's name."""

    def __init__(self, cases):
        super().__init__()
        self.cases = cases

    def forward(self, x, y, i, m):
        outputs = {}
        for name, case in self.cases.items():
            result = case(x, y, i, m)
            if isinstance(result, torch.Tensor):
                outputs[name] = result
            else:
                outputs |= {f"{name}.{n}": part for n, part in enumerate(result)}
        return outputs


def case_inputs(dtype=torch.float32):
    """Two float tensors, indices that fit any dimension, and a mask."""
    generator = torch.Generator().manual_seed(0)
    shape = (3, 4, 6)
    return {
        "x": torch.randn(shape, generator=generator).to(dtype),
        "y": torch.randn(shape, generator=generator).to(dtype),
        "i": torch.randint(0, 3, shape, generator=generator),
        "m": torch.rand(shape, generator=generator) < 0.6,
    }


def save_export(program, saved):
    """Replaces the file of `saved` with another export of its model."""
    torch.export.save(program, saved.path)
    return saved


def save_cases(cases, folder, format, dtype=torch.float32):
    """Besides the usual formats, "decomposed" is an export in core ATen ops."""
    model, inputs = Cases(cases), case_inputs(dtype)
    if format != "decomposed":
        return save_model(model, inputs, folder, format)
    saved = save_model(model, inputs, folder)
    return save_export(torch.export.load(saved.path).run_decompositions(), saved)


def check_each(artifact, tolerance=None):
    """Names every output that differs, each held to the tolerance of its type."""
    actual, expected = artifact.run(), artifact.model.expected
    assert actual.keys() == expected.keys()
    faults = []
    for name, tensor in expected.items():
        bound = tolerance or TOLERANCE.get(tensor.dtype, TOLERANCE[torch.bfloat16])
        if tensor.dtype == torch.float64:
            bound = tolerance or TOLERANCE[torch.float32]
        try:
            assert_matches({name: actual[name]}, {name: tensor}, bound)
        except AssertionError as error:
            faults.append(str(error).splitlines()[0])
    assert not faults, "\n".join(faults)


def write_zip(path, records):
    with zipfile.ZipFile(path, "w") as archive:
        for name, data in records.items():
            archive.writestr(name, data)


def read_zip(path):
    with zipfile.ZipFile(path) as archive:
        return {name: archive.read(name) for name in archive.namelist()}


def imported(path, *flags):
    """The text of a model in the hpc dialect."""
    output = path.with_suffix(".mlir")
    hpc_opt(path, "--emit", "imported", "-o", output, *flags)
    return output.read_text()
