"""Every fusible op, type and shape of reduction, emulated, against PyTorch."""

import itertools

import torch

from cuda.generated.ptx_checks import assemble, run_emulated
from passes.generate.test_generated_math import UNARY, wide_range
from support.cuda import needs_cuda
from support.programs import ELEMENTS, Program

pytestmark = needs_cuda

FLOATS = [torch.float32, torch.bfloat16, torch.float16, torch.float64]
INTEGERS = [torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8]
REDUCTIONS = {"sum": torch.sum, "max": torch.amax, "min": torch.amin}


class Cases(Program):
    """Many checks in one program, each element by element and exact by default."""

    def __init__(self):
        super().__init__()
        self.cases = []

    def expect(self, value, rtol=0.0, atol=0.0):
        self.cases.append((value, rtol, atol, self.lines[-1]))
        return value

    def binary(self, kind, x, y, expected):
        return self.op(f"binary {kind} {{}}, {{}}", [x, y], expected)

    def reduce(self, kind, x, dims):
        wide = x.tensor.double() if x.tensor.is_floating_point() else x.tensor
        result = REDUCTIONS[kind](wide, dims).to(x.tensor.dtype)
        return self.op(f"reduce {kind} {{}} {dims}", [x], result)

    def unreduce(self, x, shape):
        """Repeats `x` along the last dimensions of `shape`."""
        sizes = x.shape + [1] * (len(shape) - len(x.shape))
        result = x.tensor.reshape(sizes).expand(shape)
        return self.op(f"broadcast {{}} {[*range(len(x.shape))]}", [x], result)

    def check(self, folder):
        saved = self.save([value for value, *_ in self.cases], folder)
        results = run_emulated(saved)
        for index, (value, rtol, atol, line) in enumerate(self.cases):
            torch.testing.assert_close(
                results[f"out{index}"],
                value.tensor,
                rtol=rtol,
                atol=atol,
                equal_nan=True,
                msg=lambda text, line=line: f"{line}: {text}",
            )
        assemble(saved.compile("--device=cuda", "--arch=sm_90"), "sm_90")


def small_integers(shape, dtype):
    """Their sums are exact in f32, in any order."""
    return torch.randint(0 if dtype == torch.uint8 else -4, 5, shape).to(dtype)


def add_functions(cases):
    x = cases.input(wide_range())
    wide = cases.input(torch.linspace(0.1, 3, 7, dtype=torch.float64))
    for name in UNARY:
        text, function = f"unary {name} {{}}", getattr(torch, name)
        floor = 1e-6 if name in ("sin", "cos") else 1e-37
        cases.expect(cases.op(text, [x], function(x.tensor)), 2e-6, floor)
        cases.expect(cases.op(text, [wide], function(wide.tensor)), 1e-12)
    ties = cases.input(torch.cat([x.tensor, 1 + torch.arange(17) * 2.0**-8]))
    cases.expect(cases.op("cast {}", [ties], ties.tensor.bfloat16()))


def add_float_arithmetic(cases, dtype):
    x = cases.input(torch.tensor([1.5, 7, 0.25, torch.nan, 3, 100, 2, 9]).to(dtype))
    y = cases.input(torch.tensor([2, -3, 0.5, 1, torch.nan, 1.5, 4, 0.75]).to(dtype))
    names = {"max": "maximum", "min": "minimum", "rem": "fmod"}
    for kind in ["add", "sub", "mul", "div", "rem", "pow", "max", "min"]:
        expected = getattr(torch, names.get(kind, kind))(x.tensor, y.tensor)
        ulps = 2 if kind == "pow" else 0
        cases.expect(cases.binary(kind, x, y, expected), ulps * torch.finfo(dtype).eps)
    less = cases.op("compare lt {}, {}", [x, y], x.tensor < y.tensor)
    cases.expect(less)
    chosen = torch.where(less.tensor, x.tensor, y.tensor)
    cases.expect(cases.op("select {}, {}, {}", [less, x, y], chosen))


