"""The app's sessions, files, jobs and models, in this process."""

import asyncio
import json
import math
import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from types import SimpleNamespace
from urllib.request import urlopen

import cv2
import gradio as gr
import httpx
import numpy as np
import pytest
import torch
from app_driver import TIMEOUT_SECONDS, download_networks, wait_until
from helpers import create_test_hole, create_test_photo
from PIL import Image
from starlette.responses import PlainTextResponse

from inpaint_models import InputError
from inpaint_models.editing import EditRequest
from inpaint_models.image_io import load_image
from inpaint_models.image_io.margins import Margins
from inpaint_models.selection import detr, sam
from inpaint_models.ui import file_store, jobs, previews
from inpaint_models.ui import session as session_module
from inpaint_models.ui.actions import PageActions
from inpaint_models.ui.backend import Backend
from inpaint_models.ui.downloads import DownloadManager, ModelDownload
from inpaint_models.ui.endpoints import add_page_endpoints, wrap_endpoint
from inpaint_models.ui.examples import EXAMPLES
from inpaint_models.ui.file_store import MAX_AGE_SECONDS, MIN_EVICTION_AGE_SECONDS, FileStore
from inpaint_models.ui.jobs import JobCanceledError, JobTracker, raise_if_stopped
from inpaint_models.ui.mask_operations import Stroke, rasterize_mask
from inpaint_models.ui.middleware import BodyLimitMiddleware
from inpaint_models.ui.rect import Rect
from inpaint_models.ui.session import IDLE_TIMEOUT_SECONDS, ORIGINAL_VERSION, Session, SessionExpiredError, SessionStore
from inpaint_models.utils.device import lock_device

IMAGE_RECT = Rect(0, 0, 128, 96)


@pytest.fixture(scope="module")
def backend(tmp_path_factory):
    download_networks()
    return Backend([], "cpu", 64_000_000, FileStore(tmp_path_factory.mktemp("files")))


def fill_mask(backend, image, mask, model="cf-cgan-scenes", is_canceled=lambda: False):
    with backend.jobs.run_job(is_canceled):
        return backend.edit_image(model, load_image(image), EditRequest(mask=mask))


@contextmanager
def record_generator_calls(backend):
    calls, model = [], backend.models.pipelines["cf-cgan-scenes"].scene_model
    with model.register_forward_hook(lambda *_: calls.append(None)):
        yield calls


def create_session():
    return Session(load_image(create_test_photo()), "a.png")


def add_constant_fill(session, parent, value, mask=None):
    mask, image = create_test_hole() if mask is None else mask, session.get_image(parent)
    pixels = np.where(mask[..., None], np.uint8(value), image.pixels)
    return session.add_version(parent, image.replace(pixels=pixels), mask, IMAGE_RECT)


def create_dust_mask(height, width, count):
    mask, rng = np.zeros((height, width), np.uint8), np.random.default_rng(0)
    for x, y, radius in rng.integers((0, 0, 2), (width, height, 7), (count, 3)).tolist():
        cv2.circle(mask, (x, y), radius, 1, -1)
    return mask.view(bool)


def create_two_hole_mask():
    mask = np.zeros((600, 1600), bool)
    mask[280:340, 200:260] = mask[280:340, 1300:1360] = True
    return mask


@pytest.mark.parametrize("size", [1, 2, 5, 16, 61])
def test_stroke_covers_the_pixels_within_its_radius(size):
    start, end = np.array([20.5, 30.25]), np.array([150.75, 90.5])
    mask = rasterize_mask([Stroke(kind="paint", size=size, points=[start, end])], Rect(-40, -20, 200, 140), None)
    centers = np.dstack(np.meshgrid(np.arange(-40, 200), np.arange(-20, 140))) + 0.5 - start
    projection = (centers @ (end - start) / np.sum((end - start) ** 2)).clip(0, 1)
    distance = np.linalg.norm(centers - projection[..., None] * (end - start), axis=2)
    assert mask[distance < size / 2 - 1].all()
    assert not mask[distance > size / 2 + 1].any()
    assert cv2.connectedComponents(mask.view(np.uint8))[0] == 2


