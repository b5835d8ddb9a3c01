"""The compiled kernels against plain NumPy."""

import numpy as np
import pytest

from inpaint_models.pipeline.patchmatch import kernels

CORNER = np.array([0])


@pytest.mark.parametrize("mean_discount", [0, 8, 16])
def test_distance_discounts_the_mean_color_difference(mean_discount):
    rng = np.random.default_rng(mean_discount)
    image = rng.integers(0, 100, (8, 16, 4), np.uint8)
    image[:, 8:] += np.uint8([150, 90, 0, 40])
    weights = rng.choice(np.uint8([8, 32]), image.shape)
    penalty = np.full((1, 9), np.inf, np.float32)
    penalty[0, 8] = 1
    field, costs = np.zeros((1, 1, 2), np.int32), np.zeros((1, 1), np.float32)
    grid = CORNER, CORNER, np.ones((1, 1), bool)
    kernels.search_patches(
        0, 1, image, weights, penalty, np.array([8]), *grid, field.copy(), field, costs, 8, 0.0, 1.0, mean_discount, 0
    )

    difference = image[:, :8].astype(float) - image[:, 8:]
    discount = mean_discount / 16 * 8 * 64 * np.square(difference.mean((0, 1))[:3]).sum()
    assert field.tolist() == [[[0, 8]]]
    assert costs[0, 0] == pytest.approx(
        (weights[:, :8] * difference**2).sum() - discount + kernels.DISTANCE_BIAS, abs=50
    )


@pytest.mark.parametrize("scale", [1, 4])
def test_vote_adds_the_color_offset_and_skips_invalid_pixels(scale):
    rng, side = np.random.default_rng(0), 8 * scale
    image, invalid = rng.integers(0, 200, (side, 2 * side, 3), np.uint8), rng.random((8, 16)) < 0.3
    out, offset = np.full((side, side, 3), -1, np.float32), np.float32([[[5, -7, 0]]])
    patch_arguments = CORNER, CORNER, np.int32([[[0, 8]]]), np.ones((1, 1), np.float32), offset
    kernels.vote_patches(
        0, side, image, invalid, np.ones((8, 16), bool), *patch_arguments, np.ones(side, np.float32), out
    )
    unknown = invalid[:, 8:].repeat(scale, 0).repeat(scale, 1)[..., None]
    np.testing.assert_allclose(out, np.where(unknown, -1, image[:, side:] + offset), atol=1e-3)
