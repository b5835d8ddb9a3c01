"""The editor page in Chromium, with mouse and touch input. Most assertions are on downloaded pixels."""

import base64
import re

import cv2
import numpy as np
import pytest
from app_driver import (
    DESKTOP,
    MAIN_FACE,
    MAIN_PERSON,
    PHONE,
    POST,
    SHADOW,
    SMALL_PEOPLE,
    create_group_photo,
    create_shadow_photo,
    download_networks,
    launch_chromium,
    open_editor,
    run_app,
    wait_until,
    write_signed_png,
)
from helpers import create_test_hole, create_test_photo, load_displayed, save_mask
from PIL import Image
from playwright.sync_api import expect

from inpaint_models import InpaintPipeline, select_object, select_people, select_text
from inpaint_models.image_io import load_image
from inpaint_models.ui.examples import EXAMPLES

SIZE = 300, 400
A, B, C = (80, 80), (200, 200), (320, 90)
RESPONSE_URL = "**/queue/data*"


@pytest.fixture(scope="module")
def app(tmp_path_factory):
    download_networks()
    with run_app(tmp_path_factory.mktemp("app")) as app:
        yield app


@pytest.fixture(scope="module")
def browser():
    with launch_chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def desktop(browser):
    """Shared for its HTTP cache. Each tab has its own session storage."""
    return browser.new_context(**DESKTOP)


@pytest.fixture
def editor(app, desktop, tmp_path):
    with open_editor(desktop, app.url, tmp_path) as editor:
        yield editor


@pytest.fixture
def clock_editor(app, browser, tmp_path):
    """An editor with a fake clock."""
    with browser.new_context(**DESKTOP) as context:
        context.clock.install()
        with open_editor(context, app.url, tmp_path) as editor:
            yield editor


@pytest.fixture
def phone_editor(app, browser, tmp_path):
    with browser.new_context(**PHONE) as context, open_editor(context, app.url, tmp_path) as editor:
        yield editor


def sample_mask(mask, *points):
    return [bool(mask[y, x]) for x, y in points]


def create_exif(orientation=6):
    exif = Image.Exif()
    exif.update({0x0112: orientation, 0x010F: "Maker"})
    return exif


def block_responses(page):
    """Return a function that unblocks them."""
    page.route(RESPONSE_URL, lambda _: None)
    return lambda: page.unroute(RESPONSE_URL)


def test_fills_run_at_full_resolution_and_are_encoded_once(editor, pipe, tmp_path):
    source = editor.open_image(create_test_photo(1000, 1500), "my photo.jpg", exif=create_exif(), quality=92)
    expect(editor.status).to_have_text("my photo.jpg · 1000 × 1500")
    expect(editor.get_button("Undo")).to_be_disabled()
    expected = load_image(source)
    for x, y in ((300, 400), (600, 1100)):
        editor.drag_mouse((x, y), (x + 100, y))
        mask, radius = editor.download_mask(), 36 / editor.get_scale() / 2
        assert cv2.boundingRect(mask.view(np.uint8)) == pytest.approx(
            (x - radius, y - radius, 100 + 2 * radius, 2 * radius), abs=3
        )
        editor.press_key("Enter")
        expected = pipe.fill(expected, mask, grow=0).photo
    result = editor.download_file()
    expected.save(tmp_path / "expected.jpg")
    assert result.name == "my photo_inpainted.jpg"
    assert result.read_bytes() == (tmp_path / "expected.jpg").read_bytes()
    assert np.array_equal(editor.download_mask(), mask)


def test_undo_and_redo_move_by_one_step(editor):
    editor.open_image(create_test_photo(*SIZE))
    versions = [create_test_photo(*SIZE)]
    for point in (A, B, C):
        editor.drag_mouse(point)
        editor.click_buttons("Remove")
        versions.append(editor.download_image())
        assert not np.array_equal(versions[-1], versions[-2])
    editor.click_buttons("Undo")  # restores the pixels and the stroke at C
    assert np.array_equal(editor.download_image(), versions[2])
    assert sample_mask(editor.download_mask(), A, B, C) == [False, False, True]
    editor.press_key("Control+z")  # removes the stroke
    assert np.array_equal(editor.download_image(), versions[2])
    assert editor.sample_canvas(".mask", [C])[0, 3] == 0
    for _ in range(6):  # two more than there are steps
        editor.press_key("Control+z")
    assert np.array_equal(editor.download_image(), versions[0])
    for image in versions[1:]:
        editor.press_key("Control+Shift+z")
        editor.click_buttons("Redo")
        assert np.array_equal(editor.download_image(), image)
    editor.click_buttons("Undo")
    editor.drag_mouse(A)
    expect(editor.get_button("Redo")).to_be_disabled()


