"""Text in scripts that the recognizer cannot read, and at any angle. data/glyphs has one line in each script."""

import cv2
import numpy as np
import pytest
import skimage.data
from helpers import ROOT, create_test_photo, load_displayed

from inpaint_models import select_text
from inpaint_models.selection.text_filters import has_glyph_pattern


def draw_glyphs(image, script, length, angle=0, opacity=1):
    """Return `image` with a white line of `length` pixels at its center, and the mask of the glyphs."""
    glyphs = load_displayed(ROOT / f"tests/data/glyphs/{script}.png").astype(np.float32)
    scale = length / glyphs.shape[1]
    glyphs = cv2.resize(glyphs, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    center = np.array(glyphs.shape[::-1]) / 2
    transform = cv2.getRotationMatrix2D(center, angle, 1)
    transform[:, 2] += np.array(image.shape[1::-1]) / 2 - center
    coverage = cv2.warpAffine(glyphs, transform, image.shape[1::-1])
    return np.rint(image + (255 - image) * opacity * coverage[..., None]).astype(np.uint8), coverage > 0.5


def assert_selects_only_glyphs(image, glyph_mask):
    mask = select_text(image)
    assert mask[glyph_mask].mean() >= 0.97
    assert mask[cv2.distanceTransform((~glyph_mask).view(np.uint8), cv2.DIST_L2, 3) > 30].mean() <= 0.03


@pytest.mark.parametrize("script", ["arabic", "cyrillic", "hebrew", "hindi", "korean", "thai"])
def test_subtitle_is_selected_in_any_script(script):
    assert_selects_only_glyphs(*draw_glyphs(create_test_photo(300, 450)[200:], script, 260))


def test_yellow_subtitle_with_a_black_outline_is_selected_on_blue():
    _, glyph_mask = draw_glyphs(np.zeros((100, 300, 3)), "hindi", 170)
    image = np.full((100, 300, 3), (90, 130, 240), np.uint8)
    image[cv2.dilate(glyph_mask.view(np.uint8), np.ones((5, 5), np.uint8)) > 0] = 0
    image[glyph_mask] = 255, 255, 0
    assert_selects_only_glyphs(image, glyph_mask)


@pytest.mark.parametrize(("script", "angle"), [("cyrillic", 40), ("korean", -45)])
def test_translucent_diagonal_watermark_is_selected(script, angle):
    assert_selects_only_glyphs(*draw_glyphs(create_test_photo(400, 600), script, 440, angle, opacity=0.5))


@pytest.mark.parametrize(("script", "angle"), [("hindi", 90), ("arabic", -90)])
def test_large_vertical_lettering_is_selected(script, angle):
    assert_selects_only_glyphs(*draw_glyphs(skimage.data.chelsea(), script, 280, angle))


@pytest.mark.parametrize("angle", [0, 40])
def test_row_of_identical_ornaments_is_not_selected(angle):
    image = np.full((300, 400, 3), (150, 90, 70), np.uint8)
    for x in range(60, 360, 34):
        cv2.drawMarker(image, (x, 150), (240, 240, 240), cv2.MARKER_STAR, 24, 2)
        cv2.circle(image, (x, 158), 8, (240, 240, 240), 2)
    transform = cv2.getRotationMatrix2D((200, 150), angle, 1)
    assert not select_text(cv2.warpAffine(image, transform, (400, 300), borderMode=cv2.BORDER_REPLICATE)).any()


def test_glyph_pattern_needs_many_strokes_of_high_contrast():
    image, glyph_mask = draw_glyphs(np.zeros((32, 200, 3), np.uint8), "cyrillic", 190)
    assert has_glyph_pattern(image)
    assert not has_glyph_pattern(image // 4)
    image[:, np.flatnonzero(glyph_mask.any(0))[20] :] = 0
    assert not has_glyph_pattern(image)
