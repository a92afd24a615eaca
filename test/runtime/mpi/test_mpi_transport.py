"""The MPI plug-in on its own, over TCP. MpiCases.cpp has the scenarios."""

import pytest
from launchers import MPIRUN, ON_LOOPBACK, finish, start

from support import BIN

CASES = BIN / "hpc-mpi-cases"
pytestmark = pytest.mark.skipif(not CASES.exists(), reason="built without MPI")


def run_scenario(ranks, scenario, timeout):
    return finish(start([*MPIRUN, *ON_LOOPBACK, "-n", ranks, CASES, scenario, timeout]))


def test_passes_the_cases_of_every_transport():
    status, text = run_scenario(6, "all", 60)
    assert status == 0, text


@pytest.mark.parametrize(
    ("scenario", "ending"),
    [
        ("busy", "the test's collective; if it is only slow"),
        ("stopped", "the wait for all ranks; no sign of life"),
    ],
)
def test_names_the_late_rank_and_not_those_waiting_for_it(scenario, ending):
    status, text = run_scenario(4, scenario, 2)
    assert status == 1, text
    assert "all ranks met" in text
    expected = f"timed out after 2 s waiting for rank 3 in {ending}"
    assert text.count(expected) == text.count("timed out") == 3, text
