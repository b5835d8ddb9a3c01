"""The public HTTP API. Gradio generates its help page from these components and docstrings.

`gr.api` is not used here: it labels parameters "1st" and "2nd", and has no file components or model choices.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gradio as gr
from pydantic import validate_call

from ..editing import EditRequest, ObjectPrompt, select_mask
from ..errors import InputError
from ..hub import released
from ..image_io import Photo, read_mask
from .backend import Backend, Protect
from .endpoints import EDIT_QUEUE, wrap_endpoint
from .gradio_compat import set_example_payload

MAX_SELECTIONS = 32  # objects, boxes and excluded points in one request
MAX_TEXT_BOXES = 4
API_TEMPLATES = {
    "cannot_read": "cannot use {path}: {reason}",
    "empty_request": "specify mask, objects, object_boxes, boxes, people, text, extend or margins",
}
CoordinateLists = list[list[float | str]] | None


@dataclass
class PublicApi:
    backend: Backend

    def _read_upload(self, file: str | None, parameter: str) -> Photo:
        if not file:
            raise InputError(f"the parameter {parameter} is required")
        return self.backend.files.read_upload(file, Path(file).name, self.backend.max_pixels, keep=True)

    def _create_request(
        self, points: CoordinateLists, object_boxes: CoordinateLists, exclude: CoordinateLists, **fields: Any
    ) -> EditRequest:
        """Every object gets all of `exclude`: `select_object` ignores a point that is not on the object."""
        objects = [ObjectPrompt([point], exclude or ()) for point in points or ()]
        objects += [ObjectPrompt((), exclude or (), box) for box in object_boxes or ()]
        if exclude and not objects:
            raise InputError("the parameter exclude needs objects or object_boxes")
        request = EditRequest(objects=objects, **fields)
        box_count = len(request.boxes)
        selection_count = len(objects) + box_count + len(exclude or ())
        if selection_count > MAX_SELECTIONS or (request.text and box_count > MAX_TEXT_BOXES):
            raise InputError(
                f"the limit is {MAX_SELECTIONS} objects, boxes and excluded points, or {MAX_TEXT_BOXES} boxes with text"
            )
        if request.needs_segmentation:
            self.backend.check_selector()
        return request

    def inpaint(self, image: str, mask: str, model: str) -> str:
        """Remove what is white in the mask, with the defaults of /edit. Returns a file in the image's format."""
        request = EditRequest(mask=read_mask(self._read_upload(mask, "mask")))
        result = self.backend.edit_image(model, self._read_upload(image, "image"), request)
        file, save_notes = self.backend.files.write_image(result.photo, Path(image).name)
        for note in dict.fromkeys(result.notes + save_notes):
            gr.Warning(note)
        return file

    @validate_call
    def edit(
        self,
        image: str,
        mask: str | None = None,
        model: str = released.AUTO,
        objects: CoordinateLists = None,
        boxes: CoordinateLists = None,
        text: bool = False,
        extend: str | None = None,
        grow: int | str = "auto",
        invert_mask: bool = False,
        texture: bool = True,
        portrait: bool = False,
        seed: int = 0,
        strip_metadata: bool = False,
        quality: int | None = None,
        people: bool = False,
        shadow: bool = False,
        exclude: CoordinateLists = None,
        object_boxes: CoordinateLists = None,
        margins: list[int | str] | None = None,
        protect: str | None = None,
        auto_protect: bool = True,
    ) -> tuple[str, str, list[str]]:
        """Remove a mask, objects, boxes, people or text, then extend. Returns the file, the filled mask, and notes."""
        photo, name, files = self._read_upload(image, "image"), Path(image).name, self.backend.files
        default_protect: Protect = "auto" if auto_protect else None
        request = self._create_request(
            objects,
            object_boxes,
            exclude,
            mask=read_mask(self._read_upload(mask, "mask")) if mask else None,
            boxes=boxes or (),
            people=people,
            text=text,
            shadow=shadow,
            aspect=extend or None,
            margins=margins or None,
            protect=read_mask(self._read_upload(protect, "protect")) if protect else default_protect,
            grow=int(grow) if str(grow).isdecimal() else grow,  # the pipeline validates it
            invert_mask=invert_mask,
            texture=texture,
            portrait=portrait,
            seed=seed,
        )
        result = self.backend.edit_image(model, photo, request)
        file, save_notes = files.write_image(result.photo, name, strip_metadata, quality)
        return file, files.write_mask(result.mask, name), list(dict.fromkeys(map(str, result.notes + save_notes)))

    @validate_call
    def select(
        self,
        image: str,
        objects: CoordinateLists = None,
        boxes: CoordinateLists = None,
        text: bool = False,
        people: bool = False,
        shadow: bool = False,
        exclude: CoordinateLists = None,
        object_boxes: CoordinateLists = None,
    ) -> tuple[str, list[str]]:
        """Select objects, boxes, people or text, and remove nothing. Returns the mask and notes."""
        request = self._create_request(
            objects, object_boxes, exclude, boxes=boxes or (), people=people, text=text, shadow=shadow
        )
        mask, notes = select_mask(self._read_upload(image, "image"), request, self.backend.device)
        return self.backend.files.write_mask(mask, Path(image).name), list(map(str, notes))


