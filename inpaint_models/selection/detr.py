"""DETR with a ResNet-50 (Carion et al. 2020; Apache-2.0), which detects the 80 categories of COCO.

The checkpoint names a `timm` backbone, and `timm` needs torchvision. The ResNet of `transformers` is the same network.
"""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import torch

from ..hub import layout, released
from ..hub.download import download_files
from ..image_io import Photo
from ..models.loading import load_transformer
from ..utils.device import lock_device
from .preprocessing import autocast_on_cpu, resize_to_rgb8, to_normalized_tensor

NAME, REVISION = released.DETR
INPUT_PIXEL_COUNT, MAX_INPUT_SIDE, MIN_INPUT_SIDE = 704 * 928, 1333, 32
_BACKBONE = r"backbone\.(?:conv_encoder\.)?model\."
_BLOCKS = [
    (rf"{_BACKBONE}layer{stage + 1}\.{block}\.", f"backbone.model.encoder.stages.{stage}.layers.{block}.")
    for stage, block_count in enumerate((3, 4, 6, 3))
    for block in range(block_count)
]
_LAYERS = {
    **{rf"conv{index + 1}\.": f"layer.{index}.convolution." for index in range(3)},
    **{rf"bn{index + 1}\.": f"layer.{index}.normalization." for index in range(3)},
    r"downsample\.0\.": "shortcut.convolution.",
    r"downsample\.1\.": "shortcut.normalization.",
}
_KEY_MAPPING = {
    rf"{_BACKBONE}conv1\.": "backbone.model.embedder.embedder.convolution.",
    rf"{_BACKBONE}bn1\.": "backbone.model.embedder.embedder.normalization.",
    **{old + old_layer: new + new_layer for old, new in _BLOCKS for old_layer, new_layer in _LAYERS.items()},
}


@dataclass(frozen=True)
class Detection:
    label: str
    score: float
    bounds: tuple[float, ...]  # left, top, right, bottom, as fractions of the image's width and height


@lru_cache(maxsize=1)
def load_model(device: torch.device) -> Any:
    directory = download_files(NAME, REVISION, layout.TRANSFORMER_FILES, "select people by points or a mask")
    from transformers import DetrConfig, DetrForObjectDetection, ResNetConfig

    class Detector(DetrForObjectDetection):
        _keys_to_ignore_on_load_unexpected = ["num_batches_tracked"]  # noqa: RUF012

    def load_detector() -> Any:
        backbone = {"backbone": None, "backbone_config": ResNetConfig.from_dict({"out_features": ["stage4"]})}
        config = DetrConfig.from_dict(DetrConfig.get_config_dict(directory)[0] | backbone)
        return Detector.from_pretrained(directory, config=config, key_mapping=_KEY_MAPPING, use_safetensors=True)

    model = load_transformer(NAME, load_detector)
    with lock_device(device):
        return torch.nn.Module.to(model, device).eval()


def detect_objects(photo: Photo, device: torch.device) -> list[Detection]:
    """Return the most probable category of each of the 100 queries, by descending score."""
    shape = photo.pixels.shape[:2]
    scale = min(math.sqrt(INPUT_PIXEL_COUNT / math.prod(shape)), MAX_INPUT_SIDE / max(shape))
    height, width = (max(MIN_INPUT_SIDE, round(size * scale)) for size in shape)
    return run_detector(resize_to_rgb8(photo, height, width).tobytes(), width, device)


@lru_cache(maxsize=4)
@torch.inference_mode()
def run_detector(rgb: bytes, width: int, device: torch.device) -> list[Detection]:
    """Return the detections in the H,`width`,3 sRGB bytes."""
    model = load_model(device)
    with lock_device(device), autocast_on_cpu(device):
        output = model(to_normalized_tensor(rgb, width, device))
        probabilities = output.logits[0].float().softmax(1)[:, :-1].cpu().numpy()  # the last class is "no object"
        centers, sizes = np.split(output.pred_boxes[0].float().cpu().numpy(), 2, 1)
    bounds = np.hstack([centers - sizes / 2, centers + sizes / 2]).clip(0, 1)
    detections = [
        Detection(model.config.id2label[int(row.argmax())], float(row.max()), tuple(corners.tolist()))
        for row, corners in zip(probabilities, bounds)
    ]
    return sorted(detections, key=lambda detection: -detection.score)
