"""The directory of all uploads and downloads, with a size limit and expiry.

Gradio's `delete_cache` misses some of the files that Gradio creates, has no size limit, and deletes nothing at exit.
"""

import os
import secrets
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..errors import InputError
from ..image_io import Photo, load_image, save_image, write_mask
from ..image_io.formats import FORMAT_BY_SUFFIX, get_suffix
from ..messages import Message
from ..utils.atomic_write import create_temporary_directory

MAX_BYTES = 2 * 2**30
MAX_AGE_SECONDS = 3600
MIN_EVICTION_AGE_SECONDS = 600  # a newer upload may belong to a request that is still in the queue
MIN_FILE_BYTES = 4096  # one disk block, which an empty file also uses


@contextmanager
def _hide_server_path(name: str) -> Iterator[None]:
    """Replace the `path` parameter of an `InputError` with the file name that the user knows."""
    try:
        yield
    except InputError as error:
        if isinstance(message := error.args[0], Message) and "path" in message.parameters:
            error.args = (Message(message.code, message.template, **message.parameters | {"path": name}),)
        raise


@dataclass(frozen=True)
class FileStore:
    directory: Path

    def free_space(self, required_bytes: int = 0) -> bool:
        """Delete expired files, and then the oldest until `required_bytes` more fit. Return whether they fit."""
        entries = []
        for path in self.directory.iterdir():
            with suppress(FileNotFoundError):  # Gradio has just renamed an upload
                stats = [file.stat() for file in (path, *path.glob("*"))]
                size = sum(max(MIN_FILE_BYTES, stat.st_size) for stat in stats)
                entries.append((time.time() - max(stat.st_mtime for stat in stats), size, path))
        excess_bytes = sum(size for _, size, _ in entries) + required_bytes - MAX_BYTES
        for age, size, path in sorted(entries, reverse=True):
            if age > (MIN_EVICTION_AGE_SECONDS if excess_bytes > 0 else MAX_AGE_SECONDS):
                shutil.rmtree(path, ignore_errors=True) if path.is_dir() else path.unlink(missing_ok=True)
                excess_bytes -= size
        return excess_bytes <= 0

    def read_upload(self, file: str, name: str, max_pixels: int, keep: bool = False) -> Photo:
        """Decode and delete `file`. With `keep`, a valid image stays, because an API client may refer to it again."""
        path = Path(file).resolve()
        if not (path.is_relative_to(self.directory) and path.is_file()):
            raise InputError(f"{name} is not on the server. Please upload it again")
        try:
            with _hide_server_path(name):
                return load_image(path, max_pixels)
        except InputError:
            keep = False
            raise
        finally:
            if not keep:
                path.unlink(missing_ok=True)

    def write_image(
        self, image: Photo, name: str, strip_metadata: bool = False, quality: int | None = None
    ) -> tuple[str, list[str]]:
        """Save `image` in its original format. Return the path, and the notes on what was lost since loading."""
        suffix = Path(name).suffix
        suffix = suffix if FORMAT_BY_SUFFIX.get(suffix.lower()) == image.format else get_suffix(image.format)
        path = self._create_path(name, f"inpainted{suffix}")
        with _hide_server_path(path.name):
            notes = save_image(image, path, strip_metadata=strip_metadata, quality=quality)
        return str(path), [*image.notes, *notes]

    def write_mask(self, mask: np.ndarray, name: str) -> str:
        path = self._create_path(name, "mask.png")
        with _hide_server_path(path.name):
            write_mask(mask, path)
        return str(path)

    def _create_path(self, name: str, ending: str) -> Path:
        """Return a path in a new directory whose name cannot be guessed."""
        if not self.free_space():
            raise InputError("the server's file storage is full. Please try again later")
        return self.directory / secrets.token_hex(16) / f"{Path(name).stem[:60]}_{ending}"


@contextmanager
def create_file_store() -> Iterator[FileStore]:
    """Point Gradio at a new private directory, which is deleted on exit. Those of killed processes are deleted now."""
    parent = Path(os.environ.get("GRADIO_TEMP_DIR") or tempfile.gettempdir()).resolve()
    with create_temporary_directory(parent, "inpaint-") as directory:
        os.environ["GRADIO_TEMP_DIR"] = str(directory)
        yield FileStore(directory)
