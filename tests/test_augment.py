import numpy as np
import pytest
import torch

from inpaint_models.training.augment import augment_images
from inpaint_models.training.settings import AugmentationSettings


def augment_copy(images, **settings):
    return augment_images(images.clone(), AugmentationSettings(flip=False, **settings), np.random.default_rng(0))


def create_noise(count):
    return 0.4 + 0.2 * torch.rand(count, 3, 64, 64, generator=torch.Generator().manual_seed(0))


def test_default_settings_without_flip_change_nothing():
    assert torch.equal(augment_copy(create_noise(4)), create_noise(4))


def test_pose_jitter_shifts_most_images_slightly():
    dots = torch.zeros(200, 3, 64, 64)
    dots[..., 30:33, 30:33] = 1
    column_sums = augment_copy(dots, pose_jitter=0.06)[:, 0].sum(1)
    shifts = (column_sums * torch.arange(64)).sum(1) / column_sums.sum(1) - 31
    assert (shifts.abs() < 1e-3).float().mean() == pytest.approx(0.3, abs=0.07)
    assert 0.5 < shifts.std() < 1.2


def test_degraded_applies_to_its_fraction_of_the_batch():
    result = augment_copy(create_noise(8), degraded=0.25)
    assert torch.equal(result[2:], create_noise(8)[2:])
    assert result[:2].std() < 0.7 * create_noise(8).std()


def test_shadow_jitter_tints_some_shadows_and_keeps_black_and_white():
    grays = torch.tensor([0, 0.3, 0.9, 1]).expand(64, 3, 4, 4)
    black, shadow, highlight, white = (augment_copy(grays, shadow_jitter=0.05) - grays).std(1)[:, 0].T
    assert not black.any()
    assert not white.any()
    assert 10 < shadow.count_nonzero() < 35
    assert shadow.sum() > 10 * highlight.sum()


def test_saturation_jitter_keeps_the_brightness():
    result = augment_copy(create_noise(8), saturation_jitter=0.3)
    torch.testing.assert_close(result.mean(1), create_noise(8).mean(1))
    assert not torch.allclose(result, create_noise(8), atol=0.01)
