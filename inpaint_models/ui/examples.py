"""The example images, each with a brush stroke."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from ..image_io import Photo, load_image
from ..utils.image_ops import resize
from .mask_operations import Stroke
from .previews import encode_jpeg_url

THUMBNAIL_SIDE = 192


@dataclass(frozen=True)
class Example:
    file_name: str
    caption: str
    stroke: Stroke

    def load_image(self) -> Photo:
        return load_image(Path(__file__).with_name("example_images") / self.file_name)

    def render_thumbnail(self) -> str:
        """Return a data URL of a square crop around the stroke."""
        pixels, points = self.load_image().pixels, np.array(self.stroke.points)
        side = min(*pixels.shape[:2], 4 * int(np.ptp(points, axis=0).max() + self.stroke.size))
        left, top = (points.mean(0) - side / 2).clip(0, np.subtract(pixels.shape[1::-1], side)).astype(int)
        return encode_jpeg_url(resize(pixels[top : top + side, left : left + side], THUMBNAIL_SIDE, THUMBNAIL_SIDE))


EXAMPLES = (
    Example("rocket.jpg", "Remove the rocket", Stroke(kind="paint", size=34, points=[(322, 135), (322, 395)])),
    Example("astronaut.jpg", "Remove the badge", Stroke(kind="paint", size=98, points=[(170, 384), (170, 385)])),
    Example("coffee.jpg", "Remove the handle", Stroke(kind="paint", size=58, points=[(232, 248), (222, 280)])),
    Example("astronaut.jpg", "Redraw an eye", Stroke(kind="paint", size=24, points=[(238, 102), (254, 103)])),
)
