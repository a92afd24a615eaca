"""The GPU host's check itself, on the CPU."""

from dataclasses import replace

import pytest

from gpu_host.cases import CASES, check, check_all, prepare


def test_a_prepared_case_passes_and_another_program_fails(tmp_path):
    case, artifact = CASES["masked-attention"], tmp_path / "case.hpc"
    prepare(case, artifact, device="cpu")
    check(case, artifact)
    prepare(replace(case, flags="--precision=bf16"), artifact, device="cpu")
    with pytest.raises(AssertionError, match="relative error"):
        check(case, artifact)


def test_cases_that_cannot_run_are_counted(tmp_path, monkeypatch, capsys):
    cases = {name: CASES[name] for name in ("fallback", "pp")}
    monkeypatch.setattr("gpu_host.cases.CASES", cases)
    assert check_all(tmp_path, gpus=1) == 1
    assert capsys.readouterr().out.endswith("0 passed, 1 failed, 1 skipped\n")
