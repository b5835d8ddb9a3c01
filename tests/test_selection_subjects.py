"""People, clicks, exclusions and shadows with the real networks. There are two composites, each encoded once."""

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from helpers import start_python, wait_for_exit

from inpaint_models import InputError, select_object, select_people, select_shadow
from inpaint_models.image_io import load_image
from inpaint_models.selection import detr, find_people, objects, sam, subjects

SHAPE = 600, 900
CPU = torch.device("cpu")
MAIN_SUIT, MAIN_FACE, MAIN_HAIR = (150, 388), (225, 208), (225, 130)
DISTANT_PEOPLE = (627, 335), (787, 305)


def create_landscape():
    """Return sky above row 200, and slightly noisy sand below it."""
    image = np.empty((*SHAPE, 3), np.float32)
    image[:200], image[200:] = (150, 185, 225), (195, 175, 145)
    return image + np.random.default_rng(0).normal(0, 3, (*SHAPE, 1))


def draw_polygon(*corners):
    return cv2.fillPoly(np.zeros(SHAPE, np.uint8), [np.array(corners)], 1).view(bool)


def draw_cone(x):
    return draw_polygon((x - 15, 270), (x + 15, 270), (x + 45, 400), (x - 45, 400))


def compute_coverage(mask, region):
    return mask[region].mean()


def sample_mask(mask, *points):
    return [bool(mask[y, x]) for x, y in points]


SHADED_X, REFLECTED_X, PLAIN_X = 100, 450, 700
SHADOW = draw_polygon((100, 385), (110, 402), (290, 470), (300, 445), (145, 385)) & ~draw_cone(SHADED_X)
REFLECTION = np.roll(draw_cone(REFLECTED_X)[::-1], 202, 0)
BLUE_MAT = draw_polygon((746, 380), (850, 380), (860, 420), (746, 420))


@pytest.fixture(scope="module")
def cones():
    """Three cones: one casts a shadow, one has a reflection, and one stands beside a dark blue mat."""
    image = create_landscape()
    image[SHADOW] *= 0.5, 0.52, 0.58
    image[BLUE_MAT] = 20, 60, 170
    image[REFLECTION] = 0.5 * image[REFLECTION] + 0.5 * np.array([240, 90, 20])
    for x in (SHADED_X, REFLECTED_X, PLAIN_X):
        image[draw_cone(x)] = 240, 90, 20
    return image.clip(0, 255).astype(np.uint8)


@pytest.fixture(scope="module")
def portrait():
    """The astronaut, and two copies of the cameraman that are 70 and 45 pixels high."""
    image = create_landscape().clip(0, 255).astype(np.uint8)
    image[88:, :512] = skimage.data.astronaut()
    for left, top, size in ((610, 290, 80), (776, 276, 52)):
        image[top : top + size, left : left + size] = cv2.resize(
            skimage.data.camera(), (size, size), interpolation=cv2.INTER_AREA
        )[..., None]
    return image


def test_detector_equals_the_timm_build():
    from transformers import DetrForObjectDetection

    reference = DetrForObjectDetection.from_pretrained(detr.NAME, revision=detr.REVISION).eval()
    image = torch.randn(1, 3, 64, 96, generator=torch.Generator().manual_seed(0))
    with torch.inference_mode():
        actual, expected = detr.load_model(CPU)(image), reference(image)
    torch.testing.assert_close(actual.logits, expected.logits)
    torch.testing.assert_close(actual.pred_boxes, expected.pred_boxes)


def test_networks_load_silently_without_timm_and_torchvision():
    program = (
        "import sys; sys.modules.update(timm=None, torchvision=None);"
        "from inpaint_models.selection.subjects import load_networks; load_networks('cpu'); print('loaded')"
    )
    assert wait_for_exit(start_python("-c", program)).strip() == "loaded"


def test_subject_masks_are_tight_and_disjoint(portrait):
    photo = load_image(portrait)
    detected = subjects.detect_subjects(photo)
    main = max(detected, key=lambda subject: portrait[subject.box].size)
    assert main.is_person
    first, second = subjects.segment_subjects(photo, [main, main])
    assert (first.dtype, first.shape) == (np.float32, SHAPE)
    assert sample_mask(first > 0, MAIN_SUIT, MAIN_FACE, MAIN_HAIR, (330, 148)) == [True, True, True, False]
    assert not (second > 0).any()


