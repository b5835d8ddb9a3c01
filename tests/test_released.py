"""The released weights still give their stored outputs. For new weights, run this file to store their outputs."""

from pathlib import Path

import numpy as np
import pytest
import skimage.data
import torch

from inpaint_models import InpaintPipeline
from inpaint_models.hub import released
from inpaint_models.models import InpaintModel

STORED = Path(__file__).parent / "data" / "released-outputs.npz"
NAMES = ["cf-cgan-mae", "cf-cgan-scenes", "pa-deepfill-scenes", "cf-cgan-faces", released.UNTRAINED]


@torch.no_grad()
def compute_output(name):
    image = torch.from_numpy(skimage.data.astronaut()[10:202, 130:322].copy()).permute(2, 0, 1)[None] / 255
    mask = torch.zeros(1, 1, 192, 192)
    mask[..., 70:130, 50:120] = 1
    # The prior's precision depends on the processor, so fixed conditioning replaces it.
    model = InpaintModel.from_pretrained(name)
    output = model(image, mask, conditioning=0.3 * (image - 0.5) * mask if model.config.get("prior") else None)
    maps = [output.sample] if output.uncertainty is None else [output.sample, output.uncertainty]
    return torch.cat(maps, 1)[0, :, 70:130:3, 50:120:3].numpy()


@pytest.mark.parametrize("name", NAMES)
def test_released_model_gives_its_stored_output(name):
    with np.load(STORED) as stored:
        np.testing.assert_allclose(compute_output(name), stored[name], atol=1e-3)


def compute_fill(name):
    """Return the whole pipeline's fill as 8×8 means, which rounding in the patch search hardly changes."""
    image, mask = skimage.data.astronaut()[:256, 100:356], np.zeros((256, 256), bool)
    mask[88:120, 128:168] = mask[176:240, 16:80] = True
    filled = InpaintPipeline.from_pretrained(name, device="cpu").fill(image, mask, grow=0).photo.pixels
    return filled.reshape(32, 8, 32, 8, 3).mean((1, 3))[mask[::8, ::8]]


@pytest.mark.parametrize("name", ["auto", *NAMES])
def test_released_pipeline_gives_its_stored_fill(name):
    with np.load(STORED) as stored:
        assert np.abs(compute_fill(name) - stored[f"{name} fill"]).mean() < 4


@torch.no_grad()
def test_pa_deepfill_refiner_adds_texture_without_grid_artifacts():
    image = torch.from_numpy(skimage.data.grass()[:256, :256].copy()).expand(1, 3, -1, -1) / 255
    mask = torch.zeros(1, 1, 256, 256)
    mask[..., 48:208, 48:208] = 1
    stages = InpaintModel.from_pretrained("pa-deepfill-scenes")(image, mask).stages
    change = (stages["refined"] - stages["coarse"])[0, :, 64:192, 64:192].mean(0)
    assert change.std() > 1 / 255
    repeating = change.view(16, 8, 16, 8).mean((0, 2))
    assert repeating.var() < 0.05 * change.var()


if __name__ == "__main__":
    fills = {f"{name} fill": compute_fill(name) for name in ["auto", *NAMES]}
    np.savez_compressed(STORED, **fills, **{name: compute_output(name) for name in NAMES})
