"""The HTTP API and its limits, on the app as a Space runs it: from the staged directory."""

import json
import shutil
import signal
import socket
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import numpy as np
import psutil
import pytest
from app_driver import (
    MAIN_FACE,
    MAIN_PERSON,
    POST,
    create_group_photo,
    create_shadow_photo,
    download_networks,
    run_app,
    wait_until,
    write_signed_png,
)
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from helpers import create_test_hole, create_test_photo, load_displayed, save_mask
from PIL import Image

from inpaint_models import CFCGANModel, select_object, select_people
from inpaint_models.hub.space import stage_space
from inpaint_models.ui.middleware import MAX_REQUEST_BYTES, MAX_UPLOAD_BYTES


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    directory = tmp_path_factory.mktemp("app")
    download_networks()
    stage_space(directory / "space")
    CFCGANModel(width=2, blocks=1).save_pretrained(directory / "my-model")
    flags = "--model", directory / "my-model", "--max-megapixels", 25
    for package in ("skimage", "spaces"):  # shadowed, because the app must run without them
        (directory / "space" / f"{package}.py").write_text("raise ModuleNotFoundError(__name__)")
    with run_app(directory / "space", *flags, cwd=directory / "space", env={"PYTHONPATH": ""}) as app:
        yield app


@pytest.fixture
def files(tmp_path):
    Image.fromarray(create_test_photo()).save(tmp_path / "a.png")
    return tmp_path / "a.png", save_mask(create_test_hole(), tmp_path / "m.png")


def join_queue(app, name, data):
    """Send a request over plain HTTP, and return the URL of its event stream."""
    api = f"{app.url}/gradio_api"
    if name == "inpaint":
        paths = httpx.post(f"{api}/upload", files=[("files", (path.name, path.read_bytes())) for path in data]).json()
        data = [*({"path": path, "meta": {"_type": "gradio.FileData"}} for path in paths), "cf-cgan-mae"]
    dependencies = httpx.get(f"{app.url}/config").json()["dependencies"]
    index = next(item["id"] for item in dependencies if item["api_name"] == name)
    session = np.random.default_rng().bytes(8).hex()
    httpx.post(f"{api}/queue/join", json={"data": data, "fn_index": index, "session_hash": session}).raise_for_status()
    return f"{api}/queue/data?session_hash={session}"


def read_event(events, kind):
    """Return the first event of that `kind`, and disconnect."""
    with httpx.stream("GET", events, timeout=300) as stream:
        return next(json.loads(line[6:]) for line in stream.iter_lines() if f'"msg":"{kind}"' in line)


def call_action(app, action, **arguments):
    """Call an endpoint of the page, and return its response or its error message."""
    output = read_event(join_queue(app, f"page_{action}", [arguments]), "process_completed")["output"]
    return output.get("error") or output["data"][0]


