"""A decoded image, with everything that is needed to write it back in the same format."""

import dataclasses
import io
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import cv2
import numpy as np
from PIL import Image, ImageCms

from ..messages import Message
from .metadata import Metadata
from .metadata.exif import PREFIX

MODE_BY_CHANNELS = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}
# By EXIF orientation: whether the stored image is transposed, then flipped vertically, then flipped horizontally.
ORIENTATION_STEPS = {
    1: (False, False, False), 2: (False, False, True), 3: (False, True, True), 4: (False, True, False),
    5: (True, False, False), 6: (True, False, True), 7: (True, True, True), 8: (True, True, False),
}  # fmt: skip


class EncodedFile(NamedTuple):
    data: bytes
    notes: tuple[Message, ...] = ()


@dataclass(frozen=True)
class LossySource:
    """The upright pixels that a lossy file decoded to. An encoder compares with them to find what an edit changed."""

    pixels: np.ndarray
    padding: tuple[tuple[int, int], ...] = ((0, 0), (0, 0))  # added since decoding, as the `pad_width` of `np.pad`

    def pad(self, padding: tuple[tuple[int, int], ...]) -> Self:
        return type(self)(self.pixels, tuple((a + c, b + d) for (a, b), (c, d) in zip(self.padding, padding)))

    def get_changed_mask(self, pixels: np.ndarray) -> np.ndarray | None:
        """Return the H,W mask of `pixels` that differ from the source, or None if the two cannot be compared."""
        ((top, bottom), (left, right)), (height, width, channel_count) = self.padding, self.pixels.shape
        expected = (top + height + bottom, left + width + right, channel_count), self.pixels.dtype
        # An in-place edit of a writeable array, such as a deep copy, has changed the source too.
        is_aliased = self.pixels.flags.writeable and np.may_share_memory(pixels, self.pixels)
        if (pixels.shape, pixels.dtype) != expected or is_aliased:
            return None
        interior = np.ascontiguousarray(pixels[top : top + height, left : left + width])
        return np.pad(cv2.inRange(interior, self.pixels, self.pixels) == 0, self.padding, constant_values=True)


