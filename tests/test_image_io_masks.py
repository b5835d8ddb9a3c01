"""Conversion of each form of mask to a boolean hole."""

import cv2
import numpy as np
import pytest
from helpers import create_test_hole, create_test_photo
from image_files import HOLE, create_exif, encode_image
from PIL import Image

from inpaint_models import InputError
from inpaint_models.image_io import fit_mask, read_mask

WHITE = Image.fromarray(HOLE * np.uint8(255))
MASK_FORMS = {
    **{mode: encode_image(WHITE.convert(mode)) for mode in ("1", "L", "LA", "P", "RGB", "RGBA")},
    "16-bit": encode_image(Image.fromarray(HOLE * np.uint16(65535))),
    "255 in 16 bits": encode_image(Image.fromarray(HOLE * np.uint16(255))),
    "0 and 1": encode_image(Image.fromarray(HOLE.astype(np.uint8))),
    "jpeg": encode_image(WHITE, "JPEG", quality=40),
    "cmyk": encode_image(WHITE.convert("CMYK"), "TIFF"),
    "soft": encode_image(Image.fromarray(cv2.blur(np.array(WHITE), (3, 1)))),
    "red": encode_image(Image.fromarray(HOLE[..., None] * np.array((255, 0, 0), np.uint8))),
    "black strokes": encode_image(Image.fromarray(HOLE[..., None] * np.array((0, 0, 0, 255), np.uint8))),
    "faint strokes": encode_image(Image.fromarray(np.dstack([create_test_photo(), HOLE * np.uint8(90)]))),
    "keyed strokes": encode_image(Image.fromarray(~HOLE * np.uint8(255)), transparency=255),
    "rotated": encode_image(WHITE.rotate(90, expand=True), exif=create_exif(6)),
    "bool": HOLE,
    "bool from Pillow": np.array(WHITE.convert("1")),
    "bool with a channel": HOLE[..., None],
    "float": np.where(HOLE, 0.8, 0.1),
    "float to 255": HOLE * 255.0,
    "int": HOLE.astype(int),
    "mode F": Image.fromarray(HOLE.astype(np.float32)),
    "twice the size": HOLE.repeat(2, 0).repeat(2, 1),
    "half the size": HOLE[::2, ::2],
}


@pytest.mark.parametrize("form", MASK_FORMS)
def test_every_mask_encoding_gives_the_same_hole(form):
    assert fit_mask(read_mask(MASK_FORMS[form]), 96, 128).tobytes() == HOLE.tobytes()


def test_invalid_mask_error_states_the_cause():
    with pytest.raises(InputError, match=r"96×128.*128×96"):
        fit_mask(HOLE.T, 96, 128)
    with pytest.raises(InputError, match="swapped"):
        read_mask(create_test_photo())


def encode_layer(colors, alpha):
    return encode_image(Image.fromarray(np.dstack([colors, alpha]).astype(np.uint8)))


EDGE = np.zeros_like(HOLE)
EDGE[40:, :50] = True
INTERIOR = np.zeros_like(HOLE)
INTERIOR[8:-8, 8:-8] = True
DOCUMENT = np.where(np.arange(96)[:, None, None] % 8, 255, 0) * np.ones((1, 128, 3))


@pytest.mark.parametrize("erased", [HOLE, EDGE, INTERIOR], ids=["inside", "at the edge", "most of it"])
@pytest.mark.parametrize("cleared", [False, True])
@pytest.mark.parametrize("brightness", [1, 0.3])
def test_erased_part_of_a_photo_is_the_hole(erased, cleared, brightness):
    colors = create_test_photo() * brightness * ~(erased & cleared)[..., None]
    assert np.array_equal(read_mask(encode_layer(colors, 255 * ~erased)), erased)


def test_erased_part_of_a_document_is_the_hole():
    assert np.array_equal(read_mask(encode_layer(DOCUMENT, 255 * ~HOLE)), HOLE)


def test_opaque_part_of_a_layer_is_the_hole():
    assert np.array_equal(read_mask(encode_layer(create_test_photo(), 255 * HOLE)), HOLE)  # a cutout of the object
    assert np.array_equal(read_mask(encode_layer(DOCUMENT, 255 * ~INTERIOR)), ~INTERIOR)  # a frame in two colors
    assert np.array_equal(read_mask(encode_layer(0 * DOCUMENT, 255 * INTERIOR)), INTERIOR)
    assert np.array_equal(
        read_mask(encode_layer(np.dstack([255 * HOLE] * 3), 255 * INTERIOR)), HOLE
    )  # white on black, in a margin


