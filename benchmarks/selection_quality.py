"""Draws the masks of the jobs in selection_jobs.csv on contact sheets, to be judged by eye.

python -m benchmarks.selection_quality DATA --split held-out --output DIR

DATA holds the photos that the jobs name. `scenes/train/N` is row N of the Parquet files of that split.
"""

import argparse
import csv
import io
from collections.abc import Callable
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import pyarrow.parquet
from PIL import Image, ImageDraw

from inpaint_models import select_object, select_shadow
from inpaint_models.selection import find_people
from inpaint_models.selection.coordinates import resolve_point

JOBS_PATH = Path(__file__).with_name("selection_jobs.csv")
TILE_SIZE, COLUMN_COUNT, TILES_PER_SHEET = 340, 4, 12
SELECTED, SHADOW, KEPT = (255, 0, 80), (0, 220, 255), (0, 255, 0)

Job = dict[str, str]
Overlay = tuple[np.ndarray, tuple[int, int, int]]  # a mask and its color


def read_jobs(split: str) -> list[Job]:
    with JOBS_PATH.open(encoding="utf-8") as file:
        return [job for job in csv.DictReader(file) if job["split"] == split]


@cache
def _read_scenes(directory: Path, split: str) -> pyarrow.ChunkedArray:
    return pyarrow.parquet.read_table(sorted(directory.glob(f"{split}-*.parquet")))["image"]


def load_photo(directory: Path, name: str) -> np.ndarray:
    if name.startswith("scenes/"):
        _, split, index = name.split("/")
        encoded = _read_scenes(directory / "scenes", split)[int(index)].as_py()["bytes"]
    else:
        encoded = (directory / name).read_bytes()
    return np.array(Image.open(io.BytesIO(encoded)).convert("RGB"))


def run_job(image: np.ndarray, job: Job) -> list[Overlay]:
    if job["kind"] == "people":
        return [(person.mask, KEPT if person.is_main else SELECTED) for person in find_people(image)]
    mask = select_object(image, [job["point"].split()], [job["exclude"].split()] if job["exclude"] else [])
    return [(mask, SELECTED), (select_shadow(image, mask), SHADOW)] if job["kind"] == "shadow" else [(mask, SELECTED)]


def draw_tile(image: np.ndarray, job: Job, overlays: list[Overlay]) -> Image.Image:
    scale = TILE_SIZE / max(image.shape)
    pixels = np.array(Image.fromarray(image).resize([round(size * scale) for size in image.shape[1::-1]]))
    for mask, color in overlays:
        is_inside = cv2.resize(mask.astype(np.float32), pixels.shape[1::-1]) > 0.5
        pixels[is_inside] = 0.7 * pixels[is_inside] + 0.3 * np.array(color)
        contours, _ = cv2.findContours(is_inside.view(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_NONE)
        cv2.drawContours(pixels, contours, -1, color)
    draw = ImageDraw.Draw(tile := Image.fromarray(pixels))
    for column, fill in (("point", "lime"), ("exclude", "blue")):
        if job[column]:
            draw.circle(resolve_point(pixels.shape, job[column].split()), 4, fill, "white")
    caption = f"{'/'.join(job['photo'].split('/')[-2:])}: {job['expected']}"
    draw.text((2, 2), caption, "yellow", stroke_width=2, stroke_fill="black", font_size=13)
    return tile


def write_sheets(jobs: list[Job], load: Callable[[str], np.ndarray], output_directory: Path) -> None:
    tiles: dict[str, list[Image.Image]] = {}
    for job in sorted(jobs, key=lambda job: job["photo"]):  # so that each photo is encoded once
        image = load(job["photo"])
        tiles.setdefault(job["kind"], []).append(draw_tile(image, job, run_job(image, job)))
    output_directory.mkdir(parents=True, exist_ok=True)
    for kind, kind_tiles in tiles.items():
        for start in range(0, len(kind_tiles), TILES_PER_SHEET):
            sheet = Image.new("RGB", (TILE_SIZE * COLUMN_COUNT, TILE_SIZE * TILES_PER_SHEET // COLUMN_COUNT))
            for index, tile in enumerate(kind_tiles[start : start + TILES_PER_SHEET]):
                sheet.paste(tile, (index % COLUMN_COUNT * TILE_SIZE, index // COLUMN_COUNT * TILE_SIZE))
            sheet.save(output_directory / f"{kind}-{start // TILES_PER_SHEET}.png")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.selection_quality", description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", choices=["tuning", "held-out"], default="tuning")
    parser.add_argument("--output", type=Path, required=True)
    arguments = parser.parse_args()
    write_sheets(read_jobs(arguments.split), lambda name: load_photo(arguments.data, name), arguments.output)


if __name__ == "__main__":
    main()