def _create_file_input(label: str, example_name: str) -> gr.File:
    payload = {"path": example_name, "url": example_name, "meta": {"_type": "gradio.FileData"}}
    return set_example_payload(gr.File(label=label), payload)


def add_public_api(backend: Backend) -> None:
    api = PublicApi(backend)
    with gr.Column(visible=False):
        image = _create_file_input("The image", "photo.jpg")
        mask = _create_file_input("A mask, in which white is removed", "mask.png")
        model = gr.Dropdown(list(backend.models.descriptions), value=released.AUTO, label="Model")
        selection = [
            set_example_payload(gr.JSON(label="Objects: [x, y] on each, in pixels or percentages"), [["50%", "50%"]]),
            set_example_payload(gr.JSON(label="Boxes: [left, top, right, bottom] for each"), [[0, 0, 100, 50]]),
            gr.Checkbox(False, label="Select text, inside the boxes if there are any"),
        ]
        options = [
            set_example_payload(gr.Textbox(None, label="An aspect ratio to extend the image to"), "16:9"),
            set_example_payload(gr.Textbox("auto", label="Pixels to dilate the mask by, or auto"), "auto"),
            gr.Checkbox(False, label="Invert the mask, so that black is removed"),
            gr.Checkbox(True, label="Refine the fill with patches of the image"),
            gr.Checkbox(False, label="The whole image is one aligned portrait"),
            gr.Number(0, precision=0, label="Seed"),
            gr.Checkbox(False, label="Strip the metadata, such as camera data and location"),
            set_example_payload(gr.Number(None, precision=0, label="Output quality, from 1 to 100"), 90),
        ]
        subject_selection = [
            gr.Checkbox(False, label="Select everyone but the main subjects"),
            gr.Checkbox(False, label="Also select shadows and reflections"),
            set_example_payload(gr.JSON(label="Parts to leave out of the objects: [x, y] on each"), [["50%", "60%"]]),
            set_example_payload(gr.JSON(label="Objects: [left, top, right, bottom] around each"), [[0, 0, 100, 50]]),
        ]
        margins = gr.JSON(label="Margins to add in place of extend: [left, top, right, bottom]")
        subject_options = [
            set_example_payload(margins, [0, "25%", 0, 100]),
            _create_file_input("A mask, in which white is protected", "protect.png"),
            gr.Checkbox(True, label="Without a protect mask, protect people, animals and lettering"),
        ]
        edit_inputs = [image, mask, model, *selection, *options, *subject_selection, *subject_options]
        result, result_mask, notes = gr.File(label="The result"), gr.File(label="The mask"), gr.JSON(label="Notes")
        for function, inputs, outputs in (
            (api.inpaint, [image, mask, model], [result]),
            (api.edit, edit_inputs, [result, result_mask, notes]),
            (api.select, [image, *selection, *subject_selection], [result_mask, notes]),
        ):
            endpoint = wrap_endpoint(function, backend.jobs, API_TEMPLATES)
            gr.Button().click(endpoint, inputs, outputs, api_name=function.__name__, **EDIT_QUEUE)
