"""A new shape that takes an earlier one's kernels gets the bits of those chosen for itself."""

import functools

import numpy as np
import pytest

from tensortool.backends import cpu
from tensortool.backends.cpu import kinds, program, runtime
from tensortool.backends.cpu.runtime import BoundedCache
from tensortool.ops.resize import Resize
from tests.support.cases import noise


@pytest.fixture
def followed(fences, monkeypatch):
    """Give a template just the scratch memory that it asks for, and list whether it suited."""
    answers, run = [], kinds.Replay.run

    def fenced_scratch(size, _workers):
        return fences[3].array((size,), np.uint8, len(answers) % 4).ctypes.data, None

    def run_fenced(replay, source, targets):
        for template in replay._templates.values():
            template.scratch_bytes = 0
        with monkeypatch.context() as patch:
            patch.setattr(runtime, "scratch", fenced_scratch)
            answers.append(run(replay, source, targets))
        return answers[-1]

    monkeypatch.setattr(program, "_programs", BoundedCache(0))
    monkeypatch.setattr(kinds, "_templates", functools.cache(lambda *_: {}))
    monkeypatch.setattr(kinds, "GROWTH", 1)
    monkeypatch.setattr(kinds.Replay, "run", run_fenced)
    return answers


def by_its_own_program(plan, source, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(kinds, "replay_of", lambda _: None)
        return cpu.apply(plan, source, 1)[0]


@pytest.mark.parametrize(
    ("dtype", "options"),
    [
        ("uint8", {"mode": "bilinear"}),
        ("uint8", {"mode": "bicubic", "antialias": True}),
        ("uint8", {"mode": "bilinear", "convention": "pillow"}),
        ("uint8", {"mode": "area", "convention": "pillow"}),
        ("uint8", {"mode": "lanczos"}),
        ("uint8", {"mode": "nearest"}),
        ("uint8", {"mode": "area"}),
        ("float32", {"mode": "nearest-exact"}),
        ("float32", {"mode": "bilinear"}),
        ("float32", {"mode": "bicubic", "align_corners": True}),
        ("float32", {"mode": "lanczos"}),
        ("float32", {"mode": "bicubic", "antialias": True}),
    ],
    ids=str,
)
@pytest.mark.parametrize(("before", "after"), [((), (3,)), ((1, 2), ())])
def test_shapes_of_one_kind(dtype, options, before, after, followed, fences, monkeypatch):
    random, axes = np.random.default_rng(0), (len(before), len(before) + 1)
    # Near the shortest lengths of a kind, growing, shrinking, and shrinking steeply.
    regions = [(64, 64, 70, 70), (130, 130, 200, 200), (200, 200, 140, 140), (150, 400, 128, 64)]
    for case in range(48):
        height, width, *size = (regions[case % 4] + random.integers(0, 8 + case, 4)).tolist()
        plan = Resize.of(size, **options).plan(
            (*before, height, width, *after), np.dtype(dtype), axes
        )
        gap, at_end = 5 * (case % 3 == 2), case % 8 < 4
        source = fences[0].holding(noise((*before, height, width + gap, *after), dtype), at_end)
        source = source[(..., slice(gap, None), *[slice(None)] * len(after))]
        if case > 36:
            box = (
                slice(3 * (axis in axes), n - (axis in axes))
                for axis, n in enumerate(plan.out_shape)
            )
            inputs, plan = plan.crop(tuple(box))
            source = source[inputs]
        out = fences[1].array(plan.out_shape, dtype, at_end)
        cpu.apply(plan, source, 1, (out,))
        assert out.tobytes() == by_its_own_program(plan, source, monkeypatch).tobytes()
    assert any(followed)


def test_a_table_with_more_taps_than_its_template_replaces_that(followed, monkeypatch):
    """At a step of just over 2, no output has a fifth tap, though the formula allows for it."""
    source = noise((140, 301, 3), "uint8")
    for step in (2.0001, 2.3, 2.0001):
        resize = Resize.of(scale_factor=(0.95, 1 / step), mode="bilinear", antialias=True)
        plan = resize.plan(source.shape, source.dtype, (0, 1))
        (result,) = cpu.apply(plan, source, 1)
        assert np.array_equal(result, by_its_own_program(plan, source, monkeypatch))
    assert followed == [False, False, True]


def test_a_plan_whose_template_has_gone_still_fills_its_result(followed, monkeypatch):
    monkeypatch.setattr(program, "_programs", BoundedCache(1 << 30))
    resize = Resize.of((100, 100), mode="bilinear")
    for width in (140, 141):
        source = noise((130, width, 3), "uint8")
        plan = resize.plan(source.shape, source.dtype, (0, 1))
        (expected,) = cpu.apply(plan, source, 1)
    kinds.Replay(plan)._templates.clear()
    (result,) = cpu.apply(plan, source, 1, (np.zeros_like(expected),))
    assert followed[:3] == [False, True, False]
    assert np.array_equal(result, expected)


def test_shapes_that_take_turns_with_one_template(followed, monkeypatch):
    monkeypatch.setattr(program, "_programs", BoundedCache(1 << 30))
    resize = Resize.of((224, 224), mode="bicubic", antialias=True)
    for seed, plane in enumerate([(336, 350), (336, 360), (350, 336), (336, 360)]):
        source = noise((*plane, 3), "uint8") + np.uint8(seed)
        plan = resize.plan(source.shape, source.dtype, (0, 1))
        (result,) = cpu.apply(plan, source, 1)
        assert np.array_equal(result, cpu.apply(plan, np.asfortranarray(source), 1)[0])
