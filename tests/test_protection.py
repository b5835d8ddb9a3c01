"""`protect=`, on the astronaut in front of a background that is known everywhere."""

import cv2
import numpy as np
import pytest
import skimage.data
from helpers import create_test_hole, create_test_photo
from PIL import Image, ImageDraw, ImageFont

from inpaint_models import InpaintPipeline, InputError
from inpaint_models.image_io import load_image
from inpaint_models.pipeline import protection
from inpaint_models.selection import subject_detector
from inpaint_models.selection.subjects import detect_subjects, segment_subjects
from inpaint_models.utils.image_ops import compute_distance_transform


def create_background(height, width):
    """Return green grass, in which red is always below green."""
    grass = np.tile(skimage.data.grass(), (2, 2))[:height, :width, None]
    return (grass * np.array([0.3, 0.5, 0.2]) + (10, 50, 20)).astype(np.uint8)


def count_foreign_pixels(pixels, mask):
    return np.count_nonzero(pixels[mask, 0] >= pixels[mask, 1])


def draw_line(shape, start, end, width):
    return cv2.line(np.zeros(shape[:2], np.uint8), start, end, 1, width).view(bool)


@pytest.fixture(scope="module")
def auto():
    return InpaintPipeline.from_pretrained("auto", device="cpu")


@pytest.fixture(scope="module")
def scene():
    """Return the image and the astronaut's mask."""
    source = load_image(skimage.data.astronaut())
    (logits,) = segment_subjects(source, [subject for subject in detect_subjects(source) if subject.is_person][:1])
    person, image = np.zeros((512, 512), bool), create_background(512, 512)
    person[:] = logits > 0
    image[person] = source.pixels[person]
    return image, person


@pytest.fixture(scope="module")
def side_hole(scene):
    """Beside the head and the shoulder, overlapping both by 5 pixels."""
    _, person = scene
    return draw_line(person.shape, (330, 70), (360, 250), 130) & (compute_distance_transform(person) <= 5)


def test_background_beside_a_person_has_none_of_their_colors_and_their_outline_stays(auto, scene, side_hole):
    image, person = scene
    background = side_hole & (compute_distance_transform(~person) > 3)
    protected, unprotected = (auto.fill(image, side_hole, grow=0, protect=protect) for protect in ("auto", None))
    assert count_foreign_pixels(unprotected.photo.pixels, background) > 300
    assert count_foreign_pixels(protected.photo.pixels, background) < 60
    assert np.mean(protected.mask[side_hole & person]) < 0.4
    assert np.array_equal(protected.photo.pixels[~protected.mask], image[~protected.mask])
    assert not (protected.mask & ~side_hole).any()


def test_hair_under_a_wide_stroke_is_kept_and_a_strap_that_joins_the_stroke_is_not():
    person, stroke = draw_line((300, 300), (80, 80), (80, 300), 140), draw_line((300, 300), (175, 100), (175, 140), 120)
    strap = draw_line((300, 300), (20, 220), (175, 140), 12)
    layer, kept = protection._assign_layers([person], stroke | strap)
    assert kept[person & stroke].mean() > 0.97
    on_chest = (strap & person)[:, :110]
    assert (layer[:, :110][on_chest].all(), kept[:, :110].any()) == (True, False)


def test_speckle_of_a_subject_mask_is_not_kept():
    person, hole = draw_line((300, 300), (80, 80), (80, 300), 140), draw_line((300, 300), (205, 100), (205, 200), 120)
    speckle = np.zeros_like(person)
    speckle[100:200:4, 145:190] = speckle[100:200, 145:190:8] = True
    _, kept = protection._assign_layers([person | speckle], hole)
    assert (kept[:, :150].any(), kept[:, 156:].any()) == (True, False)


def test_hole_that_touches_a_face_gets_no_skin_beyond_it_without_protection(auto, scene):
    image, person = scene
    mask = draw_line(person.shape, (296, 125), (330, 125), 74)
    far_from_face = mask & (compute_distance_transform(~person) > 12)
    stages = auto.fill(image, mask, grow=0, protect=None, stages=True).stages
    face_model_pixels = (stages["refined"].pixels != stages["textured"].pixels).any(2)
    assert face_model_pixels.any()
    assert not (face_model_pixels & far_from_face).any()