def create_grid_files(directory, side, pitch):
    """Write an image, and a mask with a grid of holes that each need the generator."""
    Image.fromarray(create_test_photo(side, side)).save(directory / "grid.jpg")
    line = (np.arange(side) + pitch // 2) % pitch < 60
    return directory / "grid.jpg", save_mask(line & line[:, None], directory / "grid_mask.png")


def test_concurrent_clients_get_their_own_results(app, pipe, tmp_path):
    mask = save_mask(create_test_hole(), tmp_path / "m.png")
    for i in range(8):
        (tmp_path / str(i)).mkdir()
        Image.fromarray(np.roll(create_test_photo(), 13 * i, 1)).save(tmp_path / f"{i}/photo.png")
    with ThreadPoolExecutor(8) as pool:
        results = list(
            pool.map(
                lambda i: app.call_api("/inpaint", tmp_path / f"{i}/photo.png", mask, model="cf-cgan-scenes"), range(8)
            )
        )
    for i, result in enumerate(results):
        assert np.array_equal(load_displayed(result), pipe(tmp_path / f"{i}/photo.png", mask).images[0])


def test_edit_takes_library_options_and_returns_mask_and_notes(app, pipe, files):
    options = {"grow": 3, "seed": 2, "texture": False}
    inverse = save_mask(~create_test_hole(), files[1])
    selection = {"invert_mask": True, "boxes": [[90, 60, "90%", 80]], "extend": "2:1"}
    result, filled, notes = app.call_api("/edit", files[0], inverse, model="cf-cgan-scenes", **selection, **options)
    mask = create_test_hole()
    mask[60:80, 90:116] = True
    expected = pipe.fill(create_test_photo(), mask, **options)
    assert np.array_equal(load_displayed(result), pipe.extend(expected.photo, "2:1", seed=2, texture=False).images[0])
    assert np.array_equal(load_displayed(filled) > 0, np.pad(expected.mask, ((0, 0), (32, 32)), constant_values=True))
    assert notes == []
    assert app.call_api("/edit", files[0], text=True)[2] == [
        "No text was found.",
        "The mask is empty, so nothing was changed.",
    ]


def test_inpaint_has_the_defaults_of_edit(app, tmp_path):
    image = create_test_photo(300, 400)
    image[97:163, 97:163] = 255  # an object that is 3 pixels larger than its mask, which `grow="auto"` covers
    Image.fromarray(image).save(tmp_path / "a.png")
    mask = np.pad(np.ones((60, 60), bool), ((100, 140), (100, 240)))
    files = tmp_path / "a.png", save_mask(mask, tmp_path / "m.png")
    expected, filled_mask, _ = app.call_api("/edit", *files)
    assert np.count_nonzero(load_displayed(filled_mask)) > mask.sum()
    assert np.array_equal(load_displayed(app.call_api("/inpaint", *files)), load_displayed(expected))


def test_upload_name_may_start_with_a_dot(app, files):
    result = app.call_api("/inpaint", files[0].rename(files[0].with_name("...and more.png")), files[1])
    assert Path(result).name == "...and more_inpainted.png"


def test_select_matches_the_library(app, files):
    mask, notes = app.call_api("/select", files[0], objects=[["50%", 40]])
    assert np.array_equal(load_displayed(mask) > 0, select_object(create_test_photo(), [("50%", 40)]))
    assert notes == []


def test_select_takes_people_object_boxes_exclusions_and_shadows(app, files):
    Image.fromarray(image := create_group_photo()).save(files[0])
    options = {"people": True, "objects": [MAIN_PERSON], "object_boxes": [[355, 0, 470, 290]], "exclude": [MAIN_FACE]}
    expected = select_people(image) | select_object(image, [MAIN_PERSON], [MAIN_FACE])
    expected |= select_object(image, box=(355, 0, 470, 290))
    assert np.array_equal(load_displayed(app.call_api("/select", files[0], **options)[0]) > 0, expected)
    Image.fromarray(image := create_shadow_photo()).save(files[0])
    mask, _ = app.call_api("/select", files[0], objects=[POST], shadow=True)
    assert np.array_equal(load_displayed(mask) > 0, select_object(image, [POST], include_shadow=True))
    assert (load_displayed(mask) > 0).sum() > select_object(image, [POST]).sum()


def test_edit_takes_protection_and_margins(app, pipe, files, tmp_path):
    protect = np.roll(create_test_hole(), 15, 1)
    options = {"model": "cf-cgan-scenes", "grow": 0, "protect": handle_file(save_mask(protect, tmp_path / "p.png"))}
    result, _, _ = app.call_api("/edit", *files, margins=[0, "25%", 7, 0], **options)
    filled = pipe.fill(create_test_photo(), create_test_hole(), grow=0, protect=protect).photo
    assert np.array_equal(load_displayed(result), pipe.extend(filled, top=24, right=7, protect=protect).images[0])


def test_inpaint_sends_notes_as_log_messages(app, files):
    save_mask(np.zeros((96, 128), bool), files[1])
    assert read_event(join_queue(app, "inpaint", files), "log")["log"] == "The mask is empty, so nothing was changed."


def test_losses_are_reported_once_by_edit_and_inpaint(app, files):
    write_signed_png(files[0])
    (note,) = app.call_api("/edit", *files, grow=0)[2]
    assert "content credentials" in note
    with httpx.stream("GET", join_queue(app, "inpaint", files), timeout=300) as stream:
        assert sum(note in line for line in stream.iter_lines()) == 1


def test_errors_are_plain_text_and_model_cannot_be_a_path(app, files, tmp_path):
    Image.new("1", (5100, 5000)).save(tmp_path / "large.png")
    Image.new("L", (1000, 1000)).save(tmp_path / "square.png")
    Image.new("RGB", (100, 100)).save(tmp_path / "a.webp")
    (tmp_path / "text.png").write_text("no")
    assert load_displayed(app.call_api("/inpaint", *files, model="my-model")).shape == (96, 128, 3)
    for image, options, error in (
        ("a.png", {"model": str(app.directory.parent / "my-model")}, "not in the list"),
        ("large.png", {}, "^Cannot use large.png: .*25,500,000 pixels"),
        ("text.png", {}, "^Cannot use text.png: not an image"),
        ("a.png", {"extend": "<a&b>"}, "not '<a&b>'"),
        ("square.png", {"extend": "30:1"}, "limit of 25,000,000"),
        ("a.webp", {"extend": "200:1"}, "would be 20,000 pixels long, but WEBP allows only 16,383"),
        ("a.png", {"objects": [[1, 1]] * 33}, "limit is 32"),
        ("a.png", {"objects": [[1, 1]], "exclude": [[1, 1]] * 32}, "limit is 32"),
        ("a.png", {"exclude": [[1, 1]]}, "exclude needs objects or object_boxes"),
        ("a.png", {"objects": [[500, 1]]}, "point 500.*is outside the photo"),
        ("a.png", {"protect": handle_file(tmp_path / "square.png")}, "protect mask.*aspect ratios differ"),
        ("a.png", {"margins": [1, 2]}, "left, top, right and bottom"),
        ("a.png", {"boxes": [5]}, "^boxes.0: Input should be a valid list"),
    ):
        with pytest.raises(AppError, match=error):
            app.call_api("/edit", tmp_path / image, files[1], **options)
    with pytest.raises(
        AppError, match=r"^Specify mask, objects, object_boxes, boxes, people, text, extend or margins\.$"
    ):
        app.call_api("/edit", files[0])
    assert not {"large.png", "text.png"} & {path.name for path in app.list_files()}


def test_help_page_has_parameter_names_and_image_examples(app):
    endpoints = httpx.get(f"{app.url}/gradio_api/info").json()["named_endpoints"]
    assert list(endpoints) == ["/inpaint", "/edit", "/select"]
    assert [item["parameter_name"] for item in endpoints["/inpaint"]["parameters"]] == ["image", "mask", "model"]
    names = {name: [item["parameter_name"] for item in endpoints[name]["parameters"]] for name in ("/edit", "/select")}
    assert names["/select"][:4] == ["image", "objects", "boxes", "text"]  # so that positional calls keep working
    assert names["/edit"].index("quality") == 13
    assert "handle_file('photo.jpg')" in endpoints["/inpaint"]["code_snippets"]["python"]
    text = json.dumps(endpoints)
    assert [word for word in ('"label": "parameter_', '"label": "value_', ".pdf", "Hello") if word in text] == []


def test_server_files_and_sessions_are_private(app, files):
    connections = psutil.Process(app.process.pid).net_connections()
    assert {c.laddr.ip for c in connections if c.status == "LISTEN"} == {"127.0.0.1"}
    config = httpx.get(f"{app.url}/config").json()
    assert not config["analytics_enabled"]
    assert all(item["queue"] for item in config["dependencies"])
    assert httpx.get(f"{app.url}/gradio_api/file={app.directory.parent}/my-model/config.json").status_code == 403
    assert "not on the server" in call_action(app, "open_upload", upload={"file": str(files[0]), "name": "a.png"})
    assert files[0].exists()

    first_session, second_session = (call_action(app, "open_example", index=index)["session"] for index in (0, 1))
    layer = call_action(
        app, "generate_mask", session=second_session, version="original", kind="box", percent=5, seed=0
    )["preview"]["id"]
    assert call_action(app, "get_overview", session=first_session, key=layer) == "This photo has no such edit."


def test_work_above_the_limit_is_refused(app, tmp_path):
    with pytest.raises(AppError, match=r"about \d+ seconds of work, and the limit is 10 seconds"):
        app.call_api("/inpaint", *create_grid_files(tmp_path, 4000, 250))


def test_oversized_or_truncated_uploads_leave_no_files(app):
    def start_request(path, length):
        connection = socket.create_connection(("127.0.0.1", httpx.URL(app.url).port))
        connection.sendall(
            f"POST /gradio_api/{path} HTTP/1.1\r\nHost: 127.0.0.1\r\nContent-Length: {length}\r\n"
            "Content-Type: multipart/form-data; boundary=b\r\n\r\n--b\r\n"
            'Content-Disposition: form-data; name="files"; filename="a.png"\r\n\r\n'.encode()
        )
        return connection

    before = set(app.list_files())
    for path, length in (("upload", 2 * MAX_UPLOAD_BYTES), ("queue/join", MAX_REQUEST_BYTES + 1)):
        with start_request(path, length) as connection:
            assert connection.recv(12) == b"HTTP/1.1 413"
    with start_request("upload", 10**6) as connection:
        connection.sendall(bytes(10**5))
        wait_until(lambda: set(app.list_files()) != before)
    wait_until(lambda: set(app.list_files()) == before)


def test_memory_is_constant_over_many_requests(app, tmp_path):
    Image.fromarray(create_test_photo(1200, 1600)).save(tmp_path / "a.jpg")
    mask = np.zeros((1200, 1600), bool)
    mask[100:110, 100:110] = True
    rss_megabytes, files = [], (tmp_path / "a.jpg", save_mask(mask, tmp_path / "m.png"))
    for count in (5, 30):
        for _ in range(count):
            assert read_event(join_queue(app, "inpaint", files), "process_completed")["success"]
        rss_megabytes.append(psutil.Process(app.process.pid).memory_info().rss / 2**20)
    assert rss_megabytes[1] - rss_megabytes[0] < 80  # item copy of each photo would be 165


def test_launch_deletes_files_of_a_killed_app_only(app, files, tmp_path):
    with run_app(tmp_path) as killed_app:
        for server in (app, killed_app):
            server.call_api("/inpaint", *files)
    (running_directory,), (killed_directory,) = (
        server.directory.glob("cache/inpaint-*") for server in (app, killed_app)
    )
    shutil.copytree(running_directory, tmp_path / "cache" / running_directory.name)
    assert any(killed_directory.rglob("a.png"))
    with run_app(tmp_path):
        assert not killed_directory.exists()
        assert any((tmp_path / "cache" / running_directory.name).rglob("a.png"))


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_signal_during_a_fill_exits_cleanly_and_deletes_every_file(tmp_path, signal_number):
    download_networks()
    with (
        run_app(tmp_path, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)) as app,
        httpx.stream("GET", join_queue(app, "inpaint", create_grid_files(tmp_path, 2400, 340)), timeout=300) as stream,
    ):
        lines = stream.iter_lines()
        next(line for line in lines if "process_starts" in line)
        assert '"success":false' not in next(line for line in lines if "heartbeat" in line or "completed" in line)
        assert app.list_files()
        app.process.send_signal(signal_number)
        assert app.process.wait(300) == 0
    assert app.list_files() == []


def test_url_is_not_fetched_for_any_input(app, files):
    url, client = handle_file(f"{app.url}/config"), Client(app.url, verbose=False, analytics_enabled=False)
    for inputs in ({"image": url}, {"image": handle_file(files[0]), "boxes": [url]}):
        with pytest.raises(AppError, match="URLs are not accepted"):
            client.predict(**inputs, api_name="/select")
    with httpx.stream("GET", join_queue(app, "page_keep_alive", [{"session": url}]), timeout=60) as events:
        assert "URLs are not accepted" in next(line for line in events.iter_lines() if "process_completed" in line)
