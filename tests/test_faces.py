from typing import NamedTuple

import cv2
import numpy as np
import pytest
import skimage.data
from helpers import ROOT, run_inpaint, save_mask
from PIL import Image

from inpaint_models import InpaintPipeline, InputError
from inpaint_models.faces.alignment import SimilarityTransform
from inpaint_models.faces.pyramid import ImagePyramid
from inpaint_models.faces.search import Detection, suppress_overlaps
from inpaint_models.image_io import Photo
from inpaint_models.utils.boxes import get_bounding_box
from inpaint_models.utils.image_ops import resize, resize_mask_conservatively


class Subject(NamedTuple):
    """A read-only 300 x 400 image of a face that is about 90 pixels wide, and the x and y of its keypoints."""

    image: np.ndarray
    left: tuple[int, int]
    right: tuple[int, int]
    mouth: tuple[int, int]


SHAPE = 300, 400
ASTRONAUT = Subject(skimage.data.astronaut()[:300, :400].copy(), (203, 101), (247, 103), (224, 146))
_HOPPER = resize(np.array(Image.open(ROOT / "tests/data/grace_hopper.jpg")), 300, 256)
HOPPER = Subject(np.pad(_HOPPER, ((0, 0), (92, 52), (0, 0)), "edge"), (203, 96), (246, 94), (226, 139))
ASTRONAUT.image.flags.writeable = HOPPER.image.flags.writeable = False
ALIGNED_KEYPOINTS = np.array([-0.122 - 0.023j, 0.122 - 0.023j, 0.23j])
each_subject = pytest.mark.parametrize("subject", [ASTRONAUT, HOPPER], ids=["astronaut", "hopper"])


@pytest.fixture(scope="module")
def face_pipe(pipe):
    return InpaintPipeline.from_pretrained("cf-cgan-faces", device="cpu", subject_detector=pipe.subject_detector)


def draw_ellipse(center, axes, shape=SHAPE):
    return cv2.ellipse(np.zeros(shape[:2], np.uint8), center, axes, 0, 0, 360, 1, -1).view(bool)


def draw_stroke(center, brush_size):
    x, y = center
    return cv2.line(np.zeros(SHAPE, np.uint8), (x - 6, y), (x + 6, y), 1, brush_size).view(bool)


def fill_pixels(pipeline, image, mask, **options):
    return pipeline.fill(image, mask, grow=0, **options).photo.pixels


def disable_step(pipeline, step):
    return InpaintPipeline(*pipeline.generators.values(), face_detector=pipeline.face_detector, disabled_steps=[step])


def compute_error(actual, expected, mask):
    return np.abs(actual.astype(int) - expected)[mask].mean()


def get_note_codes(result):
    return [note.code for note in result.notes]


def test_view_samples_the_transformed_square():
    x, y = np.meshgrid(np.arange(900) + 0.5, np.arange(700) + 0.5)
    mask = draw_ellipse((450, 350), (20, 20), x.shape)
    pyramid = ImagePyramid(np.float32(np.dstack([x, y]) / 1000 * ~mask[..., None]), mask)
    view = pyramid.sample_view(SimilarityTransform.from_square(450, 350, 320, np.pi / 2).mirror(), 64)
    assert 1000 * view.pixels[0, 0] == pytest.approx((607.5, 507.5), abs=0.5)
    assert 1000 * view.pixels[0, -1] == pytest.approx((607.5, 192.5), abs=0.5)
    assert (view.hole[32, 32], view.hole[32, 40], view.outside.any()) == (True, False, False)
    assert pyramid.sample_view(SimilarityTransform.from_square(0, 0, 100), 10).outside.mean() == 0.75