def test_strap_across_a_person_is_removed_and_each_side_is_filled_from_its_own(auto, scene):
    image, person = scene
    strap, mask = (draw_line(person.shape, (230, 300), (480, 250), width) for width in (16, 24))
    result = auto.fill(np.where(strap[..., None], np.uint8([0, 0, 255]), image), mask, grow=0).photo.pixels
    assert (result[mask, 2].astype(int) - result[mask, 0]).max() < 100
    inside, outside = (mask & (compute_distance_transform(side) > 10) for side in (person, ~person))
    assert count_foreign_pixels(result, inside) > 0.8 * inside.sum()
    assert count_foreign_pixels(result, outside) < 0.02 * outside.sum()


def test_person_under_the_mask_is_removed(auto, scene):
    image, person = scene
    mask = compute_distance_transform(~person) <= 6
    assert count_foreign_pixels(auto.fill(image, mask, grow=0).photo.pixels, mask) == 0


def test_protect_mask_is_kept_and_never_used(pipe):
    image, subject, mask = create_background(200, 300), np.zeros((200, 300), bool), np.zeros((200, 300), bool)
    subject[40:160, 60:150] = mask[60:140, 130:220] = True
    results = []
    for color in ((255, 0, 0), (0, 0, 255)):
        image[subject] = color
        results.append(result := pipe.fill(image, mask, grow=0, protect=subject))
        assert np.array_equal(result.photo.pixels[subject], image[subject])
        assert np.array_equal(result.mask, mask & ~subject)
    assert np.array_equal(*(result.photo.pixels[~subject] for result in results))
    assert [note.code for note in pipe.fill(image, mask, grow=0, protect=mask).notes] == ["mask_protected"]


def test_extension_does_not_copy_what_is_protected(pipe):
    image, subject = create_background(200, 300), np.zeros((200, 300), bool)
    subject[40:160, :90] = True
    image[subject] = 255, 0, 0
    margin = np.pad(np.zeros_like(subject), ((0, 0), (80, 0)), constant_values=True)
    protected, unprotected = (pipe.extend(image, left=80, protect=mask).photos[0].pixels for mask in (subject, None))
    assert count_foreign_pixels(protected, margin) == 0 < count_foreign_pixels(unprotected, margin)


@pytest.mark.parametrize("protect", [np.ones((20, 200), bool), "missing.png", 3])
def test_invalid_protect_mask_is_an_input_error(pipe, protect):
    with pytest.raises(InputError, match="protect mask"):
        pipe(create_test_photo(), create_test_hole(), protect=protect)
    with pytest.raises(InputError, match="protect mask"):
        pipe.extend(create_test_photo(), left=10, protect=protect)


def test_lettering_is_not_a_patch_source(pipe):
    image, glyphs = create_test_photo(300, 400) // 3, Image.new("L", (400, 300))
    ImageDraw.Draw(glyphs).text((30, 110), "MARKET", 255, ImageFont.load_default(48), stroke_width=1)
    glyphs, mask = np.array(glyphs) > 127, draw_line(image.shape, (290, 100), (290, 200), 90)
    image[glyphs] = 255
    excluded = protection.detect_protection(load_image(image), mask, pipe.subject_detector).excluded
    assert excluded[:, 140:][glyphs[:, 140:]].mean() > 0.95
    assert excluded.mean() < 0.25
    assert pipe.fill(image, mask, grow=0).photo.pixels[mask].max() < 150


def test_large_networks_run_only_beside_a_subject_and_offline_the_segmenter_protects(scene, side_hole, monkeypatch):
    def fail_download(device):
        attempts.append(device)
        raise InputError("offline")

    (image, person), attempts = scene, []
    monkeypatch.setattr(subject_detector, "load_networks", fail_download)
    pipeline = InpaintPipeline.from_pretrained(device="cpu")
    pipeline.fill(image, draw_line(person.shape, (440, 40), (470, 60), 50))
    assert attempts == []
    background = side_hole & (compute_distance_transform(~person) > 16)
    protected, again, unprotected = (
        count_foreign_pixels(pipeline.fill(image, side_hole, grow=0, protect=protect).photo.pixels, background)
        for protect in ("auto", "auto", None)
    )
    assert (len(attempts), again) == (1, protected)
    assert protected < unprotected / 3


def test_commercially_usable_pipeline_loads_no_non_commercial_detector():
    assert InpaintPipeline.from_pretrained("patches").subject_detector is None
