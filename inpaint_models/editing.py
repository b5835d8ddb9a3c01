"""One edit of an image (select, fill, extend), shared by the command, the HTTP API and the page."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch

from .errors import InputError
from .image_io import Photo, fit_mask
from .image_io.formats import MAX_PIXELS, check_size
from .image_io.margins import Margins
from .messages import Message
from .pipeline import InpaintPipeline
from .pipeline.outpaint import Aspect, resolve_margins
from .pipeline.output import Result
from .pipeline.pipeline import Grow
from .selection import find_people, select_object, select_people, select_shadow, select_text
from .selection.coordinates import Coordinates, resolve_box, resolve_point


@dataclass(frozen=True)
class ObjectPrompt:
    """The parameters of `select_object` for one object."""

    points: Sequence[Coordinates] = ()
    exclude: Sequence[Coordinates] = ()
    box: Coordinates | None = None


@dataclass(frozen=True, eq=False)
class EditRequest:
    """The hole is the union of `mask`, `objects`, `boxes`, the background `people` and the `text`.

    With `text`, the boxes only limit the text search. `invert_mask` applies to `mask` alone. `shadow` adds the shadows
    of everything but the text. The image is extended to `aspect`, or by `margins`, after the hole is filled. The other
    fields are parameters of `InpaintPipeline.fill`.
    """

    mask: np.ndarray | None = None  # boolean H,W, with the aspect ratio of the image
    objects: Sequence[ObjectPrompt] = ()
    boxes: Sequence[Coordinates] = ()
    people: bool = False
    text: bool = False
    shadow: bool = False
    aspect: Aspect | None = None
    margins: Sequence[int | str] | None = None  # left, top, right, bottom: pixels, or percentages like "25%"
    grow: Grow = "auto"
    invert_mask: bool = False
    protect: np.ndarray | Literal["auto"] | None = "auto"  # a mask is boolean, like `mask`
    texture: bool = True
    portrait: bool = False
    seed: int = 0

    @property
    def has_hole(self) -> bool:
        return self.mask is not None or bool(self.objects or self.boxes or self.people or self.text)

    @property
    def has_extension(self) -> bool:
        return self.aspect is not None or self.margins is not None

    @property
    def needs_segmentation(self) -> bool:
        """Whether the selection uses the networks that `selection.subjects.load_networks` downloads."""
        return bool(self.objects or self.people or self.shadow)


def _convert_margins(image: Photo, margins: Sequence[int | str] | None) -> Margins:
    """Return `margins` in pixels. A percentage is of the width for left and right, and otherwise of the height."""
    if margins is None:
        return Margins()
    if len(margins) != 4 or not all(re.fullmatch(r"[0-9]{1,9}|[0-9]{0,9}\.?[0-9]{1,9}%", str(m)) for m in margins):
        raise InputError(
            'margins are left, top, right and bottom, each a non-negative integer or a percentage like "25%", '
            f"not {','.join(map(str, margins))}"
        )
    pairs = zip(map(str, margins), image.pixels.shape[1::-1] * 2)
    return Margins(*(round(float(text[:-1]) * size / 100) if "%" in text else int(text) for text, size in pairs))


def get_output_size(image: Photo, request: EditRequest) -> tuple[int, int]:
    """Return the `(width, height)` of the edited image."""
    height, width = image.pixels.shape[:2]
    if not request.has_extension:
        return width, height
    left, top, right, bottom = resolve_margins(image, request.aspect, _convert_margins(image, request.margins))
    return left + width + right, top + height + bottom


def select_mask(
    image: Photo, request: EditRequest, device: str | torch.device | None = None
) -> tuple[np.ndarray, list[str]]:
    """Return the hole that `request` describes, and a note for each search that found nothing."""
    mask, notes = np.zeros(image.pixels.shape[:2], bool), list[str]()
    if request.mask is not None:
        mask |= fit_mask(request.mask, *mask.shape) ^ request.invert_mask
    for box in () if request.text else request.boxes:
        mask[resolve_box(mask.shape, box)] = True
    if request.people:
        people_mask = select_people(image, device=device)
        mask |= people_mask
        if not people_mask.any():
            notes.append(
                Message("no_background_people", "No people were found besides the main subjects, who are kept.")
                if find_people(image, device=device)
                else Message("no_people_found", "No people were found.")
            )
    if request.shadow:
        mask |= select_shadow(image, mask, device=device)
    for prompt in request.objects:
        object_mask = select_object(image, **vars(prompt), include_shadow=request.shadow, device=device)
        mask |= object_mask
        if object_mask.any():
            continue
        if prompt.box is None:
            x, y = resolve_point(mask.shape, prompt.points[0])
            notes.append(Message("no_object_found", "No object was found at {x},{y}.", x=x, y=y))
        else:
            box_text = ",".join(map(str, prompt.box))
            notes.append(Message("no_object_in_box", "No object was found in the box {box}.", box=box_text))
    if request.text:
        text_mask = np.any([select_text(image, box) for box in request.boxes] or [select_text(image)], 0)
        mask |= text_mask
        if not text_mask.any():
            notes.append(Message("no_text_found", "No text was found."))
    return mask, notes


def edit_image(
    pipeline: InpaintPipeline, image: Photo, request: EditRequest, *, max_pixels: int = MAX_PIXELS, **options: Any
) -> Result:
    """Select, fill and extend. The result's mask and notes cover all three steps.

    An output above `max_pixels` is refused before any step runs. `options` go to both `fill` and `fill_margins`.
    """
    if not (request.has_hole or request.has_extension):
        raise InputError(Message("empty_request", "specify mask, objects, boxes, people, text, aspect or margins"))
    check_size(*get_output_size(image, request), max_pixels)
    options |= {"protect": request.protect, "texture": request.texture, "seed": request.seed}
    mask, notes = select_mask(image, request, pipeline.device)
    if request.has_hole:
        result = pipeline.fill(image, mask, grow=request.grow, portrait=request.portrait, **options)
        image, mask, notes = result.photo, result.mask, notes + result.notes
    if request.has_extension:
        result = pipeline.fill_margins(image, request.aspect, _convert_margins(image, request.margins), **options)
        result.mask[~result.mask] = mask.ravel()  # the pixels outside the margins are those of `image`
        notes += result.notes
    result.notes = list(dict.fromkeys(notes))
    return result
