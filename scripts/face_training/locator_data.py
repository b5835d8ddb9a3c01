"""The decoded images, labels and masks from which the locator's training views are synthesized."""

import json
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from inpaint_models.data import masks
from inpaint_models.data.sources import iterate_files, open_stream
from inpaint_models.errors import InputError
from inpaint_models.image_io import read_mask
from inpaint_models.models.locator import VIEW_SIZE
from inpaint_models.training.labeled_faces import load_center_crops

from .loop import HELD_OUT_INTERVAL

MAX_LABELS = 8  # for each image
FACE, UNCERTAIN, HARD_NEGATIVE = 1.0, 0.5, 0.0  # the classes of a label
PADDING_LABEL = -9, -9, 1, 0, HARD_NEGATIVE  # far outside the image
MASK_KINDS = "thin", "medium", "thick", "strokes", "object", "object", "object", "large"


@dataclass
class LabeledImages:
    pixels: Tensor  # N,3,S,S uint8: the portraits, and then the scenes
    labels: Tensor  # N,MAX_LABELS,5: x, y and side as fractions of the image's side, rotation, and class
    portrait_count: int


def load_images(faces: str, scenes: str, labels_path: Path | None) -> tuple[LabeledImages, LabeledImages]:
    """Return the training and the validation images. `labels_path` holds a list of labels for each scene."""
    portraits, backgrounds = load_center_crops(faces), load_center_crops(scenes)
    if min(len(portraits), len(backgrounds)) < 2:
        raise InputError("training requires at least two portraits and two scenes")
    scene_labels = json.loads(labels_path.read_bytes()) if labels_path else [[]] * len(backgrounds)
    if len(scene_labels) != len(backgrounds):
        raise InputError(f"{labels_path} labels {len(scene_labels)} photos, but {scenes} has {len(backgrounds)}")
    table = torch.tensor(PADDING_LABEL).repeat(len(portraits) + len(backgrounds), MAX_LABELS, 1)
    table[: len(portraits), 0] = torch.tensor([0.5, 0.5, 1, 0, FACE])
    for row, labels in zip(table[len(portraits) :], scene_labels):
        if labels := sorted(labels, key=lambda label: -label[4])[:MAX_LABELS]:
            row[: len(labels)] = torch.tensor(labels)
    pixels = torch.from_numpy(np.stack(portraits + backgrounds)).permute(0, 3, 1, 2)
    is_held_out = torch.cat([torch.arange(len(images)) % HELD_OUT_INTERVAL == 0 for images in (portraits, backgrounds)])
    training_images, validation_images = (
        LabeledImages(pixels[selected], table[selected], int(selected[: len(portraits)].sum()))
        for selected in (~is_held_out, is_held_out)
    )
    return training_images, validation_images


def create_mask_pool(silhouette_source: str | None, count: int, seed: int) -> Tensor:
    """Return `count`,1,H,W masks of `MASK_KINDS`. Objects have the shapes of `silhouette_source`, if given."""
    rng = np.random.default_rng(seed)
    files = iterate_files(open_stream(silhouette_source, "train")) if silhouette_source else ()
    functions = masks.KINDS | {"object": partial(masks.draw_objects, silhouettes=list(map(read_mask, files)))}
    pool = [functions[MASK_KINDS[index % len(MASK_KINDS)]](rng, VIEW_SIZE, VIEW_SIZE) for index in range(count)]
    return torch.from_numpy(np.stack(pool))[:, None]
