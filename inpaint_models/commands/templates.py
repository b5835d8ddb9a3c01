"""The command's wording of library messages: it names flags where the library names Python parameters."""

from collections.abc import Mapping
from typing import Any

from ..errors import InputError
from ..messages import format_message

TEMPLATES = {
    "name_remains": "A caption or another field still mentions {names}. Use --strip-metadata to remove that too.",
    "mask_covers_image": "the hole covers the whole image, so there are no pixels to fill it from.",
    "mask_nearly_full": "The hole covers {fraction:.0%} of the image.",
    "mask_dilated": "The mask was dilated by up to {radius} pixels to cover a fringe. Use --grow 0 to prevent this.",
    "portrait_needs_face_model": "--portrait needs a face model, such as --model {model}",
    "repository_is_public": "{repo} exists and is public. To upload to it, use `inpaint publish --public`",
    "training_needs_data": "--data is required: a directory of photos, Parquet files or a Hub data set",
    "training_needs_masks": "the setting masks={masks} requires your own masks, from --masks",
    "checkpoint_is_corrupt": "{path} is corrupt or is not a checkpoint. Start a new run with --init-from {model}",
}
_LARGE_HOLE_CODES = "mask_covers_image", "mask_nearly_full"


def format_for_command(message: str | Exception, flags: Mapping[str, Any]) -> str:
    """Return the text of a note or an exception. `flags` are the parsed arguments, which decide what is advised."""
    if isinstance(message, MemoryError):
        return "not enough memory"
    if isinstance(message, Exception) and not isinstance(message, InputError | OSError):
        return f"{type(message).__name__}: {' '.join(str(message).split())}"
    advice = _get_large_hole_advice(flags)
    return format_message(message, TEMPLATES | {code: TEMPLATES[code] + advice for code in _LARGE_HOLE_CODES})


def _get_large_hole_advice(flags: Mapping[str, Any]) -> str:
    if flags.get("grow", "auto") not in ("auto", 0):
        return f" It includes --grow {flags['grow']}."
    if flags.get("mask"):
        color, action = ("Black", "omit") if flags.get("invert_mask") else ("White", "use")
        return f" {color} pixels of --mask are removed; {action} --invert-mask for the opposite."
    return ""