def test_download_reflects_changes_of_the_same_frame(editor, tmp_path):
    source = editor.open_image(create_test_photo(*SIZE), "a.jpg", exif=create_exif())
    editor.drag_mouse(A)
    editor.click_buttons("Remove")
    assert Image.open(editor.download_file()).getexif()[0x010F] == "Maker"
    for first in ("#strip", "#undo"):
        with editor.page.expect_download() as event:  # both clicks within one frame
            editor.page.evaluate(f"for (const id of ['{first}', '#download']) document.querySelector(id).click()")
        assert b"Maker" not in event.value.path().read_bytes()
        editor.wait_until_idle()
    load_image(source).save(tmp_path / "expected.jpg", strip_metadata=True)
    assert np.array_equal(load_displayed(event.value.path()), load_displayed(tmp_path / "expected.jpg"))


def test_commands_during_a_fill_run_in_order(editor, pipe):
    editor.open_image(create_test_photo(*SIZE))
    editor.drag_mouse(A)
    mask, unblock = editor.download_mask(), block_responses(editor.page)
    editor.get_button("Remove").click()
    editor.page.keyboard.press("Control+z")  # cancels the fill, and keeps the stroke
    editor.wait_until_idle()
    editor.get_button("Remove").click()
    editor.drag_on_screen(editor.to_screen(B))
    unblock()
    editor.wait_until_idle()
    assert np.array_equal(editor.download_image(), pipe.fill(create_test_photo(*SIZE), mask, grow=0).photo.pixels)
    assert sample_mask(editor.download_mask(), A, B) == [False, True]


def test_all_mask_sources_combine_and_can_be_erased(editor, tmp_path):
    editor.open_image(create_test_photo(*SIZE))
    editor.drag_mouse(C)
    painted, uploaded = editor.download_mask(), create_test_hole(*SIZE)
    editor.click_buttons("Mask")
    editor.choose_file("Upload mask", save_mask(uploaded, tmp_path / "mask.png"))
    assert np.array_equal(editor.download_mask(), painted | uploaded)
    editor.click_buttons("Generate mask")
    first = editor.download_mask()
    editor.page.get_by_label("Seed").fill("5")
    editor.click_buttons("Generate mask")
    second = editor.download_mask()
    assert (first & second)[painted | uploaded].all()
    assert (first & ~second).any()  # a generated mask replaces the previous one
    editor.click_buttons("Invert")
    assert np.array_equal(editor.download_mask(), ~second)
    editor.click_buttons("Undo", "Eraser")

    generated = tuple(np.argwhere(second & ~painted & ~uploaded)[500][::-1])
    for point in (A, C, generated):
        editor.drag_mouse(point)
    erased = editor.download_mask()
    assert sample_mask(second, A, C, generated) == [True] * 3
    assert sample_mask(erased, A, C, generated) == [False] * 3
    sample_points = np.argwhere(np.ones(SIZE))[::7]
    rendered = editor.sample_canvas(".mask", sample_points[:, ::-1])[:, 3] > 127
    assert np.mean(rendered != erased[tuple(sample_points.T)]) < 0.002
    editor.click_buttons("Clear")
    expect(editor.get_button("Remove")).to_be_disabled()
    editor.click_buttons("Undo")
    assert np.array_equal(editor.download_mask(), erased)


