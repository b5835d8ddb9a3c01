import io

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from helpers import create_test_hole, create_test_photo
from PIL import Image

from inpaint_models import InpaintPipeline, InputError, SubjectDetector
from inpaint_models.data import masks
from inpaint_models.hub import released
from inpaint_models.pipeline.regions import find_regions


def fill_pixels(pipe, image, mask, **options):
    return pipe(image=image, mask_image=mask, **{"grow": 0, **options}).photos[0].pixels


@pytest.mark.parametrize("name", released.PURPOSES)
def test_only_the_hole_changes_and_its_input_pixels_are_ignored(name):
    # Only DETR and SAM read the pixels under the mask, to find the part of a subject that it overlaps.
    pipe = InpaintPipeline.from_pretrained(name, subject_detector=SubjectDetector(segments_instances=False))
    image, mask = skimage.data.astronaut()[:300, 50:450], create_test_hole(300, 400)
    result = fill_pixels(pipe, image, mask)
    assert np.array_equal(result[~mask], image[~mask])
    assert not np.array_equal(result[mask], image[mask])
    assert np.array_equal(fill_pixels(pipe, np.where(mask[..., None], 255 - image, image), mask), result)


@pytest.mark.parametrize("case", range(40))
def test_any_size_mode_and_mask(pipe, case):
    rng = np.random.default_rng(case)
    height, width = np.exp(rng.uniform(0.7, 6.6, 2)).astype(int)
    image = np.dstack([create_test_photo(height, width), create_test_photo(height, width)[::-1, :, 0]])[
        ..., : rng.integers(1, 5)
    ]
    image = [image, image * np.uint16(257), image / np.float32(255)][case % 3]
    mask = masks.KINDS[rng.choice(list(masks.KINDS))](rng, height, width) | (
        rng.random((height, width)) < 0.001 * (case % 2)
    )
    mask[0, 0], mask[-1, -1] = True, False
    result = fill_pixels(pipe, image, mask)
    assert (result.shape, result.dtype) == (image.shape, image.dtype)
    assert np.array_equal(result[~mask], image[~mask])
    assert np.array_equal(fill_pixels(pipe, image * ~mask[..., None], mask), result)


