"""Trains the subject segmenter on the output of `label.py`.

python -m scripts.subject_training.train --labels LABELS --output runs/subject-segmenter
"""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import cv2
import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from inpaint_models.data import masks
from inpaint_models.errors import InputError

from ..face_training.loop import HELD_OUT_INTERVAL, get_cosine_factor, run_command, train_supervised
from .network import SubjectSegmenter, create_backbone

SIDE, BATCH_SIZE = 160, 16
FROZEN_STAGE_COUNT = 3
Sample = tuple[np.ndarray, np.ndarray]  # H,W,3 bytes, and H,W bytes that are 255 on subjects


def load_samples(directory: Path) -> list[Sample]:
    paths = sorted(directory.glob("*_mask.png"))
    if len(paths) < 2:
        raise InputError(f"{directory} has {len(paths)} files named *_mask.png, but training needs at least 2")
    images = (path.with_name(path.name.replace("_mask", "")) for path in paths)
    return [
        (np.array(Image.open(image)), np.array(Image.open(path).convert("L"))) for image, path in zip(images, paths)
    ]


def _warp_randomly(sample: Sample, rng: np.random.Generator, scale: float) -> Sample:
    center = rng.uniform(0.3, 0.7, 2) * sample[0].shape[1::-1]
    transform = cv2.getRotationMatrix2D(tuple(center), rng.normal(0, 6), scale)
    transform[:, 2] = transform[:, 2] + SIDE / 2 - center
    step = rng.choice((-1, 1))
    image, labels = (cv2.warpAffine(x, transform, (SIDE, SIDE), borderMode=cv2.BORDER_REFLECT) for x in sample)
    return image[:, ::step].copy(), labels[:, ::step].copy()


def _paste_subjects(sample: Sample, source: Sample, rng: np.random.Generator) -> None:
    """Composite the subjects of `source`, warped, over `sample`."""
    image, labels = _warp_randomly(source, rng, np.exp(rng.uniform(-1.1, 0.3)))
    is_subject = labels > 127
    sample[0][is_subject], sample[1][is_subject] = image[is_subject], labels[is_subject]


def augment_sample(samples: list[Sample], rng: np.random.Generator) -> tuple[Sample, np.ndarray]:
    """Return a random view of one of `samples`, and a hole."""
    first, second = (samples[index] for index in rng.integers(len(samples), size=2))
    sample = _warp_randomly(first, rng, np.exp(rng.uniform(-0.6, 0.6)))
    if rng.random() < 0.4:
        _paste_subjects(sample, second, rng)
    gray = sample[0].mean(2, keepdims=True)
    image = ((gray + (sample[0] - gray) * rng.uniform(0.2, 1.4)).clip(0, 255) / 255) ** np.exp(rng.normal(0, 0.25))
    hole = masks.KINDS[("object", "thin")[rng.integers(2)]](rng, SIDE, SIDE) & (rng.random() < 0.5)
    return (255 * image, sample[1]), hole


def _to_tensor(arrays: list[np.ndarray]) -> Tensor:
    return torch.from_numpy(np.stack([np.atleast_3d(array) for array in arrays])).float().permute(0, 3, 1, 2) / 255


def train(options: Namespace) -> None:
    samples, rng = load_samples(options.labels), np.random.default_rng(options.seed)
    held_out = samples[::HELD_OUT_INTERVAL]
    del samples[::HELD_OUT_INTERVAL]
    model = SubjectSegmenter()
    model.backbone.load_state_dict(create_backbone(pretrained=True).state_dict())
    nn.Module.to(model, memory_format=torch.channels_last)
    model.backbone.requires_grad_(False).blocks[FROZEN_STAGE_COUNT:].requires_grad_(True)

    def compute_loss(_: int) -> Tensor:
        batch, holes = zip(*(augment_sample(samples, rng) for _ in range(BATCH_SIZE)))
        image, labels = (_to_tensor(list(part)) for part in zip(*batch))
        mask = torch.from_numpy(np.stack(holes))[:, None].float()
        model.backbone.eval()  # keeps the BatchNorm statistics of ImageNet
        logits, labels, known = model(image, mask), F.avg_pool2d(labels, 4), 1 - F.max_pool2d(mask, 4)
        intersection, total = ((x * known).sum() for x in (logits.sigmoid() * labels, logits.sigmoid() + labels))
        return F.binary_cross_entropy_with_logits(logits, labels, known) - intersection / (total + 1)

    def validate() -> dict[str, Tensor]:
        image, labels = (_to_tensor(list(part)) for part in zip(*held_out))
        found = torch.cat([model(part, 0 * part[:, :1]) for part in image.split(8)]) > 0
        expected = F.avg_pool2d(labels, 4) > 0.5
        return {"iou": (found & expected).sum() / (found | expected).sum()}

    def get_learning_rate(step: int, progress: float) -> float:
        return options.learning_rate * min(1, step / 30) * get_cosine_factor(progress)

    optimizer = torch.optim.AdamW([p for p in model.parameters() if p.requires_grad], weight_decay=0.02)
    limits = {"batch_size": BATCH_SIZE, "max_steps": options.max_steps, "max_gradient_norm": 1}
    train_supervised(model, [optimizer], compute_loss, get_learning_rate, validate, options.output, **limits)


def main(arguments: list[str] | None = None) -> int:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--labels", type=Path, required=True, metavar="DIR")
    parser.add_argument("--max-steps", type=int, default=2400)
    parser.add_argument("--learning-rate", type=float, default=7e-4)
    return run_command(train, parser, arguments)


if __name__ == "__main__":
    sys.exit(main())
