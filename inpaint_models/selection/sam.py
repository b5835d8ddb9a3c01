"""SAM 2.1 tiny (Ravi et al. 2024; Apache-2.0), which segments the object at a prompt."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import cv2
import numpy as np
import torch

from ..hub import layout, released
from ..hub.download import download_files
from ..image_io import Photo
from ..models.loading import load_transformer
from ..utils.boxes import Box, expand_box, scale_box
from ..utils.device import lock_device
from ..utils.image_ops import resize
from .coordinates import resize_box
from .preprocessing import autocast_on_cpu, resize_to_rgb8, to_normalized_tensor

NAME, REVISION = released.SAM
INPUT_SIZE = 1024  # every image is resized to a square of this size
TOKEN_GRID_SIZE, LOGITS_SIZE = 64, 256
TOKEN_MARGIN = 6  # around a box prompt. The decoder's time is proportional to the tokens that it reads
BACKGROUND_LOGIT = -10.0
MAX_CACHED_POINTS = 16
INCLUDED, TOP_LEFT, BOTTOM_RIGHT = range(1, 4)  # point labels

Point = tuple[int, int]  # x, y


@dataclass(frozen=True)
class MaskCandidate:
    logits: np.ndarray  # LOGITS_SIZE,LOGITS_SIZE, positive inside the object
    predicted_iou: float

    @property
    def stability(self) -> float:
        """The area at logit 1, divided by the area at logit -1."""
        return int((self.logits > 1).sum()) / max(1, int((self.logits > -1).sum()))


@dataclass(frozen=True, eq=False)
class Encoding:
    """An encoded photo. Prompts and masks have the coordinates of `rgb`: the photo at up to INPUT_SIZE a side."""

    rgb: np.ndarray
    embeddings: list[torch.Tensor]
    point_cache: dict[Point, list[MaskCandidate]] = field(default_factory=dict)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rgb.shape[0], self.rgb.shape[1]

    def resize_logits(self, logits: np.ndarray) -> np.ndarray:
        return np.asarray(cv2.resize(logits, self.shape[::-1]))


@lru_cache(maxsize=1)
def load_model(device: torch.device) -> Any:
    directory = download_files(NAME, REVISION, layout.TRANSFORMER_FILES, "remove the object by a mask or a box")
    from transformers import Sam2Config, Sam2Model

    def load_image_model() -> Any:
        # The files are those of the video model, which adds memory modules to these weights.
        config = Sam2Config.from_dict(Sam2Config.get_config_dict(directory)[0] | {"model_type": Sam2Config.model_type})
        return Sam2Model.from_pretrained(directory, config=config, use_safetensors=True)

    model = load_transformer(NAME, load_image_model)
    with lock_device(device):
        return torch.nn.Module.to(model, device).eval()


def get_output_shape(shape: tuple[int, ...]) -> tuple[int, int]:
    """Return the height and width at which the masks of a photo of `shape` are computed."""
    height, width = (math.ceil(size * min(1, INPUT_SIZE / max(shape[:2]))) for size in shape[:2])
    return height, width


def encode_photo(photo: Photo, device: torch.device) -> Encoding:
    """Return the encoding of `photo`. Those of the last four photos are cached, at 25 MB each."""
    rgb = resize_to_rgb8(photo, INPUT_SIZE, INPUT_SIZE)
    return encode_image(rgb.tobytes(), get_output_shape(photo.pixels.shape), device)


@lru_cache(maxsize=4)
def encode_image(rgb: bytes, output_shape: tuple[int, int], device: torch.device) -> Encoding:
    pixels = np.frombuffer(rgb, np.uint8).reshape(INPUT_SIZE, INPUT_SIZE, 3)
    return Encoding(resize(pixels, *output_shape), _compute_embeddings(rgb, device))


@torch.inference_mode()
def _compute_embeddings(rgb: bytes, device: torch.device) -> list[torch.Tensor]:
    model = load_model(device)
    # The decoder stays in float32: bfloat16 would round a point by several pixels.
    with lock_device(device), autocast_on_cpu(device):
        embeddings = model.get_image_embeddings(to_normalized_tensor(rgb, INPUT_SIZE, device))
        return [embedding.float() for embedding in embeddings]


def predict_at_point(encoding: Encoding, point: Point) -> list[MaskCandidate]:
    """Return `predict_masks` of one point. An interactive selection repeats its earlier points, so they are cached."""
    candidates = encoding.point_cache.get(point) or predict_masks(encoding, [point])
    if len(encoding.point_cache) >= MAX_CACHED_POINTS:
        encoding.point_cache.clear()
    encoding.point_cache[point] = candidates
    return candidates


@torch.inference_mode()
def predict_masks(
    encoding: Encoding, points: Sequence[Point] = (), box: Box | None = None, window: Box | None = None
) -> list[MaskCandidate]:
    """Return three candidates at different scales, such as a pocket, a shirt and a person.

    With a `window`, only the tokens near it are decoded, and everything else is background.
    """
    prompt = [(*point, INCLUDED) for point in points]
    if box is not None:
        rows, columns = box
        prompt[:0] = (columns.start, rows.start, TOP_LEFT), (columns.stop - 1, rows.stop - 1, BOTTOM_RIGHT)
    grid_shape = TOKEN_GRID_SIZE, TOKEN_GRID_SIZE
    window = window or (slice(0, encoding.shape[0]), slice(0, encoding.shape[1]))
    tokens = expand_box(resize_box(window, encoding.shape, grid_shape), TOKEN_MARGIN, grid_shape)

    def crop_tokens(features: torch.Tensor) -> torch.Tensor:
        rows, columns = scale_box(tokens, features.shape[-1] // TOKEN_GRID_SIZE)
        return features[..., rows, columns]

    device = encoding.embeddings[0].device
    model = load_model(device)
    with lock_device(device):
        values = torch.tensor([[prompt]], device=device)
        positions = (values[..., :2] + 0.5) * INPUT_SIZE / torch.tensor(encoding.shape[::-1], device=device) - 0.5
        sparse_prompt, dense_prompt = model.get_prompt_embeddings(positions, values[..., 2])
        *high_resolution_features, image_embeddings = map(crop_tokens, encoding.embeddings)
        masks, predicted_ious, *_ = model.mask_decoder(
            image_embeddings=image_embeddings,
            image_positional_embeddings=crop_tokens(model.get_image_wide_positional_embeddings()),
            sparse_prompt_embeddings=sparse_prompt,
            dense_prompt_embeddings=crop_tokens(dense_prompt),
            multimask_output=True,
            high_resolution_features=high_resolution_features,
        )
        logits = np.full((3, LOGITS_SIZE, LOGITS_SIZE), BACKGROUND_LOGIT, np.float32)
        logits[:, *scale_box(tokens, LOGITS_SIZE // TOKEN_GRID_SIZE)] = masks[0, 0].cpu().numpy()
        return list(map(MaskCandidate, logits, predicted_ious[0, 0].tolist()))
