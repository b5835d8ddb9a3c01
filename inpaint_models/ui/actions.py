"""The page's endpoints, one for each public method. Arguments and responses are JSON, in the coordinates of `rect`."""

import math
import time
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BaseModel, Field

from ..data import masks
from ..editing import EditRequest, select_mask
from ..errors import InputError
from ..image_io import Photo, fit_mask, read_mask
from ..image_io.margins import Margins
from ..messages import Message
from ..selection import find_people, select_object, select_shadow, select_text
from ..selection.subjects import encode_photo
from ..utils.boxes import get_bounding_box
from ..utils.image_ops import dilate_mask
from .backend import Backend, Protect
from .comparison import render_stages
from .examples import EXAMPLES
from .jobs import raise_if_stopped
from .mask_operations import Coordinate, MaskOperation, Point, rasterize_mask
from .previews import render_overview, render_preview
from .rect import Rect
from .session import ORIGINAL_VERSION, Session

Response = dict[str, Any]
FloatRect = tuple[Coordinate, Coordinate, Coordinate, Coordinate]
Points = Annotated[list[Point], Field(max_length=32)]
Operations = list[MaskOperation]
Grow = Annotated[int, Field(ge=0, le=256)] | Literal["auto"]
Stride = Annotated[int, Field(ge=1, le=64)]
MAX_CONTOUR_OFFSET = 0.01  # between two selections of one object, as a fraction of the image's longer side


class Upload(BaseModel):
    file: str  # the path on the server
    name: str  # the user's file name


class Prompt(BaseModel):
    """The arguments of `select_object` that select a layer in `version`."""

    version: str
    points: Points = []
    exclude: Points = []
    box: FloatRect | None = None


