"""Detects lines of text with PP-OCRv6 (Baidu; Apache-2.0), whose weights ship in `rapidocr`."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import product
from typing import Any, Self

import cv2
import numpy as np
import torch

from ..models.onnx_runtime import import_onnxruntime
from ..utils.boxes import expand_box
from ..utils.image_ops import resize
from .text_filters import enhance_highlights, enhance_light_strokes, has_glyph_pattern

COARSE_SIZE, FINE_SIZE = 960, 3072  # the image's longer side in the pass for large text, and in that for small text
MAX_COARSE_SCALE, MAX_FINE_SCALE = 2, 1.5
TILE_SIZE, TILE_OVERLAP = 640, 96  # of the fine pass. The detector misses a small line in a large, uniform input
WATERMARK_SIZE, LETTERING_SIZE = 640, 384  # the longer side of the filtered images, in the passes for rotated text
MIN_RECOGNITION_SCORE = 0.75  # windows and railings are detected, but not recognized
MIN_FILTERED_CHARACTER_COUNT = 3  # of distinct characters in a filtered image, where objects resemble glyphs

# The recognizer cannot read scripts such as Cyrillic and Arabic. A line that it rejects is detected again in a strip
# in which it is horizontal and has a fixed height. There, text in any script gets a probability near 1.
STRIP_LINE_HEIGHT = 48  # pixels
STRIP_END_MARGIN, STRIP_SIDE_MARGIN = 2, 0.5  # in line heights
MIN_STRIP_PROBABILITY = 0.98
MIN_UNRECOGNIZED_HEIGHT, MIN_UNRECOGNIZED_ASPECT = 16, 2.5  # a smaller line cannot be distinguished from objects
MIN_EXTENSION_PROBABILITY, MAX_EXTENSION_COUNT = 0.95, 3  # for lengthening a line that is already accepted
MIN_PIXEL_PROBABILITY, UNCLIP_RATIO = 0.3, 1.6  # as in the detector's own postprocessing


@dataclass(frozen=True)
class TextLine:
    """A rotated rectangle, slightly larger than its glyphs."""

    center: np.ndarray  # x, y
    direction: np.ndarray  # a unit vector along the line
    length: float
    height: float

    @classmethod
    def from_corners(cls, corners: np.ndarray) -> Self:
        """`corners` is 4,2, clockwise from the top left."""
        major_axis, minor_axis = corners[1] - corners[0], corners[3] - corners[0]
        if np.hypot(*minor_axis) > 1.5 * np.hypot(*major_axis):
            major_axis, minor_axis = minor_axis, major_axis
        length = np.hypot(*major_axis)
        return cls(corners.mean(0), major_axis / length, float(length), float(np.hypot(*minor_axis)))

    @property
    def is_rotated(self) -> bool:
        return bool(abs(self.direction[1]) > 0.2)

    def get_corners(self, end_margin: float = 0, side_margin: float = 0) -> np.ndarray:
        """The margins are fractions of `height`."""
        half_size = np.array([self.length / 2 + end_margin * self.height, (0.5 + side_margin) * self.height])
        axes = np.array([self.direction, [-self.direction[1], self.direction[0]]])
        return (self.center + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * half_size @ axes).astype(np.float32)

    def is_inside(self, other: Self, end_margin: float, side_margin: float) -> bool:
        """Return whether 90% of this line is inside `other`, expanded by the margins."""
        intersection_area, _ = cv2.intersectConvexConvex(self.get_corners(), other.get_corners(end_margin, side_margin))
        return intersection_area > 0.9 * self.length * self.height

    def scale_by(self, factor: float) -> Self:
        return type(self)(self.center * factor, self.direction, self.length * factor, self.height * factor)

    def extend_to(self, other: Self) -> Self:
        """Return this line, lengthened to include the center line of `other`, and with the lower of their heights."""
        other_ends = other.center + np.outer([-0.5, 0.5], other.length * other.direction)
        offsets = [-self.length / 2, self.length / 2, *(other_ends - self.center) @ self.direction]
        center = self.center + (min(offsets) + max(offsets)) / 2 * self.direction
        return type(self)(center, self.direction, float(np.ptp(offsets)), min(self.height, other.height))


@cache
def _load_ocr_engine(*, is_detector: bool) -> Any:
    """Return the detector or the recognizer. Both take BGR."""
    import_onnxruntime()
    from rapidocr import RapidOCR

    settings = {
        "Global.use_det": is_detector,
        "Global.use_rec": not is_detector,
        "Global.use_cls": False,
        "Global.use_preprocess_img": False,
        "Global.use_vertical_padding": False,
        "Global.log_level": "error",
        "Det.limit_side_len": 32,
        "EngineConfig.onnxruntime.intra_op_num_threads": torch.get_num_threads(),
    }
    return RapidOCR(params=settings)


def _detect_in_tiles(bgr: np.ndarray, scale: float, tile_size: int) -> Iterator[tuple[TextLine, float]]:
    """Yield each line with its score. A line that a tile's top or bottom edge truncates is left to the next tile."""
    height, width = (32 * max(1, round(size * scale / 32)) for size in bgr.shape[:2])
    resized = resize(bgr, height, width, cubic=True)
    offsets = (range(0, max(1, size - TILE_OVERLAP), tile_size - TILE_OVERLAP) for size in (height, width))
    for top, left in product(*offsets):
        detections = _load_ocr_engine(is_detector=True)(resized[top : top + tile_size, left : left + tile_size])
        for corners, score in zip(detections.boxes, detections.scores) if len(detections) else ():
            rows = corners[:, 1]
            is_truncated = (top and rows.min() < 2) or (top + tile_size < height and rows.max() > tile_size - 3)
            if not is_truncated:
                image_corners = (corners + np.array([left, top])) * bgr.shape[1::-1] / (width, height)
                yield TextLine.from_corners(image_corners), score


