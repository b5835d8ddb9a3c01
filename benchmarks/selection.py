"""Object, people and text selection and outpainting."""

import itertools
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from inpaint_models import InpaintPipeline, select_object, select_people, select_shadow, select_text
from inpaint_models.hub import released
from inpaint_models.selection import detr, sam

from .cases import load_resized
from .measurement import Row, measure_cost

MEGAPIXELS = 1, 24


def _select_uncached(image: np.ndarray) -> None:
    sam.encode_image.cache_clear()
    detr.run_detector.cache_clear()
    select_object(image, [("50%", "50%")], device="cpu")


def _select_next_point(image: np.ndarray, offsets: Iterator[int]) -> None:
    """Each call has a new point, because SAM's prediction for a point is cached."""
    select_object(image, [(f"{30 + next(offsets)}%", "60%")], device="cpu")


def measure_objects(path: Path) -> Iterator[Row]:
    for megapixels in MEGAPIXELS:
        image = load_resized(path, megapixels)
        yield measure_cost(partial(_select_uncached, image), 3).to_row(f"{megapixels} MP, first click", "select_object")
        cost = measure_cost(partial(_select_next_point, image, itertools.count()))
        yield cost.to_row(f"{megapixels} MP, further click", "select_object")
        cost = measure_cost(partial(select_people, image, background_only=False, device="cpu"))
        yield cost.to_row(f"{megapixels} MP, people in an encoded photo", "select_people")
        cost = measure_cost(partial(select_shadow, image, select_object(image, [("50%", "50%")]), device="cpu"))
        yield cost.to_row(f"{megapixels} MP, shadow in an encoded photo", "select_shadow")


def measure_text(path: Path) -> Iterator[Row]:
    for megapixels in MEGAPIXELS:
        image = load_resized(path, megapixels)
        height, width, _ = image.shape
        origin, font_scale = (round(0.8 * width), round(0.95 * height)), width / 1600
        cv2.putText(image, "2009/07/14", origin, cv2.FONT_HERSHEY_SIMPLEX, font_scale, (255, 140, 20), 2)
        for task, box in (("date stamp", None), ("date stamp in a box", ("70%", "85%", "100%", "100%"))):
            yield measure_cost(partial(select_text, image, box), 3).to_row(f"{megapixels} MP, {task}", "select_text")


def measure_extend(path: Path) -> Iterator[Row]:
    pipeline = InpaintPipeline.from_pretrained(device="cpu")
    for megapixels in MEGAPIXELS:
        image = load_resized(path, megapixels)
        margin = image.shape[1] // 6  # as from 4:3 to 16:9
        cost = measure_cost(partial(pipeline.extend, image, left=margin, right=margin), 3)
        yield cost.to_row(f"{megapixels} MP, extended by a third", released.DEFAULT)