@dataclass(frozen=True)
class Bitmap:
    """The input and output of the codecs. `pixels` is H,W,C and upright: uint8, uint16, or float32 in [0, 1]."""

    pixels: np.ndarray
    mode: str  # L, LA, RGB, RGBA or CMYK, at any bit depth. Alpha is never premultiplied
    format: str | None = None
    orientation: int = 1  # the EXIF orientation that was applied after decoding
    file_bit_depth: int = 8  # `pixels` spans the full range of its dtype, whatever this is
    icc_profile: bytes | None = None
    cicp: tuple[int, int] | None = None  # H.273 primaries and transfer, if they define a color space other than sRGB
    implied_profile: bytes | None = None  # an ICC profile for a color space that the file specifies in another way
    metadata: Metadata = field(default_factory=Metadata)
    settings: object = field(default=None, repr=False)  # of a class that only the codec of `format` knows
    lossy_source: LossySource | None = field(default=None, repr=False)  # None for a lossless file
    indexed: Image.Image | None = None  # the upright original, if its mode was P or 1
    color_key: tuple[int, ...] | None = None  # the transparent color that the alpha channel was derived from
    gain_map: "Bitmap | None" = None  # upright, at any resolution
    notes: tuple[Message, ...] = ()

    @property
    def size(self) -> tuple[int, int]:
        """The width and height."""
        return self.pixels.shape[1], self.pixels.shape[0]

    @property
    def bit_depth(self) -> int:
        """The number of significant bits in a sample."""
        dtype_bit_depth = 8 * self.pixels.itemsize
        return self.file_bit_depth if 8 < self.file_bit_depth < dtype_bit_depth == 16 else dtype_bit_depth

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def with_notes(self, *notes: Message) -> Self:
        return self.replace(notes=tuple(dict.fromkeys((*self.notes, *notes))))

    def with_lossy_source(self) -> Self:
        """Record the current pixels as those of a lossy file."""
        return self.replace(lossy_source=LossySource(self.pixels))

    def get_settings[Settings](self, settings_class: type[Settings]) -> Settings:
        """Return `settings` if they belong to the codec that defines `settings_class`, or else its defaults."""
        return self.settings if isinstance(self.settings, settings_class) else settings_class()

    def to_upright(self, orientation: int) -> Self:
        """Rotate decoded pixels from their stored to their displayed `orientation`."""
        return self._orient(orientation).replace(orientation=orientation)

    def to_stored(self) -> Self:
        """Undo `to_upright`."""
        return self._orient(invert_orientation(self.orientation))

    def _orient(self, orientation: int) -> Self:
        indexed = self.indexed
        operations = Image.Transpose.TRANSPOSE, Image.Transpose.FLIP_TOP_BOTTOM, Image.Transpose.FLIP_LEFT_RIGHT
        for operation, applies in zip(operations, ORIENTATION_STEPS[orientation]):
            indexed = indexed.transpose(operation) if indexed and applies else indexed
        return self.replace(pixels=orient_pixels(self.pixels, orientation), indexed=indexed)

    def get_exif_bytes(self) -> bytes:
        """Return the EXIF for the stored image, without the prefix that JPEG adds."""
        return self.metadata.exif.with_orientation(self.orientation).to_bytes()

    def to_uint8(self) -> Self:
        if self.pixels.dtype == np.uint8:
            return self
        if self.pixels.dtype == np.uint16:
            pixels = cv2.convertScaleAbs(self.pixels, alpha=1 / 257).reshape(self.pixels.shape)
            return self.replace(pixels=pixels, color_key=None)
        return self.replace(pixels=np.rint(self.pixels.clip(0, 1) * 255).astype(np.uint8))

    def convert(self, mode: str) -> Self:
        """Convert CMYK or gray to RGB as `mode` requires, and composite onto white if `mode` has no alpha."""
        photo = self
        if self.mode == "CMYK":
            image = self.to_bare_image()
            if self.icc_profile:
                with suppress(ImageCms.PyCMSError):  # viewers also ignore a corrupt or non-CMYK profile
                    profiles = io.BytesIO(self.icc_profile), ImageCms.createProfile("sRGB")
                    image = ImageCms.profileToProfile(image, *profiles, outputMode="RGB") or image
            photo = self.with_srgb_pixels(np.array(image.convert("RGB")))
        if photo.mode.endswith("A") and not mode.endswith("A"):
            color, alpha = np.split(photo.to_uint8().pixels.astype(np.uint16), [-1], 2)
            composite = 255 - ((255 - color) * alpha + 127) // 255
            photo = photo.replace(pixels=composite.astype(np.uint8), mode=photo.mode[:-1])
        if photo.mode.startswith("L") and not mode.startswith("L"):  # a gray profile does not apply to RGB
            photo = photo.with_srgb_pixels(np.ascontiguousarray(photo.pixels[..., [0, 0, 0, 1][: 2 + len(photo.mode)]]))
        return photo.replace(indexed=None, color_key=None)

    def with_srgb_pixels(self, pixels: np.ndarray) -> Self:
        """Replace the pixels with gray or RGB `pixels` in sRGB, and clear the color space and the palette."""
        cleared = dict.fromkeys(("icc_profile", "cicp", "implied_profile", "indexed", "color_key"))
        return self.replace(pixels=pixels, mode=MODE_BY_CHANNELS[pixels.shape[2]], **cleared)

    def expand_color_key(self, color_key: tuple[int, ...]) -> Self:
        """Add an alpha channel that is transparent where the color equals `color_key`."""
        alpha = (self.pixels != color_key).any(2) * self.pixels.dtype.type(np.iinfo(self.pixels.dtype).max)
        pixels = np.dstack([self.pixels, alpha])
        return self.replace(pixels=pixels, mode=f"{self.mode}A", indexed=None, color_key=color_key)

    def restore_color_key(self) -> Self:
        """Undo `expand_color_key`. Alpha is thresholded at half, and opaque pixels of the key's color change by 1."""
        if self.color_key is None or not self.mode.endswith("A"):
            return self
        colors = self.pixels[..., :-1].copy()
        colors[(colors == self.color_key).all(2), -1] ^= 1
        colors[self.pixels[..., -1] <= np.iinfo(colors.dtype).max // 2] = self.color_key
        return self.replace(pixels=colors, mode=self.mode[:-1])

    def to_image(self) -> Image.Image:
        """Return an upright Pillow image in the original mode. Pillow supports 16 bits only for gray without alpha."""
        image = self.to_bare_image()
        metadata = self.metadata.with_size(*image.size)
        exif = metadata.exif.to_bytes()
        info = {
            "icc_profile": self.icc_profile or self.implied_profile,
            "dpi": metadata.dpi,
            "exif": exif and PREFIX + exif,
            "xmp": metadata.xmp,
        }
        image.info.update({key: value for key, value in info.items() if value})
        return image

    def to_bare_image(self) -> Image.Image:
        """Return `to_image()` without the ICC profile and the metadata."""
        if self.indexed is not None:
            return self._map_to_palette(self.indexed)
        if self.mode == "L" and self.pixels.dtype == np.uint16:
            return Image.fromarray(self.pixels[..., 0])
        photo = self.to_uint8().restore_color_key()
        image = Image.frombytes(photo.mode, photo.size, np.ascontiguousarray(photo.pixels).data)
        if key := photo.color_key:
            image.info["transparency"] = key if len(key) > 1 else key[0]
        return image

    def _map_to_palette(self, original: Image.Image) -> Image.Image:
        """Keep the palette index of unchanged pixels, and map changed pixels to the nearest entry."""
        if original.mode == "1":
            return Image.fromarray(self.pixels[..., 0] > 127)
        indices = np.array(original)
        palette_image = original.crop((0, 0, len(original.getpalette() or ()) // 3, 1))
        palette_image.frombytes(bytes(range(palette_image.width)))
        palette = np.array(palette_image.convert(self.mode))[0]
        changed = (palette.take(indices, 0, mode="clip") != self.pixels).any(2)
        colors = self.pixels[changed].astype(np.float32)
        if len(colors):
            _, nearest = cv2.batchDistance(colors, palette.astype(np.float32), cv2.CV_32F, K=1)
            indices[changed] = nearest[:, 0]
        image = original.copy()
        image.info = {name: original.info[name] for name in original.info.keys() & {"transparency"}}
        image.frombytes(indices.data)
        return image


def create_bitmap(samples: np.ndarray, bit_depth: int, mode: str | None = None) -> Bitmap:
    """Scale H,W or H,W,C `samples` of `bit_depth` bits to the full range of uint8 or uint16."""
    samples = np.ascontiguousarray(samples.reshape(*samples.shape[:2], -1))
    pixels = rescale_samples(samples, bit_depth, 8 if bit_depth <= 8 else 16)
    return Bitmap(pixels, mode or MODE_BY_CHANNELS[pixels.shape[2]], file_bit_depth=bit_depth)


def rescale_samples(samples: np.ndarray, bit_depth: int, new_bit_depth: int) -> np.ndarray:
    if bit_depth == new_bit_depth:
        return samples
    table = np.rint(np.linspace(0, 2**new_bit_depth - 1, 2**bit_depth))
    return table.astype(np.uint8 if new_bit_depth <= 8 else np.uint16)[samples]


def unpremultiply_alpha(pixels: np.ndarray) -> np.ndarray:
    (*colors, alpha), max_value = cv2.split(pixels), np.iinfo(pixels.dtype).max
    return cv2.merge([*(cv2.divide(color, alpha, scale=max_value) for color in colors), alpha])


def premultiply_alpha(pixels: np.ndarray) -> np.ndarray:
    (*colors, alpha), max_value = cv2.split(pixels), np.iinfo(pixels.dtype).max
    return cv2.merge([*(cv2.multiply(color, alpha, scale=1 / max_value) for color in colors), alpha])


def invert_orientation(orientation: int) -> int:
    return {6: 8, 8: 6}.get(orientation, orientation)


def orient_pixels(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF `orientation` to stored H,W,C `pixels`."""
    (transpose, flip_vertical, flip_horizontal), channel_count = ORIENTATION_STEPS[orientation], pixels.shape[2]
    if transpose:
        pixels = cv2.transpose(pixels)
    if flip_vertical or flip_horizontal:
        pixels = cv2.flip(pixels, -1 if flip_vertical and flip_horizontal else int(flip_horizontal))
    return pixels if pixels.ndim == 3 else pixels.reshape(*pixels.shape, channel_count)


def get_oriented_view(array: np.ndarray, orientation: int) -> np.ndarray:
    """Apply an EXIF `orientation` to the first two axes of `array`, without a copy."""
    transpose, flip_vertical, flip_horizontal = ORIENTATION_STEPS[orientation]
    array = array.swapaxes(0, 1) if transpose else array
    return array[:: -1 if flip_vertical else 1, :: -1 if flip_horizontal else 1]


def orient_regions(metadata: Metadata, size: tuple[int, int], orientation: int) -> Metadata:
    """Apply an EXIF `orientation` to the tagged regions of an image whose width and height were `size`."""
    if orientation == 1:
        return metadata
    transpose, flip_vertical, flip_horizontal = ORIENTATION_STEPS[orientation]
    new_size = size[::-1] if transpose else size

    def map_points(points: np.ndarray) -> np.ndarray:
        points = points[:, ::-1] if transpose else points
        return np.where((flip_horizontal, flip_vertical), new_size - points, points)

    return metadata.transform_regions(size, new_size, map_points)
