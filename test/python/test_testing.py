"""The comparison that every numerical test rests on must be able to fail."""

import math

import pytest
import torch

from hpc.testing import named_outputs, relative_error
from support import assert_matches


def test_relative_error():
    expected = torch.tensor([3.0, 4.0, -math.inf])
    assert relative_error(torch.tensor([3.0, 5.0, -math.inf]), expected) == 0.2
    assert relative_error(torch.tensor([0.5]), torch.zeros(1)) == 0.5


@pytest.mark.parametrize(
    "actual",
    [
        {"y": torch.tensor([1.0, 1.001])},
        {"y": torch.tensor([1.0, math.nan])},
        {"y": torch.tensor([1.0, math.inf])},
        {"y": torch.ones(1, 2)},
        {"y": torch.ones(2, dtype=torch.bfloat16)},
        {"z": torch.ones(2)},
    ],
)
def test_a_mismatch_fails(actual):
    with pytest.raises(AssertionError):
        assert_matches(actual, {"y": torch.ones(2)})


def test_outputs_are_named_by_key_or_position():
    x = torch.ones(1)
    assert list(named_outputs({"loss": None, "logits": x})) == ["logits"]
    assert list(named_outputs((x, x))) == ["output0", "output1"]
    assert list(named_outputs(x)) == ["output0"]
