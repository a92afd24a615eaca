"""The driver of `make test` must not take a broken suite for a passing one."""

import sys

import pytest

from scripts.check import Step, run, run_together, summary

PASSED = "<testcase/>"
FAILED = "<testcase><failure/></testcase>"
SKIPPED = "<testcase><skipped/></testcase>"


@pytest.mark.parametrize(
    ("cases", "status", "expected"),
    [
        (PASSED * 2, 0, "2 passed, 0 failed"),
        (PASSED + FAILED * 2 + SKIPPED, 1, "1 passed, 2 failed, 1 skipped"),
        (PASSED, 3, "1 passed, 1 failed"),
        (SKIPPED, 0, "0 passed, 1 failed, 1 skipped"),
        ("", 0, "0 passed, 1 failed"),
        ("<cut off", 0, "0 passed, 1 failed"),
    ],
)
def test_counts_a_suite(cases, status, expected, tmp_path):
    report = tmp_path / "report.xml"
    script = f'echo "<testsuite>{cases}</testsuite>" > "$0"; exit {status}'
    assert summary(run(Step("suite", ["sh", "-c", script, report], report))) == expected


def test_ignores_an_old_report(tmp_path):
    report = tmp_path / "report.xml"
    report.write_text(PASSED)
    assert summary(run(Step("suite", ["true"], report))) == "0 passed, 1 failed"


def test_a_linter_counts_as_one_test():
    assert summary(run(Step("linter", ["true"]))) == "1 passed, 0 failed"
    assert summary(run(Step("linter", ["false"]))) == "0 passed, 1 failed"


def test_steps_that_run_together_keep_their_outcomes_and_output(capfd):
    steps = [
        Step("first", [sys.executable, "-c", "print('one')"]),
        Step("second", [sys.executable, "-c", "print('two'); exit(1)"]),
    ]
    outcomes = [counts["failed"] for counts, _ in run_together(steps, jobs=2)]
    assert outcomes == [0, 1]
    assert capfd.readouterr().out == "== first\none\n== second\ntwo\n"