def test_objects_are_selected_by_click_or_box(editor):
    image = np.full((*SIZE, 3), 200, np.uint8)
    for center, color in ((A, (200, 30, 30)), (B, (30, 30, 200))):
        cv2.circle(image, center, 35, color, -1)
    editor.open_image(image)
    editor.click_buttons("Select")
    editor.drag_mouse(A)
    assert sample_mask(editor.download_mask(), A, (80, 112), (80, 130)) == [True, True, False]
    editor.click_buttons("Undo")
    editor.drag_mouse((150, 150), (250, 250))
    assert sample_mask(editor.download_mask(), A, B, (155, 155)) == [False, True, False]
    editor.drag_mouse(A)
    editor.click_buttons("Remove")
    assert np.abs(editor.download_image().astype(int) - 200).max() < 8


def test_find_people_selects_the_background_and_a_click_toggles_each_person(editor):
    editor.open_image(image := create_group_photo())
    editor.click_buttons("Select", "Find people")
    found = editor.download_mask()
    assert sample_mask(found, MAIN_PERSON, *SMALL_PEOPLE) == [False, True, True]
    assert np.array_equal(found, select_people(image))
    for point, expected in (
        (SMALL_PEOPLE[0], [False, False, True]),
        (MAIN_PERSON, [True, False, True]),
        (SMALL_PEOPLE[0], [True, True, True]),
    ):
        editor.drag_mouse(point)
        assert sample_mask(editor.download_mask(), MAIN_PERSON, *SMALL_PEOPLE) == expected
    editor.alt_click(MAIN_FACE)
    assert sample_mask(editor.download_mask(), MAIN_PERSON, MAIN_FACE) == [True, False]
    editor.page.reload()
    editor.wait_until_idle().page.locator("summary").click()
    editor.drag_mouse(MAIN_PERSON)
    assert np.array_equal(editor.download_mask(), found)
    editor.click_buttons(*["Undo"] * 6)
    expect(editor.get_button("Remove")).to_be_disabled()


def test_photo_without_people_is_reported_and_unchanged(editor):
    editor.open_image(create_shadow_photo())
    editor.click_buttons("Select", "Find people")
    expect(editor.notice).to_have_text("No people were found in this photo.")
    expect(editor.get_button("Undo")).to_be_disabled()


def test_excluding_from_an_earlier_object_keeps_later_erasing(editor):
    editor.open_image(create_group_photo())
    editor.click_buttons("Select")
    for point in (MAIN_PERSON, SMALL_PEOPLE[0]):
        editor.drag_mouse(point)
    editor.click_buttons("Eraser")
    editor.drag_mouse(erased := (80, 380))
    editor.click_buttons("Select")
    before, points = editor.download_mask(), (MAIN_PERSON, SMALL_PEOPLE[0], MAIN_FACE, erased)
    assert sample_mask(before, *points) == [True, True, True, False]
    editor.alt_click(MAIN_FACE)
    after = editor.download_mask()
    assert sample_mask(after, *points) == [True, True, False, False]
    assert not (after & ~before).any()
    editor.alt_click(SMALL_PEOPLE[1])
    expect(editor.notice).to_contain_text("No selected object is there")
    editor.click_buttons("Undo")
    assert np.array_equal(editor.download_mask(), before)


def test_shadow_is_suggested_and_is_removed_only_if_accepted(editor):
    editor.open_image(image := create_shadow_photo())
    editor.click_buttons("Select")
    editor.drag_mouse(POST)
    editor.wait_until_prefetched()
    assert (editor.sample_canvas(".shadows", [POST, SHADOW])[:, 3] > 0).tolist() == [False, True]
    editor.click_buttons("Remove")
    assert sample_mask((editor.download_image() != image).any(2), POST, SHADOW) == [True, False]
    editor.click_buttons("Undo", "Select it too")
    assert np.array_equal(editor.download_mask(), select_object(image, [POST], include_shadow=True))
    expect(editor.get_button("Select it too")).to_be_hidden()
    editor.alt_click(SHADOW)
    assert sample_mask(editor.download_mask(), POST, SHADOW) == [True, False]
    editor.drag_mouse(SHADOW)  # a click on the suggestion accepts it too
    assert np.array_equal(editor.download_mask(), select_object(image, [POST], include_shadow=True))
    editor.click_buttons("Undo", "Keep the shadow")
    assert editor.sample_canvas(".shadows", [SHADOW])[0, 3] == 0


