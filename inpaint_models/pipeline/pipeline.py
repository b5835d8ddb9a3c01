"""The pipeline that the library, the command and the app share."""

from collections.abc import Sequence
from functools import partial
from itertools import cycle
from typing import Any, Literal

import numpy as np

from ..errors import InputError
from ..hub import released
from ..image_io import Photo, fit_mask, load_image, read_mask
from ..image_io.decode import ImageInput
from ..image_io.margins import Margins, pad_image
from ..messages import Message
from ..utils.image_ops import dilate_mask, quantize, resize, resize_mask_conservatively
from .arguments import RandomGenerators, resolve_seeds, split_batch
from .components import PipelineComponents
from .face_crop import plan_face_crops
from .fill import ProgressCallback, fill_crops, fill_scene
from .mask_dilation import dilate_mask_adaptively
from .outpaint import Aspect, outpaint_image, resolve_margins
from .output import OutputType, Result, collect_output
from .patchmatch import GUIDED, MARGINS, PatchMatchConfig
from .protection import Protection, detect_protection, read_protection
from .state import InpaintState
from .steps import ALL_STEPS, TEXTURE_STEPS

Protect = ImageInput | Literal["auto"] | None
Grow = int | Literal["auto"]
NEARLY_FULL_FRACTION = 0.85
_INVERT_ADVICE = "White is removed; if the mask is inverted, pass invert_mask=True."
_TEMPLATES = {
    "portrait_needs_face_model": "portrait=True needs a face model, such as {model}",
    "mask_covers_image": f"the mask covers the whole photo, so there is nothing to fill it from. {_INVERT_ADVICE}",
    "mask_empty": "The mask is empty, so nothing was changed.",
    "mask_protected": "All of the mask is protected, so nothing was changed.",
    "mask_nearly_full": f"The mask covers {{fraction:.0%}} of the photo. {_INVERT_ADVICE}",
    "mask_dilated": "The mask was widened by up to {radius} pixels to cover a fringe. Pass grow=0 to keep it as given.",
    "no_face_found": "No face was found at the mask, so it was filled as scenery.",
    "mask_outside_face": "Part of the mask is not on a face, and was filled as scenery.",
    "already_extended": "The photo is already {aspect}, so it was not extended.",
}


def _create_message(code: str, **parameters: Any) -> Message:
    return Message(code, _TEMPLATES[code], **parameters)


