"""The library, compared with big-lama's network, PatchMatch and OpenCV."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import skimage.data
import torch
from spandrel.architectures.LaMa import LaMa

from inpaint_models import InpaintPipeline
from inpaint_models.evaluation.cases import Case
from inpaint_models.evaluation.methods import fill_patchmatch, fill_telea
from inpaint_models.evaluation.pixel_metrics import compute_hole_scores
from inpaint_models.hub import released
from inpaint_models.image_io import load_rgb
from inpaint_models.selection import detr, sam
from inpaint_models.utils.boxes import expand_box, get_bounding_box

from .cases import create_object_mask, create_speck_mask, create_wire_mask, load_resized, load_small_case
from .measurement import Cost, Row, measure_cost


def _measure_lama(mask: np.ndarray, repeat_count: int) -> Cost:
    """The network is untrained, which does not affect its time. Above 800 pixels it gets a crop, as in IOPaint."""
    box = expand_box(get_bounding_box(mask), 128 if max(mask.shape) > 800 else 800, mask.shape)
    height, width = (-(-size // 8) * 8 for size in mask[box].shape)
    model = LaMa(in_nc=4).eval().requires_grad_(False)
    return measure_cost(partial(model, torch.rand(1, 3, height, width), torch.zeros(1, 1, height, width)), repeat_count)


def measure_peers(path: Path) -> Iterator[Row]:
    pipelines = {name: InpaintPipeline.from_pretrained(name, device="cpu") for name in released.PURPOSES}
    for pipeline in pipelines.values():
        pipeline.warm_up()
    large_image = load_resized(path, 12)
    cases = {
        "512 px, 15% drawn": load_small_case(path),
        "12 MP, 5% hole": (large_image, create_object_mask(large_image)),
    }
    for task, (image, mask) in cases.items():
        costs = {name: measure_cost(partial(pipeline.fill, image, mask)) for name, pipeline in pipelines.items()}
        costs["big-lama"] = _measure_lama(mask, 1 if image is large_image else 3)
        costs["OpenCV Telea"] = measure_cost(partial(fill_telea, Case("", image, mask)), 1)
        if image is not large_image:
            costs["PatchMatch"] = measure_cost(partial(fill_patchmatch, Case("", image, mask)), 1)
        for method, cost in costs.items():
            yield cost.to_row(task, method, f"{costs['big-lama'].seconds / cost.seconds:.1f} × big-lama's speed")


def measure_scaling(path: Path) -> Iterator[Row]:
    pipeline = InpaintPipeline.from_pretrained(device="cpu")
    pipeline.warm_up()
    small_image, large_image = load_resized(path, 1.2), load_resized(path, 12)
    baseline = measure_cost(partial(pipeline.fill, large_image, create_object_mask(large_image)))
    for task, image, create_mask in (
        ("12 MP, 50 specks", large_image, create_speck_mask),
        ("12 MP, diagonal wire", large_image, create_wire_mask),
        ("1.2 MP, 5% hole", small_image, create_object_mask),
        ("120 MP, 5% hole", load_resized(path, 120), create_object_mask),
    ):
        cost = measure_cost(partial(pipeline.fill, image, create_mask(image)), 3)
        yield cost.to_row(task, released.DEFAULT, f"{cost.seconds / baseline.seconds:.2f} × the time of 12 MP, 5% hole")


def measure_faces() -> Iterator[Row]:
    """The image is scikit-image's astronaut, whose face is 100 pixels wide, at three scales."""
    pipeline = InpaintPipeline.from_pretrained(released.FACES, device="cpu")
    for scale in (1, 4, 10):
        image = cv2.resize(skimage.data.astronaut(), None, fx=scale, fy=scale, interpolation=cv2.INTER_CUBIC)
        image = np.ascontiguousarray(image[:3000, :4000])
        for feature, endpoints in (("an eye", [(241, 103), (253, 103)]), ("a mouth", [(210, 146), (238, 146)])):
            start, end = np.multiply(endpoints, scale).tolist()
            mask = cv2.line(np.zeros(image.shape[:2], np.uint8), start, end, 1, 25 * scale)
            task = f"{mask.size / 1e6:.1f} MP, {feature} of a face {100 * scale} px wide"
            yield measure_cost(partial(pipeline.fill, image, mask.view(bool)), 3).to_row(task, released.FACES)


def measure_protection(path: Path) -> Iterator[Row]:
    image = load_resized(path, 12)
    for name in (released.DEFAULT, released.AUTO):
        pipeline = InpaintPipeline.from_pretrained(name, device="cpu")
        fill = partial(pipeline.fill, image, create_object_mask(image))
        unprotected, cost = (measure_cost(partial(fill, protect=protect), 9) for protect in (None, "auto"))
        yield unprotected.to_row("12 MP, 5% hole, protect=None", name)
        yield cost.to_row("12 MP, 5% hole, nobody near", name, f"{cost.seconds / unprotected.seconds:.2f} × that")

    def fill_uncached(image: np.ndarray, mask: np.ndarray) -> None:
        sam.encode_image.cache_clear()
        detr.run_detector.cache_clear()
        pipeline.fill(image, mask)

    mask = cv2.line(np.zeros((512, 512), np.uint8), (330, 70), (360, 200), 1, 110).view(bool)
    for side in (512, 3456):
        image, task = cv2.resize(skimage.data.astronaut(), (side, side)), f"{side} px, beside a person"
        yield measure_cost(partial(fill_uncached, image, mask), 1).to_row(task, name)
        yield measure_cost(partial(pipeline.fill, image, mask), 3).to_row(f"{task}, already encoded", name)


def measure_sharpness(paths: list[Path]) -> Iterator[Row]:
    """The ratio is the fill's mean absolute Laplacian divided by the original's. Images are not resized."""
    pipeline = InpaintPipeline.from_pretrained(device="cpu")
    for path in paths:
        image = load_rgb(path)
        mask = create_object_mask(image)
        detail = compute_hole_scores(pipeline.fill(image, mask, grow=0).photo.pixels, image, mask)["detail"]
        cost = measure_cost(partial(pipeline.fill, image, mask), 3)
        task = f"{path.stem}, {mask.size / 1e6:.0f} MP, 5% hole"
        yield cost.to_row(task, released.DEFAULT, f"{detail:.2f} × the original's fine detail")
