"""The server's state for one opened image: all its versions and mask layers, which are immutable.

The undo history is in the page, which names a version in each request. So a request always acts on the displayed image.
"""

import dataclasses
import secrets
import threading
import time
from collections import OrderedDict
from dataclasses import dataclass

import numpy as np
from PIL import Image

from ..errors import InputError
from ..image_io import Photo
from .mask_operations import Layer
from .rect import Rect

MAX_SESSIONS = 256
MAX_TOTAL_BYTES = 2 * 2**30  # of all sessions
MAX_HISTORY_BYTES = 2**29  # of one session's versions and layers
IDLE_TIMEOUT_SECONDS = 3600
ORIGINAL_VERSION = "original"


class SessionExpiredError(InputError):
    """The session has timed out or was evicted."""


@dataclass(frozen=True)
class Version:
    """An edited image, stored as its difference from the version `parent`."""

    parent: str
    rect: Rect  # of the whole image
    filled_layer: Layer
    filled_pixels: np.ndarray
    template: Photo  # the image's other fields, with empty `pixels`


def _count_bytes(value: object, seen_ids: set[int]) -> int:
    """Return the size of the arrays, images and byte strings in `value` that are not in `seen_ids`, and add them."""
    if id(value) in seen_ids:
        return 0
    seen_ids.add(id(value))
    if isinstance(value, np.ndarray | bytes):
        return value.nbytes if isinstance(value, np.ndarray) else len(value)
    if isinstance(value, Image.Image):
        return value.width * value.height
    if dataclasses.is_dataclass(value):
        value = vars(value)
    children = value.values() if isinstance(value, dict) else value if isinstance(value, list | tuple) else ()
    return sum(_count_bytes(child, seen_ids) for child in children)


class Session:
    def __init__(self, image: Photo, name: str) -> None:
        self.id, self.name, self.last_access_time = secrets.token_hex(16), name, time.monotonic()
        self._original, self._entries = image, dict[str, Version | Layer]()
        self._cached = ORIGINAL_VERSION, image  # the most recently used version, with all its pixels
        self._seen_ids = set[int]()
        self._original_bytes, self._history_bytes = _count_bytes(image, self._seen_ids), 0

    @property
    def byte_count(self) -> int:
        version, image = self._cached
        return self._original_bytes + self._history_bytes + (version != ORIGINAL_VERSION) * image.pixels.nbytes

    def _add_entry(self, entry: Version | Layer) -> str:
        size = _count_bytes(entry, seen_ids := set(self._seen_ids))
        if self._history_bytes + size > MAX_HISTORY_BYTES:
            raise InputError(
                f"this photo's history has reached the limit of {MAX_HISTORY_BYTES // 2**20} MB. "
                "Download the photo, and open that file to continue"
            )
        self._entries[key := secrets.token_hex(8)] = entry
        self._seen_ids, self._history_bytes = seen_ids, self._history_bytes + size
        return key

    def add_layer(self, mask: np.ndarray, version: str) -> str:
        return self._add_entry(Layer.from_mask(mask, self.get_rect(version)))

    def add_version(self, parent: str, image: Photo, filled_mask: np.ndarray, rect: Rect) -> str:
        layer = Layer.from_mask(filled_mask, rect)
        box = layer.rect.to_box(rect)
        template = image.replace(pixels=np.empty(0))
        key = self._add_entry(Version(parent, rect, layer, image.pixels[box][filled_mask[box]], template))
        self._cached = key, image
        return key

    def is_layer(self, key: str) -> bool:
        return isinstance(self._entries.get(key), Layer)

    def get_layer(self, key: str) -> Layer:
        """Return the layer `key`, or the mask that the version `key` filled."""
        entry = self._entries.get(key)
        return entry if isinstance(entry, Layer) else self._get_version(key).filled_layer

    def _get_version(self, key: str) -> Version:
        if not isinstance(version := self._entries.get(key), Version):
            raise InputError("this photo has no such edit")
        return version

    def get_rect(self, key: str) -> Rect:
        """Return the rectangle of a version or a layer."""
        if key == ORIGINAL_VERSION:
            height, width, _ = self._original.pixels.shape
            return Rect(0, 0, width, height)
        return (self.get_layer(key) if self.is_layer(key) else self._get_version(key)).rect

    def get_image(self, version: str) -> Photo:
        if version == ORIGINAL_VERSION:
            return self._original
        if (cached := self._cached)[0] != version:  # read once, because a preview request runs in another thread
            cached = self._cached = version, self._rebuild_image(version)
        return cached[1]

    def _rebuild_image(self, key: str) -> Photo:
        versions = [target := self._get_version(key)]
        while versions[-1].parent != ORIGINAL_VERSION:
            versions.append(self._get_version(versions[-1].parent))
        original = self._original.pixels
        pixels = np.empty((*target.rect.shape, original.shape[2]), original.dtype)
        pixels[self.get_rect(ORIGINAL_VERSION).to_box(target.rect)] = original
        for version in reversed(versions):
            layer = version.filled_layer
            pixels[layer.rect.to_box(target.rect)][layer.to_mask(layer.rect)] = version.filled_pixels
        return target.template.replace(pixels=pixels)


class SessionStore:
    """An LRU cache of sessions. A session's id is its only credential, and cannot be guessed."""

    def __init__(self) -> None:
        self._sessions, self._lock = OrderedDict[str, Session](), threading.Lock()

    def add(self, session: Session) -> None:
        with self._lock:
            self._sessions[session.id] = session

    def get(self, session_id: str) -> Session:
        """Return the session, and restart its idle timeout."""
        with self._lock:
            if (session := self._sessions.get(session_id)) is None:
                raise SessionExpiredError("the server no longer holds this photo. Please open it again")
            self._sessions.move_to_end(session_id)
            session.last_access_time = time.monotonic()
            return session

    def evict_sessions(self) -> None:
        """Drop those that have timed out, and the least recently used while a limit is exceeded."""
        with self._lock:
            total_bytes = sum(session.byte_count for session in self._sessions.values())
            for session in list(self._sessions.values()):
                count = len(self._sessions)
                is_over_limit = count > 1 and (total_bytes > MAX_TOTAL_BYTES or count > MAX_SESSIONS)
                if is_over_limit or time.monotonic() - session.last_access_time > IDLE_TIMEOUT_SECONDS:
                    total_bytes -= self._sessions.pop(session.id).byte_count
