"""The oracle: the unsplit model in eager PyTorch."""

import copy

import torch

from hpc.testing import TOLERANCE, named_outputs, relative_error


def randomize(model):
    """Gives biases and norm weights random values: zeros and ones hide faults."""
    with torch.no_grad():
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter.add_(0.3 * torch.randn_like(parameter))
    return model.eval()


def eager_outputs(model, inputs):
    """Runs `model` on a copy of `inputs`, which it may change in place."""
    with torch.no_grad():
        return named_outputs(model(**copy.deepcopy(inputs)))


def assert_matches(actual, expected, tolerance=None):
    """Compares two dictionaries of tensors: names, types, shapes and values.

    Integers must be equal. Floats must keep a relative L2 error of `tolerance`,
    by default that of the narrowest type among `expected`.
    """
    assert actual.keys() == expected.keys()
    if tolerance is None:
        tolerance = max(
            TOLERANCE.get(tensor.dtype, TOLERANCE[torch.float32])
            for tensor in expected.values()
        )
    for name, tensor in expected.items():
        assert actual[name].dtype == tensor.dtype, name
        assert actual[name].shape == tensor.shape, name
        if tensor.is_floating_point():
            error = relative_error(actual[name], tensor)
            assert error < tolerance, f"{name} has a relative error of {error:.3g}"
        else:
            assert torch.equal(actual[name], tensor), name
