import re
import resource
import subprocess

import pytest
import torch
from safetensors.torch import load_file

from support import BIN, expect_error, save_model, save_tensors


@pytest.fixture
def refuse(split, tmp_path):
    """Runs the model's batch with some inputs changed, or removed by None."""

    def run(*flags, match, env=None, **changes):
        batch = {**load_file(split.model.inputs), **changes}
        batch = {name: x for name, x in batch.items() if x is not None}
        inputs = save_tensors(batch, tmp_path / "inputs")
        files = ["--inputs", inputs, "--outputs", tmp_path / "outputs"]
        return expect_error("hpc-run", split.path, *files, *flags, match=match, env=env)

    return run


def test_every_wrong_input_is_named(refuse):
    problems = [
        r"'input_ids' is i64\[2, 9\]; expected i64\[2, 8\]",
        r"'labels' is missing; expected i64\[2, 8\]",
        r"'mask' \(f32\[3\]\) is unknown",
    ]
    ids = torch.zeros(2, 9, dtype=torch.int64)
    refuse(input_ids=ids, labels=None, mask=torch.zeros(3), match=problems)


def test_floats_are_not_ids(refuse):
    refuse(input_ids=torch.zeros(2, 8), match=r"is f32\[2, 8\]; expected i64")


@pytest.mark.parametrize("name", ["input_ids", "labels"])
@pytest.mark.parametrize("token", [-1, 101, 2**32])
def test_a_token_out_of_range_is_reported_once(refuse, name, token):
    ids = torch.zeros(2, 8, dtype=torch.int64)
    ids[1, 6] = token
    message = refuse(**{name: ids}, match=[f"{name}.* {token},", r"\[0, 101\)"])
    assert message.count("error") == 1


@pytest.mark.parametrize(
    "flag",
    [
        "--threads=0",
        "--threads=two",
        "--bench=-1",
        "--bench=1.5",
        "--timeout=0",
        "--timeout=nan",
        "--tolerance=0.1",
        "--transport=mpi",
        "--steps=3",
    ],
)
def test_a_bad_flag_is_named(refuse, flag):
    refuse(flag, match=flag.split("=")[0])


def test_an_empty_path_is_not_ignored(refuse):
    refuse("--check", "", match="--check")


@pytest.mark.parametrize("variable", ["HPC_MAX_ISA", "HPC_POISON", "HPC_STRESS"])
def test_a_bad_variable_is_named(refuse, variable):
    refuse(env={variable: "yes"}, match=f"{variable} is 'yes'")


def test_a_part_of_a_launchers_environment_is_refused(refuse):
    env = {"TORCHELASTIC_RUN_ID": "job", "WORLD_SIZE": "2"}
    refuse(env=env, match="torchrun, but RANK is not set")


def test_inputs_are_needed(split):
    expect_error("hpc-run", split.path, match=r"--inputs.*input_ids i64\[2, 8\]")


def test_files_of_the_wrong_kind_are_recognised(saved, split, tmp_path):
    expect_error("hpc-run", saved.path, match="PyTorch archive.*hpc-opt")
    expect_error("hpc-run", tmp_path, match="is a folder")
    expect_error("hpc-run", split.path, "--inputs", saved.path, match="torch.save")


@pytest.mark.parametrize("flag", ["--outputs", "--stats", "--trace"])
def test_an_unwritable_path_fails_before_the_run(job, tmp_path, flag):
    path = tmp_path / "missing/file"
    endless = ["--bench", 10**12]
    expect_error("hpc-run", *job, *endless, flag, path, match="cannot write.*missing")


def test_no_file_of_the_run_is_overwritten(split, job, tmp_path):
    (tmp_path / "link").symlink_to(split.model.inputs)
    for path in (split.path, tmp_path / "link"):
        before = path.read_bytes()
        expect_error("hpc-run", *job, "--outputs", path, match="would overwrite")
        assert path.read_bytes() == before
    twice = ["--outputs", tmp_path / "out", "--stats", f"{tmp_path}/./out"]
    expect_error("hpc-run", *job, *twice, match="also writes")


def test_a_failed_write_keeps_the_old_outputs(tmp_path):
    saved = save_model(torch.nn.Tanh(), {"input": torch.randn(2**19)}, tmp_path)
    job = [saved.compile().path, "--inputs", saved.inputs]
    path = tmp_path / "results/outputs"
    path.parent.mkdir()
    path.write_text("old")
    result = subprocess.run(
        [BIN / "hpc-run", *job, "--outputs", path],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2**20, 2**20)),
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1
    assert re.search("cannot write .*outputs", result.stderr)
    assert list(path.parent.iterdir()) == [path]
    assert path.read_text() == "old"


def test_no_outputs_are_left_if_another_file_fails(refuse):
    refuse("--stats=/dev/full", match="/dev/full")
