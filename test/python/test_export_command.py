import shutil
import subprocess
import sys

import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from hpc.__main__ import main
from support import assert_matches, eager_outputs
from support.huggingface import tiny_gpt2, tiny_llama

IDS = torch.arange(16).view(2, 8)


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder = tmp_path_factory.mktemp("llama")
    tiny_llama().save_pretrained(folder)
    return folder


def arguments(source, output, *flags):
    words = ["export", source, "--batch", 2, "--seq", 8, "-o", output, *flags]
    return list(map(str, words))


def test_runs_as_a_module_from_any_folder(llama, tmp_path):
    command = [sys.executable, "-m", "hpc", *arguments(llama, "model.pt2", "--labels")]
    subprocess.run(command, cwd=tmp_path, check=True, timeout=300)
    inputs = {"input_ids": IDS, "labels": IDS.flip(1)}
    result = torch.export.load(tmp_path / "model.pt2").module()(**inputs)
    expected = eager_outputs(tiny_llama(), inputs)
    assert_matches(result, {name: expected[name] for name in ("loss", "logits")})


def test_dtype(llama, tmp_path):
    assert main(arguments(llama, tmp_path / "model.pt2", "--dtype", "bf16")) == 0
    weights = torch.export.load(tmp_path / "model.pt2").state_dict.values()
    assert {weight.dtype for weight in weights} == {torch.bfloat16}


@pytest.mark.parametrize("flags", [(), ("--dropout",)])
def test_dropout_only_when_asked_for(tmp_path, flags):
    model = tiny_gpt2()
    model.config.resid_pdrop = 0.5
    model.save_pretrained(tmp_path)
    assert main(arguments(tmp_path, tmp_path / "model.pt2", *flags)) == 0
    module = torch.export.load(tmp_path / "model.pt2").module()
    first, second = (module(input_ids=IDS)["logits"] for _ in range(2))
    assert torch.equal(first, second) == (not flags)


def test_meta_needs_no_weights_and_keeps_buffers(llama, tmp_path):
    shutil.copy(llama / "config.json", tmp_path)
    assert main(arguments(tmp_path, tmp_path / "model.pt2", "--meta")) == 0
    program = torch.export.load(tmp_path / "model.pt2")
    assert {weight.device.type for weight in program.state_dict.values()} == {"meta"}
    assert torch.equal(
        program.constants["model.rotary_emb.inv_freq"],
        tiny_llama().model.rotary_emb.inv_freq,
    )


def test_meta_exports_more_than_fits_in_memory(tmp_path):
    config = transformers.LlamaConfig(
        hidden_size=32768, intermediate_size=131072, num_hidden_layers=2
    )
    config.save_pretrained(tmp_path)
    assert main(arguments(tmp_path, tmp_path / "model.pt2", "--meta")) == 0
    assert (tmp_path / "model.pt2").stat().st_size < 2**21


def no_config(folder):
    pass


def broken_config(folder):
    (folder / "config.json").write_text("{")


def no_weights(folder):
    tiny_llama().config.save_pretrained(folder)


def one_weight_missing(folder):
    tiny_llama().save_pretrained(folder)
    weights = load_file(folder / "model.safetensors")
    del weights["model.norm.weight"]
    save_file(weights, folder / "model.safetensors")


def image_model(folder):
    transformers.ViTConfig().save_pretrained(folder)


def short_position_table(folder):
    tiny_gpt2().save_pretrained(folder)


@pytest.mark.parametrize(
    ("prepare", "message"),
    [
        (no_config, "not a folder with a config.json"),
        (broken_config, "not a valid JSON"),
        (no_weights, "--meta exports without them"),
        (one_weight_missing, "no weights for model.norm.weight"),
        (image_model, "not a causal language model"),
        (short_position_table, "only 16 positions"),
    ],
)
def test_refuses_bad_models(prepare, message, tmp_path, capsys):
    prepare(tmp_path)
    assert main(arguments(tmp_path, tmp_path / "model.pt2", "--seq", 32)) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "model.pt2").exists()


@pytest.mark.parametrize(
    ("output", "message"), [(".", "not a regular file"), ("no/model.pt2", "no folder")]
)
def test_refuses_bad_outputs(output, message, llama, tmp_path, capsys):
    assert main(arguments(llama, tmp_path / output)) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("flag", ["--batch=0", "--seq=-1", "--dtype=f8", "--train"])
def test_refuses_bad_flags(flag, llama, tmp_path, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments(llama, tmp_path / "model.pt2", flag))
    assert flag.split("=")[0] in capsys.readouterr().err.splitlines()[-1]
