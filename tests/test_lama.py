import argparse
import collections
import os

import numpy as np
import pytest
import torch
from helpers import ROOT, create_test_hole, create_test_photo, randomize_parameters, run_inpaint
from spandrel.architectures.LaMa import LaMa

from inpaint_models import CFCGANModel, InpaintPipeline


class MaliciousPickle:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.fixture(scope="module")
def lama():
    torch.manual_seed(0)
    return randomize_parameters(LaMa(in_nc=4)).eval().requires_grad_(False)


def create_lightning_checkpoint(lama, marker_path):
    tensors = collections.OrderedDict((f"generator.{name}", t) for name, t in lama.model.state_dict().items())
    tensors["discriminator.model0.0.weight"] = torch.zeros(3)
    options = argparse.Namespace(cache=collections.defaultdict(dict, a={}), queue=collections.deque([1]), kinds={1})
    return {
        "state_dict": tensors,
        "hyper_parameters": options,
        "callbacks": {MaliciousPickle: MaliciousPickle(str(marker_path))},
    }


def assert_conversion_matches(file, directory, image, mask, expected):
    assert run_inpaint("convert-lama", file, "--output", directory) == 0
    assert expected.std() > 0.005
    actual = CFCGANModel.from_pretrained(directory)(image, mask).stages["coarse"]
    assert torch.allclose(actual, expected, atol=5e-5, rtol=0)


def test_lightning_checkpoint_is_converted_without_running_code(lama, tmp_path):
    image, mask = torch.rand(1, 3, 72, 104), torch.from_numpy(create_test_hole(72, 104)).float()[None, None]
    torch.save(create_lightning_checkpoint(lama, tmp_path / "ran"), file := tmp_path / "lama.ckpt")
    assert_conversion_matches(file, tmp_path / "model", image, mask, lama.model(image * (1 - mask), mask))
    assert not (tmp_path / "ran").exists()


def test_torchscript_file_is_converted(tmp_path):
    """The file is a small random LaMa, nested as IOPaint's is. torch 2.11 traced it and computed its output."""
    with np.load(ROOT / "tests/data/lama-torchscript-output.npz") as stored:
        tensors = [torch.from_numpy(stored[name]) for name in ("image", "mask", "output")]
    assert_conversion_matches(ROOT / "tests/data/lama-torchscript.pt", tmp_path / "model", *tensors)


def test_converted_model_fills_and_fine_tunes(lama, tmp_path, photos, tiny_vgg):
    torch.save(lama.state_dict(), tmp_path / "lama.pt")
    assert run_inpaint("convert-lama", tmp_path / "lama.pt", "--output", tmp_path / "model") == 0
    flags = f"--init-from {tmp_path}/model --data {photos} --output {tmp_path}/run --max-steps 1 --batch-size 2"
    assert run_inpaint("train", *flags.split(), "--set", f"vgg={tiny_vgg}", "size=64", "model.enhancers=1") == 0
    assert "LaMa" in (tmp_path / "run/model/README.md").read_text()
    result = (
        InpaintPipeline.from_pretrained(tmp_path / "model")(create_test_photo(), create_test_hole()).photos[0].pixels
    )
    assert np.array_equal((result != create_test_photo()).any(2), create_test_hole())


def test_other_files_are_refused(lama, tmp_path, capsys):
    (tmp_path / "text").write_text("hello")
    torch.save({"weight": torch.zeros(2)}, tmp_path / "other")
    torch.save(dict(list(lama.state_dict().items())[:40]), tmp_path / "part")
    for name, message in (("text", "not a checkpoint"), ("other", "no LaMa generator"), ("part", "lacks")):
        assert run_inpaint("convert-lama", tmp_path / name, "--output", tmp_path / "model") == 1
        assert message in capsys.readouterr().err
    assert not (tmp_path / "model").exists()