@each_subject
@pytest.mark.parametrize(("scale", "angle"), [(1, 0), (0.3, 0), (0.45, -20), (2.5, 30), (11, 0)])
@pytest.mark.parametrize("part", ["eye", "eyes", "mouth"])
def test_face_is_aligned_at_any_scale_and_rotation(face_pipe, subject, scale, angle, part):
    ellipses = {"eye": (subject.right, (17, 12)), "eyes": ((225, subject.left[1] + 1), (45, 14))}
    mask = draw_ellipse(*ellipses.get(part, (subject.mouth, (30, 18))))
    rotation, size = cv2.getRotationMatrix2D((225, 120), angle, 1), (round(300 * scale), round(400 * scale))
    image = resize(cv2.warpAffine(subject.image, rotation, (400, 300), borderMode=cv2.BORDER_REPLICATE), *size)
    mask = resize_mask_conservatively(cv2.warpAffine(mask.view(np.uint8), rotation, (400, 300)).view(bool), *size)
    (face,) = face_pipe.face_detector.detect_faces(ImagePyramid(image * ~mask[..., None], mask), get_bounding_box(mask))
    expected = (1, 1j) @ rotation @ [*np.transpose(subject[1:]), np.ones(3)]
    assert np.abs(face.to_image(ALIGNED_KEYPOINTS) / scale - expected).max() < 9


def test_overlapping_detections_keep_the_most_confident():
    squares = (200, 150, 200), (230, 130, 100), (60, 60, 80)
    large, small, separate = map(Detection, (SimilarityTransform.from_square(*x) for x in squares), (0.85, 0.99, 0.9))
    assert suppress_overlaps([large, small, separate]) == [small, separate]


@pytest.mark.parametrize("brush_size", [10, 25, 40])
@pytest.mark.parametrize("center", ASTRONAUT[1:])
def test_feature_is_restored_at_any_brush_size(face_pipe, center, brush_size):
    mask = draw_stroke(center, brush_size)
    result = face_pipe.fill(ASTRONAUT.image, mask, grow=0)
    assert result.notes == []
    region = draw_ellipse(center, (20, 10)) & mask
    actual, expected = (cv2.GaussianBlur(x, (0, 0), 1)[region, 1] for x in (result.photo.pixels, ASTRONAUT.image))
    assert np.corrcoef(actual, expected)[0, 1] > 0.5


@pytest.mark.parametrize("color", [(30, 110, 40), (40, 80, 170)])
@pytest.mark.parametrize("scale", [1, 5])
def test_hidden_eye_has_the_color_of_the_visible_one(face_pipe, color, scale):
    image = cv2.circle(ASTRONAUT.image.copy(), (247, 104), 3, color, -1, cv2.LINE_AA)
    filled = fill_pixels(face_pipe, resize(image, 300 * scale, 400 * scale), draw_stroke(ASTRONAUT.left, 20))
    iris = resize(filled, *SHAPE)[draw_ellipse(ASTRONAUT.left, (5, 4))].astype(int)
    assert np.sort(np.abs(iris - color).max(1))[8] < 35


@each_subject
def test_mirrored_eye_is_closer_to_the_original_in_contrast(face_pipe, subject):
    mask, eye = draw_stroke(subject.left, 22), draw_ellipse(subject.left, (12, 7))
    images = (fill_pixels(pipeline, subject.image, mask) for pipeline in (face_pipe, disable_step(face_pipe, "eye")))
    expected, mirrored, generated = (cv2.Laplacian(x[..., 1], cv2.CV_32F)[eye].std() for x in (subject.image, *images))
    assert abs(mirrored - expected) < abs(generated - expected)


@pytest.mark.parametrize("obstacle", ["patch", "shadow"])
def test_eye_under_a_patch_or_a_shadow_is_not_mirrored(face_pipe, obstacle):
    image, mask = ASTRONAUT.image.copy(), draw_stroke(ASTRONAUT.left, 22)
    if obstacle == "patch":
        image[draw_ellipse(ASTRONAUT.right, (11, 6))] = 250, 220, 120
    else:
        image[:, 226:] //= 2
    result = face_pipe.fill(image, mask, grow=0)
    assert result.notes == []
    assert np.array_equal(result.photo.pixels, fill_pixels(disable_step(face_pipe, "eye"), image, mask))


