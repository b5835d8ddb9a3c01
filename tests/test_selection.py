"""Selection with the real networks. Most points are on one image, so that it is encoded once."""

from contextlib import contextmanager

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from helpers import create_test_photo, load_displayed, run_inpaint, save_mask, start_python, wait_for_exit
from PIL import Image, ImageDraw, ImageFont

from inpaint_models import InputError, select_object, select_text
from inpaint_models.selection import sam
from inpaint_models.selection.coordinates import resolve_box, resolve_point

ASTRONAUT = skimage.data.astronaut()
SUIT, FACE, HAIR, SLEEVE = (150, 300), (225, 120), (225, 40), (60, 380)
SHUTTLE, WALL, FLAG, HELMET = (410, 180), (330, 60), (40, 80), (420, 440)


def sample_mask(mask, *points):
    return [bool(mask[y, x]) for x, y in points]


def draw_text(pixels, text, position, size, outline=0):
    """Return the image with `text`, and the mask of the changed pixels."""
    image = Image.fromarray(pixels)
    font = ImageFont.load_default(size)
    ImageDraw.Draw(image).text(position, text, (255, 230, 40), font, stroke_width=outline, stroke_fill="black")
    return np.array(image), (np.array(image) != pixels).any(2)


def create_sky(height, width):
    return cv2.resize(np.array([[[60, 110, 200]], [[150, 180, 220]]], np.uint8), (width, height))


def test_point_on_clothing_selects_the_whole_person_as_one_component():
    mask = select_object(ASTRONAUT, [SUIT])
    assert (mask.dtype, mask.shape) == (bool, (512, 512))
    assert all(sample_mask(mask, SUIT, FACE, HAIR, SLEEVE))
    assert not any(sample_mask(mask, SHUTTLE, WALL, FLAG))
    assert cv2.connectedComponents(mask.view(np.uint8))[0] == 2


def test_points_exclusions_and_boxes_reuse_the_embeddings():
    select_object(ASTRONAUT, [SUIT])
    miss_count = sam.encode_image.cache_info().misses
    assert sample_mask(select_object(ASTRONAUT, [SUIT], exclude=[FACE]), SUIT, FACE) == [True, False]
    assert sample_mask(select_object(ASTRONAUT, [SUIT, HELMET]), SUIT, HELMET, WALL) == [True, True, False]
    box_mask = select_object(Image.fromarray(ASTRONAUT), box=("69%", 0, 470, 290))
    assert sample_mask(box_mask, SHUTTLE, SUIT, FACE) == [True, False, False]
    assert sam.encode_image.cache_info().misses == miss_count


def test_sam_runs_only_while_the_device_is_locked(monkeypatch):
    held_locks, lock_counts = [], []

    @contextmanager
    def record_lock(device):
        held_locks.append(device)
        yield
        held_locks.pop()

    monkeypatch.setattr(sam, "lock_device", record_lock)
    sam.encode_image.cache_clear()
    model = sam.load_model(torch.device("cpu"))

    def record_lock_count(*_):
        lock_counts.append(len(held_locks))

    with (
        model.vision_encoder.register_forward_hook(record_lock_count),
        model.mask_decoder.register_forward_hook(record_lock_count),
    ):
        select_object(ASTRONAUT, [SUIT])
    assert len(lock_counts) > 1
    assert set(lock_counts) == {1}


def test_mask_extends_past_the_contour_at_24_megapixels():
    ellipse = cv2.ellipse(np.zeros((4000, 6000), np.uint8), (2000, 2500), (500, 800), 20, 0, 360, 1, -1).view(bool)
    image = create_sky(4000, 6000)
    image[ellipse] = 200, 40, 30
    mask = select_object(image, [(2000, 2500)])
    assert mask[cv2.dilate(ellipse.view(np.uint8), np.ones((21, 21), np.uint8)) > 0].all()
    assert mask.sum() < 1.4 * ellipse.sum()


@pytest.mark.parametrize(
    ("prompt", "message"),
    [
        ({"points": [(600, 10)]}, "point 600,10 is outside the photo, which is 512×512"),
        ({"points": [SUIT], "exclude": [(5, "101%")]}, "outside the photo"),
        ({"points": SUIT}, r"a point is \(x, y\)"),
        ({"points": [(float("nan"), 1)]}, "a point is"),
        ({"box": (300, 300, 100, 100)}, "is empty"),
        ({"box": (512, 0, 600, 100)}, "outside the photo"),
        ({"exclude": [SUIT]}, "specify a point"),
    ],
)
def test_invalid_prompt_raises_input_error(prompt, message):
    with pytest.raises(InputError, match=message):
        select_object(ASTRONAUT, **prompt)