def test_protection_is_undoable_erasable_and_kept_for_later_edits(editor, pipe):
    editor.open_image(create_test_photo(*SIZE))
    editor.drag_mouse(A, (160, 80))
    painted = editor.download_mask()
    editor.click_buttons("Clear")
    editor.drag_mouse(A, (80, 120))
    protect = editor.download_mask()
    editor.click_buttons("Undo", "Undo", "Protect")
    editor.drag_mouse(A, (80, 120))
    editor.drag_mouse(B)
    editor.click_buttons("Eraser")
    for y in (195, 205):
        editor.drag_mouse((170, y), (230, y))
    assert (editor.sample_canvas(".protection", [A, B])[:, 3] > 0).tolist() == [True, False]
    assert (editor.sample_canvas(".mask", [A, (160, 80)])[:, 3] > 0).tolist() == [False, True]
    editor.click_buttons("Remove")
    filled = pipe.fill(create_test_photo(*SIZE), painted & ~protect, grow=0, protect=protect).photo
    assert np.array_equal(editor.download_image(), filled.pixels)
    for tool, opacity in (("Select", "0"), ("Extend", "0.4")):
        editor.click_buttons(tool)
        expect(editor.page.locator(".protection")).to_have_css("opacity", opacity)
    editor.click_buttons("16:9", "Extend photo")
    assert np.array_equal(editor.download_image(), pipe.extend(filled, "16:9", protect=protect).photos[0].pixels)
    editor.click_buttons("Undo", "Brush")
    editor.drag_mouse((80, 90))
    editor.drag_mouse(B)
    editor.click_buttons("Protect", "Clear protection")
    assert sample_mask(editor.download_mask(), (80, 90), B) == [True, True]
    editor.click_buttons("Undo")
    assert sample_mask(editor.download_mask(), (80, 90), B) == [False, True]


def test_automatic_protection_is_the_default_and_can_be_turned_off(editor):
    pipe = InpaintPipeline.from_pretrained("cf-cgan-scenes", device="cpu")  # with SAM and DETR, as in the app
    editor.open_image(image := create_group_photo())
    editor.drag_mouse((300, 60), (300, 200))
    results = [pipe.fill(image, editor.download_mask(), grow=0, protect=mode).photo.pixels for mode in ("auto", None)]
    assert not np.array_equal(*results)
    editor.click_buttons("Remove")
    assert np.array_equal(editor.download_image(), results[0])
    editor.page.get_by_label("Protect people automatically").uncheck()
    editor.click_buttons("Undo", "Remove")
    assert np.array_equal(editor.download_image(), results[1])


def test_each_displayed_version_is_encoded_without_a_click(editor):
    requests = []
    editor.page.on("request", lambda request: requests.append(request))
    editor.open_image(create_shadow_photo())
    editor.wait_until_prefetched()
    editor.drag_mouse(A)
    editor.click_buttons("Remove")
    editor.wait_until_prefetched()
    encoded = [each.post_data_json["data"][0] for each in requests if editor.get_api_name(each) == "page_encode_image"]
    edited = editor.page.evaluate("JSON.parse(sessionStorage.history).steps.at(-1).version.id")
    assert [parameters["version"] for parameters in encoded] == ["original", edited]


def test_people_parts_and_shadows_are_selected_by_touch(phone_editor):
    phone_editor.open_image(create_group_photo())
    phone_editor.click_buttons("Select", "Find people")
    for point in (SMALL_PEOPLE[0], MAIN_PERSON):
        phone_editor.tap_image(point)
    phone_editor.click_buttons("Leave out a part")
    phone_editor.tap_image(MAIN_FACE)
    assert sample_mask(phone_editor.download_mask(), MAIN_PERSON, MAIN_FACE, *SMALL_PEOPLE) == [
        True,
        False,
        False,
        True,
    ]
    phone_editor.open_image(create_shadow_photo())
    phone_editor.click_buttons("Select")
    phone_editor.tap_image(POST)
    expect(phone_editor.get_button("Select it too")).to_be_in_viewport(ratio=1)
    phone_editor.click_buttons("Select it too", "Protect")
    phone_editor.tap_image(POST)
    assert sample_mask(phone_editor.download_mask(), POST, SHADOW) == [False, True]