def add_integer_arithmetic(cases, dtype):
    least = torch.iinfo(dtype).min
    x = cases.input(torch.tensor([7, -7, 7, 5, least, 100, 3, -1]).to(dtype))
    y = cases.input(torch.tensor([2, 2, -1, 0, -1, 3, 9, 4]).to(dtype))
    # In Python's integers, since PyTorch traps on two of these.
    pairs = list(zip(x.tensor.tolist(), y.tensor.tolist(), strict=True))
    quotients = [int(a / b) if b else 0 for a, b in pairs]
    rests = [a - b * q if b else 0 for (a, b), q in zip(pairs, quotients, strict=True)]
    quotients = [least if q == -least else q for q in quotients]
    cases.expect(cases.binary("div", x, y, torch.tensor(quotients).to(dtype)))
    cases.expect(cases.binary("rem", x, y, torch.tensor(rests).to(dtype)))
    product = cases.binary("mul", x, y, x.tensor * y.tensor)
    most = cases.binary("max", product, y, product.tensor.maximum(y.tensor))
    size = cases.op("unary abs {}", [most], most.tensor.abs())
    cases.expect(cases.binary("xor", size, x, size.tensor ^ x.tensor))


def test_element_wise_ops(tmp_path):
    cases = Cases()
    add_functions(cases)
    for dtype in FLOATS:
        add_float_arithmetic(cases, dtype)
    for dtype in INTEGERS:
        add_integer_arithmetic(cases, dtype)
    # Each type is converted from f32 and from i64, and to both.
    for dtype, other in itertools.product(ELEMENTS, [torch.float32, torch.int64]):
        if dtype != other:
            x = cases.input(
                (torch.rand(24) * 100 * (torch.arange(24) % 5 > 0)).to(other)
            )
            y = cases.expect(cases.op("cast {}", [x], x.tensor.to(dtype)))
            cases.expect(cases.op("cast {}", [y], y.tensor.to(other)))
    empty = cases.input(torch.zeros(3, 0))
    cases.expect(cases.op("unary neg {}", [empty], empty.tensor))
    cases.check(tmp_path)


#: A part of a warp, a warp, a block, several rounds, and tiles; each whole and not.
REDUCED_SHAPES = [
    *[([37, n], [1]) for n in (1, 3, 32, 128, 200, 777)],
    *[([3, n], [1]) for n in (2048, 4096, 5001, 32768, 40001)],
    *[([n, 12], [0]) for n in (5, 64, 65, 4100)],
    ([1030, 300], [1]),
    ([70000], [0]),
    ([5, 7, 9], [0, 2]),
    ([6, 130, 5], [1]),
    ([9, 4, 11, 8], [0, 2]),
    ([5, 0], [1]),
    ([0, 5], [0]),
    ([0, 5], [1]),
]


def add_chained_rows(cases, shape, dtype):
    """One kernel whose later results read the earlier ones, in other threads too."""
    x = cases.input(small_integers(shape, dtype))
    y = cases.expect(cases.binary("add", x, x, x.tensor * 2))
    most = cases.unreduce(cases.reduce("max", y, [1]), shape)
    z = cases.expect(cases.binary("sub", y, most, y.tensor - most.tensor))
    rows, length = shape
    heads = cases.op("reshape {}", [z], z.tensor.reshape(rows, 3, length // 3))
    cases.expect(cases.reduce("sum", heads, [2]))
    cases.expect(cases.reduce("min", heads, [1]))
    swapped = heads.tensor.transpose(1, 2)
    swapped = cases.op("transpose {} [0, 2, 1]", [heads], swapped)
    cases.expect(cases.op("unary neg {}", [swapped], -swapped.tensor))


def test_reductions(tmp_path):
    cases = Cases()
    for shape, dims in REDUCED_SHAPES:
        x = cases.input(small_integers(shape, torch.float32))
        cases.expect(cases.reduce("sum", x, dims))
    for dtype, kind in zip(FLOATS * 3 + INTEGERS * 3, itertools.cycle(REDUCTIONS)):
        values = small_integers([3, 600], dtype)
        if dtype.is_floating_point:
            values[1, 599] = torch.nan
        elif dtype == torch.int64:
            values *= 2**33 + 1
        cases.expect(cases.reduce(kind, cases.input(values), [1]))
    # The padding of a tile must not count, and partial sums must not be rounded.
    below = cases.input(-1 - torch.rand(33001))
    cases.expect(cases.reduce("max", below, [0]))
    halves = cases.input(small_integers([999, 8], torch.bfloat16) + 37)
    cases.expect(cases.reduce("sum", halves, [0]))
    tenths = cases.input(torch.full((500_000, 4), 0.1))
    for dims in [0], [0, 1]:
        cases.expect(cases.reduce("sum", tenths, dims), rtol=1e-6)
    for shape in [67, 6], [65, 192], [64, 1536], [64, 6150]:
        add_chained_rows(cases, shape, torch.float32)
    add_chained_rows(cases, [66, 384], torch.bfloat16)
    cases.check(tmp_path)
