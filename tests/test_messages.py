import copy
import pickle

from inpaint_models import InputError
from inpaint_models.messages import Message, format_message


def test_front_end_template_replaces_the_text_of_nested_messages():
    reason = Message("too_large", "above max_pixels={limit}", limit=5)
    error = InputError(Message("cannot_read", "{path}: {reason}", path="{a}.jpg", reason=reason))
    assert str(error) == format_message(error, {}) == "{a}.jpg: above max_pixels=5"
    assert format_message(error, {"too_large": "above --max {limit}"}) == "{a}.jpg: above --max 5"
    assert format_message(InputError("{plain}"), {}) == "{plain}"


def test_message_survives_pickling_and_copying():
    message = Message("code", "{template}", template="{text}")
    for duplicate in (pickle.loads(pickle.dumps(message)), copy.deepcopy(message)):
        assert (duplicate, duplicate.code, duplicate.parameters) == ("{text}", "code", {"template": "{text}"})
