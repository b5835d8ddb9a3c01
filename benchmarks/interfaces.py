"""The command, the app and the trainer, each timed end to end as a separate process."""

import json
import shutil
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
from PIL import Image
from playwright.sync_api import Browser, Page, sync_playwright

from inpaint_models.hub import released

from .cases import create_object_mask, load_resized, load_small_case
from .measurement import Row, measure_cost

INPAINT = "-m", "inpaint_models"
IDLE_SELECTOR = ".layout[aria-busy=false]"
CLICK_SCRIPT = """async () => {
    const startTime = performance.now();
    document.querySelector("#remove").click();
    // The status is written in the frame that draws the result, and a timer runs after that frame.
    const status = document.querySelector("#status");
    await new Promise((resolve) => new MutationObserver(resolve).observe(status, { childList: true }));
    await new Promise((resolve) => setTimeout(resolve));
    return (performance.now() - startTime) / 1000;
}"""


def _run_python(*arguments: object, check: bool = True) -> None:
    subprocess.run([sys.executable, *map(str, arguments)], check=check, capture_output=True)


def _save_case(directory: Path, image: np.ndarray, mask: np.ndarray) -> tuple[Path, Path]:
    Image.fromarray(image).save(directory / "photo.jpg", quality=92)
    Image.fromarray(mask).save(directory / "mask.png")
    return directory / "photo.jpg", directory / "mask.png"


def measure_command(path: Path, directory: Path) -> Iterator[Row]:
    for task, arguments in (("--help", ["--help"]), ("a wrong flag", ["run", "--nope"])):
        seconds = measure_cost(partial(_run_python, *INPAINT, *arguments, check=False)).seconds
        yield Row(task, "inpaint", f"{seconds:.3f} s")

    image_path, mask_path = _save_case(directory, *load_small_case(path))
    flags = "--overwrite", "--device", "cpu", "--mask", mask_path, "--output", directory / "out"
    run_command = partial(_run_python, *INPAINT, "run", *flags)
    import_seconds = measure_cost(partial(_run_python, "-c", "from diffusers import ModelMixin"), 3).seconds
    single_seconds = measure_cost(partial(run_command, "--image", image_path), 3).seconds
    ratio = f"{single_seconds / import_seconds:.2f} × importing ModelMixin"
    yield Row("512 px, whole process", "inpaint run", f"{single_seconds:.2f} s", ratio=ratio)

    image, image_count = load_resized(path, 12), 16
    _save_case(directory, image, create_object_mask(image))
    (directory / "batch").mkdir()
    for index in range(image_count):
        shutil.copy(image_path, directory / f"batch/{index}.jpg")
    start_time = time.perf_counter()
    run_command("--image", directory / "batch")
    seconds = time.perf_counter() - start_time
    rates = f"{image_count / seconds:.2f} photos/s, or {image_count / (seconds - single_seconds):.2f} after start-up"
    yield Row(f"{image_count} JPEGs of 12 MP", "inpaint run", f"{seconds:.1f} s", ratio=rates)


def measure_app(path: Path, directory: Path) -> Iterator[Row]:
    image = load_resized(path, 12)
    image_path, mask_path = _save_case(directory, image, create_object_mask(image))
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    flags = "app", "--no-browser", "--device", "cpu", "--port", str(port)
    with subprocess.Popen([sys.executable, "-u", *INPAINT, *flags], stdout=subprocess.PIPE, text=True) as server:
        try:
            next(line for line in server.stdout or () if "Running on" in line)
            with sync_playwright() as playwright:
                browser_flags = ["--disable-background-networking", "--disable-gpu"]
                browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=browser_flags)
                yield from _measure_page(browser, f"http://127.0.0.1:{port}", image_path, mask_path)
        finally:
            server.terminate()
            server.communicate()


def _measure_page(browser: Browser, url: str, image_path: Path, mask_path: Path) -> Iterator[Row]:
    """Measure from the click on Remove until the result is drawn, and then the CPU time of the idle page."""
    page = browser.new_page(viewport={"width": 1440, "height": 900})
    page.goto(url)
    for selector, file in (("#photo-file", image_path), ("#mask-file", mask_path)):
        page.wait_for_selector(IDLE_SELECTOR)
        page.locator(selector).set_input_files(file)
    for model in (released.AUTO, released.DEFAULT):
        page.locator("#model").select_option(model)
        (first_seconds, _), *samples = (_measure_click(page) for _ in range(6))
        seconds, fill_seconds = (statistics.median(times) for times in zip(*samples))
        details = f"the library's fill takes {fill_seconds:.2f} s of it; the first click takes {first_seconds:.2f} s"
        yield Row(f"12 MP, click to picture, {model}", "app", f"{seconds:.2f} s", ratio=details)
    page.wait_for_timeout(2000)
    start_seconds = _get_page_cpu_seconds(browser)
    page.wait_for_timeout(10_000)
    yield Row("Idle page", "app", f"{(_get_page_cpu_seconds(browser) - start_seconds) / 10:.1%} of a core")


def _measure_click(page: Page) -> tuple[float, float]:
    """Return the seconds until the result is drawn, and the fill time that the page reports. The edit is undone."""
    page.wait_for_selector(IDLE_SELECTOR)
    page.wait_for_timeout(500)
    seconds = page.evaluate(CLICK_SCRIPT)
    fill_seconds = float(page.locator("#status").inner_text().split("Removed in ")[1].split()[0])
    page.locator("#undo").click()
    return seconds, fill_seconds


def _get_page_cpu_seconds(browser: Browser) -> float:
    processes = browser.new_browser_cdp_session().send("SystemInfo.getProcessInfo")["processInfo"]
    return sum(process["cpuTime"] for process in processes if process["type"] in ("renderer", "GPU"))


def measure_training_speed(path: Path, directory: Path, preset: str, steps: int, *settings: str) -> tuple[float, float]:
    """Return the images per second and the fraction of time spent waiting for data, in the last half of a run."""
    data, output, rng = directory / "data", directory / "run", np.random.default_rng(0)
    if not data.exists():
        data.mkdir()
        image = load_resized(path, 4)
        for index in range(400):
            top, left = rng.integers(0, (len(image) - 768, image.shape[1] - 1024))
            cv2.imwrite(str(data / f"{index}.jpg"), image[top : top + 768, left : left + 1024])
    shutil.rmtree(output, ignore_errors=True)
    flags = "--preset", preset, "--data", data, "--output", output, "--max-steps", steps
    defaults = "validation_split=null", "validation_photos=1", "vgg=timm/vgg16.tv_in1k", f"log_every={steps // 4}"
    _run_python("train_accelerate.py", *flags, "--set", *defaults, *settings)
    records = map(json.loads, (output / "log.jsonl").read_text().splitlines())
    samples = [(record["images_per_second"], record["data_wait"]) for record in records if "data_wait" in record]
    speed, wait_fraction = map(statistics.mean, zip(*samples[2:]))
    return speed, wait_fraction


def create_training_row(task: str, method: str, speed: float, wait_fraction: float) -> Row:
    return Row(task, method, f"{speed:.0f} images/s", ratio=f"waits for data {wait_fraction:.1%} of the time")


def measure_trainer(path: Path, directory: Path) -> Iterator[Row]:
    lightest_stage = "stages=[{share: 1, size: 96, depth: 1, only: [hole_l1, structure]}]"
    speed = measure_training_speed(path, directory, "cf-cgan-scenes", 24, lightest_stage, "cache_gb=0")
    yield create_training_row("Lightest stage, JPEGs, no cache", "trainer", *speed)