class InpaintPipeline(PipelineComponents):
    """Removes what a mask covers: `pipe(image=photo, mask_image=mask).images[0]`."""

    def __call__(
        self,
        image: ImageInput | Sequence[ImageInput],
        mask_image: ImageInput | Sequence[ImageInput],
        *,
        grow: Grow = "auto",
        invert_mask: bool = False,
        texture: bool = True,
        portrait: bool = False,
        protect: Protect = "auto",
        seed: int | None = 0,
        generator: RandomGenerators = None,
        output_type: OutputType = "pil",
        return_dict: bool = True,
        progress_callback: ProgressCallback | None = None,
    ) -> Any:
        """Fill one image or a batch. A single mask applies to every image, and a single image to every mask.

        Args:
            image: Paths, Pillow images, H,W,C arrays, C,H,W tensors or batches of either, of any size.
            mask_image: The same forms. White is the hole, drawn on the image as it is displayed.
            grow: Pixels to dilate the hole by. "auto" covers a fringe that the object leaves around the mask, if
                there is one, and 0 is the mask as given.
            invert_mask: Black is the hole.
            texture: Rebuild the fill from the image's own patches. False gives the generator's output, upsampled.
            portrait: For a face model: the whole image is one aligned portrait, however much of it is hidden.
            protect: "auto" keeps the people and animals who stay out of the background's fill, and does not copy
                lettering. A mask marks what to protect in place of that, and None protects nothing.
            seed: Another seed gives another fill. None draws one from torch's global generator.
            generator: A `torch.Generator` to draw seeds from, or one for each image.
            output_type: The form of the output's `.images`: "pil", "np" or "pt".
            return_dict: False returns the tuple `(images,)` in place of a `PipelineOutput`.
            progress_callback: Called before each crop with the crops that remain. It may raise to cancel the fill.
        """
        images, masks = split_batch(image), split_batch(mask_image, is_mask=True)
        count = len(masks) if len(images) == 1 else len(images)
        if len(masks) not in (1, count):
            raise InputError(f"there are {len(images)} photos but {len(masks)} masks")
        fill = partial(
            self.fill, grow=grow, invert_mask=invert_mask, texture=texture, portrait=portrait, protect=protect
        )
        inputs = zip(cycle(images), cycle(masks), resolve_seeds(count, seed, generator))
        results = (fill(image, mask, seed=seed, progress_callback=progress_callback) for image, mask, seed in inputs)
        return collect_output(results, output_type, return_dict)

    def fill(
        self,
        image: Any,
        mask_image: Any,
        *,
        grow: Grow = "auto",
        invert_mask: bool = False,
        texture: bool = True,
        portrait: bool = False,
        protect: Protect = "auto",
        seed: int | None = 0,
        stages: bool = False,
        progress_callback: ProgressCallback | None = None,
    ) -> Result:
        """Fill one image, with the options of `__call__`. Notes are returned and not logged."""
        if not (grow == "auto" if isinstance(grow, str) else isinstance(grow, int | np.integer) and grow >= 0):
            raise InputError(f'grow is "auto" or a whole number of pixels from 0, not {grow!r}')
        if portrait and self.face_model is None:
            raise InputError(_create_message("portrait_needs_face_model", model=released.FACES))
        photo, (seed,) = load_image(image), resolve_seeds(1, seed)
        mask, notes = _prepare_mask(photo, mask_image, grow, invert_mask)
        protection = read_protection(
            None if portrait and isinstance(protect, str) and protect == "auto" else protect, photo
        )
        protection = protection or self._detect_protection(photo, mask)
        if protection.kept is not None and mask.any():
            mask = mask & ~protection.kept
            notes += [] if mask.any() else [_create_message("mask_protected")]
        if not mask.any():
            return Result(photo, mask, [*notes, *photo.notes])

        state = InpaintState(photo, mask, steps=self._get_steps(texture), seed=seed, keep_stages=stages)
        if self.face_model and self.face_detector:
            crops = plan_face_crops(
                state, self.get_generator(self.face_model), self.face_detector, portrait, protection.subjects
            )
            fill_crops(state, crops, progress_callback)
            if self.expect_faces and state.holes.any():
                notes.append(_create_message("mask_outside_face" if crops else "no_face_found"))
        fill_scene(state, self.get_generator(self.scene_model), protection, progress_callback)
        filled = photo.with_fill(state.finish(), mask)
        notes += filled.notes
        if photo.gain_map:
            filled = filled.replace(gain_map=self._fill_gain_map(photo.gain_map, mask, seed, progress_callback))
        return Result(filled, mask, notes, {name: photo.replace(pixels=x) for name, x in state.get_stages().items()})

    def extend(
        self,
        image: ImageInput | Sequence[ImageInput],
        aspect: Aspect | None = None,
        *,
        left: int = 0,
        top: int = 0,
        right: int = 0,
        bottom: int = 0,
        protect: Protect = "auto",
        texture: bool = True,
        seed: int | None = 0,
        generator: RandomGenerators = None,
        output_type: OutputType = "pil",
        return_dict: bool = True,
        progress_callback: ProgressCallback | None = None,
    ) -> Any:
        """Enlarge the canvas of one image or a batch, and continue the background into the margins.

        Args:
            aspect: Width to height, such as "16:9" or 1.5. The image is centered, and never cropped.
            left, top, right, bottom: Pixels to add, in place of an aspect.
            protect, texture, seed, generator, output_type, return_dict, progress_callback: As in `__call__`.
        """
        images, margins = split_batch(image), Margins(left, top, right, bottom)
        fill = partial(self.fill_margins, protect=protect, texture=texture, progress_callback=progress_callback)
        inputs = zip(images, resolve_seeds(len(images), seed, generator))
        results = (fill(image, aspect, margins, seed=seed) for image, seed in inputs)
        return collect_output(results, output_type, return_dict)

    def fill_margins(
        self,
        image: Any,
        aspect: Aspect | None,
        margins: Margins | None = None,
        *,
        protect: Protect = "auto",
        texture: bool = True,
        seed: int | None = 0,
        progress_callback: ProgressCallback | None = None,
    ) -> Result:
        """Extend one image, with the options of `extend`. Notes are returned and not logged."""
        photo, (seed,) = load_image(image), resolve_seeds(1, seed)
        margins = resolve_margins(photo, aspect, margins or Margins())
        mask = np.pad(np.zeros(photo.pixels.shape[:2], bool), margins.pad_width, constant_values=True)
        if not any(margins):
            return Result(photo, mask, [_create_message("already_extended", aspect=aspect), *photo.notes])
        fill = partial(self._fill_as_scene, seed=seed, progress_callback=progress_callback, config=MARGINS)
        extended, protection = pad_image(photo, margins), read_protection(protect, photo)
        if protection is None:
            protection = self._detect_protection(extended, mask, use_layers=False)
        elif protection.subjects is not None:
            protection = Protection(np.pad(protection.subjects, margins.pad_width))
        outpaint_image(extended, margins, protection, partial(fill, texture=texture))
        if gain_map := photo.gain_map:
            margins = margins.rescale(photo.pixels.shape, gain_map.pixels.shape)
            extended = extended.replace(
                gain_map=outpaint_image(
                    pad_image(gain_map, margins), margins, Protection(), partial(fill, texture=False)
                )
            )
        return Result(extended, mask, list(extended.notes))

    def warm_up(self) -> None:
        """Compile PatchMatch and load the detectors now, so that the first fill is fast."""
        mask, noise = np.zeros((96, 96), bool), np.random.default_rng(0).integers(256, size=(96, 96, 3))
        mask[40:56, 40:56] = True
        for dtype in (np.uint8, np.uint16):
            self.fill((noise * (np.iinfo(dtype).max // 255)).astype(dtype), mask)

    def _get_steps(self, texture: bool) -> frozenset[str]:
        return ALL_STEPS.difference(self.disabled_steps, () if texture else TEXTURE_STEPS)

    def _detect_protection(self, photo: Photo, mask: np.ndarray, use_layers: bool = True) -> Protection:
        if self.subject_detector is None or not mask.any():
            return Protection()
        return detect_protection(photo, mask, self.subject_detector, use_layers)

    def _fill_as_scene(
        self,
        photo: Photo,
        mask: np.ndarray,
        protection: Protection,
        texture: bool,
        seed: int,
        progress_callback: ProgressCallback | None,
        config: PatchMatchConfig = GUIDED,
    ) -> np.ndarray:
        state = InpaintState(photo, mask, steps=self._get_steps(texture), seed=seed)
        fill_scene(state, self.get_generator(self.scene_model), protection, progress_callback, config)
        return state.finish()

    def _fill_gain_map(
        self, gain_map: Photo, mask: np.ndarray, seed: int, progress_callback: ProgressCallback | None
    ) -> Photo:
        """A viewer interpolates the map, so its hole is dilated by one pixel."""
        hole = dilate_mask(resize_mask_conservatively(mask, *gain_map.pixels.shape[:2]), 1)
        if hole.all():  # nothing to fill from, so use the mean gain of the unmasked pixels
            weights = resize((~mask).astype(np.float32), *hole.shape)
            mean = quantize(np.average(gain_map.pixels, (0, 1), weights), gain_map.pixels.dtype)
            return gain_map.replace(pixels=np.full_like(gain_map.pixels, mean))
        return gain_map.replace(
            pixels=self._fill_as_scene(gain_map, hole, Protection(), False, seed, progress_callback)
        )


def _prepare_mask(photo: Photo, mask_image: Any, grow: Grow, invert_mask: bool) -> tuple[np.ndarray, list[str]]:
    """Return the boolean mask at the size of `photo`, inverted and dilated, and the notes about it."""
    mask = fit_mask(read_mask(mask_image), *photo.pixels.shape[:2])
    mask = dilate_mask(~mask if invert_mask else mask, 0 if grow == "auto" else grow)
    fraction = np.count_nonzero(mask) / mask.size
    if fraction == 1:
        raise InputError(_create_message("mask_covers_image"))
    if fraction == 0:
        return mask, [_create_message("mask_empty")]
    notes = list[str]()
    if fraction > NEARLY_FULL_FRACTION:
        notes.append(_create_message("mask_nearly_full", fraction=fraction))
    if grow == "auto":
        mask, radius = dilate_mask_adaptively(photo.pixels, mask)
        if radius:
            notes.append(_create_message("mask_dilated", radius=radius))
    return mask, notes
