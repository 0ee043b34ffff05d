"""`prepare(..., return_placement=True)`, and the ways back that it gives."""

import pickle

import numpy as np
import pytest
import torch

import tensortool as tt
from tensortool.errors import ShapeError
from tests.batch.test_undo import blob, iou

PICTURE = np.zeros((180, 320, 3), np.uint8)


def placement_of(**options):
    return tt.prepare(PICTURE, return_placement=True, **options)[1]


@pytest.mark.parametrize("kind", [list, np.float32, torch.tensor])
def test_points_and_boxes_go_there_and_back(kind):
    placement = pickle.loads(pickle.dumps(placement_of(size=(90, 640), pad=(100, 640))))
    for source, model in [([50, 10], [100, 10]), ([[[0, 0, 320, 180]]], [[[0, 5, 640, 95]]])]:
        assert placement.to_model(kind(source)).tolist() == model
        assert placement.to_source(kind(model)).tolist() == source
    assert torch.is_tensor(placement.to_source(kind([1, 2]))) == (kind is torch.tensor)


def test_boxes_with_scores_are_refused():
    with pytest.raises(ShapeError, match="without scores"):
        placement_of(size=8).to_source(np.zeros((3, 6)))


@pytest.mark.parametrize("layout", ["HW", "WH"])
def test_each_row_of_a_batch_has_its_placement(layout):
    masks = [blob((180, 320)), blob((301, 170))]
    options = {"fit": (64, 96), "pad": (64, 96), "fill": 9, "output_layout": layout}
    batch, placements = tt.prepare(masks, labels=True, return_placement=True, **options)
    for mask, row, placement in zip(masks, batch, placements, strict=True):
        assert iou(placement.undo(row, labels=True), mask) > 0.95
        scores = np.float32([row == 0, row == 1])
        assert iou(placement.undo(torch.from_numpy(scores), argmax=0), mask) > 0.95
        assert iou(placement.undo(np.moveaxis(scores, 0, -1), argmax=-1), mask) > 0.95


def test_scores_are_cut_and_then_interpolated_as_pytorch_does():
    scores = torch.rand(5, 16, 16, generator=torch.Generator().manual_seed(1))
    expected = torch.nn.functional.interpolate(scores[None, :, :9], (180, 320), mode="bilinear")
    placement = placement_of(long_side=64, pad=64, pad_at="top-left")
    np.testing.assert_allclose(placement.undo(scores), expected[0], atol=1e-5)


def test_what_was_cropped_away_is_filled():
    back = placement_of(short_side=90, crop=90).undo(np.ones((7, 7), np.float32), fill=-1)
    np.testing.assert_allclose(back[0], [-1] * 70 + [1] * 180 + [-1] * 70, rtol=1e-6)


def test_a_border_around_a_crop_is_no_part_of_the_picture():
    options = {"short_side": 90, "crop": 90, "pad": 101, "return_placement": True}
    x, placement = tt.prepare(PICTURE + 255, **options)
    assert placement.padding == ((5, 6), (5, 6))
    expected = np.broadcast_to([-1] * 70 + [1] * 180 + [-1] * 70, (3, 180, 320))
    np.testing.assert_allclose(placement.undo(x, fill=-1), expected, rtol=1e-6)


def test_a_length_that_was_rounded_down_brings_no_padding_back():
    x, placement = tt.prepare(PICTURE + 255, scale_factor=0.31, pad=128, return_placement=True)
    np.testing.assert_allclose(placement.undo(x), np.ones((3, 180, 320)), rtol=1e-6)


def test_a_picture_that_is_thinner_than_a_sample():
    options = {"long_side": 64, "pad": 64, "return_placement": True}
    _, placement = tt.prepare(np.zeros((5, 300), np.uint8), **options)
    rows = np.repeat(np.arange(4.0)[:, None], 4, axis=1)
    np.testing.assert_allclose(placement.undo(rows), np.ones((5, 300)))