def _rectify_region(bgr: np.ndarray, corners: np.ndarray, height: int, width: int) -> np.ndarray:
    """Return the rectangle at `corners`, rotated and resized to `height` × `width`."""
    x, y, box_width, box_height = cv2.boundingRect(corners.clip(0, np.array(bgr.shape[1::-1], np.float32) - 1))
    box = expand_box((slice(y, y + box_height), slice(x, x + box_width)), 1, bgr.shape)
    crop, scale = bgr[box], min(1, height / np.hypot(*corners[3] - corners[0]))
    resized = resize(crop, *(math.ceil(size * scale) for size in crop.shape[:2]))  # `warpAffine` would alias
    source = (corners[:3] - (box[1].start, box[0].start)) * resized.shape[1::-1] / crop.shape[1::-1]
    target = np.array([[0, 0], [width, 0], [width, height]], np.float32)
    transform = cv2.getAffineTransform(source.astype(np.float32), target)
    return cv2.warpAffine(resized, transform, (width, height), borderMode=cv2.BORDER_REPLICATE)


def _recognize_characters(bgr: np.ndarray, line: TextLine) -> str:
    """Return the letters and digits of `line`, upright or upside down. They are empty unless there are two or more."""
    crop = _rectify_region(bgr, line.get_corners(), round(line.height), round(line.length))
    for rotated_crop in (crop, cv2.flip(crop, -1)):
        result = _load_ocr_engine(is_detector=False)(rotated_crop)
        characters = "".join(filter(str.isalnum, result.txts[0])) if len(result) else ""
        if len(characters) > 1 and result.scores[0] > MIN_RECOGNITION_SCORE:
            return characters
    return ""


def _detect_in_strip(bgr: np.ndarray, line: TextLine) -> tuple[TextLine, float]:
    """Return the line that is detected at `line` when it is horizontal, and the median probability of its pixels."""
    corners = line.get_corners(STRIP_END_MARGIN, STRIP_SIDE_MARGIN)
    height = round(STRIP_LINE_HEIGHT * (1 + 2 * STRIP_SIDE_MARGIN))
    width = 32 * round(STRIP_LINE_HEIGHT * (line.length / line.height + 2 * STRIP_END_MARGIN) / 32)
    strip = _rectify_region(bgr, corners, height, width)
    detector = _load_ocr_engine(is_detector=True).text_det  # the engine's own score is a mean over the bounding box
    probabilities = detector.session(detector.get_preprocess()(strip))[0, 0]
    _, labels = cv2.connectedComponents((probabilities > MIN_PIXEL_PROBABILITY).view(np.uint8))
    end_margin, side_margin = STRIP_LINE_HEIGHT * STRIP_END_MARGIN, (height - STRIP_LINE_HEIGHT) // 2
    overlaps = np.bincount(labels[side_margin:-side_margin, end_margin:-end_margin].ravel())[1:]
    if not overlaps.any():
        return line, 0
    mask = labels == overlaps.argmax() + 1
    center, size, angle = cv2.minAreaRect(cv2.findNonZero(mask.view(np.uint8)))
    core_size = np.add(size, 2)  # the detector predicts an eroded line
    line_size = core_size + UNCLIP_RATIO * core_size.prod() / core_size.sum()
    strip_corners = cv2.boxPoints((center, line_size.tolist(), angle))
    axes = np.array([corners[1] - corners[0], corners[3] - corners[0]])
    image_corners = corners[0] + strip_corners / (width, height) @ axes
    if np.hypot(*image_corners[1] - image_corners[0]) < np.hypot(*image_corners[3] - image_corners[0]):
        image_corners = np.roll(image_corners, 1, axis=0)  # the longer side first
    return TextLine.from_corners(image_corners), float(np.median(probabilities[mask]))