@pytest.mark.parametrize("side", [2, 4, 7])
def test_fragmented_known_pixels_give_no_black_fill(pipe, side):
    image = 100 + create_test_photo(560, 840) // 2
    mask = np.kron(np.random.default_rng(0).random((560 // side, 840 // side)) < 0.95, np.ones((side, side), bool))
    assert pipe.fill(image, mask).photo.pixels.max(2).min() > 60


@pytest.mark.parametrize("damage", ["scratches", "specks", "neighbors", "border"])
def test_small_damage_disappears(pipe, damage):
    image, rng = skimage.data.rocket(), np.random.default_rng(0)
    canvas = np.zeros(image.shape[:2], np.uint8)
    if damage == "scratches":
        cv2.polylines(canvas, [np.array([(0, 0), (639, 426), (600, 3), (5, 300)])], False, 1, 1)
    elif damage == "specks":
        for x, y in rng.integers(0, (640, 427), (400, 2)).tolist():
            cv2.circle(canvas, (x, y), 2, 1, -1)
    elif damage == "neighbors":
        canvas[20:60, 230:270] = canvas[20:60, 272:310] = canvas[63:90, 240:300] = 1
    else:
        canvas[:25, 150:500] = 1
    mask = canvas.view(bool)
    assert np.abs(fill_pixels(pipe, image, mask).astype(int) - image)[mask].mean() < 6


def test_nearly_full_mask_is_filled_with_a_note(pipe):
    image, mask = create_test_photo(200, 200), np.pad(np.ones((194, 194), bool), 3)
    result = pipe.fill(image, mask)
    assert abs(result.photo.pixels[mask].mean() - image[~mask].mean()) < 50
    assert "invert_mask=True" in result.notes[0]


def test_empty_and_full_masks(pipe):
    assert np.array_equal(fill_pixels(pipe, create_test_photo(), np.zeros((96, 128), bool)), create_test_photo())
    with pytest.raises(InputError, match=r"whole photo.*invert_mask=True"):
        pipe(create_test_photo(), np.ones((96, 128), bool))


def test_grow_and_invert(pipe):
    dot = np.zeros((96, 128), bool)
    dot[40, 50] = True
    y, x = np.mgrid[:96, :128]
    assert np.array_equal(pipe.fill(create_test_photo(), dot, grow=6).mask, np.hypot(y - 40, x - 50) < 6.5)
    assert np.array_equal(
        fill_pixels(pipe, create_test_photo(), ~create_test_hole(), invert_mask=True),
        fill_pixels(pipe, create_test_photo(), create_test_hole()),
    )


def test_images_arrays_paths_and_lists_agree(pipe, tmp_path):
    Image.fromarray(create_test_photo()).save(tmp_path / "a.png")
    source_value = [
        create_test_photo(),
        Image.fromarray(create_test_photo()),
        tmp_path / "a.png",
        str(tmp_path / "a.png"),
    ]
    images = pipe(image=source_value, mask_image=Image.fromarray(create_test_hole())).images
    assert [np.array_equal(image, images[0]) for image in images] == [True] * 4
    assert np.array_equal(source_value[0], create_test_photo())
    with pytest.raises(InputError, match="4 photos but 2 masks"):
        pipe(source_value, [create_test_hole(), create_test_hole()])


@pytest.mark.parametrize(
    "image", [None, np.zeros((3, 40, 40), np.uint8), np.full((96, 128, 3), 200.0), np.zeros((96, 128), int)]
)
def test_unusable_arrays_are_refused(pipe, image):
    with pytest.raises(InputError):
        pipe(image, create_test_hole())


def test_regions_cover_each_hole_pixel_once_and_follow_the_holes():
    canvas = cv2.line(np.zeros((3000, 4000), np.uint8), (0, 10), (3999, 2900), 1, 7)
    cv2.circle(canvas, (3200, 500), 200, 1, -1)
    covered, area = np.zeros_like(canvas), 0
    for region in find_regions(canvas.view(bool), 192):
        covered[region.target] += canvas[region.target]
        area += canvas[region.context].size
    assert np.array_equal(covered, canvas)
    assert area < 0.4 * canvas.size


def test_tensors_and_batches_give_what_single_arrays_do(pipe):
    images, holes = (
        np.stack([create_test_photo(), create_test_photo()[::-1]]) / np.float32(255),
        np.stack([create_test_hole(), create_test_hole()[:, ::-1]]),
    )
    expected = np.stack([pipe.fill(image, mask).photo.pixels for image, mask in zip(images, holes)])
    tensors, mask_tensors = torch.tensor(images).permute(0, 3, 1, 2).requires_grad_(), torch.tensor(holes)
    for source_value in (
        (images, holes),
        (images, holes[..., None].astype(np.float32)),
        (tensors, mask_tensors),
        (tensors, mask_tensors[:, None].bfloat16()),
        (list(tensors), list(mask_tensors[:, None].expand(-1, 3, -1, -1))),
        (tensors.split(1), list(mask_tensors)),
    ):
        assert np.array_equal(pipe(*source_value, output_type="np").images, expected)
    assert np.array_equal(pipe.fill(tensors[:1], mask_tensors[:1]).photo.pixels, expected[0])
    with pytest.raises(InputError, match=r"C,H,W.*\(96, 128, 3\)"):
        pipe(torch.tensor(create_test_photo()), create_test_hole())


def test_output_types(pipe):
    output = pipe(create_test_photo(), create_test_hole())
    assert output[0] is output["images"] is output.images
    (tensors,) = pipe(create_test_photo(), create_test_hole(), output_type="pt", return_dict=False)
    assert (tensors.shape, tensors.dtype) == ((1, 3, 96, 128), torch.float32)
    assert np.array_equal((255 * tensors[0].permute(1, 2, 0)).round(), output.images[0])
    different_shapes = pipe(
        [create_test_photo(), create_test_photo(48, 64)], create_test_hole(), output_type="np"
    ).images
    assert [array.shape for array in different_shapes] == [(96, 128, 3), (48, 64, 3)]
    assert pipe.extend(create_test_photo()[None], left=8, output_type="np")[0].shape == (1, 96, 136, 3)
    with pytest.raises(InputError, match="output_type"):
        pipe(create_test_photo(), create_test_hole(), output_type="latent")


def test_generators_and_no_seed(pipe):
    def fill_batch(generator=None, **options):
        return pipe(
            [create_test_photo()] * 2, create_test_hole(), generator=generator, output_type="np", **options
        ).images

    def create_generator():
        return torch.Generator().manual_seed(3)

    first = fill_batch(create_generator())
    assert not np.array_equal(*first)
    assert np.array_equal(fill_batch([create_generator(), create_generator()]), first[[0, 0]])
    torch.manual_seed(3)
    assert np.array_equal(fill_batch(seed=None), first)
    for options in (
        {"generator": [create_generator()]},
        {"generator": 3},
        {"generator": create_generator(), "seed": 1},
        {"seed": "a"},
    ):
        with pytest.raises(InputError, match=r"generator|seed"):
            fill_batch(**options)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16, torch.float64])
def test_pipeline_moves_to_another_dtype(dtype):
    pipe = InpaintPipeline.from_pretrained("cf-cgan-faces", device="cpu")
    expected = fill_pixels(pipe, create_test_photo(), create_test_hole(), texture=False)
    assert pipe.dtype == torch.float32
    assert pipe.to(dtype).dtype == pipe.face_model.dtype == dtype
    assert (
        cv2.absdiff(fill_pixels(pipe, create_test_photo(), create_test_hole(), texture=False), expected)[
            create_test_hole()
        ].mean()
        < 3
    )
    assert pipe.to("cpu", torch.float32).dtype == torch.float32
    with pytest.raises(InputError, match="dtype"):
        pipe.to(dtype=torch.int8)


@pytest.mark.parametrize(
    ("source_value", "format", "expected_format"), [(None, None, "PNG"), ("JPEG", None, "JPEG"), (None, "webp", "WEBP")]
)
def test_photo_is_saved_to_a_buffer(pipe, source_value, format, expected_format):
    source, buffer = io.BytesIO(), io.BytesIO()
    Image.fromarray(create_test_photo()).save(source, "JPEG", quality=95)
    result = pipe(source if source_value else create_test_photo(), create_test_hole()).photos[0]
    result.save(buffer, format)
    with Image.open(buffer) as saved:
        assert saved.format == expected_format
        assert cv2.absdiff(np.array(saved), result.pixels).mean() <= (1 if source_value else 0)
    with pytest.raises(InputError, match="format is one of"):
        result.save(buffer, "pdf")


def test_open_file_is_written_in_the_format_of_its_name(pipe, tmp_path):
    with (tmp_path / "a.jpg").open("wb") as file:
        pipe(create_test_photo(), create_test_hole()).photos[0].save(file)
    with Image.open(tmp_path / "a.jpg") as saved:
        assert saved.format == "JPEG"


def test_progress_callback_sees_the_remaining_crops_and_can_cancel(pipe):
    image, mask, calls = create_test_photo(900, 1200), np.zeros((900, 1200), bool), []
    mask[50:150, 50:150] = mask[750:850, 1000:1150] = True
    pipe(image, mask, grow=0, progress_callback=lambda crops: calls.append([crop.pixel_count for crop in crops]))
    assert [len(calls[0]), calls[1:]] == [2, [calls[0][1:]]]

    def cancel(_):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        pipe.extend(image, left=100, progress_callback=cancel)