def test_hidden_irises_are_not_brown_by_default_and_vary_with_the_seed(face_pipe):
    def measure_blueness(mask, seed):
        iris = fill_pixels(face_pipe, ASTRONAUT.image, mask, seed=seed)[draw_ellipse(ASTRONAUT.left, (3, 2))]
        return np.percentile(iris[:, 2].astype(int) - iris[:, 0], 90)

    one = draw_stroke(ASTRONAUT.left, 20)
    default, blue, brown = (measure_blueness(one | draw_stroke(ASTRONAUT.right, 20), seed) for seed in (0, 1, 4))
    assert blue - 15 > default > brown + 10
    assert measure_blueness(one, 1) == pytest.approx(measure_blueness(one, 0), abs=6)


@each_subject
@pytest.mark.parametrize("color", [(200, 20, 30), (20, 170, 50), (20, 50, 220)])
def test_saturated_background_does_not_bleed_into_the_face(face_pipe, subject, color):
    x, y = subject.right
    mask, temple = draw_ellipse((x + 5, y), (19, 12)), np.s_[y - 7 : y + 8, x + 10 : x + 17]

    def measure_temple_chroma(background):
        image = subject.image.copy()
        image[y - 30 : y + 40, x + 23 : x + 70] = background
        result = face_pipe.fill(image, mask, grow=0)
        assert "no_face_found" not in [note.code for note in result.notes]
        mean = result.photo.pixels[temple].mean((0, 1))
        return mean - mean.mean()

    difference = np.abs(measure_temple_chroma(color) - measure_temple_chroma(round(np.mean(color)))).max()
    assert difference < 12  # it is 16 to 30 without the step "background_chroma"


@pytest.mark.parametrize("mode", ["L", "LA", "RGBA", "CMYK"])
def test_eye_is_restored_in_any_mode_at_16_bits(face_pipe, mode):
    pixels = np.atleast_3d(Image.fromarray(ASTRONAUT.image).convert(mode)) * np.uint16(257)
    mask = draw_stroke(ASTRONAUT.left, 20)
    result = face_pipe.fill(Photo(pixels, mode), mask, grow=0)
    assert result.notes == []
    assert np.array_equal(result.photo.pixels[~mask], pixels[~mask])
    assert np.corrcoef(result.photo.pixels[mask, 0], pixels[mask, 0])[0, 1] > 0.6
    assert np.array_equal(fill_pixels(face_pipe, Photo(pixels * ~mask[..., None], mode), mask), result.photo.pixels)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_cmyk_fill_and_stages_match_those_of_rgb(face_pipe, dtype):
    image = ASTRONAUT.image if dtype is np.uint8 else ASTRONAUT.image / np.float32(255)
    max_value = 255 if dtype is np.uint8 else 1
    cmyk = np.dstack([max_value - image, np.full(SHAPE, 0 if dtype is np.uint8 else 1e-9, dtype)])
    mask = draw_stroke(ASTRONAUT.mouth, 25) | draw_stroke((60, 200), 25)
    actual, expected = (face_pipe.fill(x, mask, texture=False, stages=True) for x in (Photo(cmyk, "CMYK"), image))
    assert np.array_equal(actual.photo.pixels[~actual.mask], cmyk[~actual.mask])
    assert actual.stages.keys() == expected.stages.keys() != set()
    for first, second in zip(*([x.photo, *x.stages.values()] for x in (actual, expected))):
        np.testing.assert_allclose(1 - first.pixels[..., :3] / max_value, second.pixels / max_value, atol=0.01)


@each_subject
def test_seed_varies_the_fill_reproducibly(face_pipe, subject):
    mask = draw_ellipse(subject.mouth, (28, 16))
    first, repeat, *others = (fill_pixels(face_pipe, subject.image, mask, texture=False, seed=s) for s in (0, 0, 1, 2))
    assert np.array_equal(repeat, first)
    assert all(1.5 < compute_error(other, first, mask) < 25 for other in others)


