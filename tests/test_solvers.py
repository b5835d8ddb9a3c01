"""Documents, screenshots, flat draw_artwork, halftone, cutouts and scattered pixels."""

import io

import cv2
import numpy as np
import pytest
import skimage.data
from PIL import Image, ImageDraw, ImageFont

from inpaint_models.data import masks
from inpaint_models.pipeline import solvers
from inpaint_models.pipeline.steps import ALL_STEPS

Y, X = np.mgrid[:400, :480]


def create_box_mask(top, left, bottom, right):
    return (top <= Y) & (bottom > Y) & (left <= X) & (right > X)


def compute_errors(pipe, image, mask, truth=None):
    filled = pipe.fill(image, mask).photo.pixels.reshape(image.shape)
    return np.abs(filled.astype(float) - (image if truth is None else truth))[mask]


def compress_jpeg(image):
    Image.fromarray(image).save(file := io.BytesIO(), "JPEG", quality=85)
    return np.array(Image.open(file))


def draw_page(paper=(255, 255, 255), ink=(0, 0, 0)):
    image = Image.new("RGB", (480, 400), paper)
    for row in range(15):
        text = "the quick brown fox jumps over a lazy dog"[row % 7 :]
        ImageDraw.Draw(image).text((40, 10 + 25 * row), text, ink, ImageFont.load_default(19))
    return np.array(image)


def draw_artwork(draw):
    large = np.full((1600, 1920, 3), (250, 200, 20), np.uint8)
    draw(large)
    return cv2.resize(large, (480, 400), interpolation=cv2.INTER_AREA)


@pytest.mark.parametrize(
    "mask", [create_box_mask(135, 30, 210, 440), create_box_mask(133, 150, 207, 300)], ids=["lines", "through letters"]
)
@pytest.mark.parametrize("colors", [((255, 255, 255), (0, 0, 0)), ((30, 32, 36), (140, 180, 250))])
def test_paragraph_is_replaced_by_blank_paper(pipe, mask, colors):
    assert compute_errors(pipe, draw_page(*colors), mask, np.array(colors[0])).max() == 0
    errors = compute_errors(pipe, compress_jpeg(draw_page(*colors)), mask, np.array(colors[0]))
    assert errors.mean() < 2
    assert errors.max() < 25  # less than JPEG's own ringing around the glyphs