def test_coordinates_are_pixels_or_percentages():
    assert resolve_point((100, 200), ("25%", 7)) == (50, 7)
    assert resolve_point((100, 200), ("100%", "100%")) == (199, 99)
    assert resolve_box((100, 200), ("10%", "10%", 900, "50.5%")) == (slice(10, 51), slice(20, 200))


def test_strokes_and_their_outline_are_covered_but_not_the_whole_line():
    image, text_mask = draw_text(create_sky(240, 480), "It will  all  fit,  Jill", (30, 90), 48, outline=2)
    mask = select_text(image)
    assert mask[text_mask].all()
    _, _, width, height = cv2.boundingRect(mask.view(np.uint8))
    assert mask.sum() < 0.85 * width * height


def test_text_on_a_textured_image_is_removed_by_the_fill(pipe):
    image, text_mask = draw_text(create_test_photo(300, 450), "Where are the keys?", (100, 250), 24, outline=1)
    mask = select_text(image)
    assert mask[text_mask].all()
    assert not mask[:230].any()
    assert not select_text(pipe(image, mask).images[0]).any()


def test_small_text_in_a_large_image_is_detected():
    image, text_mask = draw_text(create_sky(1200, 6000), "2009/07/14 12:30", (5600, 1130), 24)
    mask = select_text(image)
    assert mask[text_mask].all()
    assert mask.sum() < 10 * text_mask.sum()


@pytest.mark.parametrize("rotate", [np.rot90, lambda a: a[::-1, ::-1]])
def test_rotated_text_in_16_bit_grayscale_is_detected(rotate):
    image, text_mask = draw_text(create_sky(160, 320), "Holiday 2009", (40, 60), 32, outline=2)
    assert select_text(rotate(image[..., 0] * np.uint16(257)))[rotate(text_mask)].all()


@pytest.mark.parametrize("pixels", [skimage.data.brick(), np.zeros((1, 1), np.uint8), create_sky(3, 900)])
def test_no_text_gives_an_empty_mask(pixels):
    assert np.array_equal(select_text(pixels), np.zeros(pixels.shape[:2], bool))


def test_box_limits_the_text_search_and_an_empty_result_is_reported(tmp_path, capsys):
    (directory := tmp_path / "in").mkdir()
    with_sign, _ = draw_text(create_sky(240, 320), "BAKERY", (30, 30), 40)
    with_date, date_mask = draw_text(with_sign, "14.07.2009", (190, 205), 20)
    Image.fromarray(with_date).save(directory / "dated.png")
    Image.fromarray(with_sign).save(directory / "signed.png")
    flags = "--text", "--box", "50%,75%,100%,100%", "--save-mask"
    assert run_inpaint("run", "--image", directory, "--output", tmp_path / "out", *flags) == 0
    assert np.array_equal(load_displayed(tmp_path / "out/dated.png")[:180], with_sign[:180])
    assert np.abs(load_displayed(tmp_path / "out/dated.png").astype(int) - with_sign).max() < 8
    assert load_displayed(tmp_path / "out/dated_mask.png")[date_mask].all()
    assert np.array_equal(load_displayed(tmp_path / "out/signed.png"), with_sign)
    captured = capsys.readouterr()
    assert "1 of them unchanged" in captured.out
    assert "signed.png: No text was found." in captured.err
    assert captured.err.count("No text") == 1


def test_hole_is_the_union_of_objects_box_and_mask(tmp_path, capsys):
    Image.fromarray(ASTRONAUT).save(source := tmp_path / "a.png")
    painted = np.zeros((512, 512), bool)
    painted[70:90, 30:50] = True
    arguments = "run", "--image", source, "--output", tmp_path / "out.png", "--no-texture", "--grow", 0
    assert run_inpaint(*arguments, "--object", "600,10") == 1
    assert "a.png: the point 600,10 is outside the photo" in capsys.readouterr().err
    flags = "--object", "410,180", "--object", "82%,86%", "--box", "320,50,340,70", "--save-mask", tmp_path / "m.png"
    assert run_inpaint(*arguments, *flags, "--mask", save_mask(painted, tmp_path / "painted.png")) == 0
    mask = load_displayed(tmp_path / "m.png") > 0
    assert sample_mask(mask, SHUTTLE, HELMET, WALL, FLAG, FACE) == [True, True, True, True, False]
    changed = (load_displayed(tmp_path / "out.png") != ASTRONAUT).any(2)
    assert not changed[~mask].any()
    assert changed[mask].mean() > 0.8


def test_missing_download_is_reported_once(photos, tmp_path):
    flags = "--image", photos, "--object", "5,5", "--output", tmp_path / "out"
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    output = wait_for_exit(start_python("-m", "inpaint_models", "run", *flags, env=offline), 1)
    assert output.count(f"error: {sam.NAME} is not downloaded yet") == 1
    assert "Traceback" not in output
    assert not (tmp_path / "out").exists()
