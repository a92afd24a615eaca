"""Parameters, buffers and constants."""

import json
import os
import re
import struct
import subprocess
import sys
import zipfile

import pytest
import torch
from import_support import imported
from torch import nn

import hpc
from support import BIN, FORMATS, Recipe, save_model, save_tensors, save_trainable


def weights_in(text):
    """The role and the names of each hpc.weight."""
    found = re.findall(r"hpc\.weight (\w+) (\[[^]]*\])", text)
    return sorted((role, json.loads(names)) for role, names in found)


class ThreeKinds(nn.Module):
    def __init__(self):
        super().__init__()
        self.register_buffer("a", torch.tensor([1.0, 2.0]), persistent=False)
        self.register_buffer("b", torch.tensor([10.0, 20.0]))
        self.c = torch.tensor([100.0, 200.0])

    def forward(self, x):
        return x + self.a + self.b + self.c


@pytest.mark.parametrize("format", FORMATS)
def test_buffers_and_attributes(tmp_path, format):
    saved = save_model(ThreeKinds(), {"x": torch.zeros(2)}, tmp_path, format)
    assert saved.compile().run()["output0"].tolist() == [111, 222]


def test_only_persistent_buffers_are_weights(tmp_path):
    saved = save_model(ThreeKinds(), {"x": torch.zeros(2)}, tmp_path)
    assert weights_in(imported(saved.path)) == [("buffer", ["b"])]


class Counter(nn.Module):
    def __init__(self, persistent=True):
        super().__init__()
        self.register_buffer("calls", torch.zeros(1), persistent=persistent)

    def forward(self, x):
        self.calls += 1
        return x + self.calls


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("persistent", [True, False])
def test_changed_buffer_is_refused_by_name(tmp_path, format, persistent):
    model = nn.Sequential(Counter(persistent))
    saved = save_model(model, {"input": torch.zeros(1)}, tmp_path, format)
    saved.refuse(match="changes buffer '0.calls'")


def test_changed_buffer_is_refused_after_functionalization(tmp_path):
    saved = save_model(Counter(), {"x": torch.zeros(1)}, tmp_path)
    torch.export.save(torch.export.load(saved.path).run_decompositions(), saved.path)
    saved.refuse(match="changes buffer 'calls'")


class SharedStorage(nn.Module):
    def __init__(self):
        super().__init__()
        storage = torch.randn(8, 4)
        self.top = nn.Parameter(storage[:4])
        self.bottom = nn.Parameter(storage[4:].T, requires_grad=False)
        self.first = nn.Linear(4, 4, bias=False)
        self.second = nn.Linear(4, 4, bias=False)
        self.second.weight = self.first.weight
        self.unused = nn.Parameter(torch.randn(4))

    def forward(self, x):
        return self.second(self.first(x @ self.top) @ self.bottom)


@pytest.mark.parametrize("format", FORMATS)
def test_tied_weights_are_one_and_disjoint_views_are_two(tmp_path, format):
    saved = save_model(SharedStorage(), {"x": torch.randn(2, 4)}, tmp_path, format)
    text = imported(saved.path, "--example", saved.inputs)
    assert weights_in(text) == [
        ("parameter", ["bottom"]),
        ("parameter", ["first.weight", "second.weight"]),
        ("parameter", ["top"]),
    ]
    assert re.findall(r'\["(\w+)"\].*frozen', text) == ["bottom"]
    saved.compile().check()


def test_meta_export_takes_its_weights_at_run_time(tmp_path):
    model = SharedStorage()
    saved = save_model(model, {"x": torch.randn(2, 4)}, tmp_path)
    with torch.device("meta"):
        program = torch.export.export(SharedStorage(), (torch.randn(2, 4),))
    torch.export.save(program, saved.path)
    weights = save_tensors(dict(model.named_parameters()), tmp_path / "w.safetensors")
    artifact = saved.compile()
    assert artifact.plan["parameters"]["first.weight"]["aliases"] == ["second.weight"]
    artifact.check("--weights", weights)


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_repacked_archive(tmp_path, method):
    saved = save_model(SharedStorage(), {"x": torch.randn(2, 4)}, tmp_path)
    with zipfile.ZipFile(saved.path) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(saved.path, "w", method) as archive:
        for name, data in records.items():
            archive.writestr(name, data)
    saved.compile().check()


def append_sparse_record(archive, name, size, tail):
    """Adds a record of zeros that ends in `tail`, without writing the zeros."""
    info = zipfile.ZipInfo(name)
    info.file_size = info.compress_size = size
    info.CRC = 0
    info.header_offset = archive.fp.tell()
    padding = -(info.header_offset + len(info.FileHeader(zip64=True)) + 4) % 64
    info.extra = struct.pack("<HH", 0x4246, padding) + bytes(padding)
    archive.fp.write(info.FileHeader(zip64=True))
    archive.fp.seek(size - len(tail), os.SEEK_CUR)
    archive.fp.write(tail)
    archive.filelist.append(info)
    archive.start_dir = archive.fp.tell()