def test_text_is_selected_in_the_whole_image_or_a_box(editor):
    image = create_test_photo(*SIZE) // 3
    for line, y in (("SUMMER SALE", 60), ("2019 08 14", 260)):
        cv2.putText(image, line, (60, y), cv2.FONT_HERSHEY_SIMPLEX, 1.1, (255, 255, 255), 3)
    editor.open_image(image)
    editor.click_buttons("Text", "Find all text")
    assert np.array_equal(editor.download_mask(), select_text(image))
    editor.click_buttons("Undo")
    editor.drag_mouse((20, 200), (380, 290))
    mask, letters = editor.download_mask(), image.min(2) == 255
    assert mask[150:][letters[150:]].all()
    assert not mask[:150].any()


def test_extension_preserves_mask_coordinates(editor, pipe):
    editor.open_image(create_test_photo(*SIZE))
    editor.drag_mouse(A)
    before = editor.download_mask()
    editor.click_buttons("Extend", "16:9", "Extend photo")
    assert np.array_equal(editor.download_image(), pipe.extend(create_test_photo(*SIZE), "16:9").photos[0].pixels)
    editor.click_buttons("Undo")
    editor.drag_mouse((0, 150), (-50, 150))
    editor.click_buttons("Extend photo")
    left = editor.download_image().shape[1] - 400
    assert left == pytest.approx(50, abs=2)
    assert np.array_equal(editor.download_image()[:, left:], create_test_photo(*SIZE))
    assert np.array_equal(editor.download_mask(), np.pad(before, ((0, 0), (left, 0))))
    editor.click_buttons("Brush")
    editor.drag_mouse((20, 200))
    extended, mask = editor.download_image(), editor.download_mask()
    assert sample_mask(mask, (20, 200), (20 + left, 200)) == [True, False]
    editor.click_buttons("Remove")
    assert np.array_equal(editor.download_image(), pipe.fill(extended, mask, grow=0).photo.pixels)


@pytest.mark.parametrize(("orientation", "start", "end"), [(1, (0, 150), (-37, 150)), (3, (400, 150), (437, 150))])
def test_dragged_jpeg_margin_snaps_to_blocks_and_preserves_them(editor, orientation, start, end):
    source = editor.open_image(create_test_photo(*SIZE), "a.jpg", exif=create_exif(orientation), quality=75)
    editor.click_buttons("Extend")
    editor.drag_mouse(start, end)
    expect(editor.page.locator("#extended-size")).to_have_text("The photo becomes 432 × 300.")
    editor.click_buttons("Extend photo")
    expect(editor.status).to_contain_text("432 × 300")
    left = 32 if end[0] < 0 else 0
    assert np.array_equal(editor.download_image()[:, left + 2 : left + 398], load_displayed(source)[:, 2:398])


def test_losses_are_shown_on_opening_and_on_download(editor, tmp_path):
    editor.choose_file("Open", write_signed_png(tmp_path / "signed.png"))
    expect(editor.notes).to_contain_text("content credentials")
    editor.click_buttons("Brush")
    editor.drag_mouse((50, 50))
    editor.click_buttons("Remove")
    assert b"caBX" not in editor.download_file().read_bytes()
    expect(editor.notice).to_be_visible()
    expect(editor.notice).to_contain_text("content credentials")


def test_library_messages_name_the_page_controls(editor, tmp_path):
    editor.open_image(create_test_photo())
    editor.click_buttons("Mask")
    editor.choose_file("Upload mask", save_mask(np.ones((96, 128), bool), tmp_path / "full.png"))
    editor.click_buttons("Remove")
    expect(editor.notice).to_contain_text("press Invert, under Mask")
    editor.click_buttons("Eraser")
    editor.drag_mouse((10, 48), (118, 48))
    editor.click_buttons("Remove")
    expect(editor.notes).to_contain_text(re.compile(r"covers 9\d% of the photo.*press Invert"))


