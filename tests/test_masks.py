import numpy as np
import pytest

from inpaint_models.data import masks


@pytest.mark.parametrize(("kind", "fraction"), [("large", 0.35), ("thin", 0.28), ("medium", 0.23), ("thick", 0.26)])
def test_mean_hole_fractions_match_lama(kind, fraction):
    rng = np.random.default_rng(0)
    assert np.mean([masks.KINDS[kind](rng, 256, 256).mean() for _ in range(600)]) == pytest.approx(fraction, abs=0.025)


@pytest.mark.parametrize("kind", masks.KINDS)
@pytest.mark.parametrize("shape", [(64, 200), (300, 90), (9, 9)])
def test_every_kind_has_the_requested_shape_and_is_deterministic(kind, shape):
    first, second = (masks.KINDS[kind](np.random.default_rng(3), *shape) for _ in range(2))
    assert (first.shape, first.dtype) == (shape, bool)
    assert np.array_equal(first, second)


@pytest.mark.parametrize("kind", ["box", "strokes", "large"])
@pytest.mark.parametrize("fraction", [0.02, 0.3, 0.7])
def test_mask_covers_the_requested_fraction(kind, fraction):
    assert masks.sample_mask_with_fraction(kind, 300, 420, fraction, seed=1).mean() == pytest.approx(
        fraction, abs=0.015
    )


@pytest.mark.parametrize(("percent", "side"), [(5, 57), (10, 81), (15, 99), (20, 114), (30, 140), (40, 162)])
def test_centered_squares_have_the_expected_side(percent, side):
    start = (256 - side) // 2
    expected = np.pad(np.ones((side, side), bool), (start, 256 - side - start))
    assert np.array_equal(masks.KINDS[f"centre-{percent}"](np.random.default_rng(0), 256, 256), expected)