def peak_bytes_of_compiler(*arguments):
    """Measured from a small process, as a child starts with its parent's peak."""
    script = (
        "import resource, subprocess, sys; subprocess.run(sys.argv[1:], check=True);"
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", script, BIN / "hpc-opt", *arguments]
    return int(subprocess.check_output(command).split()[-1]) * 1024


def test_weights_beyond_4_gib(tmp_path):
    """`weight` ends a 5 GiB storage, and the record of `bias` comes after that."""
    size = 5 << 30
    saved = save_model(nn.Linear(4, 4), {"input": torch.randn(2, 4)}, tmp_path)
    with zipfile.ZipFile(saved.path) as archive:
        records = {name: archive.read(name) for name in archive.namelist()}
    folder = "model/data/weights/"
    config = json.loads(records[folder + "model_weights_config.json"])
    weight, bias = config["config"]["weight"], config["config"]["bias"]
    weight["tensor_meta"]["storage_offset"] = {"as_int": size // 4 - 16}
    records[folder + "model_weights_config.json"] = json.dumps(config)
    with zipfile.ZipFile(saved.path, "w") as archive:
        for entry, length in ((weight, size), (bias, 16)):
            name = folder + entry["path_name"]
            append_sparse_record(archive, name, length, records.pop(name))
        for name, data in records.items():
            archive.writestr(name, data)
    saved.compile().check()
    assert peak_bytes_of_compiler(saved.path, "-o", tmp_path / "m.hpc") < size // 4


def test_memory_does_not_grow_with_the_weights(tmp_path):
    def peak_for(rows):
        path = tmp_path / "model.pt2"
        ids = torch.zeros(2, dtype=torch.long)
        table = nn.Embedding.from_pretrained(torch.ones(rows, 1024))
        torch.export.save(torch.export.export(table, (ids,)), path)
        return peak_bytes_of_compiler(path, "-o", tmp_path / "model.hpc")

    assert peak_for(1 << 16) - peak_for(16) < 64 << 20


def test_large_strided_weight_is_read_in_order(tmp_path):
    table = nn.Embedding.from_pretrained(torch.randn(1030, 2050).T[1:])
    ids = torch.tensor([0, 1017, 1018, 2048])
    save_model(table, {"input": ids}, tmp_path).compile().check(tolerance=1e-12)


def test_constants_are_folded_and_kept_small(tmp_path):
    class Masked(nn.Module):
        def forward(self, x):
            positions = torch.ones(64, 5).cumsum(1).sin()
            return x + positions.expand(x.shape).contiguous()

    saved = save_model(Masked(), {"x": torch.randn(32, 64, 5)}, tmp_path)
    text = imported(saved.path)
    assert re.findall(r"= (hpc\.\w+)", text) == [
        "hpc.constant",
        "hpc.broadcast",
        "hpc.binary",
    ]
    assert re.search(r"hpc\.constant dense<.*> : tensor<5xf32>", text)


class Stateful(nn.Module):
    def __init__(self):
        super().__init__()
        self.shared = SharedStorage()
        self.norm = nn.BatchNorm1d(4).eval()
        self.unused = nn.Linear(2, 3)
        self.register_buffer("unread", torch.arange(3))
        self.register_buffer("passing", torch.ones(4), persistent=False)
        self.plain = torch.ones(4)

    def forward(self, x):
        return (self.norm(self.shared(x)) * self.passing + self.plain).square().mean()


@pytest.mark.parametrize("format", FORMATS)
def test_saved_weights_are_the_state_dict(tmp_path, format):
    model = Stateful()
    if format != "export":
        # TorchScript knows only persistent buffers.
        model.register_buffer("passing", model.passing)
    trainable = save_trainable(model, {"x": torch.randn(2, 4)}, tmp_path, format)
    run = trainable.compile(recipe=Recipe(lr=1e-3)).check()
    assert run.weights.keys() == model.state_dict().keys()


@pytest.mark.parametrize("meta", [hpc.meta_parameters, lambda: torch.device("meta")])
def test_meta_export_keeps_what_is_frozen(tmp_path, meta):
    path = tmp_path / "model.pt2"
    with meta():
        model = SharedStorage()
    if meta is hpc.meta_parameters:
        hpc.export(model, {"x": torch.randn(2, 4)}, path)
    else:
        inputs = (torch.empty(2, 4, device="meta"),)
        torch.export.save(torch.export.export(model, inputs), path)
    assert re.findall(r'\["(\w+)"\].*frozen', imported(path)) == ["bottom"]
