"""Notes on the parts of a file that are never written back."""

from collections.abc import Mapping

from ..messages import Message

_REASON = "because it could still show the removed object"
GAIN_MAP = Message("gain_map_dropped", "The file's HDR gain map cannot be kept, so the result is SDR.")
DEPTH_MAP = Message("depth_map_dropped", f"The file's depth map is not kept, {_REASON}.")
MOTION_VIDEO = Message("motion_video_dropped", f"The motion photo's video is not kept, {_REASON}.")
LAYERS = Message("layers_dropped", f"The file's Photoshop layer data is not kept, {_REASON}.")
EXTRA_CHANNELS = Message(
    "extra_channels_dropped",
    "The file's extra channels are not kept, because they could still show the removed object.",
)
MAKER_NOTES = Message(
    "maker_notes_dropped", "The camera's maker notes are not kept, because they can contain a preview of the original."
)
CONTENT_CREDENTIALS = Message(
    "content_credentials_dropped",
    "The file's content credentials (C2PA) are not kept, because an edit invalidates their signature.",
)


def describe_secondary_images(image_count: int) -> Message:
    return Message(
        "secondary_images_dropped", "The file contains {count} images; only the primary is kept.", count=image_count
    )


def select_notes(conditions: Mapping[Message, object]) -> tuple[Message, ...]:
    """Return the keys of `conditions` whose value is true."""
    return tuple(note for note, condition in conditions.items() if condition)
