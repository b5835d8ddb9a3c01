"""The report: scores by hole fraction, as JSON and Markdown, and a contact sheet."""

import json
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from ..utils.atomic_write import write_atomically
from ..utils.markdown import escape_markdown, format_table
from .metrics import compute_frechet_distance

COLUMN_TITLES = {
    "l1": "L1",
    "psnr": "PSNR",
    "ssim": "SSIM",
    "lpips": "LPIPS",
    "hole_lpips": "Hole LPIPS",
    "hole_l1": "Hole L1",
    "detail": "Fine detail",
    "fid": "FID",
    "identity": "Identity",
}
TILE_SIZE, HEADER_HEIGHT = 256, 20
SheetRow = dict[str, np.ndarray]  # images by column title


@dataclass(frozen=True)
class CaseResult:
    hole_fraction: float
    scores: dict[str, float]
    inception_features: tuple[Tensor, Tensor] | None  # of the result and of the ground truth


def _average_results(results: list[CaseResult]) -> dict[str, float]:
    means = {name: float(np.mean([result.scores[name] for result in results])) for name in results[0].scores}
    # This ratio is very large where the ground truth is uniform.
    means["detail"] = float(np.median([result.scores["detail"] for result in results]))
    feature_pairs = [result.inception_features for result in results if result.inception_features]
    if len(feature_pairs) > 1:
        means["fid"] = compute_frechet_distance(*map(torch.stack, zip(*feature_pairs, strict=True)))
    return {"count": len(results), "hole": float(np.mean([result.hole_fraction for result in results])), **means}


def _summarize_results(results: list[CaseResult]) -> dict[str, dict[str, float]]:
    bins = defaultdict(list)
    for result in sorted(results, key=lambda result: result.hole_fraction):
        percent = min(90, 10 * int(result.hole_fraction * 10))
        bins[f"{percent}-{percent + 10}%"].append(result)
    return {name: _average_results(members) for name, members in {"all": results, **bins}.items()}


def _format_markdown(report: dict[str, Any]) -> str:
    methods = report["methods"]
    first_bins = next(iter(methods.values()))
    overall = first_bins["all"]
    columns = [name for name in COLUMN_TITLES if name in overall]

    def format_cells(scores: dict[str, float]) -> list[str]:
        decimals = {"psnr": 2, "fid": 1, "l1": 4, "hole_l1": 4}
        return [f"{scores[name]:.{decimals.get(name, 3)}f}" if name in scores else "" for name in columns]

    rows = [
        [bin_name, str(bins[bin_name]["count"]), escape_markdown(method), *format_cells(bins[bin_name])]
        for bin_name in first_bins
        for method, bins in methods.items()
    ]
    data, masks = escape_markdown(report["data"]), escape_markdown(report["masks"])
    text = f"Data: {data}. Masks: {masks}. Mean hole: {overall['hole']:.0%}.\n\n"
    text += format_table(["Hole", "Photos", "Method", *(COLUMN_TITLES[name] for name in columns)], rows) + "\n"
    if "fid" in columns:
        text += f"\nFID is over the photos of its row ({overall['count']} in all), and grows as that count shrinks."
        text += f" Features: {escape_markdown(report['inception'])}.\n"
    return text


def _draw_sheet(rows: list[SheetRow]) -> Image.Image:
    sheet = Image.new("RGB", (TILE_SIZE * len(rows[0]), HEADER_HEIGHT + TILE_SIZE * len(rows)), "white")
    for column_index, title in enumerate(rows[0]):
        ImageDraw.Draw(sheet).text((TILE_SIZE * column_index + 4, 2), title[-36:], "black", font_size=13)
        for row_index, row in enumerate(rows):
            tile = Image.fromarray(row[title])
            tile.thumbnail((TILE_SIZE, TILE_SIZE))
            sheet.paste(tile, (TILE_SIZE * column_index, HEADER_HEIGHT + TILE_SIZE * row_index))
    return sheet


def write_report(
    directory: Path, protocol: dict[str, Any], results: dict[str, list[CaseResult]], sheet_rows: list[SheetRow]
) -> str:
    """Write scores.json, scores.md and sheet.png for the `results` of each method, and return the Markdown."""
    report = {**protocol, "methods": {method: _summarize_results(each) for method, each in results.items()}}
    text = _format_markdown(report)
    with write_atomically(directory.resolve()) as temporary_directory:
        temporary_directory.mkdir()
        (temporary_directory / "scores.json").write_text(json.dumps(report, indent=1) + "\n", "utf-8")
        (temporary_directory / "scores.md").write_text(text, "utf-8")
        _draw_sheet(sheet_rows).save(temporary_directory / "sheet.png")
    return text
