"""`cf-cgan-mae`, with the real prior."""

import cv2
import numpy as np
import pytest
import skimage.data
import torch
from helpers import create_test_hole, create_test_photo, run_inpaint
from huggingface_hub import constants

from inpaint_models import CFCGANModel, InpaintPipeline, InputError, MAEPrior


@pytest.fixture(scope="module")
def mae():
    return InpaintPipeline.from_pretrained("cf-cgan-mae", device="cpu")


@pytest.fixture
def offline(monkeypatch, tmp_path):
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))


def test_prior_lowers_the_error_on_outlines(mae, pipe):
    image, errors = skimage.data.coffee(), []
    for center in ((180, 90), (400, 100), (130, 290), (440, 300), (290, 360)):
        mask = cv2.circle(np.zeros(image.shape[:2], np.uint8), center, 45, 1, -1).view(bool)
        errors.append([cv2.absdiff(each.fill(image, mask).photo.pixels, image)[mask].mean() for each in (mae, pipe)])
    with_prior, without = np.mean(errors, 0)
    assert with_prior < 0.9 * without


def test_no_object_is_hallucinated_above_a_branch(mae):
    image = (np.random.default_rng(0).normal(0, 1, (400, 400, 1)) + np.array([20, 120, 200])).astype(np.uint8)
    cv2.line(image, (0, 350), (400, 270), (90, 70, 50), 24)
    mask = cv2.ellipse(np.zeros((400, 400), np.uint8), (200, 190), (80, 125), 0, 0, 360, 1, -1).view(bool)
    assert cv2.absdiff(mae.fill(image, mask).photo.pixels, image)[:260].max() <= 8


@pytest.mark.usefixtures("offline")
def test_offline_only_a_wide_hole_fails_and_names_the_other_model():
    mae = InpaintPipeline.from_pretrained("cf-cgan-mae", device="cpu")
    wire = cv2.line(np.zeros((300, 400), np.uint8), (0, 20), (400, 280), 1, 7).view(bool)
    assert (
        cv2.absdiff(mae.fill(create_test_photo(300, 400), wire).photo.pixels, create_test_photo(300, 400))[wire].mean()
        < 15
    )
    with pytest.raises(InputError, match=r"facebook/vit-mae-base is not downloaded.*cf-cgan-scenes"):
        mae.fill(create_test_photo(300, 400), create_test_hole(300, 400))


def test_export_is_refused(tmp_path, capsys):
    assert run_inpaint("export", "--model", "cf-cgan-mae", "--output", tmp_path / "a.onnx") == 1
    assert "cf-cgan-scenes" in capsys.readouterr().err
    assert not list(tmp_path.iterdir())


@pytest.mark.usefixtures("offline")
def test_forward_never_downloads():
    model = CFCGANModel.from_pretrained("cf-cgan-mae")
    image, mask = torch.rand(1, 3, 96, 128), torch.from_numpy(create_test_hole()).float()[None, None]
    with pytest.raises(InputError, match="conditioning=MAEPrior"):
        model(image, mask)
    with pytest.raises(InputError, match=r"load\(\)"):
        MAEPrior.for_model(model)(image, mask)


def test_bare_model_with_conditioning_equals_the_pipeline_without_texture(mae):
    image, mask = (
        torch.from_numpy(create_test_photo()).permute(2, 0, 1)[None] / 255,
        torch.from_numpy(create_test_hole()).float()[None, None],
    )
    model = CFCGANModel.from_pretrained("cf-cgan-mae")
    sample = model(image, mask, conditioning=MAEPrior.for_model(model).load()(image, mask)).sample
    expected = mae.get_generator(mae.scene_model).predict(create_test_photo(), create_test_hole()).image
    assert np.abs(sample[0].permute(1, 2, 0).detach().numpy() - expected).max() < 2 / 255


def test_loaded_prior_moves_with_the_pipeline():
    pipeline = InpaintPipeline.from_pretrained("cf-cgan-mae", device="cpu")
    expected = pipeline.fill(create_test_photo(), create_test_hole()).photo.pixels
    assert pipeline.to(torch.float64).prior.network.dtype == torch.float64
    assert np.array_equal(
        pipeline.to(torch.float32).fill(create_test_photo(), create_test_hole()).photo.pixels, expected
    )