def test_single_pixels_of_a_24_megapixel_image_can_be_viewed_and_filled(editor):
    image = np.full((4000, 6000, 3), (120, 170, 230), np.uint8)
    image[2001, 2980:3020] = 0
    editor.open_image(image, compress_level=1)
    editor.scroll_wheel((3000, 2000), -2200)
    assert editor.get_scale() > 8
    points = [(3000, y) for y in (2000, 2001, 2002)]
    assert editor.sample_canvas(".after", points)[:, :3].tolist() == image[2000:2003, 3000].tolist()
    for _ in range(2):
        editor.press_key("]")
    editor.press_key("[")
    expect(editor.page.locator("#size-value")).to_have_text("4 px")
    editor.drag_mouse((2978, 2001.5), (3022, 2001.5))
    mask = editor.download_mask()
    assert mask[2001, 2980:3020].all()
    assert np.count_nonzero(mask[:, 3000]) <= 5
    editor.click_buttons("Remove")
    assert editor.sample_canvas(".after", points)[:, :3].tolist() == [[120, 170, 230]] * 3

    (before,) = editor.to_screen((0, 0))
    editor.page.keyboard.down("Space")
    editor.drag_on_screen([(600, 300), (650, 330)])
    editor.page.keyboard.up("Space")
    editor.wait_until_idle()
    assert np.subtract(editor.to_screen((0, 0))[0], before) == pytest.approx((50, 30), abs=0.1)
    expect(editor.get_button("Remove")).to_be_disabled()


def test_original_is_shown_by_key_button_or_divider(editor):
    image = np.full((*SIZE, 3), 200, np.uint8)
    for x, y in (A, C):
        image[y - 4 : y + 5, x - 4 : x + 5] = 0
    editor.open_image(image)
    editor.drag_mouse(A)
    editor.drag_mouse(C)
    editor.press_key("Enter")

    def get_spot_visibility():
        editor.wait_until_idle()
        editor.page.screenshot(path=editor.directory / "screen.png")
        return [
            load_displayed(editor.directory / "screen.png")[int(y), int(x), 0] < 99 for x, y in editor.to_screen(A, C)
        ]

    assert get_spot_visibility() == [False, False]
    editor.page.keyboard.down("o")
    assert get_spot_visibility() == [True, True]
    editor.page.keyboard.up("o")
    editor.get_button("Original").hover()
    editor.page.mouse.down()
    assert get_spot_visibility() == [True, True]
    editor.page.mouse.up()
    editor.click_buttons("Split")
    assert get_spot_visibility() == [True, False]
    editor.drag_mouse((200, 200), (380, 200))
    assert get_spot_visibility() == [True, True]
    expect(editor.get_button("Remove")).to_be_disabled()


def test_reload_restores_the_history(editor):
    editor.open_image(create_test_photo(*SIZE), model="patches")
    editor.drag_mouse(A)
    editor.click_buttons("Remove", "Mask", "Generate mask", "Brush")
    for point in (B, C):
        editor.drag_mouse(point)
    last = editor.download_mask()
    editor.click_buttons("Undo")
    image, mask, rendered = editor.download_image(), editor.download_mask(), editor.sample_canvas(".after", [A, B])
    editor.page.reload()
    editor.wait_until_idle().page.locator("summary").click()
    assert np.array_equal(editor.sample_canvas(".after", [A, B]), rendered)
    assert np.array_equal(editor.download_image(), image)
    assert np.array_equal(editor.download_mask(), mask)
    expect(editor.page.get_by_label("Model", exact=True)).to_have_value("patches")
    editor.click_buttons("Redo")
    assert np.array_equal(editor.download_mask(), last)
    editor.click_buttons(*["Undo"] * 4)
    assert np.array_equal(editor.download_image(), create_test_photo(*SIZE))


def test_try_another_uses_the_next_seed_and_can_be_undone(editor, pipe):
    editor.open_image(create_test_photo(*SIZE))
    editor.drag_mouse((30, 200), (60, 260))
    results = [
        pipe.fill(create_test_photo(*SIZE), editor.download_mask(), grow=0, seed=seed).photo.pixels for seed in (0, 1)
    ]
    assert not np.array_equal(*results)
    editor.click_buttons("Remove", "Try another")
    assert np.array_equal(editor.download_image(), results[1])
    editor.click_buttons("Undo")
    assert np.array_equal(editor.download_image(), results[0])


