import cv2
import numpy as np
import pytest
import skimage.data
from helpers import create_test_hole, create_test_photo

from inpaint_models.pipeline.generator import GeneratorPrediction
from inpaint_models.pipeline.patchmatch import refine_texture


def fill_pixels(pipe, image, mask, **options):
    return pipe.fill(image, mask, grow=0, **options).photo.pixels


def measure_detail(image, mask):
    return np.abs(cv2.Laplacian(image, cv2.CV_32F))[mask].mean()


def test_result_depends_on_the_seed_and_not_on_the_thread_count(pipe):
    image, mask = create_test_photo(400, 600), create_test_hole(400, 600)
    results = [image.copy() for _ in range(2)]
    for threads, result in zip((1, 3), results):
        assert refine_texture(
            result,
            mask,
            mask,
            GeneratorPrediction(create_test_photo(100, 150) / np.float32(255), {}, None),
            threads=threads,
        )
    assert np.array_equal(*results)
    assert not np.array_equal(fill_pixels(pipe, image, mask), fill_pixels(pipe, image, mask, seed=1))


def test_texture_matches_the_surrounding_detail(pipe):
    image = np.dstack([np.tile(skimage.data.gravel(), (3, 3))] * 3)
    mask = cv2.circle(np.zeros(image.shape[:2], np.uint8), (700, 800), 230, 1, -1).view(bool)
    assert 0.6 < measure_detail(fill_pixels(pipe, image, mask), mask) / measure_detail(image, mask) < 1.6
    assert measure_detail(fill_pixels(pipe, image, mask, texture=False), mask) / measure_detail(image, mask) < 0.4


def test_sky_gradient_is_reconstructed(pipe):
    y, x = np.mgrid[:600, :800]
    sky = np.dstack([70 + y / 6 + x / 40, 120 + y / 8, 230 - x / 50]).round().astype(np.uint8)
    mask = (y - 280) ** 2 + (x - 400) ** 2 < 130**2
    error = np.abs(fill_pixels(pipe, sky, mask).astype(int) - sky)[mask]
    assert error.mean() < 1.5
    assert error.max() <= 6


def test_glow_above_a_horizon_is_reconstructed(pipe):
    y, x = np.mgrid[:512, :512]
    glow = np.exp(-np.hypot(x - 150, 1.6 * (y - 420)) / 220)[..., None]
    image = np.where((y > 380 + x / 12)[..., None], 25, (40, 50, 110) + glow * (215, 150, -20)).astype(np.uint8)
    mask = np.hypot(x - 260, (y - 300) / 1.4) < 95
    assert cv2.absdiff(fill_pixels(pipe, image, mask), image)[:300].max() <= 10


@pytest.mark.parametrize(("uncertainty", "expected"), [(0.002, 130), (0.9, 100)])
def test_guide_content_without_a_source_patch_is_kept_only_at_low_uncertainty(uncertainty, expected):
    image = np.random.default_rng(0).normal(100, 4, (200, 200, 3)).astype(np.uint8)
    mask, guide = np.pad(np.ones((80, 80), bool), 60), np.full((200, 200, 3), 100 / 255, np.float32)
    guide[85:115, 85:115] = 130 / 255
    assert refine_texture(
        image, mask, mask, GeneratorPrediction(guide, {}, np.full((200, 200, 2), uncertainty, np.float32))
    )
    assert image[92:108, 92:108].mean() == pytest.approx(expected, abs=6)


def test_horizon_is_continued(pipe):
    noise = np.random.default_rng(0).normal(0, 3, (400, 600, 1))
    image = (np.where(np.arange(400)[:, None, None] < 190, (150, 190, 235), (70, 110, 50)) + noise).astype(np.uint8)
    mask = np.zeros((400, 600), bool)
    mask[110:300, 240:360] = True
    sky_rows = (fill_pixels(pipe, image, mask)[:, 240:360, 2] > 140).sum(0)
    assert np.abs(sky_rows - 190).max() <= 3


def test_post_at_the_boundary_does_not_discolor_the_sky(pipe):
    image = np.full((384, 384, 3), (20, 120, 200), np.uint8)
    cv2.line(image, (190, 383), (200, 250), (70, 50, 40), 20)
    mask = cv2.ellipse(np.zeros((384, 384), np.uint8), (190, 180), (62, 125), 0, 0, 360, 1, -1).view(bool)
    assert np.abs(fill_pixels(pipe, image, mask).astype(int) - image)[:200].max() <= 3


def test_mask_without_a_complete_source_patch_is_textured(pipe):
    image = skimage.data.grass()[:160, :160]
    mask = np.add.outer(np.arange(160), np.arange(160)) % 14 < 5
    inner = cv2.erode(mask.view(np.uint8), np.ones((2, 2), np.uint8)).view(bool)
    textured, untextured = (measure_detail(fill_pixels(pipe, image, mask, texture=x), inner) for x in (True, False))
    assert textured > 1.2 * untextured