def test_background_people_are_selected_and_the_main_subject_is_not(portrait):
    mask = select_people(portrait)
    assert (mask.dtype, mask.shape) == (bool, SHAPE)
    assert all(sample_mask(mask, *DISTANT_PEOPLE))
    assert not mask[:, :512].any()
    assert all(sample_mask(select_people(portrait, background_only=False), MAIN_SUIT, MAIN_FACE, *DISTANT_PEOPLE))


def test_each_person_has_a_mask_and_a_role(portrait):
    people = find_people(portrait)
    assert [person.is_main for person in people if sample_mask(person.mask, MAIN_FACE) == [True]] == [True]
    assert np.array_equal(np.any([p.mask for p in people if not p.is_main], 0), select_people(portrait))


def test_click_on_a_distant_person_selects_only_that_person(portrait):
    mask = select_object(portrait, [DISTANT_PEOPLE[0]])
    assert sample_mask(mask, *DISTANT_PEOPLE, MAIN_SUIT) == [True, False, False]


def test_excluding_a_part_leaves_the_rest_unchanged(portrait):
    whole = select_object(portrait, [MAIN_SUIT])
    mask = select_object(portrait, [MAIN_SUIT], exclude=[MAIN_HAIR])
    assert sample_mask(whole, MAIN_HAIR) == [True]
    assert sample_mask(mask, MAIN_HAIR) == [False]
    assert not mask[~whole].any()
    assert np.array_equal(mask[330:], whole[330:])


def test_excluding_a_point_outside_the_selection_changes_nothing(portrait):
    assert np.array_equal(select_object(portrait, [MAIN_SUIT], [(800, 500)]), select_object(portrait, [MAIN_SUIT]))


def test_photo_without_people_gives_an_empty_mask(cones):
    assert np.array_equal(select_people(cones, background_only=False), np.zeros(SHAPE, bool))
    assert find_people(cones) == []


def test_exclusion_without_a_boundary_splits_the_object(cones):
    mask = select_object(cones, [(PLAIN_X, 290)], exclude=[(PLAIN_X, 385)])
    assert sample_mask(mask, (PLAIN_X, 275), (PLAIN_X, 320), (PLAIN_X, 385)) == [True, True, False]


@pytest.mark.parametrize(("x", "region"), [(SHADED_X, SHADOW), (REFLECTED_X, REFLECTION)], ids=["shadow", "reflection"])
def test_include_shadow_adds_the_shadow_or_the_reflection(cones, x, region):
    mask = select_object(cones, [(x, 330)], box=(x - 46, 269, x + 46, 401))
    with_shadow = select_object(cones, [(x, 330)], box=(x - 46, 269, x + 46, 401), include_shadow=True)
    assert compute_coverage(mask, region) < 0.3
    assert compute_coverage(with_shadow, region) > 0.98
    assert np.count_nonzero(with_shadow & ~mask) < 2 * region.sum()
    assert np.array_equal(select_shadow(cones, mask), with_shadow & ~mask)


def test_dark_band_that_passes_the_object_is_not_a_shadow(stub_scene):
    image = stub_scene(("person", (190, 60, 230, 200)))
    image[:], image[198:215, 60:] = 170, 70
    mask = select_object(image, [(210, 100)])
    assert not select_shadow(image, mask).any()
    image[198:215, 215:] = 170
    assert select_shadow(image, mask)[207:215, 60:200].all()


def test_dark_neighbor_is_not_a_shadow(cones):
    assert not select_shadow(cones, select_object(cones, [(PLAIN_X, 330)])).any()


@pytest.mark.parametrize(
    "mask", [np.zeros(SHAPE, bool), np.ones(SHAPE, bool), np.eye(*SHAPE, dtype=bool)[::-1] & SHADOW]
)
def test_degenerate_mask_has_no_shadow(cones, mask):
    assert not select_shadow(cones, mask).any()


