import numpy as np
import pytest
from helpers import create_test_hole, create_test_photo

from inpaint_models import InputError
from inpaint_models.editing import EditRequest, edit_image
from inpaint_models.image_io import load_image
from inpaint_models.image_io.margins import Margins


def test_result_mask_covers_the_inverted_mask_the_box_and_the_margins(pipe):
    request = EditRequest(
        ~create_test_hole(), boxes=[(100, 80, 110, 90)], margins=Margins(left=16), grow=0, invert_mask=True
    )
    result = edit_image(pipe, load_image(create_test_photo()), request)
    removed = create_test_hole()
    removed[80:90, 100:110] = True
    assert np.array_equal(result.mask, np.pad(removed, ((0, 0), (16, 0)), constant_values=True))
    assert np.array_equal(result.photo.pixels[~result.mask], create_test_photo()[~removed])


@pytest.mark.parametrize("edit_request", [EditRequest(), EditRequest(create_test_hole(), aspect="40:1")])
def test_empty_or_oversized_request_is_refused_before_the_pipeline_is_used(edit_request):
    with pytest.raises(InputError):
        edit_image(None, load_image(create_test_photo()), edit_request, max_pixels=100_000)
