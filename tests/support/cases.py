"""Operator calls with PyTorch's answers: one table for every device, and random ones."""

from dataclasses import dataclass, field

import numpy as np

import tensortool as tt
from tests.support import oracle

FLOATS = ["float16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, *FLOATS]
MODES = ["nearest", "nearest-exact", "linear", "cubic", "area", "lanczos"]


def noise(shape, dtype, seed=0, awkward=False):
    """Values over the type's whole range; `awkward` ones are full of ties, NaN and infinity."""
    random, dtype = np.random.default_rng(seed), np.dtype(dtype)
    if dtype.kind == "b":
        return random.random(shape) < 0.3
    if dtype.kind != "f":
        limits = np.iinfo(dtype)
        values = random.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        return values >> (8 * dtype.itemsize - 2) if awkward else values
    if not awkward:
        return (100 * random.standard_normal(shape)).astype(dtype)
    choices = np.array([-1, -0.0, 0.0, 2, -np.inf, np.inf, np.nan], dtype)
    return random.choice(choices, shape, p=[0.4, 0.25, 0.25, 0.07, 0.02, 0.005, 0.005])


@dataclass(frozen=True)
class Case:
    """`run(**where)` calls tensortool on `inputs()`, and `check(result)` compares with torch."""

    shape: tuple
    dtype: str
    axes: tuple
    options: dict = field(default_factory=dict)
    awkward: bool = False

    def __str__(self):
        options = ",".join(f"{name}={value}" for name, value in self.options.items())
        label = f"{type(self).__name__}-{self.dtype}{list(self.shape)}-{self.axes}-{options}"
        return label.replace(" ", "") + "-awkward" * self.awkward

    def inputs(self):
        return (noise(self.shape, self.dtype, sum(self.shape), self.awkward),)

    def run(self, *inputs, **where):
        return self.operator(*(inputs or self.inputs()), axes=self.axes, **self.options, **where)


class Resize(Case):
    operator = staticmethod(tt.interpolate)

    def check(self, result):
        (x,) = self.inputs()
        expected = oracle.interpolate(x, self.axes, **self.options)
        oracle.assert_resized(result, expected, x, self.options["mode"])


class Pool(Case):
    operator = staticmethod(tt.adaptive_max_pool)

    def check(self, result):
        expected = oracle.adaptive_max_pool(*self.inputs(), self.axes, self.options["output_size"])
        if self.options.get("return_indices"):
            result, indices = result
            oracle.assert_identical(indices, expected[1])
        oracle.assert_identical(result, expected[0])


class Unpool(Case):
    """Indices are random, so some are equal."""

    operator = staticmethod(tt.max_unpool)

    def inputs(self):
        size = np.prod(self.options["output_size"])
        return (*super().inputs(), np.random.default_rng(1).integers(0, size, self.shape))

    def check(self, result):
        expected = oracle.max_unpool(*self.inputs(), self.axes, self.options["output_size"])
        oracle.assert_identical(result, expected)


# A shape, its axes, and sizes for them: signals, planes, channels last, volumes, axes apart.
LAYOUTS = [
    ((5, 23), (1,), (37,)),
    ((2, 2, 9, 13), (2, 3), (14, 6)),
    ((11, 12, 3), (0, 1), (5, 17)),
    ((5, 6, 7), (0, 1, 2), (7, 3, 9)),
    ((6, 2, 9), (0, 2), (4, 12)),
]
FILTERS = [
    {"mode": "nearest"},
    {"mode": "nearest-exact"},
    {"mode": "area"},
    {"mode": "linear"},
    {"mode": "linear", "align_corners": True},
    {"mode": "linear", "antialias": True},
    {"mode": "cubic"},
    {"mode": "cubic", "align_corners": True},
    {"mode": "cubic", "antialias": True},
    {"mode": "lanczos"},
]


def _table():
    for shape, axes, size in LAYOUTS:
        for how in FILTERS:
            yield Resize(shape, "float32", axes, {"size": size, **how})
        for indices in (False, True):
            pool = {"output_size": size, "return_indices": indices}
            yield Pool(shape, "float32", axes, pool, awkward=True)
        yield Unpool(shape, "float32", axes, {"output_size": size})
    for shape, axes, size in LAYOUTS[1:3]:
        for how in FILTERS:
            yield Resize(shape, "uint8", axes, {"size": size, **how})
            yield Resize(shape, "float32", axes, {"scale_factor": (1.05, 0.7), **how}, True)
    shape, axes, size = (7, 40), (0, 1), (11, 33)
    for dtype in DTYPES:
        yield Resize(shape, dtype, axes, {"size": size, "mode": "nearest"})
        if dtype != "bool":
            yield Resize(shape, dtype, axes, {"size": size, "mode": "cubic"})
        yield Pool(shape, dtype, axes, {"output_size": (3, 33), "return_indices": True})
        yield Unpool(shape, dtype, axes, {"output_size": size})
    yield Pool((2, 30, 70), "float32", (1, 2), {"output_size": 1, "return_indices": True}, True)
    yield Resize((2, 700), "float32", (1,), {"size": 2, "mode": "area"})


CASES = list(_table())


def random_layout(random, longest=70):
    """Draw a shape, one to three of its axes, and new lengths for those."""
    count = int(random.choice([1, 2, 2, 2, 3]))
    longest = min(longest, 24) if count == 3 else longest

    def length():
        return int(random.integers(1, longest + 1) if random.random() < 0.85 else 1)

    shape, axes, size = [int(n) for n in random.integers(1, 5, random.integers(0, 3))], [], []
    for _ in range(count):
        axes.append(len(shape))
        shape.append(length())
        size.append(int(random.choice([length(), shape[-1], 2 * shape[-1]], p=[0.8, 0.1, 0.1])))
        if random.random() < (0.5 if len(axes) == count else 0.1):
            shape.append(int(random.choice([1, 2, 3, 3, 4, 5, 9, 35])))
    return tuple(shape), tuple(axes), tuple(size)


def random_resize(random, dtype, how, longest=70):
    shape, axes, size = random_layout(random, longest)
    options = {"size": size}
    if random.random() < 0.4:
        factors = [(n + random.random()) / shape[a] for a, n in zip(axes, size, strict=True)]
        options = {"scale_factor": tuple(factors), "recompute_scale_factor": random.random() < 0.3}
    return Resize(shape, dtype, axes, options | how, awkward=random.random() < 0.2)


def random_pool(random, dtype, longest=70):
    shape, axes, size = random_layout(random, longest)
    options = {"output_size": size, "return_indices": random.random() < 0.7}
    return Pool(shape, dtype, axes, options, awkward=random.random() < 0.7)


def random_unpool(random, dtype, longest=70):
    shape, axes, size = random_layout(random, longest)
    return Unpool(shape, dtype, axes, {"output_size": size})