def test_ambiguous_transparent_mask_is_rejected():
    with pytest.raises(InputError, match="either part"):
        read_mask(encode_layer(create_test_photo(), 255 * INTERIOR))


def create_three_strokes(values, dtype=np.uint8, touching=False):
    mask = np.zeros((96, 128), dtype)
    for index, value in enumerate(values):
        mask[20:50, 10 + 36 * index : (46 if touching else 34) + 36 * index] = value
    return mask


@pytest.mark.parametrize("touching", [False, True])
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ((1, 2, 3), np.uint8),
        ((1, 15, 255), np.uint8),
        ((38, 75, 113), np.uint8),
        ((1, 300, 40_000), np.uint16),
        ((1, 2, 90), np.int64),
        ((1, 2, 3), np.float32),
    ],
)
def test_every_label_is_in_the_hole(values, dtype, touching):
    labels = create_three_strokes(values, dtype, touching)
    assert np.array_equal(read_mask(labels), labels > 0)
    if dtype in (np.uint8, np.uint16):
        assert np.array_equal(read_mask(encode_image(Image.fromarray(labels))), labels > 0)


@pytest.mark.parametrize("form", ["layer", "gray", "jpeg"])
def test_faint_stroke_is_thresholded_at_half_its_value(form):
    strokes = create_three_strokes((255, 100, 50 if form != "jpeg" else 120))
    soft = cv2.blur(strokes, (3, 1))
    gray = Image.fromarray(soft)
    file = {
        "layer": encode_layer(0 * DOCUMENT + 255, soft),
        "gray": encode_image(gray),
        "jpeg": encode_image(gray, "JPEG", quality=95),
    }[form]
    assert np.array_equal(read_mask(file), strokes > 0)


def test_faint_text_of_an_overlay_is_included():
    solid, faint = (
        cv2.putText(np.zeros((96, 128), np.uint8), "Logo", (8, y), 0, 1.2, 255, 2, cv2.LINE_AA) for y in (35, 75)
    )
    actual = read_mask(encode_layer(0 * DOCUMENT + 255, np.maximum(solid, faint * 0.39)))
    assert actual[np.maximum(solid, faint) > 135].all()
    assert not actual[np.maximum(solid, faint) < 120].any()


@pytest.mark.parametrize("background", [0, 20])
@pytest.mark.parametrize(
    ("format_name", "quality"), [("JPEG", 15), ("JPEG", 40), ("JPEG", 75), ("WEBP", 75), ("AVIF", 50)]
)
def test_compression_noise_is_excluded(format_name, quality, background):
    drawn = cv2.circle(np.where(HOLE, 255, background).astype(np.uint8), (90, 60), 21, 255, -1)
    file = encode_image(Image.fromarray(drawn), format_name, quality=quality)
    clear = cv2.morphologyEx(drawn, cv2.MORPH_GRADIENT, np.ones((3, 3))) == 0  # either value is correct on the edge
    for mask in (file, np.array(Image.open(file))) if format_name == "JPEG" else (file,):
        assert np.array_equal(read_mask(mask)[clear], drawn[clear] == 255)


@pytest.mark.parametrize("sigma", [1, 3, 6])
def test_feathered_edge_is_thresholded_at_half(sigma):
    soft = cv2.GaussianBlur(HOLE * np.uint8(255), (0, 0), sigma)
    assert np.array_equal(read_mask(soft), soft >= soft.max() / 2)


@pytest.mark.parametrize("peak", [0.4, 0.6, 1, 1.1])
def test_floats_are_thresholded_at_0_5_whatever_their_maximum(peak):
    ramp = np.tile(np.linspace(0, 1, 128) ** 4 * peak, (96, 1))
    assert np.array_equal(read_mask(ramp), ramp >= 0.5)


def test_gray_background_with_a_darker_patch_is_excluded():
    values = np.full((96, 128), 30, np.uint8)
    values[70:90, 90:120], values[create_test_hole()] = 28, 255
    assert np.array_equal(read_mask(values), create_test_hole())


@pytest.mark.parametrize("format_name", ["PNG", "JPEG"])
@pytest.mark.parametrize("color", [(255, 0, 0), (200, 0, 0), (0, 0, 255), (255, 255, 0), (0, 0, 0)])
@pytest.mark.parametrize("stroke", [HOLE, EDGE | HOLE], ids=["small", "large"])
def test_inverting_a_white_mask_gives_its_strokes_of_any_color(stroke, color, format_name):
    pixels = np.where(stroke[..., None], np.uint8(color), np.uint8(255))
    assert np.array_equal(
        ~read_mask(encode_image(Image.fromarray(pixels), format_name, quality=95, subsampling=0)), stroke
    )