def test_comparison_uses_the_current_mask(editor):
    editor.open_image(create_test_photo())
    editor.click_buttons("Mask", "Generate mask", "Compare")
    dialog = editor.page.get_by_role("dialog")
    expect(dialog.locator(".metrics", has_text=re.compile(r"PSNR \d+\.\d\d dB · SSIM 0\.\d{3}"))).to_have_count(6)
    stages = dialog.get_by_role("article", name="pa-deepfill-scenes").get_by_role("group").get_by_role("button")
    expect(stages).to_have_text(["coarse", "enhanced", "refined", "textured"])
    editor.click_buttons("Close", "Brush")
    editor.drag_mouse((20, 20))
    mask = editor.download_mask()
    editor.click_buttons("Compare")
    expect(dialog.locator(".metrics")).to_have_count(6)
    expect(dialog).not_to_contain_text("dB")
    dialog.get_by_role("article", name="patches").get_by_role("button", name="Use this").click()
    expected = InpaintPipeline.from_pretrained("patches").fill(create_test_photo(), mask, grow=0)
    assert np.array_equal(editor.wait_until_idle().download_image(), expected.photo.pixels)


def test_every_example_is_filled_by_auto(editor):
    editor.page.locator("summary").click()
    for example in EXAMPLES:
        editor.click_buttons(example.caption)
        before = editor.download_image()
        editor.click_buttons("Remove")
        changed = (editor.download_image() != before).any(2)
        assert changed[editor.download_mask()].mean() > 0.9
        expect(editor.page.get_by_label("Model", exact=True)).to_have_value("auto")
    assert np.array_equal(before, example.load_image().pixels)


@pytest.mark.parametrize("event", ["paste", "drop"])
def test_paste_or_drop_opens_an_image_and_keeps_the_previous_one(editor, event):
    source = editor.open_image(create_test_photo(*SIZE))
    editor.drag_mouse(A)
    editor.click_buttons("Remove")
    edited = editor.download_image()
    editor.page.evaluate(
        """([type, text]) => {
            const data = new DataTransfer();
            data.items.add(new File([Uint8Array.from(atob(text), (c) => c.charCodeAt(0))], "<b>new.png"));
            const options = { bubbles: true, clipboardData: data, dataTransfer: data };
            const event = new (type === "paste" ? ClipboardEvent : DragEvent)(type, options);
            document.querySelector("h1").dispatchEvent(event);
        }""",
        [event, base64.b64encode(source.read_bytes()).decode()],
    )
    expect(editor.status).to_have_text("<b>new.png · 400 × 300")
    assert np.array_equal(editor.download_image(), create_test_photo(*SIZE))
    editor.click_buttons("Back to photo.png")
    assert np.array_equal(editor.download_image(), edited)


def test_invalid_upload_is_reported_and_deleted_without_losing_state(editor, app, tmp_path):
    files = app.list_files()
    editor.open_image(create_test_photo(*SIZE))
    editor.drag_mouse(A)
    (tmp_path / "<i>a&b.png").write_text("no")
    editor.choose_file("Open", tmp_path / "<i>a&b.png")
    expect(editor.notice).to_contain_text("Cannot use <i>a&b.png: not an image")
    editor.click_buttons("Mask")
    editor.choose_file("Upload mask", save_mask(create_test_hole(50, 50), tmp_path / "square.png"))
    expect(editor.notice).to_contain_text("their aspect ratios differ")
    assert sorted(app.list_files()) == sorted(files)
    assert sample_mask(editor.download_mask(), A) == [True]


@pytest.mark.parametrize("failure", ["refused", "silent"])
def test_connection_loss_is_reported_without_losing_state(clock_editor, pipe, failure):
    clock_editor.open_image(create_test_photo(*SIZE))
    clock_editor.drag_mouse(A)
    mask = clock_editor.download_mask()
    clock_editor.page.route(RESPONSE_URL, lambda route: route.abort() if failure == "refused" else None)
    with clock_editor.page.expect_request(RESPONSE_URL):
        clock_editor.get_button("Remove").click()
    clock_editor.page.clock.fast_forward(20_000)
    expect(clock_editor.notice).to_contain_text("The connection to the server was lost")
    clock_editor.page.unroute(RESPONSE_URL)
    clock_editor.wait_until_idle().click_buttons("Remove")
    assert np.array_equal(clock_editor.download_image(), pipe.fill(create_test_photo(*SIZE), mask, grow=0).photo.pixels)


