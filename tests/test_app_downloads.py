"""The app on a machine whose Hub cache is empty."""

import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
from app_driver import DESKTOP, download_networks, launch_chromium, open_editor, run_app
from fake_hub import sha
from helpers import create_test_photo
from playwright.sync_api import expect

from inpaint_models.hub import released

REVISIONS = dict([released.SAM, released.DETR])


class SlowHub(BaseHTTPRequestHandler):
    """Serves the repositories in `online`. Each file pauses halfway until `resumed` is set."""

    def log_message(self, *_):
        pass

    def do_GET(self):
        hub, name = self.server, self.path.rsplit("/", 1)[1]
        if not (repository := next((each for each in hub.online if each in self.path), None)):
            return self.send_error(404)
        content, revision = (hub.directories[repository] / name).read_bytes(), REVISIONS[repository]
        self.send_response(200)
        for header in {"Content-Length": len(content), "ETag": sha(name), "X-Repo-Commit": revision}.items():
            self.send_header(*header)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[: len(content) // 2])
            hub.resumed.wait()
            self.wfile.write(content[len(content) // 2 :])

    do_HEAD = do_GET


@pytest.fixture
def hub():
    with ThreadingHTTPServer(("127.0.0.1", 0), SlowHub) as hub:
        hub.directories, hub.online, hub.resumed = download_networks(), [], threading.Event()
        threading.Thread(target=hub.serve_forever).start()
        yield hub
        hub.resumed.set()
        hub.shutdown()


def test_app_reports_progress_and_works_before_and_during_a_download(hub, pipe, tmp_path):
    env = {"HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", "HF_HUB_CACHE": str(tmp_path / "hub")}
    image = create_test_photo(300, 400) // 2
    image[100:160, 100:160] = 255
    with (
        run_app(tmp_path, env=env) as app,
        launch_chromium() as browser,
        open_editor(browser.new_context(**DESKTOP), app.url, tmp_path) as editor,
    ):
        downloads = editor.page.locator(".downloads")
        expect(editor.get_button("Try again")).to_be_visible()
        expect(downloads).to_contain_text("The object selector could not be downloaded.")
        expect(downloads).to_contain_text("The people detector could not be downloaded.")
        expect(editor.get_button("Brush")).to_have_attribute("aria-pressed", "true")
        editor.open_image(image, model="cf-cgan-mae")
        editor.click_buttons("Select")
        editor.drag_mouse((130, 130))
        expect(editor.notice).to_contain_text("drag a box or use the brush")
        editor.drag_mouse((80, 80), (180, 180))
        mask = editor.download_mask()
        assert np.count_nonzero(mask) == pytest.approx(100 * 100, rel=0.03)
        editor.click_buttons("Remove")
        expect(editor.notice).to_contain_text("The prior of cf-cgan-mae could not be downloaded")

        hub.online.append(released.SAM[0])
        editor.click_buttons("Try again")
        expect(downloads).to_contain_text(re.compile(r"Downloading the object selector, [45]\d%"))
        editor.page.get_by_label("Model", exact=True).select_option("auto")
        editor.click_buttons("Remove")
        expect(editor.notes).to_contain_text("cf-cgan-scenes was used")
        assert np.array_equal(editor.download_image(), pipe.fill(image, mask, grow=0).photo.pixels)

        hub.resumed.set()
        expect(downloads).not_to_contain_text("object selector")
        editor.click_buttons("Undo", "Undo", "Find people")
        expect(editor.notice).to_contain_text("The people detector could not be downloaded")

        hub.resumed.clear()
        hub.online.append(released.DETR[0])
        editor.click_buttons("Try again")
        expect(downloads).to_contain_text(re.compile(r"Downloading the people detector, [45]\d%"))
        hub.resumed.set()
        expect(downloads).not_to_contain_text("people detector")
        editor.drag_mouse((130, 130))
        assert editor.download_mask()[100:160, 100:160].all()
