"""Drawn images with a known ground truth, of the kinds that the solvers and refiners are for."""

from collections.abc import Callable, Iterator

import cv2
import numpy as np
import skimage.data

from inpaint_models.evaluation.cases import Case

HEIGHT, WIDTH = 400, 480
Y, X = np.mgrid[:HEIGHT, :WIDTH]
RECTANGLE = (Y >= 150) & (Y < 260) & (X >= 180) & (X < 300)
ELLIPSE = np.hypot(Y - 200, (X - 230) / 1.5) < 70


def create_case(name: str, image: np.ndarray, mask: np.ndarray) -> Case:
    image = np.dstack([image] * 3) if image.ndim == 2 else image
    return Case(name, image.clip(0, 255).round().astype(np.uint8), mask)


def draw_antialiased(draw: Callable[[np.ndarray], object]) -> np.ndarray:
    canvas = np.full((4 * HEIGHT, 4 * WIDTH, 3), (250, 200, 20), np.uint8)
    draw(canvas)
    return cv2.resize(canvas, (WIDTH, HEIGHT), interpolation=cv2.INTER_AREA)


def generate_graphics() -> Iterator[Case]:
    shapes: dict[str, Callable[[np.ndarray], object]] = {
        "band": lambda x: cv2.line(x, (0, 100), (1900, 1500), (20, 90, 220), 90),
        "disk": lambda x: cv2.circle(x, (500, 500), 560, (230, 30, 110), -1),
        "corner": lambda x: cv2.rectangle(x, (0, 0), (999, 799), (20, 20, 20), -1),
        "ring": lambda x: cv2.ellipse(x, (1100, 1300), (700, 480), 20, 0, 360, (20, 120, 60), 70),
        "wedge": lambda x: cv2.fillPoly(x, [np.array([(1000, 760), (0, 1100), (900, 1600)])], (255, 255, 255)),
    }
    yield from (create_case(name, draw_antialiased(draw), RECTANGLE) for name, draw in shapes.items())

    for period, angle in ((8, 0), (6.3, 0.26), (11.5, 0.785), (17.2, 1.1)):
        u, v = (2 * np.pi / period * (X * np.cos(a) + Y * np.sin(a)) for a in (angle, angle + np.pi / 2))
        yield create_case(f"halftone-{period}", 255 / (1 + np.exp(6 * (np.cos(u) + np.cos(v) - 0.5))), ELLIPSE)

    table = np.full((HEIGHT, WIDTH, 3), 250)
    table[7::50], table[:, 200] = 190, 120
    yield create_case("table", table, RECTANGLE)
    sheet = np.where((Y // 31 % 2)[..., None], (255, 255, 255), (232, 240, 250))
    sheet[::31], sheet[:, [60, 205, 270, 410]] = 200, 170
    yield create_case("spreadsheet", sheet, RECTANGLE)
    panels = np.where((X < 215)[..., None], (37, 37, 40), (28, 28, 30))
    panels[:, 215], panels[190:192, 215:] = 70, (0, 120, 210)
    yield create_case("panels", panels, ELLIPSE)

    page, paragraph = np.full((HEIGHT, WIDTH, 3), 255, np.uint8), (Y >= 133) & (Y < 208) & (X >= 30) & (X < 440)
    for row in range(15):
        cv2.putText(page, "the quick brown fox jumps over a dog"[row % 7 :], (40, 26 + 25 * row), 0, 0.6, (0, 0, 0))
    page[paragraph] = 255
    yield create_case("page", page, paragraph)
    paper = (200 + X / 16 + Y / 30)[..., None] * (1, 0.98, 0.9)
    noise = np.random.default_rng(0).normal(0, 2.5, (HEIGHT, WIDTH, 1))
    yield create_case("scan", paper * page / 255 + noise, paragraph)


def generate_scenes() -> Iterator[Case]:
    rng = np.random.default_rng(0)
    noise = rng.normal(0, 3, (HEIGHT, WIDTH, 1))
    for fraction in (0.3, 0.7, 0.95):
        yield create_case(f"dropout-{fraction}", skimage.data.chelsea()[:256, :256], rng.random((256, 256)) < fraction)
    yield create_case("sky", np.dstack([70 + Y / 6 + X / 40, 120 + Y / 8, 230 - X / 50]), ELLIPSE)
    glow = (40, 50, 110) + np.exp(-np.hypot(X - 150, 1.6 * (Y - 290)) / 220)[..., None] * (215, 150, -20)
    yield create_case("glow", np.where((Y > 240 + X / 12)[..., None], 25, glow), ELLIPSE)
    post = cv2.line(np.full((HEIGHT, WIDTH, 3), (20, 120, 200), np.uint8), (220, 399), (230, 275), (70, 50, 40), 20)
    yield create_case("post", post, ELLIPSE)
    yield create_case("horizon", np.where((Y < 190)[..., None], (150, 190, 235), (70, 110, 50)) + noise, RECTANGLE)
    wire = np.abs(Y - 120 - X / 3) < 1.5
    yield create_case("wire", np.where(wire[..., None], 60, (150, 190, 235)) + noise, ELLIPSE)
    grass = skimage.data.grass()[:HEIGHT, :WIDTH, None] * np.array([0.4, 0.8, 0.3])
    yield create_case("fence", np.where((X % 47 < 16)[..., None], 215 + 2 * noise, grass), ELLIPSE)
    yield create_case("bricks", skimage.data.brick()[:HEIGHT, :WIDTH], ELLIPSE)


def generate_cases() -> Iterator[Case]:
    yield from generate_graphics()
    yield from generate_scenes()
