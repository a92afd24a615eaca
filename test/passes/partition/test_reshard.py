"""Every change of placement of a matrix, on real ranks."""

from itertools import permutations, product

import pytest
import torch

from support.programs import Program


def groupings(axes, groups):
    """Each way to deal some of `axes`, in order, to `groups` lists."""
    for count in range(axes + 1):
        for chosen in permutations(range(axes), count):
            for owners in product(range(groups), repeat=count):
                if list(owners) == sorted(owners):
                    pairs = list(zip(chosen, owners, strict=True))
                    yield [[a for a, o in pairs if o == g] for g in range(groups)]


@pytest.mark.parametrize(
    ("mesh", "shape"),
    [([2, 3], [6, 12]), ([2, 3], [5, 4]), ([2, 2, 2], [8, 6])],
    ids=["even", "padded", "three-axes"],
)
def test_every_reshard(mesh, shape, tmp_path):
    program = Program(mesh)
    terms = program.input(torch.randn(*shape, 7))
    outputs = []
    for source in groupings(len(mesh), 3):
        if source[2] != sorted(source[2]):
            continue
        # Summing over a split dimension leaves partial results.
        value = program.op(
            "reduce sum {} [2]", [program.place(terms, source)], terms.tensor.sum(2)
        )
        outputs += [program.place(value, to) for to in groupings(len(mesh), 2)]
    program.save(outputs, tmp_path).compile().check()
