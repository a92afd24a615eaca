import pytest
import torch

from benchmarks.harness import BenchmarkError, alternate, check_agreement
from benchmarks.report import Comparison, Row, Spread


def test_ratios_pair_rounds_against_the_fastest_peer():
    ours = Row("ours", True, [10.0, 20.0, 40.0])
    rows = [ours, Row("slow", False, [1.0, 90.0, 90.0]), Row("fast", False, [30.0] * 3)]
    comparison = Comparison("title", rows, floor_ms=5.0)
    assert comparison.best_peer.name == "fast"
    assert comparison.best_peer.time_over(ours) == Spread(1.5, 0.75, 3.0)
    assert comparison.as_json()["rows"][0]["share_of_limit"] == 0.25
    assert "1.50 (0.75-3.00)" in str(comparison)


def test_each_round_starts_with_another_side():
    clock = iter(range(6)).__next__
    assert alternate({"a": clock, "b": clock}, 3) == {"a": [0, 3, 4], "b": [1, 2, 5]}


@pytest.mark.parametrize("value", [1.01, float("nan")])
def test_a_wrong_side_is_not_timed(value):
    with pytest.raises(BenchmarkError, match="side disagrees"):
        check_agreement("side", {"y": torch.tensor(value)}, {"y": torch.ones(())}, 1e-4)