def test_painting_keeps_the_session_alive_and_expiry_is_reported(clock_editor):
    clock_editor.open_image(create_test_photo(*SIZE))
    clock_editor.wait_until_prefetched()
    clock_editor.page.clock.fast_forward("50:00")
    with clock_editor.page.expect_request("**/queue/join") as request:
        clock_editor.drag_mouse(A)
    assert request.value.headers["x-gradio-user"] == "app"  # by which ZeroGPU recognizes a browser
    session = request.value.post_data_json["data"][0]["session"]
    clock_editor.page.evaluate(f"sessionStorage.history = sessionStorage.history.replace('{session}', 'gone')")
    clock_editor.page.reload()
    expect(clock_editor.notice).to_contain_text("no longer holds this photo")
    expect(clock_editor.get_button("Choose a photo")).to_be_visible()


def test_idle_page_makes_no_frame_or_network_requests(editor):
    editor.open_image(create_test_photo(*SIZE))
    editor.drag_mouse(A)
    editor.click_buttons("Remove")
    editor.sample_canvas(".after", [A])
    editor.wait_until_prefetched()
    requests = []
    editor.page.on("request", lambda request: requests.append(request.url))
    # Frame request ids are sequential, so a gap shows that other code has made a request.
    has_no_frame_requests = """async () => {
        const first = requestAnimationFrame(() => {});
        await new Promise((done) => setTimeout(done, 1500));
        return requestAnimationFrame(() => {}) === first + 1;
    }"""
    wait_until(lambda: editor.page.evaluate(has_no_frame_requests))
    assert requests == []
    assert editor.page.evaluate("document.getAnimations().length") == 0


def test_one_finger_paints_and_a_pinch_only_zooms(phone_editor, pipe):
    phone_editor.open_image(create_test_photo(*SIZE))
    phone_editor.touch_screen(*([point] for point in phone_editor.to_screen(A, (100, 80), (120, 80))))
    mask, scale = phone_editor.download_mask(), phone_editor.get_scale()
    assert sample_mask(mask, A, (120, 80), B) == [True, True, False]
    phone_editor.page.evaluate("scrollTo(0, 0)")
    ((x, y),) = phone_editor.to_screen((200, 150))
    pinch_frames = ([(x - offset, y), (x + offset, y)] for offset in (40, 60, 80))
    # The first finger moves before the second one touches.
    phone_editor.touch_screen([(x - 10, y)], [(x - 40, y)], *pinch_frames)
    assert phone_editor.get_scale() == pytest.approx(2 * scale, rel=0.05)
    assert np.array_equal(phone_editor.download_mask(), mask)
    phone_editor.click_buttons("Remove")  # not a tap, whose click Chromium sends later, or drops after a quick gesture
    assert np.array_equal(phone_editor.download_image(), pipe.fill(create_test_photo(*SIZE), mask, grow=0).photo.pixels)


def test_mobile_targets_are_44_pixels_and_the_page_scrolls(phone_editor):
    phone_editor.open_image(create_test_photo(900, 300))
    find_small_controls = """() => [...document.querySelectorAll("#editor :is(button, select, summary, input)")]
        .map((control) => control.type === "checkbox" ? control.parentElement : control)
        .filter((control) => control.checkVisibility() && Math.min(control.offsetWidth, control.offsetHeight) < 44)
        .map((control) => control.outerHTML)"""
    for tool in ("Select", "Text", "Extend", "Mask", "Protect", "Brush"):
        phone_editor.click_buttons(tool)
        assert phone_editor.page.evaluate(find_small_controls) == []
        assert phone_editor.page.evaluate("document.documentElement.scrollWidth") == 375
    phone_editor.page.evaluate("scrollTo(0, 0)")
    expect(phone_editor.get_button("Remove")).to_be_in_viewport(ratio=1)
    phone_editor.touch_screen(*([(20, y)] for y in range(640, 400, -30)))
    wait_until(lambda: phone_editor.page.evaluate("scrollY") > 100)
