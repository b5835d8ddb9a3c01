"""Models that format version 1 saved, with the outputs and parameter order that its code gave."""

import json

import numpy as np
import pytest
import torch
from helpers import ROOT

from inpaint_models import CFCGANModel, ExtendedCFCGANModel, InpaintPipeline, PADeepFillModel

DIRECTORY = ROOT / "tests/data/models-v1"


@pytest.mark.parametrize(
    ("name", "loader", "expected_class"),
    [
        ("paper", CFCGANModel, CFCGANModel),
        ("paper-with-additions", CFCGANModel, ExtendedCFCGANModel),
        ("compact-with-prior", CFCGANModel, ExtendedCFCGANModel),
        ("pa-deepfill-compact", PADeepFillModel, PADeepFillModel),
    ],
)
@torch.no_grad()
def test_version_1_model_opens_whole(name, loader, expected_class, tmp_path):
    y, x = torch.meshgrid(torch.arange(32.0), torch.arange(48.0), indexing="ij")
    image, hole = torch.stack([x / 48, y / 32, (x + y) % 7 / 7])[None], (x - 20).abs() + (y - 14).abs() < 9
    mask, model = hole.float()[None, None], loader.from_pretrained(DIRECTORY / name)
    model.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "config.json").read_bytes())["_format_version"] == 2
    for each in (model, InpaintPipeline.from_pretrained(tmp_path, device="cpu").scene_model):
        assert type(each) is expected_class
        output = each(image, mask, conditioning=0.2 * image * mask if each.config.get("prior") else None)
        with np.load(DIRECTORY / "expected.npz") as expected:
            np.testing.assert_allclose(output.sample[0][:, hole], expected[name], atol=1e-5)
            # Optimizer states in checkpoints are matched to parameters by this order.
            assert list(dict(each.named_parameters())) == list(expected[f"{name} parameters"])


def test_new_compact_pa_deepfill_has_a_working_refiner_and_a_version_1_config_does_not_change():
    arguments = {"width": 64, "blocks": 0, "compact": True}
    assert PADeepFillModel(**arguments).refiner.skips
    assert not PADeepFillModel.from_config({"_format_version": 1, **arguments}).refiner.skips
