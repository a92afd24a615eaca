"""The simulated idle time of each schedule, on equal stages, against its formula."""

import itertools
import json

import pytest

from support.tools import hpc_opt

ROWS, WIDTH = 2048, 4096


def chain_of_matmuls(layers, microbatches):
    """A forward pass, an input gradient and a weight gradient cost the same."""
    x, w = f"tensor<{ROWS * microbatches}x{WIDTH}xf32>", f"tensor<{WIDTH}x{WIDTH}xf32>"
    names = ", ".join(f'["layers.{i}", "Linear"]' for i in range(layers))
    lines = [
        f'func.func @forward(%in: {x} {{hpc.name = "x"}})',
        '-> (tensor<f32> {hpc.name = "loss"})',
        f"attributes {{hpc.layers = [{names}]}} {{",
        # So that the first layer has an input gradient too.
        '%scale = hpc.weight parameter ["scale"] [] : tensor<f32>',
        f"%scales = hpc.broadcast %scale [] : (tensor<f32>) -> {x}",
        f"%x0 = hpc.binary mul %in, %scales : ({x}, {x}) -> {x}",
    ]
    for i in range(layers):
        place = f"loc(fused<{{layer = {i}}}>[unknown])"
        lines += [
            f'%w{i} = hpc.weight parameter ["w{i}"] [{WIDTH}, {WIDTH}] : {w}',
            f"%x{i + 1} = hpc.matmul %x{i}, %w{i} : ({x}, {w}) -> {x} {place}",
        ]
    lines += [
        f"%y = hpc.unary tanh %x{layers} : ({x}) -> {x} {place}",
        f"%loss = hpc.reduce sum %y [0, 1] : ({x}) -> tensor<f32> {place}",
        "return %loss : tensor<f32>\n}",
    ]
    return "\n".join(lines)


def plan_pipeline(folder, schedule, stages, parts_each, microbatches):
    path = folder / "chain.mlir"
    path.write_text(chain_of_matmuls(stages * parts_each, microbatches))
    flags = [f"--pp={stages}", f"--virtual-stages={parts_each}", "--split=uniform"]
    flags += [f"--schedule={schedule}", f"--microbatches={microbatches}"]
    return json.loads(hpc_opt(path, "--train", *flags, "--plan=-").stdout)["pipeline"]


@pytest.mark.parametrize(
    ("schedule", "parts_each", "bubble"),
    [
        ("gpipe", 1, 1),
        ("1f1b", 1, 1),
        ("interleaved", 2, 1 / 2),
        ("interleaved", 3, 1 / 3),
        ("zero-bubble", 1, 1 / 3),
    ],
)
@pytest.mark.parametrize(("stages", "microbatches"), [(2, 4), (4, 8)])
def test_idle_share(tmp_path, schedule, parts_each, bubble, stages, microbatches):
    idle = (stages - 1) * bubble
    plan = plan_pipeline(tmp_path, schedule, stages, parts_each, microbatches)
    assert plan["idle_share"] == pytest.approx(idle / (microbatches + idle), abs=0.01)


@pytest.mark.parametrize("schedule", ["gpipe", "interleaved", "zero-bubble"])
def test_no_shape_can_deadlock(tmp_path, schedule):
    """hpc-opt fails unless its simulation with unbuffered sends ends."""
    for shape in itertools.product([2, 3], [1, 3], [2, 7]):
        assert len(plan_pipeline(tmp_path, schedule, *shape)["stages"]) == shape[0]
