"""On a CUDA device: agreement with the CPU, latency and training speed."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from inpaint_models import InpaintPipeline
from inpaint_models.hub import released

from .cases import load_small_case
from .interfaces import create_training_row, measure_training_speed
from .measurement import Row, measure_cost


def _run_generator(pipeline: InpaintPipeline, image: np.ndarray, mask: np.ndarray) -> np.ndarray:
    return pipeline.get_generator(pipeline.face_model or pipeline.scene_model).predict(image, mask).image


def measure_inference(path: Path, device: str = "cuda") -> Iterator[Row]:
    image, mask = load_small_case(path)
    for name in released.PURPOSES:
        expected = _run_generator(InpaintPipeline.from_pretrained(name, device="cpu"), image, mask)
        for dtype in (torch.float32, torch.float16, torch.bfloat16):
            pipeline = InpaintPipeline.from_pretrained(name, device=device, dtype=dtype)
            error = np.abs(_run_generator(pipeline, image, mask) - expected).max()
            seconds = measure_cost(partial(pipeline.fill, image, mask)).seconds
            yield Row(f"512 px, {dtype}", name, f"{seconds:.3f} s", ratio=f"at most {error:.4f} from the CPU's fp32")


def measure_training(path: Path, directory: Path) -> Iterator[Row]:
    measure_speed, last_stage = partial(measure_training_speed, path, directory), "stages=[{share: 1}]"
    full_size = "size=256", "batch_size=64", "vgg_layers=null", "vgg_crop=null", "vgg_images=null"
    speed = measure_speed("cf-cgan-scenes", 200, last_stage, *full_size)
    yield create_training_row("256 px, all losses", "cf-cgan-scenes", *speed)
    for preset in ("cf-cgan-celeba-hq", "pa-deepfill-coco"):
        fp32, bf16 = (measure_speed(preset, 60, last_stage, f"precision={name}")[0] for name in ("no", "bf16"))
        yield Row("Last stage, bf16", preset, f"{bf16:.0f} images/s", ratio=f"{bf16 / fp32:.2f} × fp32")
