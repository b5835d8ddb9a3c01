"""Runs the app in a subprocess, and drives its page in Chromium."""

import base64
import io
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import skimage.data
from gradio_client import Client, handle_file
from helpers import create_test_photo, load_displayed, start_python
from PIL import Image, PngImagePlugin
from playwright.sync_api import expect, sync_playwright

from inpaint_models.hub import layout, released
from inpaint_models.hub.download import download_files
from inpaint_models.models import InpaintModel

DESKTOP = {"viewport": {"width": 1100, "height": 760}, "reduced_motion": "reduce"}
PHONE = {"viewport": {"width": 375, "height": 667}, "has_touch": True, "is_mobile": True, "device_scale_factor": 2}
TIMEOUT_SECONDS = 300
MAIN_PERSON, MAIN_FACE, SMALL_PEOPLE = (150, 300), (225, 120), ((609, 148), (671, 388))
POST, SHADOW = (125, 150), (240, 222)
expect.set_options(timeout=120_000)


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def download_networks():
    """Cache the prior, SAM and DETR, so that an app loads them before it starts. Return their directories by Hub id."""
    config = InpaintModel.load_config(released.DIRECTORY / released.BEST)
    sources = (config["prior"], config["prior_revision"]), released.SAM, released.DETR
    return {
        source[0]: Path(download_files(*source, layout.TRANSFORMER_FILES, "skip the app's tests")) for source in sources
    }


def create_group_photo():
    """Return a portrait, with two small people beside it. `MAIN_PERSON` and `SMALL_PEOPLE` are points on them."""
    image = np.pad(skimage.data.astronaut(), ((0, 0), (0, 256), (0, 0)), constant_values=170)
    for top, person in ((60, image[:, :512]), (300, image[:, 511::-1])):
        image[top : top + 150, 565:715] = cv2.resize(person, (150, 150), interpolation=cv2.INTER_AREA)
    return image


def create_shadow_photo():
    """Return a red post at `POST`, which casts a shadow at `SHADOW`. On a plain ground, SAM selects both as one."""
    ground = 0.35 * skimage.data.gravel()[:300, :400, None] + (155, 150, 135)
    corners = np.array([(130, 200), (300, 215), (300, 245), (130, 222)])
    shadow = cv2.GaussianBlur(cv2.fillConvexPoly(np.zeros((300, 400)), corners, 1), None, 2)
    image = (ground * (1 - shadow[..., None] / 2)).astype(np.uint8)
    return cv2.rectangle(image, (100, 80), (150, 220), (200, 30, 30), -1)


def write_signed_png(path):
    """Write an image with a chunk of content credentials, which saving drops."""
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"caBX", b"c2pa")
    Image.fromarray(create_test_photo()).save(path, pnginfo=chunks)
    return path


@dataclass
class App:
    url: str
    process: subprocess.Popen
    directory: Path

    def list_files(self):
        return [path for path in (self.directory / "cache").rglob("*") if path.is_file()]

    def call_api(self, api_name, image, mask=None, **options):
        """Results are downloaded to the directory of `image`."""
        directory = Path(image).parent
        client = Client(self.url, verbose=False, analytics_enabled=False, download_files=directory)
        masks = {"mask": handle_file(mask)} if mask else {}
        return client.predict(image=handle_file(image), **masks, **options, api_name=api_name)