def _extend_line(bgr: np.ndarray, line: TextLine) -> TextLine:
    """Return the whole of an accepted line. Of a rotated one, the detector often finds only a part."""
    for _ in range(MAX_EXTENSION_COUNT if line.is_rotated else 0):
        strip_line, probability = _detect_in_strip(bgr, line)
        if probability < MIN_EXTENSION_PROBABILITY or strip_line.extend_to(line).length < 1.05 * line.length:
            break
        line = strip_line.extend_to(line)
    return line


def _verify_line(bgr: np.ndarray, line: TextLine, min_distinct_count: int = 1) -> TextLine | None:
    """Return the whole line of text at `line`, or None if it is not text."""
    if len(set(_recognize_characters(bgr, line))) >= min_distinct_count:
        return _extend_line(bgr, line)
    strip_line, probability = _detect_in_strip(bgr, line)
    aspect = strip_line.length / strip_line.height
    is_large = strip_line.height >= MIN_UNRECOGNIZED_HEIGHT and aspect >= MIN_UNRECOGNIZED_ASPECT
    if probability < MIN_STRIP_PROBABILITY or not is_large:
        return None
    crop = _rectify_region(bgr, strip_line.get_corners(), 32, round(32 * aspect))
    return _extend_line(bgr, strip_line.extend_to(line)) if has_glyph_pattern(crop) else None


def _is_duplicate(line: TextLine, lines: list[TextLine]) -> bool:
    """The detected rectangle of a rotated line is often too wide, so only its center is compared."""
    core = replace(line, length=0.8 * line.length, height=line.height / 8) if line.is_rotated else line
    return any(core.is_inside(other, 0.2, 0.1) for other in lines)


def _detect_rotated_lines(
    bgr: np.ndarray, size: int, enhance: Callable[[np.ndarray], np.ndarray], lines: list[TextLine]
) -> Iterator[TextLine]:
    """Yield the rotated lines besides `lines` in a filtered copy. In a cluttered scene, the detector misses them."""
    scale = min(1, size / max(bgr.shape[:2]))
    resized = resize(bgr, *(math.ceil(side * scale) for side in bgr.shape[:2]))
    enhanced = cv2.cvtColor(enhance(resized), cv2.COLOR_GRAY2BGR)
    for line, _ in _detect_in_tiles(enhanced, 1, size):
        is_candidate = line.is_rotated and not _is_duplicate(line.scale_by(1 / scale), lines)
        if is_candidate and (verified_line := _verify_line(enhanced, line, MIN_FILTERED_CHARACTER_COUNT)):
            yield verified_line.scale_by(1 / scale)


def detect_text_lines(rgb: np.ndarray) -> list[TextLine]:
    bgr, lines, rejected_lines = cv2.cvtColor(rgb, cv2.COLOR_RGB2BGR), list[TextLine](), list[TextLine]()
    for size, enhance in (WATERMARK_SIZE, enhance_light_strokes), (LETTERING_SIZE, enhance_highlights):
        lines += list(_detect_rotated_lines(bgr, size, enhance, lines))
    coarse_scale = min(MAX_COARSE_SCALE, COARSE_SIZE / max(rgb.shape[:2]))
    fine_scale = min(MAX_FINE_SCALE, FINE_SIZE / max(rgb.shape[:2]))
    passes = [(coarse_scale, COARSE_SIZE)] + ([(fine_scale, TILE_SIZE)] if fine_scale > 1.3 * coarse_scale else [])
    for scale, tile_size in passes:
        for line, _ in _detect_in_tiles(bgr, scale, tile_size):
            if _is_duplicate(line, lines):
                continue
            if verified_line := _verify_line(bgr, line):
                lines.append(verified_line)
            else:
                rejected_lines.append(line)
    # A single character, such as the month in '98 7 14, is text if it is collinear with an accepted line.
    return lines + [line for line in rejected_lines if any(line.is_inside(other, 3, 0.25) for other in lines)]
