"""`grow="auto"`."""

import cv2
import numpy as np
import pytest
import skimage.data
from helpers import load_displayed, run_inpaint, save_mask
from PIL import Image

from inpaint_models import InputError
from inpaint_models.data import masks
from inpaint_models.pipeline.mask_dilation import dilate_mask_adaptively
from inpaint_models.utils.image_ops import dilate_mask


def create_disk_mask(image, radius, center=(150, 120)):
    return cv2.circle(np.zeros(image.shape[:2], np.uint8), center, radius, 1, -1).view(bool)


def test_jpeg_date_stamp_leaves_no_color_residue(tmp_path, capsys):
    clean = skimage.data.rocket()
    mask = cv2.putText(np.zeros(clean.shape[:2], np.uint8), "98 7 14", (380, 90), 0, 1, 255, 2) > 127
    Image.fromarray(np.where(mask[..., None], np.uint8([255, 120, 0]), clean)).save(tmp_path / "a.jpg", quality=80)
    arguments = ["run", "--image", tmp_path / "a.jpg", "--mask", save_mask(mask, tmp_path / "mask.png"), "--output"]

    def measure_red_shift(name):
        difference = load_displayed(tmp_path / name).astype(int) - clean
        return (difference[..., 0] - difference[..., 2])[dilate_mask(mask, 1)].mean()

    assert run_inpaint(*arguments, tmp_path / "exact.png", "--grow", 0) == 0
    assert "dilated" not in capsys.readouterr().err
    assert run_inpaint(*arguments, tmp_path / "auto.png") == 0
    assert "dilated" in capsys.readouterr().err
    assert measure_red_shift("exact.png") > 15
    assert abs(measure_red_shift("auto.png")) < 2


@pytest.mark.parametrize(("scale", "unmasked_width"), [(1, 1), (1, 3), (8, 8)])
def test_only_the_hole_with_an_unmasked_outline_is_dilated(scale, unmasked_width):
    image = cv2.resize(skimage.data.coffee(), None, fx=scale, fy=scale)
    object_mask, clean_mask = (create_disk_mask(image, 40 * scale, (x * scale, 320 * scale)) for x in (70, 520))
    image[object_mask] = 20, 60, 220
    undersized_mask = create_disk_mask(image, 40 * scale - unmasked_width, (70 * scale, 320 * scale))
    mask, radius = dilate_mask_adaptively(image, undersized_mask | clean_mask)
    assert mask[object_mask].all()
    assert unmasked_width <= radius <= 5 * scale
    assert np.array_equal(mask[:, 300 * scale :], clean_mask[:, 300 * scale :])


def test_masks_without_residue_are_rarely_dilated():
    photos = skimage.data.coffee(), skimage.data.astronaut(), skimage.data.chelsea(), skimage.data.rocket()
    sample_mask = masks.get_mask_sampler("object")
    radii = [
        dilate_mask_adaptively(image, sample_mask(np.random.default_rng(seed), *image.shape[:2]))[1]
        for seed, image in enumerate(photos * 10)
    ]
    assert np.count_nonzero(radii) <= 4


def test_lines_parallel_to_the_boundary_cause_no_dilation():
    image, mask = np.full((200, 300, 3), 255, np.uint8), np.zeros((200, 300), bool)
    image[[78, 121]], image[90:110, 60:240], mask[80:120, 40:260] = 0, 0, True
    assert dilate_mask_adaptively(image, mask)[1] == 0


def test_fill_ignores_the_pixels_under_the_dilated_mask(pipe):
    image = skimage.data.coffee()
    image[create_disk_mask(image, 42)] = 20, 60, 220
    auto = pipe.fill(image, create_disk_mask(image, 40))
    assert auto.mask.sum() > create_disk_mask(image, 40).sum()
    assert np.array_equal(pipe.fill(image * ~auto.mask[..., None], auto.mask, grow=0).photo.pixels, auto.photo.pixels)
    assert np.array_equal(
        pipe.fill(image, create_disk_mask(image, 40), grow=1).mask, dilate_mask(create_disk_mask(image, 40), 1)
    )


@pytest.mark.parametrize("grow", ["Auto", "3", -1, 1.5, None])
def test_invalid_grow_is_rejected(pipe, grow):
    with pytest.raises(InputError, match="grow"):
        pipe.fill(np.zeros((8, 8), np.uint8), np.eye(8, dtype=bool), grow=grow)
