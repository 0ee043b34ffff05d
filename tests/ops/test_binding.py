"""A call that is bound as an earlier one of its kind gets what binding it anew would give."""

import warnings

import numpy as np
import pytest

import tensortool as tt
from tensortool.backends import cpu
from tensortool.core.spec import ArraySpec
from tensortool.errors import OptionError
from tensortool.ops import binding
from tensortool.ops.auto import AutoResize
from tensortool.ops.operator import AxisOptions, Context
from tensortool.ops.prepare import Prepare
from tensortool.ops.resize import Resize
from tests.support.cases import noise

FILTERS = [
    {},
    {"mode": "nearest-exact"},
    {"mode": "bilinear"},
    {"mode": "bicubic", "align_corners": True},
    {"mode": "bilinear", "antialias": True, "dtype": "float32"},
    {"mode": "lanczos"},
    {"mode": "bicubic", "convention": "pillow"},
    {"mode": "bilinear", "convention": "torch-float"},
]


def drawn(count):
    """Yield planes and sizes, among them equal, small, doubled and very unlike ones."""
    random = np.random.default_rng(0)
    for case in range(count):
        plane = random.integers(20, (100, 300, 900)[case % 3], 2).tolist()
        size = random.integers(20, (100, 300)[case % 2], 2).tolist()
        size[0] = (plane[0], None, 2 * plane[0], *[size[0]] * 4)[case % 7]
        sizes = {"size": size}, {"size": size}, {"short_side": 90}, {"scale_factor": (1.001, 0.7)}
        yield plane, sizes[case // 7 % 4]


def described(bound):
    return bound.spec, bound.steps, bound.axes, list(bound.notes), bound.draft, bound.reading


@pytest.mark.parametrize("options", FILTERS, ids=str)
@pytest.mark.parametrize(("dtype", "channels"), [("u1", 3), ("u1", 4), ("f4", 1)])
def test_steps_are_those_of_binding_anew(options, dtype, channels, monkeypatch):
    anew, bound_anew, calls = binding._bind_anew, [], 0
    monkeypatch.setattr(binding, "_bind_anew", lambda *a: bound_anew.append(a) or anew(*a))
    for plane, size in drawn(300):
        resize = Resize.of(**size, **options)
        spec = ArraySpec((*plane, channels), np.dtype(dtype), ("H", "W", "C"))
        for each in (resize, AutoResize(resize, labels=False, is_exact="convention" in options)):
            context = Context(
                AxisOptions(), resize.dtype, is_command=True, may_draft=each != resize
            )
            ours = binding.bind(each, spec, context)
            assert described(ours) == described(anew(each, spec, context))
            calls += 1
    assert len(bound_anew) < 0.95 * calls


@pytest.mark.parametrize(
    "options",
    [
        {"crop": 20, "convention": "pillow"},
        {"color": "gray", "pad": 2000},
        {"resize_in_float": True},
    ],
    ids=str,
)
@pytest.mark.parametrize("channels", [(), (3,)])
def test_a_model_s_steps_are_those_of_binding_anew(options, channels):
    for plane, size in drawn(200):
        prepare = Prepare.of(**size, **options)
        spec = ArraySpec((*plane, *channels), np.dtype("u1"))
        if min(plane) > 30 and max(plane) < 20 * min(plane):
            anew = prepare.bind(spec, Context())
            assert binding.bind(prepare, spec, Context()).steps == anew.framing(anew).steps


@pytest.mark.parametrize("options", FILTERS[1:], ids=str)
@pytest.mark.parametrize("dtype", ["uint8", "float32"])
def test_views_of_new_shapes_get_the_values_of_their_own_plans(options, dtype):
    options = {name: value for name, value in options.items() if name != "dtype"}
    pixels, random = noise((3, 260, 260), dtype), np.random.default_rng(0)
    for case in range(60):
        height, width, *size = random.integers(100, 150 + case, 4).tolist()
        whole, axes = (pixels, (1, 2)) if case % 2 else (pixels.reshape(260, 260, 3), (0, 1))
        x = whole[(*[slice(None)] * axes[0], slice(height), slice(7, 7 + width))]
        x = x[::-1] if case % 11 == 0 else x.copy() if case % 3 == 0 else x
        plan = Resize.of(size, **options).plan(x.shape, x.dtype, axes)
        (expected,) = cpu.apply(plan, np.asfortranarray(x), 1)
        assert tt.interpolate(x, size, axes=axes, **options).tobytes() == expected.tobytes()


def test_a_bad_size_or_a_note_is_not_skipped_after_good_calls():
    for length in (100, 101):
        with warnings.catch_warnings(action="error"):
            tt.interpolate(np.zeros((1, 1, length, 90)), (70, 80))
            tt.interpolate(np.zeros((1, 1, length, 91)), scale_factor=0.3333)
    with pytest.raises(OptionError, match="at least 1, not -70"):
        tt.interpolate(np.zeros((1, 1, 102, 90)), (-70, 80))
    with pytest.warns(UserWarning, match="falls just short"):
        tt.interpolate(np.zeros((1, 1, 102, 91)), scale_factor=0.3333)


@pytest.mark.parametrize(
    ("mode", "calls"),
    [
        # The second volume's planes are so large that its passes go in another order.
        ("lanczos", [((70, 70, 70), (10, 50, 50)), ((70, 640, 640), (10, 500, 500))]),
        # Two of three axes share a mode, and only the first call's are a small output.
        (
            ("nearest-exact", "nearest", "nearest"),
            [((40, 50, 50), (41, 60, 60)), ((40, 42, 42), (41, 69, 69))],
        ),
        ("nearest-exact", [((50, 50), (60, 60)), ((42, 42), (69, 69)), ((45, 45), (61, 62))]),
    ],
)
def test_a_limit_between_two_calls_is_heeded(mode, calls):
    for shape, size in calls:
        resize, spec = Resize.of(size, mode=mode), ArraySpec(shape, np.dtype("f4"))
        context = Context(AxisOptions(axes=tuple(range(len(shape)))))
        assert binding.bind(resize, spec, context).steps == resize.bind(spec, context).steps


def test_a_kind_keeps_only_so_many_examples():
    resize = Resize.of((70, 80), mode="bilinear")
    for count in range(40, 400):
        binding.bind(resize, spec := ArraySpec((count, 1, 90, 90), np.dtype("f4")), Context())
    assert 0 < len(binding.kind_of(resize, spec, Context())[0]._examples) <= 256
