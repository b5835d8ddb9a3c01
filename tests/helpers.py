import os
import subprocess
import sys
from pathlib import Path

import cv2
import numpy as np
import skimage.data
import torch
from PIL import Image, ImageOps

from inpaint_models.commands import main
from inpaint_models.hub import released

ROOT = Path(__file__).parent.parent
TRAINED = [name for name in released.PURPOSES if name != released.UNTRAINED]
TINY = {
    "cf-cgan": ["model.width=4", "model.blocks=1", "model.enhancer_blocks=1", "discriminator.width=4"],
    "pa-deepfill": ["model.width=64", "model.blocks=1", "model.refiner_width=2", "discriminator.width=4"],
}


def create_test_photo(height=96, width=128):
    return cv2.resize(skimage.data.coffee(), (width, height), interpolation=cv2.INTER_AREA)


def create_test_hole(height=96, width=128):
    """Off centre, so that any turn or flip of it is a different mask."""
    mask = np.zeros((height, width), bool)
    mask[height // 6 : height // 2, width // 8 : width // 3] = True
    return mask


def save_mask(mask, path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(mask * np.uint8(255)).save(path)
    return path


def load_displayed(path):
    with Image.open(path) as image:
        return np.array(ImageOps.exif_transpose(image))


def run_inpaint(*arguments):
    return main([str(argument) for argument in arguments])


def start_python(*arguments, env=None, **options):
    """Starts Python in the checkout."""
    return subprocess.Popen(
        [sys.executable, *map(str, arguments)],
        **{"cwd": ROOT, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True, **options},
        env={**os.environ, "PYTHONPATH": str(ROOT), **(env or {})},
    )


def wait_for_exit(process, status=0):
    output = process.communicate(timeout=600)[0]
    assert process.returncode == status, output
    return output


def randomize_parameters(model):
    """Gives layers that start at zero, and BatchNorm statistics, values that matter."""
    with torch.no_grad():
        for name, tensor in model.state_dict().items():
            if name.endswith("running_var"):
                tensor.uniform_(0.5, 1.5)
            elif tensor.is_floating_point() and not tensor.any():
                tensor.normal_(0, 0.05)
    return model
