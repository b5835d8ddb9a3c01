"""Helpers for training runs with tiny networks."""

import json

import pytest
import torch
from helpers import TINY, create_test_hole, run_inpaint

from inpaint_models.commands import train
from inpaint_models.commands.parser import create_parser
from inpaint_models.training.batches import BatchLoader
from inpaint_models.training.checkpoint import read_checkpoint
from inpaint_models.training.dataset import ImageDataset
from inpaint_models.training.mask_sampler import MaskSampler
from inpaint_models.training.settings import load_preset

CF, PA = "cf-cgan-celeba-hq", "pa-deepfill-coco"


@pytest.fixture
def make_arguments(photos, tiny_vgg, tiny_backbone, tmp_path):
    """Return a function that builds the arguments of `inpaint train`, with the output in `tmp_path / "run"`."""

    def make_arguments(*overrides, preset=CF, steps=4):
        options = ["--preset", preset, "--data", photos, "--output", tmp_path / "run", "--max-steps", steps]
        defaults = ["size=64", "sizes=[]", "batch_size=2", "validation_split=null", "log_every=1"]
        defaults += [f"vgg={tiny_vgg}", f"backbone={tiny_backbone}", *TINY.get(load_preset(preset)["paper"], [])]
        return [*map(str, options), "--set", *defaults, *overrides]

    return make_arguments


def run_training(arguments):
    return run_inpaint("train", *arguments)


def resume_training(run_directory, *arguments):
    return run_inpaint("train", "--resume", "--output", run_directory, *arguments)


def create_trainer(arguments):
    options = vars(create_parser().parse_args(["train", *map(str, arguments)]))
    return train.create_trainer(**{k: v for k, v in options.items() if k not in ("handler", "extra", "push_to_hub")})


def create_loader(settings, device="cpu"):
    return BatchLoader(ImageDataset(settings), MaskSampler(settings, settings.size), settings, torch.device(device))


def create_batch(seed=0):
    images = torch.rand(2, 3, 64, 64, generator=torch.Generator().manual_seed(seed))
    return images, torch.from_numpy(create_test_hole(64, 64)).float().expand(2, 1, -1, -1)


def run_step(train_step, get_batch=create_batch, step=0):
    return train_step.apply_gradients(train_step.compute_gradients(get_batch, step), step, progress=0.1)


def read_log(run_directory, key):
    records = map(json.loads, (run_directory / "log.jsonl").read_text().splitlines())
    return [record[key] for record in records if key in record]


def read_saved_step(run_directory):
    return read_checkpoint(run_directory)["counters"]["step"]


def are_tensors_equal(expected, actual):
    return all(torch.equal(expected[name], actual[name]) for name in expected)


def read_saved_files(run_directory):
    return {path: path.read_bytes() for path in (run_directory / "checkpoint.pt", *run_directory.glob("model/*"))}