@pytest.mark.parametrize("shape", [(1, 1, 3), (1, 9000, 1), (4101, 2, 2), (2101, 31, 4)])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
def test_overview_is_srgb_for_any_shape_and_dtype(shape, dtype):
    pixels = np.full(shape, np.iinfo(dtype).max, dtype)
    pixels[..., : 3 if shape[2] > 2 else 1] //= 5
    preview = previews.render_overview(Session(load_image(pixels), "a.png"), ORIGINAL_VERSION)
    with urlopen(preview["url"]) as data:
        decoded = np.array(Image.open(data))
    assert preview["rect"] == [0, 0, shape[1], shape[0]]
    assert max(decoded.shape) <= previews.MAX_OVERVIEW_SIDE
    assert np.abs(decoded.astype(int) - (51, 51, 51)).max() <= 1


def test_every_version_is_rebuilt_exactly_with_its_gain_map(pipe):
    original = load_image(create_test_photo()).replace(gain_map=load_image(create_test_photo(48, 64)[..., 0]))
    session, versions = Session(original, "a.jpg"), {ORIGINAL_VERSION: original}
    filled = pipe.fill(original, create_test_hole())
    versions[parent := session.add_version(ORIGINAL_VERSION, filled.photo, filled.mask, IMAGE_RECT)] = filled.photo
    extended = pipe.extend(filled.photo, left=20, bottom=10).results[0]
    versions[session.add_version(parent, extended.photo, extended.mask, Rect(-20, 0, 128, 106))] = extended.photo
    branch = add_constant_fill(session, parent, 7, np.roll(create_test_hole(), 9, 1))
    versions[branch] = session.get_image(branch)
    assert not np.array_equal(filled.photo.gain_map.pixels, original.gain_map.pixels)
    for key, expected in versions.items():
        assert np.array_equal(session.get_image(key).pixels, expected.pixels)
        assert np.array_equal(session.get_image(key).gain_map.pixels, expected.gain_map.pixels)


def test_results_and_history_count_toward_the_total_limit(monkeypatch):
    monkeypatch.setattr(session_module, "MAX_TOTAL_BYTES", 4 * create_test_photo().nbytes)
    store, idle, active = SessionStore(), create_session(), create_session()
    for session in (idle, active):
        store.add(session)
    add_constant_fill(active, ORIGINAL_VERSION, 0)
    assert active.byte_count == pytest.approx(2 * create_test_photo().nbytes + 3 * create_test_hole().sum(), abs=200)
    store.evict_sessions()
    assert store.get(idle.id) is idle
    for value in range(15):
        add_constant_fill(store.get(active.id), ORIGINAL_VERSION, value)
    store.evict_sessions()
    assert store.get(active.id) is active
    with pytest.raises(SessionExpiredError):
        store.get(idle.id)


def test_full_history_refuses_a_version_and_keeps_the_others(monkeypatch):
    monkeypatch.setattr(session_module, "MAX_HISTORY_BYTES", 4 * create_test_hole().sum())
    version = add_constant_fill(session := create_session(), ORIGINAL_VERSION, 1)
    with pytest.raises(InputError, match="history has reached the limit"):
        add_constant_fill(session, version, 2)
    assert (session.get_image(version).pixels[create_test_hole()] == 1).all()


def test_access_restarts_the_idle_timeout():
    store, active, idle = SessionStore(), create_session(), create_session()
    for session in (active, idle):
        store.add(session)
        session.last_access_time -= IDLE_TIMEOUT_SECONDS + 1
    store.get(active.id)
    store.evict_sessions()
    assert store.get(active.id) is active
    with pytest.raises(SessionExpiredError):
        store.get(idle.id)


def test_files_expire_or_are_evicted_and_a_full_store_refuses(tmp_path, monkeypatch):
    monkeypatch.setattr(file_store, "MAX_BYTES", 350_000)
    min_age = MIN_EVICTION_AGE_SECONDS
    for name, age in {"expired": MAX_AGE_SECONDS + 9, "a": min_age + 99, "b": min_age + 9, "new": 0}.items():
        (tmp_path / name).mkdir()
        (tmp_path / name / "file").write_bytes(bytes(100_000))
        for path in (tmp_path / name, tmp_path / name / "file"):
            os.utime(path, (0, time.time() - age))

    async def upload_bytes(size):
        app = BodyLimitMiddleware(PlainTextResponse("stored"), FileStore(tmp_path))
        async with httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://app") as client:
            return (await client.post("/gradio_api/upload", content=bytes(size))).status_code

    for size, status, names in ((1, 200, "a b new"), (99_000, 200, "b new"), (300_000, 507, "new"), (1, 200, "new")):
        assert (asyncio.run(upload_bytes(size)), sorted(os.listdir(tmp_path))) == (status, names.split())
    (tmp_path / "large").write_bytes(bytes(300_000))
    with pytest.raises(InputError, match="storage is full"):
        FileStore(tmp_path).write_mask(create_test_hole(), "a.png")


