"""Model cards and license files, generated from model configs and measured scores."""

import hashlib
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import EvalResult, ModelCard, ModelCardData

from ..utils.markdown import escape_markdown, format_table
from . import layout

TEMPLATES = Path(__file__).parent / "templates"
# For "diffusers" the Hub would show a snippet with `DiffusionPipeline`, which cannot load our classes.
LIBRARY = "inpaint-models"
CARD_NAME, LICENSE_NAME = "README.md", "LICENSE.md"  # a card's `license_link` may be only this, LICENSE or a URL
SOURCE_PLACEHOLDER = "this repository's id, or its folder"
RESTRICTED_LICENSE = {"license": "other", "license_name": "non-commercial-research", "license_link": LICENSE_NAME}
MESH_TERMS = (
    "Its face mesh is MediaPipe's (Copyright Google LLC, Apache-2.0), trained further on CelebAMask-HQ and other "
    "photos that allow only non-commercial research."
)
DETECTOR_TERMS = {
    "face_detector": (
        "Its face detector was trained on CelebAMask-HQ and other photos that allow only non-commercial research. It "
        "starts from timm's ImageNet MobileNetV2 and MediaPipe's face mesh (Copyright Google LLC, Apache-2.0)."
    ),
    "subject_detector": (
        "Its subject segmenter was trained on photos that allow only non-commercial research. It starts from timm's "
        "ImageNet MobileNetV2."
    ),
}
PRIOR_TERMS = {
    "facebook/vit-mae-base": (
        "It is ViT-MAE (He, Chen, Xie, Li, Dollár and Girshick 2022), trained on ImageNet. Its Hub card says "
        "Apache-2.0, but its authors' repository is under CC BY-NC 4.0, so treat it as non-commercial."
    )
}
UNTRAINED_TERMS = "Apache-2.0. These weights were never trained, so no photo's terms apply to them."
UNKNOWN_TERMS = "The terms of the training photos apply to these weights. Whoever trained them should state them here."
METRICS = {"lpips": "LPIPS", "psnr": "PSNR", "ssim": "SSIM", "l1": "L1"}


class Paper(NamedTuple):
    name: str
    title: str


class ModelInfo(NamedTuple):
    """A generator's `paper`, its `config` as it is saved, and the path of its prior if that is local."""

    paper: Paper
    config: dict[str, Any]
    local_prior: str | None = None


def add_checksum(text: str) -> str:
    """Append a comment by which `is_generated` recognizes `text` for as long as nobody edits it."""
    text = text.strip()
    return f"{text}\n\n<!-- generated {hashlib.sha256(text.encode()).hexdigest()[:16]} -->\n"


def is_generated(path: Path) -> bool:
    text = path.read_text("utf-8", "replace")
    return text == add_checksum(text.rpartition("<!-- generated")[0])


def get_restrictions(config: Mapping[str, Any]) -> list[str]:
    """Return the terms that the training runs recorded, and those of an embedded face mesh."""
    recorded = [run["terms"] for run in config.get("_training", []) if "terms" in run]
    return [*(recorded or [UNKNOWN_TERMS]), MESH_TERMS] if config.get("sketch") else recorded


def _format_prior(config: Mapping[str, Any]) -> str:
    name, revision = config["prior"], config.get("prior_revision")
    source = escape_markdown(f"{name} at revision {revision}" if revision else name)
    source += ", which is not in this repository and is downloaded on first use"
    if name == layout.BUNDLED_PRIOR:
        source = f"which is in the directory `{layout.PRIOR_DIRECTORY}`"
    terms = PRIOR_TERMS.get(name, "Its own terms apply too.")
    return f"It corrects the output of a frozen masked autoencoder, {source}. {terms}"


def format_terms(models: Sequence[ModelInfo], detectors: Sequence[str] = ()) -> str:
    """Return the terms of the generators `models` and of the components named in `detectors`, as Markdown."""
    paragraphs = list[str]()
    for _, config, _ in models:
        default = UNTRAINED_TERMS if config.get("_license") else UNKNOWN_TERMS
        paragraphs += map(escape_markdown, get_restrictions(config) or [default])
        paragraphs += [_format_prior(config)] if config.get("prior") else []
    return "\n\n".join(dict.fromkeys(paragraphs + [DETECTOR_TERMS[name] for name in detectors]))


