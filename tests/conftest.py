import functools
import os

import datasets
import pytest
import skimage.data
import timm
import torch
from fake_hub import hub  # noqa: F401
from PIL import Image
from runs import make_arguments  # noqa: F401
from safetensors.torch import save_file

from inpaint_models import InpaintPipeline, SubjectDetector

datasets.config.SLEEP_TIME_ON_THREADS_SHUTDOWN = 0
# The expected values are the CPU's, whatever else this machine has.
os.environ.update(CUDA_VISIBLE_DEVICES="", ACCELERATE_USE_CPU="1")
torch.backends.mps.is_available = functools.cache(lambda: False)


@pytest.fixture(autouse=True)
def seed():
    """So that no test's random numbers depend on those that ran before it."""
    torch.manual_seed(0)


@pytest.fixture(scope="session")
def pipe():
    """As it is offline. DETR and SAM would add seconds to every fill beside a person or an animal."""
    detector = SubjectDetector(segments_instances=False)
    return InpaintPipeline.from_pretrained("cf-cgan-scenes", device="cpu", subject_detector=detector)


@pytest.fixture(scope="session")
def tiny_vgg(tmp_path_factory):
    """VGG-16's layout with 8 channels and random weights."""
    torch.manual_seed(0)
    tensors = {}
    for index in (0, 2, 5, 7, 10, 12, 14, 17, 19, 21, 24, 26, 28):
        tensors[f"features.{index}.weight"] = 0.17 * torch.randn(8, 8 if index else 3, 3, 3)
        tensors[f"features.{index}.bias"] = torch.full((8,), 0.1)
    path = tmp_path_factory.mktemp("vgg") / "vgg.safetensors"
    save_file(tensors, path)
    return str(path)


@pytest.fixture(scope="session")
def tiny_backbone(tmp_path_factory):
    """timm's smallest ResNet, with random weights."""
    torch.manual_seed(0)
    folder = tmp_path_factory.mktemp("backbone")
    timm.models._hub.save_for_hf(timm.create_model("test_resnet"), folder, safe_serialization=True)
    return str(folder)


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder of 24 different crops."""
    folder = tmp_path_factory.mktemp("photos")
    sources = [skimage.data.astronaut(), skimage.data.coffee(), skimage.data.chelsea()]
    for i in range(24):
        Image.fromarray(sources[i % 3][7 * i :, 11 * i :][:96, :128]).save(folder / f"{i:02d}.png")
    return folder
