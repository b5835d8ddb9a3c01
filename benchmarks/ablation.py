"""Disables each solver and refiner step alone, prints a Markdown table of scores, and writes comparison images.

python -m benchmarks.ablation --photos DATA/object-holes/validation --faults DATA/faults --output DIR

Each image shows the masked input, the fill with the step, the fill without it and the ground truth. Its name ends
with the hole LPIPS of the two fills.
"""

import argparse
import hashlib
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from PIL import Image

from inpaint_models import InpaintPipeline
from inpaint_models.evaluation.cases import Case, load_cases
from inpaint_models.evaluation.metrics import Lpips
from inpaint_models.evaluation.pixel_metrics import compute_hole_scores
from inpaint_models.hub import released
from inpaint_models.image_io import load_rgb, read_mask, to_rgb8
from inpaint_models.pipeline import outpaint
from inpaint_models.pipeline.generator import Generator

from .synthetic import generate_cases

STEPS = "scatter", "halftone", "plain", "outlines", "rules", "stains", "contrast"
OBJECT_MASKING = "object masking"
Fill = Callable[[str | None], np.ndarray]  # from the disabled step to an RGB result
Trial = tuple[Case, Fill]


def cache_predictions() -> Any:
    """Return a context in which a generator runs once for each distinct input."""
    predict, cache = Generator.predict, dict[bytes, Any]()

    def predict_cached(self: Generator, pixels: np.ndarray, hole: np.ndarray, *arguments: Any) -> Any:
        key = hashlib.sha1(pixels.tobytes() + hole.tobytes()).digest()
        if key not in cache:
            cache[key] = predict(self, pixels, hole, *arguments)
        return cache[key]

    return mock.patch.object(Generator, "predict", predict_cached)


def fill_hole(pipeline: InpaintPipeline, image: Any, mask: Any, step: str | None) -> np.ndarray:
    with mock.patch.object(pipeline, "disabled_steps", [step] if step else []):
        photo = pipeline.fill(image, mask).photo
    return to_rgb8(photo, photo.pixels)


def fill_margins(pipeline: InpaintPipeline, image: np.ndarray, width: int, step: str | None) -> np.ndarray:
    """Crop `width` columns from each side of `image`, and outpaint them."""

    def extend() -> np.ndarray:
        return pipeline.extend(image[:, width:-width], left=width, right=width).photos[0].pixels

    if step is None:
        return extend()
    with mock.patch.object(outpaint, "_detect_foreground", lambda strip, known, _: np.zeros(known.shape[:2], bool)):
        return extend()


def create_hole_trials(pipeline: InpaintPipeline, cases: Iterable[Case]) -> Iterator[Trial]:
    return ((case, partial(fill_hole, pipeline, case.image, case.mask)) for case in cases)


def create_fault_trials(pipeline: InpaintPipeline, directory: Path) -> Iterator[Trial]:
    for truth in sorted(directory.glob("*/truth.png")):
        image, mask = next(truth.parent.glob("image.*")), truth.with_name("mask.png")
        case = Case(truth.parent.name, load_rgb(truth), read_mask(mask))
        yield case, partial(fill_hole, pipeline, image, mask)


def create_margin_trials(pipeline: InpaintPipeline, cases: Iterable[Case]) -> Iterator[Trial]:
    for case in cases:
        width, mask = case.image.shape[1] // 7, np.ones_like(case.mask)
        mask[:, width:-width] = False
        yield Case(case.name, case.image, mask), partial(fill_margins, pipeline, case.image, width)


def score_result(lpips: Lpips, case: Case, result: np.ndarray, truth_features: list[Any]) -> list[float]:
    """Return hole LPIPS, hole L1 and the fine detail ratio."""
    distances = [lpips.compute_distance(crop, x) for crop, x in zip(crop_holes(case, result), truth_features)]
    scores = compute_hole_scores(result, case.image, case.mask)
    return [float(np.mean(distances)), scores["hole_l1"], scores["detail"]]


def crop_holes(case: Case, image: np.ndarray) -> list[np.ndarray]:
    """Return the square around the hole, or for a mask of two margins each margin."""
    if case.mask[:, 0].all():
        width = int(case.mask[0].argmin())
        return [np.ascontiguousarray(margin) for margin in (image[:, :width], image[:, -width:])]
    return [np.ascontiguousarray(case.crop_around_hole(image))]


def run_trials(name: str, trials: Iterable[Trial], steps: Iterable[str], lpips: Lpips, output: Path) -> None:
    """Print a row for each of `steps` that changes a result. Its scores are means over the changed cases."""
    scores, case_count = defaultdict(list), 0
    for case, fill in trials:
        with cache_predictions():
            baseline, results = fill(None), {step: fill(step) for step in steps}
        case_count += 1
        if not (changed := {step: x for step, x in results.items() if not np.array_equal(x, baseline)}):
            continue
        truth_features = [lpips.extract_features(crop) for crop in crop_holes(case, case.image)]
        baseline_scores = score_result(lpips, case, baseline, truth_features)
        for step, result in changed.items():
            scores[step].append(pair := [baseline_scores, score_result(lpips, case, result, truth_features)])
            panels = np.where(case.mask[..., None], np.uint8(255), case.image), baseline, result, case.image
            path = output / step / f"{name}-{case.name} {pair[0][0]:.3f} {pair[1][0]:.3f}.png"
            path.parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(np.hstack(panels)).save(path, compress_level=1)
    for step, pairs in scores.items():
        means = " | ".join(f"{enabled:.4f} / {disabled:.4f}" for enabled, disabled in np.mean(pairs, 0).T)
        win_count = sum(enabled[0] < disabled[0] for enabled, disabled in pairs)
        print(f"| {step} | {name} | {len(pairs)} of {case_count} | {win_count} | {means} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.ablation", description=__doc__)
    parser.add_argument("--photos", required=True, help="a directory of NAME.* and NAME_mask.png")
    parser.add_argument("--faults", type=Path, required=True, help="directories of image.*, mask.png and truth.png")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--model", default="cf-cgan-mae")
    parser.add_argument("--only", nargs="+", choices=["synthetic", "faults", "photos", "margins"])
    options = parser.parse_args()
    pipeline = InpaintPipeline.from_pretrained(options.model, device="cpu")
    lpips, load_photos = Lpips(released.VGG16, torch.device("cpu")), partial(load_cases, options.photos, "", None, 0, 0)
    suites = {
        "synthetic": (create_hole_trials(pipeline, generate_cases()), STEPS),
        "faults": (create_fault_trials(pipeline, options.faults), STEPS),
        "photos": (create_hole_trials(pipeline, load_photos()), STEPS),
        "margins": (create_margin_trials(pipeline, list(load_photos())[::3]), [OBJECT_MASKING]),
    }
    print("Scores are with / without the step.\n")
    print("| Step | Data | Changed | LPIPS wins | Hole LPIPS | Hole L1 | Detail |\n|---|---|---|---|---|---|---|")
    for name in options.only or suites:
        run_trials(name, *suites[name], lpips, options.output)


if __name__ == "__main__":
    main()