def test_24_megapixel_scan_with_5000_specks_is_filled(backend, monkeypatch):
    monkeypatch.setattr(jobs, "MAX_THREAD_SECONDS", math.inf)  # so that the result is the same on a slow machine
    expected, mask = create_test_photo(4000, 6000), create_dust_mask(4000, 6000, 5000)
    result = fill_mask(backend, np.where(mask[..., None], np.uint8([0, 255, 0]), expected), mask)
    assert np.abs(result.photo.pixels[mask].astype(int) - expected[mask]).mean() < 5


def test_100000_specks_are_refused_before_the_generator_runs(backend):
    with record_generator_calls(backend) as calls, pytest.raises(InputError, match="the limit is 10 seconds"):
        fill_mask(backend, create_test_photo(6500, 9800), create_dust_mask(6500, 9800, 100_000))
    assert not calls


def test_fill_stops_at_the_next_crop_after_cancellation_or_the_time_limit(backend, monkeypatch):
    inputs = create_test_photo(600, 1600), create_two_hole_mask()
    with record_generator_calls(backend) as calls:
        fill_mask(backend, *inputs)
    assert len(calls) == 2
    with record_generator_calls(backend) as calls, pytest.raises(JobCanceledError):
        fill_mask(backend, *inputs, is_canceled=lambda: bool(calls))
    assert len(calls) == 1
    monkeypatch.setattr(jobs, "time", SimpleNamespace(thread_time=lambda: math.inf if calls else 0))
    with record_generator_calls(backend) as calls, pytest.raises(InputError, match="more than the limit of 30 seconds"):
        fill_mask(backend, *inputs)
    assert len(calls) == 1


def test_job_is_canceled_only_if_its_client_disconnects():
    may_finish, outcomes = threading.Event(), []

    def run_until_released() -> str:
        outcomes.append("started")
        try:
            wait_until(lambda: raise_if_stopped() or may_finish.is_set())
        except JobCanceledError:
            outcomes.append("canceled")
            raise
        return "finished"

    def open_stream(session_hash):
        request = {"data": [], "fn_index": 0, "session_hash": session_hash}
        httpx.post(f"{url}gradio_api/queue/join", json=request).raise_for_status()
        return httpx.stream("GET", f"{url}gradio_api/queue/data?session_hash={session_hash}", timeout=TIMEOUT_SECONDS)

    with gr.Blocks(analytics_enabled=False) as blocks:
        gr.api(wrap_endpoint(run_until_released, JobTracker(), {}))
    _, url, _ = blocks.launch(server_name="127.0.0.1", prevent_thread_lock=True, quiet=True, ssr_mode=False)
    try:
        with open_stream("disconnects"):
            wait_until(lambda: outcomes)
        wait_until(lambda: "canceled" in outcomes)
        with open_stream("stays") as stream:
            wait_until(lambda: len(outcomes) == 3)
            may_finish.set()
            assert "finished" in next(line for line in stream.iter_lines() if "process_completed" in line)
        assert outcomes == ["started", "canceled", "started"]
    finally:
        may_finish.set()
        blocks.close(verbose=False)


