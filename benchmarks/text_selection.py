"""Draws text in eight scripts and at any angle on photos, and prints how many lines `select_text` covers."""

import argparse
import time
from collections import Counter, defaultdict
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from inpaint_models import select_text
from inpaint_models.image_io import load_rgb

PHOTO_SIZE = 768
MIN_COVERAGE = 0.97  # of a line's glyph pixels
SCRIPTS = {  # the font, from Debian's fonts-noto-core and fonts-noto-cjk, and words to draw
    "Latin": ("NotoSans-Bold.ttf", "we will meet tomorrow near the old station Sample Preview Copyright Studio"),
    "Cyrillic": ("NotoSans-Bold.ttf", "мы встретимся завтра утром возле старого вокзала Образец Фотография Жизнь"),
    "Arabic": ("NotoSansArabic-Bold.ttf", "سوف نلتقي غدا صباحا قرب المحطة القديمة جميع الحقوق محفوظة"),
    "Thai": ("NotoSansThai-Bold.ttf", "เราจะ พบกัน พรุ่งนี้ ตอนเช้า ใกล้ สถานี รถไฟ ตัวอย่าง ภาพถ่าย"),
    "Hindi": ("NotoSansDevanagari-Bold.ttf", "हम कल सुबह पुराने स्टेशन के पास मिलेंगे सर्वाधिकार सुरक्षित"),
    "Korean": ("NotoSansCJK-Bold.ttc", "우리는 내일 아침 오래된 기차역 근처에서 만납니다 사진 저작권"),
    "Hebrew": ("NotoSansHebrew-Bold.ttf", "אנחנו ניפגש מחר בבוקר ליד התחנה הישנה הזכויות שמורות"),
    "Japanese": ("NotoSansCJK-Bold.ttc", "明日の 朝に 古い 駅の 近くで 会いましょう 写真 見本"),
}
Case = tuple[np.ndarray, dict[str, np.ndarray]]  # an image, and the glyph mask of each line by its category


def draw_line(
    image: np.ndarray,
    text: str,
    font: ImageFont.FreeTypeFont,
    center: tuple[float, float],
    angle: float = 0,
    opacity: float = 1,
    color: str = "white",
    outline: int = 0,
) -> np.ndarray:
    """Draw on `image` in place, and return the glyph mask. `center` is in fractions of the width and height."""
    height, width, _ = image.shape
    layer = Image.new("RGBA", (2 * width, 2 * height))
    draw = ImageDraw.Draw(layer)
    draw.text((width, height), text, color, font, "mm", 0, "center", stroke_width=outline, stroke_fill="black")
    left, top = round((1 - center[0]) * width), round((1 - center[1]) * height)
    rgba = np.array(layer.rotate(angle, Image.Resampling.BICUBIC).crop((left, top, left + width, top + height)))
    alpha = rgba[..., 3:] / 255 * opacity
    image[:] = np.rint(image * (1 - alpha) + rgba[..., :3] * alpha)
    return rgba[..., 3] > 127


def create_cases(photo: np.ndarray, font_directory: Path, seed: int) -> Iterator[Case]:
    """Yield `photo` with four subtitles, with a diagonal watermark, and with large vertical lettering."""
    rng, names, short_side = np.random.default_rng(seed), list(SCRIPTS), min(photo.shape[:2])

    def sample_text(script: str, size: float, max_length: float) -> tuple[str, ImageFont.FreeTypeFont]:
        font_name, vocabulary = SCRIPTS[script]
        font = ImageFont.truetype(next(font_directory.rglob(font_name)), round(size))
        words = rng.permutation(vocabulary.split())[: rng.integers(2, 6)].tolist()
        while len(words) > 1 and font.getlength(" ".join(words)) > max_length:
            words.pop()
        return " ".join(words), font.font_variant(size=min(size, size * max_length / font.getlength(" ".join(words))))

    image, masks = photo.copy(), {}
    for row, script in enumerate(rng.permutation(names[seed % 2 :: 2])):
        text, font = sample_text(script, rng.uniform(18, 40), 0.8 * photo.shape[1])
        color, outline = str(rng.choice(["white", "yellow"])), int(rng.choice([0, 1, 2]))
        masks[script] = draw_line(image, text, font, (0.5, 0.14 + 0.24 * row), color=color, outline=outline)
    yield image, masks

    image, script = photo.copy(), names[seed // 2 % len(names) if seed % 2 else 0]
    text, font = sample_text(script, rng.uniform(40, 80), short_side)
    angle, opacity = float(rng.uniform(25, 60) * rng.choice([-1, 1])), rng.uniform(0.4, 0.7)
    yield image, {"diagonal watermark": draw_line(image, text, font, (0.5, 0.5), angle, opacity)}

    image, center = photo.copy(), (rng.uniform(0.2, 0.8), 0.5)
    text, font = sample_text(script, rng.uniform(80, 160), 0.9 * len(photo))
    angle, color = float(rng.choice([-90, 90])), str(rng.choice(["white", "yellow", "red"]))
    if script in ("Latin", "Korean", "Japanese") and seed % 4 < 2:  # upright letters in a column, as on a sign
        letters = text.replace(" ", "").upper()[:5]
        text, font, angle = "\n".join(letters), font.font_variant(size=len(photo) / 7), 0
    yield image, {"vertical lettering": draw_line(image, text, font, center, angle, color=color)}


def load_cases(path: Path, font_directory: Path, seed: int) -> Iterator[Case]:
    """Yield the cases of one photo after JPEG compression. The last is the photo without added text."""
    photo = load_rgb(path)
    scale = PHOTO_SIZE / max(photo.shape)
    photo = cv2.resize(photo, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC)
    for image, masks in *create_cases(photo, font_directory, seed), (photo, {}):
        _, encoded = cv2.imencode(".jpg", image[..., ::-1], [cv2.IMWRITE_JPEG_QUALITY, 88])
        yield np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR_RGB)), masks


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.text_selection", description=__doc__)
    parser.add_argument("photos", type=Path, nargs="+")
    parser.add_argument("--fonts", type=Path, default=Path("/usr/share/fonts"), help="a directory with the Noto fonts")
    arguments = parser.parse_args()
    results, cpu_times = defaultdict[str, Counter[bool]](Counter), []
    for seed, path in enumerate(arguments.photos):
        for image, glyph_masks in load_cases(path, arguments.fonts, seed):
            start_time = time.process_time()
            mask = select_text(image)
            cpu_times.append(time.process_time() - start_time)
            for category, glyph_mask in glyph_masks.items():
                results[category][bool(mask[glyph_mask].mean() >= MIN_COVERAGE)] += 1
            if not glyph_masks:
                results["photo without added text"][bool(mask.any())] += 1
    print("| Case | Selected |\n|---|---|")
    for category, counts in sorted(results.items()):
        print(f"| {category} | {counts[True]} of {counts.total()} |")
    print(f"\nMedian CPU time: {np.median(cpu_times):.2f} s")


if __name__ == "__main__":
    main()
