"""The app with the real `spaces` package, against a loopback mock of ZeroGPU's scheduler."""

import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import numpy as np
import pytest
from app_driver import TIMEOUT_SECONDS, download_networks, run_app
from helpers import create_test_photo, load_displayed, save_mask
from PIL import Image

from inpaint_models import CFCGANModel, InpaintPipeline

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="`spaces` reads /proc and forks")

ALLOCATION = {"idle": False, "nvidiaIndex": 0, "nvidiaUUID": "gpu", "allowToken": "token"}
RESPONSES = {
    "granted": (200, "application/json", json.dumps(ALLOCATION)),
    "quota exceeded": (429, "application/json", json.dumps({"left": 2, "wait": 3600})),
    "queue timeout": (200, "text/event-stream", "event: failed\n\n"),
    "scheduler error": (500, "text/plain", ""),
    "worker error": (200, "application/json", json.dumps(ALLOCATION | {"nvidiaUUID": "broken"})),
}


class SchedulerHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        url = urlsplit(self.path)
        self.server.requests.append((url.path, dict(parse_qsl(url.query))))
        status, content_type, body = RESPONSES[self.server.outcome if url.path == "/schedule" else "granted"]
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write(body.encode())


@pytest.fixture(scope="module")
def scheduler():
    with ThreadingHTTPServer(("127.0.0.1", 0), SchedulerHandler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def app(scheduler, tmp_path_factory):
    directory = tmp_path_factory.mktemp("app")
    download_networks()
    CFCGANModel(width=2, blocks=1).save_pretrained(directory / "not-compact")
    env = {
        "SPACES_ZERO_GPU": "true",
        "SPACES_ZERO_DEVICE_API_URL": f"http://127.0.0.1:{scheduler.server_port}",
        "ZEROGPU_OFFLOAD_DIR": str(directory / "offload"),  # `spaces` deletes it at import
    }
    with run_app(directory, "--model", directory / "not-compact", script="tests/zero_gpu_app.py", env=env) as app:
        assert [path for path, _ in scheduler.requests] == ["/startup-report"]
        yield app
        app.process.terminate()  # which also ends its workers
        assert app.process.wait(TIMEOUT_SECONDS) == 0


@pytest.fixture
def edit_image(app, scheduler, tmp_path):
    def edit(mask, outcome="granted", **options):
        """Return the result, and the scheduler's requests."""
        scheduler.outcome, scheduler.requests = outcome, []
        Image.fromarray(create_test_photo(*mask.shape)).save(tmp_path / "a.png")
        result, _, _ = app.call_api("/edit", tmp_path / "a.png", save_mask(mask, tmp_path / "m.png"), **options)
        return load_displayed(result), scheduler.requests

    return edit


@pytest.fixture(scope="module")
def cpu_pipeline():
    return InpaintPipeline.from_pretrained("auto", device="cpu")


def create_mask(side):
    """Two square holes, far enough apart to be two crops."""
    mask = np.zeros((400, 1200), bool)
    mask[180 : 180 + side, 150 : 150 + side] = mask[180 : 180 + side, 1000 : 1000 + side] = True
    return mask


@pytest.mark.parametrize("options", [{"extend": "7:2"}, {"model": "not-compact"}])
def test_edit_makes_one_gpu_request(edit_image, options):
    _, requests = edit_image(create_mask(60), **options)
    assert [path for path, _ in requests] == ["/schedule", "/allow", "/release"]
    assert requests[-1][1]["fail"] == "false"


def test_gpu_result_is_close_to_the_cpu_result(edit_image, cpu_pipeline):
    mask = create_mask(60)
    result, requests = edit_image(mask, texture=False, grow=0)
    assert requests[-1] == ("/release", {"allowToken": "token", "fail": "false"})
    expected = cpu_pipeline.fill(create_test_photo(*mask.shape), mask, texture=False, grow=0).photo.pixels
    assert np.abs(result.astype(int) - expected)[mask].mean() < 1  # the GPU's prior is in bfloat16


@pytest.mark.parametrize(("side", "model"), [(3, "auto"), (60, "cf-cgan-scenes")])
def test_edit_without_a_large_network_makes_no_request(edit_image, side, model):
    assert edit_image(create_mask(side), model=model, grow=0)[1] == []


@pytest.mark.parametrize("outcome", sorted(RESPONSES.keys() - {"granted"}))
def test_failed_request_falls_back_to_the_cpu(edit_image, cpu_pipeline, outcome):
    mask = create_mask(60)
    result, requests = edit_image(mask, outcome)
    assert [path for path, _ in requests].count("/schedule") == 1
    assert np.array_equal(result, cpu_pipeline.fill(create_test_photo(*mask.shape), mask).photo.pixels)