def _format_training(info: ModelInfo) -> str:
    """Return the totals of the training runs, for each preset, data set and hardware."""
    totals: dict[tuple[str, ...], list[float]] = {}
    for run in info.config.get("_training", []):
        key = run["settings"]["preset"], run["settings"]["data"], run["hardware"]
        counts = run["steps"], run["images_seen"], run["minutes"]
        totals[key] = [round(total + count, 1) for total, count in zip(totals.get(key, [0, 0, 0]), counts)]
    paragraphs = []
    if info.config.get("_converted_from"):
        paragraphs.append("The weights began as a converted LaMa checkpoint, whose terms apply.")
    if rows := [[*map(escape_markdown, key), *(f"{count:,}" for count in counts)] for key, counts in totals.items()]:
        paragraphs.append(format_table(["Preset", "Data", "Hardware", "Steps", "Images seen", "Minutes"], rows))
        paragraphs.append("`config.json` holds every setting of each run, under `_training`.")
    return "\n\n".join(paragraphs) or "No training is recorded."


def _format_scores(scores: Mapping[str, Any], name: str | None) -> tuple[str, list[EvalResult]]:
    """Return a table of all methods, and the results of the method `name`."""
    rows, results = [], []
    for test_set, report in scores.items():
        for method, bins in report["methods"].items():
            means = bins["all"]
            rows.append([test_set, escape_markdown(method), str(means["count"]), *(f"{means[m]:.3f}" for m in METRICS)])
            slug = re.sub(r"\W+", "-", test_set)
            if method == name:
                results += [EvalResult("image-to-image", slug, test_set, m, round(means[m], 4)) for m in METRICS]
    return format_table(["Set", "Method", "Photos", *METRICS.values()], rows) if rows else "", results


def create_documents(
    models: Sequence[ModelInfo],
    name: str | None = None,
    scores: Mapping[str, Any] | None = None,
    detectors: Sequence[str] = (),
) -> dict[str, str]:
    """Return the card and, if any terms restrict the models, the license, by file name.

    `name` is what `from_pretrained` takes. `scores` maps the name of a test set to its report from `inpaint evaluate`.
    """
    is_restricted = bool(detectors) or any(get_restrictions(info.config) for info in models)
    license_fields: Any = RESTRICTED_LICENSE if is_restricted else {"license": models[0].config.get("_license")}
    score_table, results = _format_scores(scores or {}, name)
    data = ModelCardData(
        library_name=LIBRARY,
        pipeline_tag="image-to-image",
        tags=["inpainting", "object-removal", *dict.fromkeys(info.paper.name.lower() for info in models)],
        base_model=[info.config["prior"] for info in models if info.config.get("prior") in PRIOR_TERMS] or None,
        model_name=name,
        eval_results=results or None,
        **license_fields,
    )
    summaries = (
        f"A {paper.name} generator{paper.title and f' (*{paper.title}*)'} for {config['subject']}."
        for paper, config, _ in models
    )
    card = ModelCard.from_template(
        data,
        str(TEMPLATES / "model_card.md"),
        title=escape_markdown(name or f"{models[0].paper.name} inpainting model"),
        summary=" ".join(summaries),
        source=name or SOURCE_PLACEHOLDER,
        training="\n\n".join(map(_format_training, models)),
        terms=(terms := format_terms(models, detectors)),
        scores=score_table,
        subjects=[info.config["subject"] for info in models],
    )
    documents = {CARD_NAME: str(card)} | ({LICENSE_NAME: f"# Terms of this model\n\n{terms}"} if is_restricted else {})
    return {file_name: add_checksum(text) for file_name, text in documents.items()}


def write_documents(directory: Path, documents: Mapping[str, str]) -> None:
    """Replace the generated card and license in `directory` with `documents`. Files that a user wrote are kept."""
    for path in (directory / CARD_NAME, directory / LICENSE_NAME):
        if path.exists() and is_generated(path):
            path.unlink()
        if path.name in documents and not path.exists():
            path.write_text(documents[path.name], "utf-8")