def test_scanned_page_keeps_its_gradient_and_noise(pipe):
    paper, mask = (200 + X / 16 + Y / 30)[..., None] * (1, 0.98, 0.9), create_box_mask(135, 30, 210, 440)
    scan = paper * draw_page() / 255 + np.random.default_rng(0).normal(0, 2.5, (400, 480, 1))
    errors = compute_errors(pipe, scan.clip(0, 255).round().astype(np.uint8), mask, paper)
    assert errors.max() < 20
    assert 0.8 < errors.mean() < 3


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_table_rules_are_continued(pipe, dtype):
    table = np.full((400, 480, 3), 250, np.uint8)
    table[7::50], table[:, 200] = 190, 120
    image, scale = np.minimum(table, draw_page(ink=(0, 0, 160))), dtype(np.iinfo(dtype).max // 255)
    image[create_box_mask(125, 100, 215, 330)] = table[create_box_mask(125, 100, 215, 330)]
    assert compute_errors(pipe, image * scale, create_box_mask(130, 105, 210, 325)).max() == 0


@pytest.mark.parametrize(
    "draw",
    [
        lambda a: cv2.line(a, (0, 100), (1900, 1500), (20, 90, 220), 90),
        lambda a: cv2.circle(a, (500, 500), 560, (230, 30, 110), -1),
        lambda a: cv2.rectangle(a, (0, 0), (999, 799), (20, 20, 20), -1),
        lambda a: cv2.fillPoly(a, [np.array([(1000, 760), (0, 1100), (900, 1600)])], (255, 255, 255)),
        lambda a: (cv2.circle(a, (400, 400), 640, (230, 30, 110), -1), cv2.line(a, (1900, 300), (500, 1700), 0, 200)),
    ],
    ids=["band", "disk", "corner", "point", "two shapes"],
)
def test_flat_shapes_are_continued_with_hard_edges(pipe, draw):
    errors = compute_errors(pipe, draw_artwork(draw), create_box_mask(150, 180, 260, 300)).max(1)
    assert errors.mean() < 2
    assert np.mean(errors > 2) < 0.04


def test_solvers_decline_a_thin_diagonal_line():
    image, mask = (
        draw_artwork(lambda a: cv2.line(a, (700, 0), (1200, 1600), (90, 90, 90), 4)),
        create_box_mask(150, 140, 240, 340),
    )
    holes = mask.copy()
    solvers.apply_solvers(image * ~mask[..., None], holes, 0, ALL_STEPS)
    assert np.array_equal(holes, mask)


@pytest.mark.parametrize(
    ("period", "angle", "threshold"), [(8, 0, 0), (6.3, 0.26, 0.5), (11.5, 0.785, -0.8), (30, 0, 1.5)]
)
def test_halftone_is_continued_in_phase(pipe, period, angle, threshold):
    u, v = (2 * np.pi / period * (X * np.cos(a) + Y * np.sin(a)) for a in (angle, angle + np.pi / 2))
    tone = (255 / (1 + np.exp(6 * (np.cos(u) + np.cos(v) - threshold)))).round().astype(np.uint8)
    assert compute_errors(pipe, tone, np.hypot(Y - 200, (X - 230) / 1.5) < 70).mean() < 5


def test_transparent_color_does_not_leak_and_the_alpha_edge_is_hard(pipe):
    inside, mask = np.hypot(Y - 200, X - 200) < 150, np.hypot(Y - 200, X - 335) < 40
    color = skimage.data.grass()[:400, :480, None] * np.array([0.3, 1, 0.2])
    cutouts = [
        np.dstack([np.where(inside[..., None], color, hidden), 255 * inside]).astype(np.uint8)
        for hidden in ((255, 0, 255), (0, 0, 0))
    ]
    first, second = (pipe.fill(image, mask, grow=0).photo.pixels for image in cutouts)
    assert np.array_equal(first[mask], second[mask])
    assert np.array_equal(first[~mask], cutouts[0][~mask])
    assert np.mean(first[mask, 3] != 255 * inside[mask]) < 0.03


def test_gray_stored_as_rgb_stays_gray(pipe):
    image = np.dstack([skimage.data.camera()[:400, :480]] * 3)
    assert not np.ptp(pipe.fill(image, create_box_mask(150, 180, 260, 300)).photo.pixels, axis=2).any()


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize("case", range(40))
def test_random_drawings_change_only_in_the_mask_and_ignore_its_content(pipe, case):
    rng = np.random.default_rng(case)
    height, width = rng.integers(12, 300, 2).tolist()
    image = np.full((height, width, 4), rng.integers(0, 256, 4), np.uint8)
    for _ in range(rng.integers(6)):
        corners, color = rng.integers(-50, 350, (3, 2)), (rng.integers(0, 4, 4) * 85).tolist()
        cv2.fillPoly(image, [corners], color, cv2.LINE_AA if case % 2 else cv2.LINE_8)
    if case % 5 == 0:
        image[:: rng.integers(2, 9), :: rng.integers(2, 9)] = 0
    image = image[..., : rng.integers(1, 5)]
    image = [image, image * np.uint16(257), image / np.float32(255)][case % 3]
    mask = masks.KINDS[rng.choice(list(masks.KINDS))](rng, height, width)
    mask[-1, -1] = False
    result = pipe.fill(image, mask)
    assert np.array_equal(result.photo.pixels[~result.mask], image[~result.mask])
    blanked = pipe.fill(image * ~result.mask[..., None], result.mask, grow=0)
    assert np.array_equal(blanked.photo.pixels, result.photo.pixels)


@pytest.mark.parametrize("case", range(30))
def test_constant_color_is_preserved_under_any_mask(pipe, case):
    rng = np.random.default_rng(case)
    height, width = rng.integers(40, 900, 2)
    mask = masks.KINDS[list(masks.KINDS)[case % len(masks.KINDS)]](rng, height, width)
    image = np.full((height, width, 3), rng.integers(30, 250, 3), np.uint8)
    assert np.abs(pipe.fill(image, mask, grow=0).photo.pixels.astype(int) - image).max() <= 2


@pytest.mark.parametrize("fraction", [0.3, 0.5, 0.95])
def test_scattered_pixels_are_more_accurate_than_the_neighborhood_mean(pipe, fraction):
    image = skimage.data.astronaut()
    mask = np.random.default_rng(0).random(image.shape[:2]) < fraction
    weights = cv2.blur(np.float32(~mask), (3, 3))
    mean = cv2.blur(np.float32(image * ~mask[..., None]), (3, 3)) / np.maximum(weights, 1e-6)[..., None]
    errors = np.abs(pipe.fill(image, mask).photo.pixels.astype(int) - image)
    assert errors[mask & (weights > 0.1)].mean() < np.abs(mean - image)[mask & (weights > 0.1)].mean()
    assert errors[mask].mean() < 12
