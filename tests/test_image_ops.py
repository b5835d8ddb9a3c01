import numpy as np
import pytest
import skimage.data
from scipy.ndimage import gaussian_filter

from inpaint_models.utils.image_ops import gaussian_blur


@pytest.mark.parametrize("channels", [0, slice(0, 1), slice(0, 3)])
@pytest.mark.parametrize("sigma", [0, 2, 6, 17.5, 31])
def test_blur_matches_scipy_at_any_sigma(sigma, channels):
    image = skimage.data.astronaut()[:301, :257, channels].astype(np.float32)
    result = gaussian_blur(image, sigma)
    assert result.shape == image.shape
    assert abs(result - gaussian_filter(image, sigma, axes=(0, 1))).mean() < 0.2


def test_sigma_may_exceed_the_image_size():
    assert np.array_equal(gaussian_blur(np.full((2, 5, 3), 9, np.uint8), 40), np.full((2, 5, 3), 9))