@pytest.mark.parametrize(
    ("mask", "message"), [(np.ones((5, 50), bool), "aspect ratios differ"), (np.ones(SHAPE), "boolean H,W")]
)
def test_invalid_mask_raises_input_error(cones, mask, message):
    with pytest.raises(InputError, match=message):
        select_shadow(cones, mask)


def test_only_components_behind_a_short_gap_belong_to_the_object():
    logits, seeds = np.full(SHAPE, -5, np.float32), np.zeros(SHAPE, bool)
    logits[300:306, 10:130] = logits[300:306, 170:290] = 5  # a leash, behind a leg
    logits[100:500, 400:600] = logits[270:273, 60:63] = 5  # a large neighbor, and a speck
    seeds[303, 20] = True
    mask = objects._remove_unrelated_components(logits, seeds, 8) > 0
    assert sample_mask(mask, (20, 303), (280, 303), (500, 300), (61, 271)) == [True, True, False, False]


@pytest.fixture
def stub_scene(monkeypatch):
    """Return a function that makes a photo with the given detections. SAM's stub segments exactly each box."""

    def predict_masks(encoding, points=(), box=None, window=None):
        logits = np.full((256, 256), -8, np.float32)
        for segment in [box] if box else [b for b in boxes if draw_box(b)[points[0][::-1]]]:
            logits[segment] = 8
        return [sam.MaskCandidate(logits, 1)]

    def draw_box(box):
        mask = np.zeros((256, 256), bool)
        mask[box] = True
        return mask

    def create_photo(*items):
        boxes.extend(np.s_[top:bottom, left:right] for _, (left, top, right, bottom) in items)
        detections = [detr.Detection(label, 0.9, tuple(value / 256 for value in bounds)) for label, bounds in items]
        monkeypatch.setattr(detr, "detect_objects", lambda *_: detections)
        return encoding.rgb

    boxes, encoding = [], sam.Encoding(np.zeros((256, 256, 3), np.uint8), [])
    monkeypatch.setattr(sam, "encode_photo", lambda *_: encoding)
    monkeypatch.setattr(sam, "predict_masks", predict_masks)
    return create_photo


def test_carried_item_is_part_of_the_person_and_can_be_selected_or_excluded(stub_scene):
    body, bag, unattended = (120, 100), (150, 150), (225, 225)
    image = stub_scene(
        ("person", (100, 40, 140, 240)), ("handbag", (140, 130, 165, 170)), ("suitcase", (210, 210, 240, 240))
    )
    assert sample_mask(select_people(image, False), body, bag, unattended) == [True, True, False]
    assert sample_mask(select_object(image, [body]), body, bag, unattended) == [True, True, False]
    assert sample_mask(select_object(image, [bag]), body, bag) == [False, True]
    assert sample_mask(select_object(image, [body], [bag]), body, bag) == [True, False]


def test_mask_is_not_dilated_into_a_person_who_stays(stub_scene):
    image = stub_scene(("person", (80, 40, 160, 250)), ("person", (160, 60, 172, 100)))
    for mask in (select_people(image), select_object(image, [(166, 80)])):
        assert mask[57:103, 161:175].all()
        assert not mask[40:250, 80:160].any()


@pytest.mark.parametrize(
    ("items", "expected"),
    [
        pytest.param([(60, 40, 120, 250), (140, 60, 190, 250)], [True, True], id="pair"),
        pytest.param([(80, 110, 160, 256), (100, 60, 145, 110)], [True, True], id="occluded back row"),
        pytest.param([(80, 40, 150, 250), (0, 100, 40, 256)], [True, False], id="cut off at the side"),
        pytest.param([(80, 60, 130, 250), (170, 20, 200, 140)], [True, False], id="standing farther back"),
        pytest.param([(60, 100, 72, 135), (150, 100, 160, 130)], [False, False], id="landscape"),
    ],
)
def test_main_subjects(stub_scene, items, expected):
    image = stub_scene(*(("person", bounds) for bounds in items))
    assert [person.is_main for person in find_people(image)] == expected


def test_animal_can_be_the_main_subject(stub_scene):
    image = stub_scene(("dog", (40, 80, 180, 250)), ("person", (200, 40, 230, 120)))
    assert [person.is_main for person in find_people(image)] == [False]