@contextmanager
def run_app(directory, *flags, script="app.py", env=None, **options):
    """The app's files are in `directory / "cache"`. It is killed on exit."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    env, log_path = {"GRADIO_TEMP_DIR": str(directory / "cache"), **(env or {})}, directory / "log"
    with log_path.open("w") as log:
        process = start_python("-u", script, "--no-browser", "--port", port, *flags, env=env, stdout=log, **options)
    try:
        wait_until(lambda: process.poll() is not None or "public link" in log_path.read_text())
        assert process.poll() is None, log_path.read_text()
        yield App(f"http://127.0.0.1:{port}", process, directory)
    finally:
        process.kill()
        process.wait()


@contextmanager
def launch_chromium():
    with sync_playwright() as playwright:
        flags = ["--disable-background-networking", "--disable-gpu"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=flags)


@contextmanager
def open_editor(context, url, directory):
    """Fails if the page throws an error, or makes a request to another host."""
    with context.new_page() as page:
        errors = []
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("request", lambda request: request.url.startswith((url, "data:")) or errors.append(request.url))
        page.goto(url)
        yield EditorPage(page, directory).wait_until_idle()
        assert errors == []


class EditorPage:
    """Points are in the pixels of the displayed image, unless a name says "screen"."""

    def __init__(self, page, directory):
        self.page, self.directory = page, directory
        self.notice, self.notes, self.status = map(page.locator, (".notice", ".notes", "#status"))

    def wait_until_idle(self):
        self.page.wait_for_selector(".layout[aria-busy=false]")
        return self

    def wait_until_prefetched(self):
        self.wait_until_idle().page.wait_for_selector(".stage[data-prefetched]")

    def get_api_name(self, request):
        """Return the endpoint that a network request calls, or None."""
        dependencies = self.page.evaluate("gradio_config.dependencies")
        index = request.post_data_json["fn_index"] if request.url.endswith("/queue/join") else None
        return next((item["api_name"] for item in dependencies if item["id"] == index), None)

    def get_button(self, name):
        return self.page.get_by_role("button", name=name, exact=True).first

    def click_buttons(self, *names):
        for name in names:
            self.get_button(name).click()
            self.wait_until_idle()

    def press_key(self, key):
        self.page.keyboard.press(key)
        self.wait_until_idle()

    def choose_file(self, button, path):
        with self.page.expect_file_chooser() as chooser:
            self.get_button(button).click()
        chooser.value.set_files(path)
        self.wait_until_idle()

    def open_image(self, pixels, name="photo.png", model="cf-cgan-scenes", **options):
        """Open `pixels` as a file, choose `model`, `grow=0` and the brush, and return the file's path."""
        Image.fromarray(pixels).save(path := self.directory / name, **options)
        self.choose_file("Open", path)
        self.page.get_by_label("Model", exact=True).select_option(model)
        self.page.locator("details").evaluate("(details) => details.open = true")
        self.page.get_by_label("Grow the mask by").select_option("0")
        self.click_buttons("Brush")
        self.page.evaluate("scrollTo(0, 0)")
        return path

    def get_screen_box(self):
        return self.page.locator(".frame").bounding_box()

    def get_scale(self):
        return self.get_screen_box()["width"] / int(self.status.text_content().split(" · ")[1].split()[0])

    def to_screen(self, *points):
        box, scale = self.get_screen_box(), self.get_scale()
        return [(box["x"] + x * scale, box["y"] + y * scale) for x, y in points]

    def drag_on_screen(self, points):
        self.page.mouse.move(*points[0])
        self.page.mouse.down()
        for point in points[1:]:
            self.page.mouse.move(*point, steps=3)
        self.page.mouse.up()

    def drag_mouse(self, *points):
        self.drag_on_screen(self.to_screen(*points))
        self.wait_until_idle()

    def alt_click(self, point):
        self.page.keyboard.down("Alt")
        self.drag_mouse(point)
        self.page.keyboard.up("Alt")

    def tap_image(self, point):
        self.page.evaluate("scrollTo(0, 0)")
        self.touch_screen(self.to_screen(point))

    def scroll_wheel(self, point, delta):
        self.page.mouse.move(*self.to_screen(point)[0])
        scale = self.get_scale()
        self.page.mouse.wheel(0, delta)
        wait_until(lambda: self.get_scale() != scale)

    def touch_screen(self, *frames):
        """Each frame lists the screen position of every finger. Then the fingers lift, one at a time."""
        session, touch_points = self.page.context.new_cdp_session(self.page), []
        for positions in frames:
            event_type = "touchStart" if len(positions) > len(touch_points) else "touchMove"
            touch_points = [{"x": x, "y": y, "id": i} for i, (x, y) in enumerate(positions)]
            session.send("Input.dispatchTouchEvent", {"type": event_type, "touchPoints": touch_points})
        for point in touch_points:
            session.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": [point]})
        self.wait_until_idle()

    def download_file(self, button="Download"):
        with self.page.expect_download() as event:
            self.get_button(button).click()
        event.value.save_as(path := self.directory / "downloads" / event.value.suggested_filename)
        self.wait_until_idle()
        return path

    def download_image(self):
        return load_displayed(self.download_file())

    def download_mask(self):
        return load_displayed(self.download_file("Download mask")) > 0

    def sample_canvas(self, selector, points):
        """Return the RGBA values of a canvas at the centers of these image pixels."""
        self.page.wait_for_selector(".stage[data-loaded]")
        self.wait_until_idle()
        canvas = self.page.locator(selector)
        pixels = np.array(Image.open(io.BytesIO(base64.b64decode(canvas.evaluate("c => c.toDataURL()")[22:]))))
        box = canvas.bounding_box()
        positions = np.array(self.to_screen(*np.add(points, 0.5))) - (box["x"], box["y"])
        columns, rows = (positions * pixels.shape[1] / box["width"]).astype(int).T
        return pixels[rows, columns]
