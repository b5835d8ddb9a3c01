"""Detects metadata values that may contain an image."""

import re

MAX_BINARY_LENGTH = 256  # bytes: less than a 10×10 RGB thumbnail
# The start of a JPEG or PNG, raw or in base64, a data URL, and SVG
_SIGNATURES = re.compile(rb"\xff\xd8\xff[\xc0-\xfe]|\x89PNG\r\n|/9j/[24+7]|iVBORw0KGgo|data:image/|<svg\b")
_ENCODED_RUN = re.compile(rb"[A-Za-z0-9+/=%_\r\n-]+")
_CONTROL_CHARACTER = re.compile(rb"[\x01-\x08\x0e-\x1a\x1c-\x1f]")


def has_encoded_image(value: bytes) -> bool:
    """Return whether `value` has an image signature, or over 1,000 characters of base64, hex or percent-encoding."""
    return bool(_SIGNATURES.search(value)) or any(len(run[0]) > 1000 for run in _ENCODED_RUN.finditer(value))


def may_contain_image(text: bytes) -> bool:
    """Return whether a value that should be `text` has an encoded image, or is long and binary."""
    return has_encoded_image(text) or (len(text) > MAX_BINARY_LENGTH and bool(_CONTROL_CHARACTER.search(text)))
