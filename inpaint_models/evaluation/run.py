"""Fills every case with every method, and writes the report."""

import itertools
from collections import defaultdict
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from ..errors import InputError
from ..hub import released
from ..image_io import load_image
from ..utils.device import resolve_device
from .cases import DEFAULT_KINDS, MIN_SIZE, has_paired_masks, load_cases
from .methods import BASELINES, create_model_methods, load_precomputed_results
from .metrics import INCEPTION_NOTE, Identity, Inception, Lpips
from .pixel_metrics import compute_hole_scores, compute_pixel_scores
from .report import CaseResult, SheetRow, write_report

SHEET_ROW_COUNT = 9


def evaluate(
    data: str,
    output: Path,
    models: list[str],
    masks: str | None,
    split: str,
    portrait: bool | None,
    count: int,
    size: int,
    peers: list[str],
    outputs: Path | None,
    suffix: str,
    save_cases: Path | None,
    fid: bool,
    face_model: str | None,
    vgg: str,
    device: str | None,
    seed: int,
) -> None:
    """Score each method, write the report in `output`, and print it. The arguments are as in `inpaint evaluate`."""
    if count < 1 or 0 < size < MIN_SIZE:
        raise InputError(f"count is at least 1, and size is 0 or at least {MIN_SIZE}; not {count} and {size}")
    torch_device = resolve_device(device)
    methods = load_precomputed_results(outputs, suffix, size) if outputs else {}
    for peer in peers:
        methods |= BASELINES[peer]
    for model in models or ([] if methods else [released.DEFAULT]):
        methods |= create_model_methods(model, torch_device, portrait, size)
    lpips = Lpips(vgg, torch_device)
    metrics: dict[str, Any] = {"lpips": lpips} | ({"identity": Identity(face_model)} if face_model else {})
    inception = Inception(torch_device) if fid else None

    results: dict[str, list[CaseResult]] = defaultdict(list)
    sheet_rows: list[SheetRow] = []
    with closing(load_cases(data, split, masks, size, seed)) as cases:
        for case in tqdm(itertools.islice(cases, count), unit="photo"):
            truth, mask = case.image, case.mask
            if save_cases:
                load_image(truth).save(save_cases / f"{case.name}.png")
                load_image(mask * np.uint8(255)).save(save_cases / f"{case.name}_mask.png")
            references = {name: metric.extract_features(truth) for name, metric in metrics.items()}
            hole_reference = lpips.extract_features(case.crop_around_hole(truth))
            if inception:
                inception_reference = inception.extract_features(truth)
            sheet_row = {"masked": np.where(mask[..., None], np.uint8(255), truth)}
            for method_name, fill in methods.items():
                filled = sheet_row[method_name] = np.where(mask[..., None], fill(case), truth)
                scores = compute_pixel_scores(filled, truth) | compute_hole_scores(filled, truth, mask)
                scores |= {name: metric.compute_distance(filled, references[name]) for name, metric in metrics.items()}
                scores["hole_lpips"] = lpips.compute_distance(case.crop_around_hole(filled), hole_reference)
                features = (inception.extract_features(filled), inception_reference) if inception else None
                results[method_name].append(CaseResult(float(mask.mean()), scores, features))
            if len(sheet_rows) < SHEET_ROW_COUNT:
                sheet_rows.append(sheet_row | {"original": truth})
    if not sheet_rows:
        raise InputError(f"{data} has no photos")

    protocol = {
        "data": data,
        "split": split,
        "masks": masks or ("beside the photos" if has_paired_masks(data) else DEFAULT_KINDS),
        "size": size,
        "seed": seed,
        "inception": INCEPTION_NOTE if fid else None,
        "face_model": face_model,
    }
    print(write_report(output, protocol, results, sheet_rows))
