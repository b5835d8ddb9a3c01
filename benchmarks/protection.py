"""Removals beside people who stay, as sheets to look at, and LPIPS on background holes that touch a person.

python -m benchmarks.protection --data DATA --split held-out --output DIR

Each sheet shows the mask, the fill with `protect=None` and the fill with `protect="auto"`.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
import torch
from PIL import Image

from inpaint_models import InpaintPipeline, select_object
from inpaint_models.evaluation.cases import Case
from inpaint_models.evaluation.metrics import Lpips
from inpaint_models.hub import released
from inpaint_models.image_io import load_image, load_rgb
from inpaint_models.selection.subjects import detect_subjects, segment_subjects
from inpaint_models.utils.image_ops import compute_distance_transform, resize

# For each photo: a point on each person or animal to remove, or the ends and the width of a stroke.
JOBS: dict[str, dict[str, list[tuple[int, ...]]]] = {
    "tuning": {
        "faces-in-photos/00.jpg": [(440, 190), (330, 180), (110, 270), (235, 160), (200, 290), (320, 320)],
        "faces-in-photos/15.jpg": [(110, 330), (280, 335), (440, 310), (392, 275, 385, 372, 26)],
        "peer-results/removal/00.webp": [(350, 170), (190, 150)],
        "peer-results/removal/04.webp": [(185, 170)],
        "peer-results/removal/11.webp": [(160, 210), (315, 210), (300, 195, 330, 240, 36)],
        "peer-results/removal/13.webp": [(170, 230, 360, 290, 14)],
    },
    "held-out": {
        "faces-in-photos/07.jpg": [(40, 300), (100, 230), (150, 200), (375, 210), (430, 250), (480, 290)],
        "faces-in-photos/13.jpg": [(250, 240), (130, 400), (160, 385, 205, 470, 24)],
        "peer-results/removal/01.webp": [(390, 190), (150, 180), (255, 160), (110, 160)],
        "peer-results/removal/02.webp": [(345, 260), (235, 215)],
        "peer-results/removal/05.webp": [(290, 165), (258, 175)],
        "peer-results/removal/10.webp": [(290, 230, 420, 330, 14), (470, 60, 470, 300, 70)],
    },
}
TOUCHING_HOLE_COUNT = 4  # for each photo


def create_removals(image: np.ndarray, jobs: list[tuple[int, ...]]) -> Iterator[np.ndarray]:
    for job in jobs:
        if len(job) == 2:
            yield select_object(image, [job])
        else:
            yield cv2.line(np.zeros(image.shape[:2], np.uint8), job[:2], job[2:4], 1, job[4]).view(bool)


def create_touching_holes(image: np.ndarray) -> Iterator[np.ndarray]:
    """Yield disks of background that end at the outline of a subject."""
    photo, rng = load_image(image), np.random.default_rng(0)
    subjects = resize(np.max(segment_subjects(photo, detect_subjects(photo)), 0), *image.shape[:2]) > 0
    distance, radius = compute_distance_transform(~subjects), round(0.08 * max(subjects.shape))
    for y, x in rng.choice(np.argwhere(abs(distance - radius / 2) < 1), TOUCHING_HOLE_COUNT).tolist():
        yield cv2.circle(np.zeros(subjects.shape, np.uint8), (x, y), radius, 1, -1).view(bool) & ~subjects


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--split", choices=JOBS, required=True)
    parser.add_argument("--output", type=Path, required=True)
    options = parser.parse_args()
    options.output.mkdir(parents=True, exist_ok=True)
    pipeline, lpips = InpaintPipeline.from_pretrained("auto"), Lpips(released.VGG16, torch.device("cpu"))
    scores = []
    for name, jobs in JOBS[options.split].items():
        image = load_rgb(options.data / name)
        for index, mask in enumerate([*create_removals(image, jobs), *create_touching_holes(image)]):
            fills = [pipeline.fill(image, mask, grow=0, protect=protect).photo.pixels for protect in (None, "auto")]
            sheet = np.hstack(
                [np.where(mask[..., None], image // 2 + np.array([127, 0, 127], np.uint8), image), *fills]
            )
            Image.fromarray(sheet).save(options.output / f"{name.replace('/', '-')}-{index}.png")
            if index >= len(jobs):
                crop = Case(name, image, mask).crop_around_hole
                scores.append([lpips.compute_distance(crop(x), lpips.extract_features(crop(image))) for x in fills])
    print("LPIPS on {} touching holes: {:.3f} unprotected, {:.3f} protected".format(len(scores), *np.mean(scores, 0)))


if __name__ == "__main__":
    main()
