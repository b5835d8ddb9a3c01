"""The inputs of the selection networks. The processors of SAM and DETR in `transformers` need torchvision."""

import math
from typing import NamedTuple

import cv2
import numpy as np
import torch

from ..image_io import Photo, to_rgb8
from ..models.ops import normalize
from ..utils.boxes import Box, get_box_shape
from ..utils.device import has_native_bf16
from ..utils.image_ops import copy_where, fill_push_pull, max_pool_mask, resize, resize_mask_conservatively


def _clear_transparent_pixels(photo: Photo, pixels: np.ndarray) -> np.ndarray:
    """Return `pixels` with zeros where alpha is zero, so that resizing does not mix an invisible color into an edge."""
    return pixels * (pixels[..., -1:] > 0) if photo.mode in ("LA", "RGBA") else pixels


def resize_to_rgb8(photo: Photo, height: int, width: int) -> np.ndarray:
    """Return `photo` as `height`,`width`,3 uint8 sRGB."""
    pixels = _clear_transparent_pixels(photo, photo.pixels)
    if pixels[..., 0].size > 4 * height * width:  # area averaging of a large image is slower than SAM's decoder
        pixels = cv2.resize(pixels, (2 * width, 2 * height)).reshape(2 * height, 2 * width, -1)
    return to_rgb8(photo, resize(pixels, height, width, cubic=True))


def to_normalized_tensor(rgb: bytes, width: int, device: torch.device) -> torch.Tensor:
    """Convert H,`width`,3 sRGB bytes to a 1,3,H,W tensor with the ImageNet normalization."""
    pixels = np.frombuffer(rgb, np.uint8).reshape(1, -1, width, 3)
    return normalize(torch.from_numpy(pixels / np.float32(255)).permute(0, 3, 1, 2).to(device))


def autocast_on_cpu(device: torch.device) -> torch.autocast:
    """Return a context that computes in bfloat16 if `device` is a CPU with those instructions."""
    return torch.autocast("cpu", enabled=device.type == "cpu" and has_native_bf16(device))


class View(NamedTuple):
    """A resized box of a photo, whose sides are multiples of 32. The hole of `rgb` is interpolated."""

    rgb: np.ndarray
    hole: np.ndarray


def create_view(photo: Photo, mask: np.ndarray, box: Box, side: int) -> View:
    """Return `box` at about `side` squared pixels. No pixel under `mask` contributes to it."""
    shape = get_box_shape(box)
    scale = min(side / math.sqrt(math.prod(shape)), 2 * side / max(shape), 2)
    height, width = (32 * max(1, round(length * scale / 32)) for length in shape)
    step = max(1, int(0.5 / scale))  # averaging every pixel of a large image would take longer than the networks
    pixels, hole = (np.ascontiguousarray(array[box][::step, ::step]) for array in (photo.pixels, mask))
    copy_where(pixels := _clear_transparent_pixels(photo, pixels).copy(), np.zeros_like(pixels), hole)
    rgb, hole = (
        to_rgb8(photo, np.nan_to_num(resize(pixels, height, width))),
        resize_mask_conservatively(hole, height, width),
    )
    small = fill_push_pull(resize(rgb, height // 4, width // 4).astype(np.float32), max_pool_mask(hole, 4))
    return View(np.where(hole[..., None], resize(small, height, width).astype(np.uint8), rgb), hole)