@pytest.mark.parametrize(("action", "is_preempted"), [("save_image", True), ("select_object", False)])
def test_encoding_stops_at_the_next_layer_unless_the_waiting_request_needs_it(backend, action, is_preempted):
    backend.sessions.add(session := Session(load_image(create_test_photo(96, 100 + len(action))), "a.png"))
    parameters = {"session": session.id, "version": ORIGINAL_VERSION}
    options = {"strip_metadata": False} if is_preempted else {"points": [[50, 50]], "box": None}
    is_encoding, may_continue = threading.Event(), threading.Event()

    def pause_encoder(*_):
        is_encoding.set()
        may_continue.wait()

    def join_queue(name, arguments):
        index = next(item["id"] for item in blocks.config["dependencies"] if item["api_name"] == f"page_{name}")
        request = {"data": [arguments], "fn_index": index, "session_hash": name}
        httpx.post(f"{url}gradio_api/queue/join", json=request).raise_for_status()

    def read_result(name):
        with httpx.stream("GET", f"{url}gradio_api/queue/data?session_hash={name}", timeout=TIMEOUT_SECONDS) as stream:
            return json.loads(next(line[6:] for line in stream.iter_lines() if "process_completed" in line))

    with gr.Blocks(analytics_enabled=False) as blocks:
        add_page_endpoints(PageActions(backend))
    _, url, _ = blocks.launch(server_name="127.0.0.1", prevent_thread_lock=True, quiet=True, ssr_mode=False)
    encoder, encodings = sam.load_model(backend.device).vision_encoder, []
    try:
        with (
            encoder.register_forward_pre_hook(pause_encoder),
            encoder.register_forward_hook(lambda *_: encodings.append(1)),
        ):
            join_queue("encode_image", parameters)
            assert is_encoding.wait(TIMEOUT_SECONDS)
            join_queue(action, parameters | options)
            may_continue.set()
            assert read_result("encode_image")["output"].get("title") == ("Canceled" if is_preempted else None)
            assert read_result(action)["success"]
        assert len(encodings) == (0 if is_preempted else 1)
    finally:
        may_continue.set()
        blocks.close(verbose=False)


def test_detector_stops_inside_its_forward_pass(backend):
    checks = iter([False, False, True])
    with pytest.raises(JobCanceledError), backend.jobs.run_job(lambda: next(checks)):
        detr.detect_objects(load_image(create_test_photo(90, 91)), backend.device)


def test_background_loading_holds_the_mps_lock(tmp_path):
    def is_locked_for_other_threads():
        with ThreadPoolExecutor(1) as executor:
            lock = lock_device("mps")
            return executor.submit(lambda: not lock.acquire(blocking=False) or bool(lock.release())).result()

    observed = []
    model = ModelDownload("a model", str(tmp_path), None, lambda: observed.append(is_locked_for_other_threads()))
    DownloadManager([model], JobTracker(), torch.device("mps")).start_missing()
    wait_until(lambda: model.is_ready)
    assert (observed, is_locked_for_other_threads()) == ([True], False)


def test_pipelines_share_generators_and_the_prior(backend):
    pipelines = backend.models.pipelines
    assert len({model for pipeline in pipelines.values() for model in pipeline.generators.values()}) == 5
    assert pipelines["auto"].prior is pipelines["cf-cgan-mae"].prior
    assert pipelines["auto"].subject_detector is pipelines["cf-cgan-scenes"].subject_detector is not None
    assert pipelines["patches"].subject_detector is None


def test_fill_uses_sam_and_detr_only_once_both_are_downloaded(backend, monkeypatch):
    detector = backend.models.pipelines["cf-cgan-scenes"].subject_detector
    for state in ("downloading", "ready"):
        monkeypatch.setattr(backend.selector_downloads[1], "state", state)
        fill_mask(backend, create_test_photo(), create_test_hole())
        assert detector.segments_instances == (state == "ready")


def test_server_snaps_jpeg_margins(backend, tmp_path):
    Image.fromarray(create_test_photo()).save(tmp_path / "a.jpg")
    session = Session(load_image(tmp_path / "a.jpg"), "a.jpg")
    with backend.jobs.run_job():
        response = PageActions(backend).extend_image(
            session, ORIGINAL_VERSION, None, Margins(21, 3, 5, 0), "patches", 0, [], True
        )
    assert response["preview"]["rect"] == [-16, -16, 133, 96]


def test_auto_uses_the_face_model_only_for_the_face_example(backend):
    for example in EXAMPLES:
        image = example.load_image()
        mask = rasterize_mask([example.stroke], Rect(0, 0, *image.pixels.shape[1::-1]), None)
        results = [fill_mask(backend, image, mask, model).photo.pixels for model in ("auto", "cf-cgan-mae")]
        assert np.array_equal(*results) == example.caption.startswith("Remove")