@dataclass
class PageActions:
    backend: Backend

    # Read-only actions

    def get_downloads(self, retry: bool = False) -> Response:
        """Return the state of each download. `retry` restarts those that failed."""
        manager = self.backend.download_manager
        if retry:
            manager.start_missing()
        states = [{"title": each.title, "state": each.state, "percent": each.percent} for each in manager.downloads]
        return {"downloads": states, "hasSelector": not self.backend.get_selector_error()}

    def keep_alive(self, session: Session) -> Response:
        """Restart the idle timeout, as any action does. Painting sends no other request."""
        return {}

    def get_overview(self, session: Session, key: str) -> Response:
        return {"preview": render_overview(session, key)}

    def get_detail(self, session: Session, key: str, rect: Rect, stride: Stride) -> Response:
        return {"preview": render_preview(session, key, rect, stride)}

    def find_layers(
        self, session: Session, keys: Annotated[list[str], Field(max_length=1000)], point: Point
    ) -> Response:
        """Return those of the layers `keys` that contain `point`."""
        return {"keys": [key for key in keys if session.get_layer(key).contains_point(point)]}

    # Prefetches

    def encode_image(self, session: Session, version: str) -> Response:
        """Cache the work that every selection in `version` needs."""
        self.backend.check_selector()
        encode_photo(session.get_image(version), self.backend.device)
        return {}

    def find_shadow(self, session: Session, version: str, key: str) -> Response:
        """Add a layer with the shadow or reflection of the layer `key`, if it has one."""
        self.backend.check_selector()
        mask = session.get_layer(key).to_mask(session.get_rect(version))
        shadow = select_shadow(session.get_image(version), mask, device=self.backend.device)
        return _add_layer(session, version, shadow) if shadow.any() else {}

    # Opening

    def open_upload(self, upload: Upload) -> Response:
        return self._create_session(self._read_upload(upload), upload.name)

    def open_example(self, index: Annotated[int, Field(ge=0, lt=len(EXAMPLES))]) -> Response:
        example = EXAMPLES[index]
        response = self._create_session(example.load_image(), example.file_name)
        return response | {"operation": example.stroke.model_dump()}

    def _read_upload(self, upload: Upload) -> Photo:
        return self.backend.files.read_upload(upload.file, upload.name, self.backend.max_pixels)

    def _create_session(self, image: Photo, name: str) -> Response:
        self.backend.sessions.add(session := Session(image, name))
        return {
            "session": session.id,
            "name": name,
            "preview": render_overview(session, ORIGINAL_VERSION),
            "marginSteps": list(Margins(1, 1, 1, 1).snap_to_blocks(image)),  # the smallest margin of each side
            "notes": list(image.notes),
        }

    # Layers

    def select_object(self, session: Session, version: str, points: Points, box: FloatRect | None) -> Response:
        prompt = Prompt(version=version, points=points, box=box)
        if not (reason := self.backend.get_selector_error()):
            response = _add_layer(session, version, self._select_prompt(session, prompt), "no object was found there")
            return response | {"prompt": prompt.model_dump()}
        if box is None:
            raise InputError(f"{reason}. Meanwhile, drag a box or use the brush")
        mask, _ = select_mask(session.get_image(version), EditRequest(boxes=[session.get_rect(version).to_local(box)]))
        note = Message("whole_box_selected", "The whole box is selected, because {reason}.", reason=reason)
        return _add_layer(session, version, mask) | {"notes": [note]}

    def _select_prompt(self, session: Session, prompt: Prompt) -> np.ndarray:
        image, to_local = session.get_image(prompt.version), session.get_rect(prompt.version).to_local
        points, exclude = (list(map(to_local, group)) for group in (prompt.points, prompt.exclude))
        return select_object(image, points, exclude, prompt.box and to_local(prompt.box), device=self.backend.device)

    def exclude_part(self, session: Session, key: str, prompt: Prompt, point: Point) -> Response:
        """Add a copy of the layer `key` without the part at `point`.

        Only the part is subtracted, because a person's layer is not exactly what its `prompt`, a box, selects.
        """
        self.backend.check_selector()
        layer, rect = session.get_layer(key), session.get_rect(prompt.version)
        new_prompt = prompt.model_copy(update={"exclude": [*prompt.exclude, point]})
        mask, box = layer.to_mask(rect), layer.rect.to_box(rect)
        before, after = (self._select_prompt(session, each)[box] for each in (prompt, new_prompt))
        if not (part := before & ~after).any():
            raise InputError("no separate part was found there. Use the eraser")
        mask[box] &= after | ~dilate_mask(part, math.ceil(MAX_CONTOUR_OFFSET * max(rect.shape)))
        response = _add_layer(session, prompt.version, mask, "that is the whole object. Use the eraser")
        return response | {"prompt": new_prompt.model_dump()}

    def find_people(self, session: Session, version: str) -> Response:
        """Add a layer for each person."""
        self.backend.check_selector()
        people = []
        for person in find_people(session.get_image(version), device=self.backend.device):
            raise_if_stopped()
            prompt = Prompt(version=version, box=Rect.from_box(person.box, session.get_rect(version)))
            fields = {"prompt": prompt.model_dump(), "isMain": bool(person.is_main)}
            people.append(_add_layer(session, version, person.mask) | fields)
        if not people:
            raise InputError("no people were found in this photo")
        return {"people": people}

    def select_text(self, session: Session, version: str, box: FloatRect | None) -> Response:
        mask = select_text(session.get_image(version), box and session.get_rect(version).to_local(box))
        return _add_layer(session, version, mask, "no text was found there")

    def upload_mask(self, session: Session, version: str, upload: Upload) -> Response:
        mask = read_mask(self._read_upload(upload))
        return _add_layer(session, version, fit_mask(mask, *session.get_rect(version).shape))

    def generate_mask(self, session: Session, version: str, kind: str, percent: float, seed: int) -> Response:
        mask = masks.sample_mask_with_fraction(kind, *session.get_rect(version).shape, percent / 100, abs(seed))
        return _add_layer(session, version, mask)

    # Edits

    def fill_mask(
        self,
        session: Session,
        version: str,
        operations: Operations,
        model: str,
        grow: Grow,
        portrait: bool,
        seed: int,
        protection: Operations,
        auto_protect: bool,
    ) -> Response:
        mask, protect = _build_masks(session, version, operations, protection, auto_protect)
        request = EditRequest(mask=mask, grow=grow, portrait=portrait, protect=protect, seed=seed)
        return self._add_version(session, version, model, request)

    def extend_image(
        self,
        session: Session,
        version: str,
        aspect: str | None,
        margins: Margins,
        model: str,
        seed: int,
        protection: Operations,
        auto_protect: bool,
    ) -> Response:
        margins = margins.snap_to_blocks(session.get_image(version))
        protect = _build_protection(session, version, protection, auto_protect)
        request = EditRequest(aspect=aspect, margins=margins, protect=protect, seed=seed)
        return self._add_version(session, version, model, request)

    def _add_version(self, session: Session, parent: str, model: str, request: EditRequest) -> Response:
        image, rect, start_time = session.get_image(parent), session.get_rect(parent), time.perf_counter()
        result = self.backend.edit_image(model, image, request)
        seconds = time.perf_counter() - start_time
        if not result.mask.any():
            raise InputError(result.notes[0])
        if request.has_extension:
            (rows, columns), (height, width) = get_bounding_box(~result.mask), result.mask.shape
            left, top = rect.left - columns.start, rect.top - rows.start
            rect = Rect(left, top, left + width, top + height)
        version = session.add_version(parent, result.photo, result.mask, rect)
        return {"preview": render_overview(session, version), "seconds": seconds, "notes": result.notes}

    def compare_model(
        self,
        session: Session,
        version: str,
        operations: Operations,
        model: str,
        grow: Grow,
        portrait: bool,
        protection: Operations,
        auto_protect: bool,
    ) -> Response:
        mask, protect = _build_masks(session, version, operations, protection, auto_protect)
        request = EditRequest(mask=mask, grow=grow, portrait=portrait, protect=protect)
        is_generated = all(operation.kind == "generated" for operation in operations)
        return render_stages(self.backend, model, session.get_image(version), request, with_scores=is_generated)

    # Saving

    def save_image(self, session: Session, version: str, strip_metadata: bool) -> Response:
        file, notes = self.backend.files.write_image(session.get_image(version), session.name, strip_metadata)
        return {"file": file, "notes": notes}

    def save_mask(self, session: Session, version: str, operations: Operations, protection: Operations) -> Response:
        """Save the mask of `operations`, or if there are none, the mask that `version` filled."""
        if operations:
            mask, _ = _build_masks(session, version, operations, protection, False)
        else:
            mask = session.get_layer(version).to_mask(session.get_rect(version))
        return {"file": self.backend.files.write_mask(mask, session.name)}


def _build_protection(session: Session, version: str, protection: Operations, auto_protect: bool) -> Protect:
    """Return the pipeline's `protect`: the mask of the strokes `protection`, unless that is empty."""
    if protection and (mask := rasterize_mask(protection, session.get_rect(version), session.get_layer)).any():
        return mask
    return "auto" if auto_protect else None


def _build_masks(
    session: Session, version: str, operations: Operations, protection: Operations, auto_protect: bool
) -> tuple[np.ndarray, Protect]:
    """Return the hole as the page displays it, without what is protected, and the pipeline's `protect`."""
    mask = rasterize_mask(operations, session.get_rect(version), session.get_layer)
    if not mask.any():
        raise InputError("select or paint what you want to remove first")
    protect = _build_protection(session, version, protection, auto_protect)
    if isinstance(protect, np.ndarray):
        mask &= ~protect
        if not mask.any():
            raise InputError("all of the mask is protected. Erase the protection there, or press Clear protection")
    return mask, protect


def _add_layer(session: Session, version: str, mask: np.ndarray, empty_error: str = "that mask is empty") -> Response:
    if not mask.any():
        raise InputError(empty_error)
    return {"preview": render_overview(session, session.add_layer(mask, version))}
