"""Views and in-place ops keep their meaning."""

import pytest
import torch
from import_support import check_each, save_cases

VIEWS = {
    "slice": lambda x: x[1:, :, -4:-1],
    "stepped": lambda x: x[:, 1::2, ::3],
    "select": lambda x: x[-1, :, 2],
    "narrow": lambda x: x.narrow(1, 1, 2),
    "split": lambda x: x.split([1, 3, 2], -1)[1],
    "chunk": lambda x: x.chunk(3, 2)[2],
    "unbind": lambda x: x.unbind(1)[2],
    "permute": lambda x: x.permute(2, 0, 1)[1],
    "transpose": lambda x: x.transpose(0, -1)[1].t()[0],
    "reshape": lambda x: x.reshape(-1, 8)[3:5],
    "squeeze": lambda x: x[:1].squeeze(0).unsqueeze(-1)[2],
    "detach": lambda x: x.detach()[0],
    "diagonal": lambda x: x.diagonal(1, 1, 2),
    "unfold": lambda x: x.unfold(2, 2, 3),
    "as_strided": lambda x: x.as_strided((3, 2), (7, 2), 1),
}

#: Whether these copy or alias depends on the strides of their operand.
MAYBE_COPIES = {
    "reshape_of_transposed": lambda x: x.mT.reshape(-1),
    "reshape_of_permuted_result": lambda x: x.mT.mT.flatten(1),
    "contiguous_already": lambda x: x[1].contiguous(),
    "contiguous_copy": lambda x: x[:, 1].contiguous(),
    "to_same_type": lambda x: x.to(torch.float32),
    "to_other_type": lambda x: x.to(torch.float64),
}


def write_through(view_of):
    def case(x, y, i, m):
        base = x + 1
        sibling = base.mT[1]
        view = view_of(base)
        before = view * 2
        view.mul_(view_of(y))
        base.add_(1)
        return [before, view.clone(), base, sibling.clone()]

    return case


def assignments(x, y, i, m):
    x = x.clone()
    x[0] = y[1]
    x[:, 1, ::2] = 5
    x[1, :, 1:3] += y[0, 0, :2]
    x[2].copy_(i[0, 0])
    x[..., -1].masked_fill_(m[..., 0], -1)
    x[1].clamp_(max=0.5).neg_()
    return x


def indexed_assignments(x, y, i, m):
    x = x.clone()
    x[m] = 7
    x[:, m[0, :, 0]] = -7
    x[:, [3, 0]] = y[:, :2]
    x[[0, 2], :, [1, -1]] = y[0, :, 0]
    return x


def constant_becomes_traced(x, y, i, m):
    table = torch.arange(24.0).view(4, 6)
    left, right = table.chunk(2, 1)
    before = table + x
    right[0].zero_()
    left.copy_(y[0, :, :3])
    return [before, table + x, right + 1]


def shape_changes_in_place(x, y, i, m):
    base = x * 2
    view = base[0]
    view.t_().unsqueeze_(0)
    view[0, 1] = 3
    return [base, view.clone()]


def result_keeps_strides(x, y, i, m):
    base = x.mT * 2
    base.mT.view(-1)[3] = 1
    base.contiguous().zero_()
    return base


def write_after(op):
    """The write reaches the result only if `op` makes that row-major."""

    def case(x, y, i, m):
        result = op(x.mT)
        result.reshape(-1)[0] = 99
        return result

    return case


LAYOUTS = {
    "masked_fill": lambda x: x.masked_fill(x > 0, 1),
    "flip": lambda x: x.flip(0),
    "roll": lambda x: x.roll(1, 0),
    "floor_divide": lambda x: x // 2,
    "hardswish": torch.nn.functional.hardswish,
    "log_sigmoid": torch.nn.functional.logsigmoid,
    "rsub": lambda x: 1 - x,
    "slice_scatter": lambda x: x.slice_scatter(x[:1], 0, 1, 2),
    "select_scatter": lambda x: x.select_scatter(x[0], 0, 1),
}


def keeps_type(x, y, i, m):
    narrow = x.bfloat16()
    narrow += y
    m = m.clone()
    m &= i > 0
    return [narrow, m]


CASES = {
    **{name: write_through(view) for name, view in (VIEWS | MAYBE_COPIES).items()},
    **{f"layout_of_{name}": write_after(op) for name, op in LAYOUTS.items()},
    "assignments": assignments,
    "indexed_assignments": indexed_assignments,
    "constant_becomes_traced": constant_becomes_traced,
    "shape_changes_in_place": shape_changes_in_place,
    "result_keeps_strides": result_keeps_strides,
    "keeps_type": keeps_type,
    "overlapping_reads": lambda x, y, i, m: [
        x.unfold(2, 3, 1) + 1,
        x[:, :1].expand(2, -1, 4, -1) + y,
    ],
    "out_argument": lambda x, y, i, m: torch.add(x, y, out=torch.empty(3, 4, 6)),
    "changes_its_input": lambda x, y, i, m: [x[0].add_(1).clone(), x + y],
}


@pytest.mark.parametrize("format", ["export", "trace"])
def test_views_and_writes(tmp_path, format):
    artifact = save_cases(CASES, tmp_path, format).compile()
    assert artifact.plan["fallback_ops"] == []
    check_each(artifact)


def test_views_and_writes_after_functionalization(tmp_path):
    """run_decompositions() turns the writes into scatter ops of several kinds."""
    names = ["stepped", "diagonal", "split", "assignments", "indexed_assignments"]
    cases = {name: CASES[name] for name in names}
    check_each(save_cases(cases, tmp_path, "decomposed").compile())


@pytest.mark.parametrize("format", ["export", "trace"])
def test_no_grad_and_autocast(tmp_path, format):
    def mixed(x, y, i, m):
        with torch.no_grad():
            x = x + 1
        with torch.autocast("cpu", torch.bfloat16):
            narrow = x @ y.mT
            with torch.autocast("cpu", enabled=False):
                wide = x @ y.mT
        return [narrow, wide, x @ y.mT]

    saved = save_cases({"mixed": mixed}, tmp_path, format)
    assert saved.expected["mixed.0"].dtype == torch.bfloat16
    check_each(saved.compile())