def test_two_people_and_scenery_in_one_image(face_pipe):
    image = np.hstack([ASTRONAUT.image[:, :360], HOPPER.image[:, 100:], skimage.data.coffee()[:300, :300]])
    eye, mouth = draw_ellipse(ASTRONAUT.right, (17, 12), image.shape), draw_ellipse((486, 139), (26, 13), image.shape)
    assert face_pipe.fill(image, eye | mouth, grow=0).notes == []
    scenery = draw_ellipse((880, 230), (20, 20), image.shape)
    assert get_note_codes(face_pipe.fill(image, eye | scenery, grow=0)) == ["mask_outside_face"]


@pytest.mark.parametrize(
    ("image", "center", "axes"),
    [
        (skimage.data.rocket(), (250, 200), (30, 24)),
        (skimage.data.coffee()[:, 100:500], (200, 200), (110, 130)),  # a square with its center hidden
        (skimage.data.chelsea(), (170, 115), (45, 35)),  # a cat's eye
        (ASTRONAUT.image, (224, 105), (70, 90)),  # a whole head
        (HOPPER.image, (224, 95), (70, 90)),
        (ASTRONAUT.image, (170, 250), (25, 25)),  # near a face
    ],
)
def test_scene_model_fills_where_no_face_is_visible(face_pipe, pipe, image, center, axes):
    mask = draw_ellipse(center, axes, image.shape)
    result = face_pipe.fill(image, mask, grow=0)
    assert get_note_codes(result) == ["no_face_found"]
    assert np.array_equal(result.photo.pixels, fill_pixels(pipe, image, mask))


def test_auto_restores_a_mouth_behind_a_microphone_without_a_note():
    auto, image = InpaintPipeline.from_pretrained("auto", device="cpu"), ASTRONAUT.image
    mouth = draw_ellipse(ASTRONAUT.mouth, (26, 18))
    mask = mouth | cv2.line(np.zeros(SHAPE, np.uint8), ASTRONAUT.mouth, (330, 299), 1, 16).view(bool)
    result = auto.fill(image, mask, grow=0)
    as_scene = fill_pixels(InpaintPipeline(auto.scene_model, prior=auto.prior), image, mask)
    assert auto.scene_model.config["prior"]
    assert result.notes == auto.fill(image, draw_stroke((60, 200), 9), grow=0).notes == []
    assert compute_error(result.photo.pixels, image, mouth) < compute_error(as_scene, image, mouth)


def test_fully_hidden_face_is_generated_only_with_portrait(face_pipe, pipe, tmp_path):
    image, mask = ASTRONAUT.image[20:200, 135:315], draw_ellipse((90, 105), (48, 62), (180, 180))
    assert get_note_codes(face_pipe.fill(image, mask))[-1] == "no_face_found"
    result = face_pipe.fill(image, mask, portrait=True, grow=0)
    assert result.notes == []
    green = result.photo.pixels[..., 1]
    assert green[80:90, 62:74].mean() < green[102:112, 60:72].mean() - 15  # an eye above a cheek
    Image.fromarray(image).save(tmp_path / "a.png")
    files = "--image", tmp_path / "a.png", "--mask", save_mask(mask, tmp_path / "m.png"), "--output", tmp_path / "b.png"
    assert run_inpaint("run", *files, "--model", "auto", "--portrait", "--grow", 0, "--device", "cpu") == 0
    assert np.array_equal(Image.open(tmp_path / "b.png"), result.photo.pixels)
    with pytest.raises(InputError, match="needs a face model"):
        pipe(image, mask, portrait=True)


@pytest.mark.parametrize("shape", [(2, 2), (3, 900), (700, 40), (35, 35), (130, 1001)])
@pytest.mark.parametrize("portrait", [False, True])
def test_image_of_any_shape_is_filled(face_pipe, shape, portrait):
    image, mask = resize(ASTRONAUT.image, *shape), np.zeros(shape, bool)
    mask[shape[0] // 2 :, shape[1] * 3 // 4 :] = True
    filled = fill_pixels(face_pipe, image, mask, portrait=portrait)
    assert np.array_equal(filled[~mask], image[~mask])
    assert filled[mask].any()
