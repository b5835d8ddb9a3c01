"""Lists the image files in a directory, and pairs images with masks by name."""

import logging
import os
import re
import stat
import unicodedata
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from ..errors import InputError
from ..utils.paths import FileId, get_file_id
from .formats import FORMAT_BY_SUFFIX

logger = logging.getLogger(__name__)
_MASK_STEM = re.compile(r"(.+)_mask\d*")


@dataclass
class Listing:
    root: Path
    images: list[Path] = field(default_factory=list)  # below `root`, sorted
    directory_ids: set[FileId] = field(default_factory=set)  # of `root` and its subdirectories, also excluded ones
    errors: list[str] = field(default_factory=list)  # one for each entry that could not be used


class ImagePair(NamedTuple):
    image: Path
    mask: Path | None
    name: Path  # of the result, relative to an output directory


def list_directory(root: Path, excluded_directories: Iterable[Path] = ()) -> Listing:
    """List the image files at any depth. Symbolic links are followed, and hidden entries are skipped."""
    listing, excluded_ids = Listing(root), set(map(get_file_id, excluded_directories))

    def visit_path(path: Path, ancestors: tuple[Path, ...]) -> None:
        try:
            mode, has_image_suffix = path.stat().st_mode, path.suffix.lower() in FORMAT_BY_SUFFIX
            if stat.S_ISDIR(mode):
                visit_directory(path, ancestors)
            elif has_image_suffix and stat.S_ISREG(mode):
                listing.images.append(path)
            elif has_image_suffix:  # opening a FIFO would block
                listing.errors.append(f"{path}: not a regular file")
        except OSError as error:
            listing.errors.append(f"{path}: {error.strerror}")

    def visit_directory(directory: Path, ancestors: tuple[Path, ...]) -> None:
        directory_id, real_path = get_file_id(directory), Path(os.path.realpath(directory))
        if ancestors and directory_id in excluded_ids:
            listing.directory_ids.add(directory_id)
        elif any(ancestor.is_relative_to(real_path) for ancestor in ancestors):
            listing.errors.append(f"{directory}: symbolic link to a parent directory")
        else:
            listing.directory_ids.add(directory_id)
            for path in sorted(directory.iterdir()):
                if not path.name.startswith("."):
                    visit_path(path, (*ancestors, real_path))

    visit_path(root, ())
    return listing


def find_images(directory: Path) -> list[Path]:
    """Return the image files of `list_directory`, and log its errors."""
    listing = list_directory(directory)
    for error in listing.errors:
        logger.warning(error)
    return listing.images


def _get_pairing_key(relative_path: Path, stem: str) -> str:
    return unicodedata.normalize("NFC", f"{relative_path.parent}/{stem}")  # macOS stores names decomposed


def pair_masks(images: Listing, masks: Listing) -> tuple[list[ImagePair], list[str]]:
    """Return the pairs, and an error message for each image whose mask is missing or ambiguous.

    An image with several masks is in several pairs, each named after its mask, as in LaMa.
    Raises `InputError` if there is no pair.
    """
    is_same_root = get_file_id(images.root) == get_file_id(masks.root)
    same_stem_masks, suffixed_masks = defaultdict(list), defaultdict(list)
    for mask in masks.images:
        relative_path = mask.relative_to(masks.root)
        if match := _MASK_STEM.fullmatch(mask.stem):
            suffixed_masks[_get_pairing_key(relative_path, match[1])].append(mask)
        if not is_same_root:
            same_stem_masks[_get_pairing_key(relative_path, mask.stem)].append(mask)

    pairs, errors = [], []
    for image in images.images:
        name = image.relative_to(images.root)
        key = _get_pairing_key(name, image.stem)
        matches = same_stem_masks[key] or suffixed_masks[key]
        if not matches:
            if not (is_same_root and _MASK_STEM.fullmatch(image.stem)):
                errors.append(f"{image}: no mask was found")
        elif len({mask.stem for mask in matches}) < len(matches):
            errors.append(f"{image}: ambiguous masks: {', '.join(mask.name for mask in matches)}")
        else:
            pairs += [ImagePair(image, mask, name.with_stem(mask.stem) if matches[1:] else name) for mask in matches]
    if not pairs:
        summary = (
            f"found no image with a mask in {images.root} and {masks.root}. "
            "A mask for a.jpg is named a.png, a_mask.png or a_mask001.png"
        )
        raise InputError("\n".join([summary, *(images.errors + masks.errors + errors)[:5]]))
    return pairs, errors
