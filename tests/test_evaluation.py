import json

import cv2
import numpy as np
import pytest
import scipy.linalg
import torch
from helpers import create_test_hole, create_test_photo, run_inpaint, save_mask
from PIL import Image
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from inpaint_models import InpaintPipeline
from inpaint_models.evaluation.cases import Case
from inpaint_models.evaluation.metrics import Inception, Lpips, compute_frechet_distance
from inpaint_models.evaluation.pixel_metrics import compute_hole_scores, compute_pixel_scores
from inpaint_models.hub.released import VGG16

CPU = torch.device("cpu")


def compute_reference_ssim(*images):
    """scikit-image crops half a window from each border, so padding the inputs gives the zero-padded SSIM."""
    padded = (np.pad(image / 255, ((5, 5), (5, 5), (0, 0))) for image in images)
    return structural_similarity(
        *padded, data_range=1, channel_axis=2, gaussian_weights=True, use_sample_covariance=False
    )


def read_scores(directory):
    return json.loads((directory / "scores.json").read_text())["methods"]


def test_pixel_scores():
    truth = create_test_photo() // 2
    result = compute_pixel_scores(truth + 51, truth)
    assert (result["l1"], result["psnr"]) == pytest.approx((0.2, -20 * np.log10(0.2)), abs=1e-4)


@pytest.mark.parametrize(
    "result",
    [create_test_photo(), create_test_photo() // 2, create_test_photo()[::-1], np.full((96, 128, 3), 255, np.uint8)],
)
def test_ssim_matches_scikit_image(result):
    expected = compute_reference_ssim(result, create_test_photo())
    assert compute_pixel_scores(result, create_test_photo())["ssim"] == pytest.approx(expected, abs=1e-5)


def test_hole_scores():
    truth = create_test_photo() // 4 * 2
    assert compute_hole_scores(truth + 51, truth, create_test_hole()) == pytest.approx({"hole_l1": 0.2, "detail": 1})
    assert compute_hole_scores(truth // 2, truth, create_test_hole())["detail"] == pytest.approx(0.5, abs=0.05)


def test_crop_around_a_hole_stays_inside_the_image():
    mask = np.zeros((96, 128), bool)
    mask[20:70, 120:] = True
    assert np.array_equal(
        Case("", create_test_photo(), mask).crop_around_hole(create_test_photo()), create_test_photo()[20:70, 78:]
    )


def test_lpips_matches_the_reference_implementation():
    """The expected distances were computed with the `lpips` package, version 0.1.4."""
    metric = Lpips(VGG16, CPU)
    results = create_test_photo()[::-1].copy(), create_test_photo() * ~create_test_hole()[..., None]
    distances = [metric.compute_distance(result, metric.extract_features(create_test_photo())) for result in results]
    assert distances == pytest.approx([0.523607, 0.097037], abs=1e-5)


@pytest.mark.parametrize("count", [10, 200])
def test_frechet_distance_matches_its_formula(count):
    a, b = np.random.default_rng(0).normal(size=(2, count, 40)) * [[[1]], [[2]]]
    cross = np.sqrt(scipy.linalg.eigvals(np.cov(a.T) @ np.cov(b.T))).real.sum()
    expected = np.square(a.mean(0) - b.mean(0)).sum() + np.trace(np.cov(a.T) + np.cov(b.T)) - 2 * cross
    assert compute_frechet_distance(torch.tensor(a), torch.tensor(b)) == pytest.approx(expected, rel=1e-4)


def test_report_has_the_scores_of_a_model_and_its_baselines(photos, tmp_path, capsys):
    embedding = torch.nn.Sequential(torch.nn.Conv2d(3, 4, 8, 8, bias=False), torch.nn.Flatten()).eval()
    torch.onnx.export(embedding, (torch.zeros(1, 3, 64, 64),), tmp_path / "face.onnx")
    arguments = ["evaluate", "--data", photos, "--count", 3, "--size", 64, "--output", tmp_path / "report"]
    peers = ["--peer", "telea", "--peer", "patchmatch", "--face-model", tmp_path / "face.onnx"]
    assert run_inpaint(*arguments, "--model", "cf-cgan-scenes", *peers, "--save-cases", tmp_path / "cases") == 0
    methods = read_scores(tmp_path / "report")
    assert list(methods) == ["Telea", "PatchMatch", "cf-cgan-scenes", "cf-cgan-scenes, generator only"]
    for bins in methods.values():
        assert sum(part["count"] for name, part in bins.items() if name != "all") == bins["all"]["count"] == 3
    assert len({bins["all"]["l1"] for bins in methods.values()}) == 4
    assert "3 in all" in (table := capsys.readouterr().out)
    assert "not the TensorFlow Inception" in table
    assert Image.open(tmp_path / "report/sheet.png").width == 6 * 256
    assert run_inpaint(*arguments) == 1

    # Recompute Telea's scores from the saved cases.
    lpips, inception, rows, features = Lpips(VGG16, CPU), Inception(CPU), [], []
    for index in range(3):
        truth, mask = (np.array(Image.open(tmp_path / f"cases/{index:02d}{end}.png")) for end in ("", "_mask"))
        result, case = (
            cv2.inpaint(truth * (mask == 0)[..., None], mask, 3, cv2.INPAINT_TELEA),
            Case("", truth, mask > 0),
        )
        error = np.abs(result / 255 - truth / 255)
        faces = torch.tensor(np.stack([result, truth])).permute(0, 3, 1, 2) / 127.5 - 1
        true_crop_features = lpips.extract_features(case.crop_around_hole(truth))
        rows.append(
            {
                "hole": case.mask.mean(),
                "l1": error.mean(),
                "hole_l1": error[case.mask].mean(),
                "psnr": peak_signal_noise_ratio(truth, result),
                "ssim": compute_reference_ssim(result, truth),
                "lpips": lpips.compute_distance(result, lpips.extract_features(truth)),
                "hole_lpips": lpips.compute_distance(case.crop_around_hole(result), true_crop_features),
                "identity": 2 - 2 * torch.cosine_similarity(*embedding(faces), dim=0).item(),
            }
        )
        features.append([inception.extract_features(image) for image in (result, truth)])
    expected = {name: np.mean([row[name] for row in rows]) for name in rows[0]}
    expected["fid"] = compute_frechet_distance(*map(torch.stack, zip(*features)))
    assert {name: methods["Telea"]["all"][name] for name in expected} == pytest.approx(expected, rel=1e-3)

    options = ["--data", tmp_path / "cases", "--size", 0, "--no-fid", "--peer", "telea", "--output", tmp_path / "again"]
    assert run_inpaint("evaluate", *options) == 0
    assert read_scores(tmp_path / "again")["Telea"]["all"]["lpips"] == methods["Telea"]["all"]["lpips"]


def test_precomputed_results_are_composited_and_scored(tmp_path, capsys):
    Image.fromarray(create_test_photo()).save(tmp_path / "a.png")
    save_mask(create_test_hole(), tmp_path / "a_mask.png")
    Image.fromarray(create_test_photo() * create_test_hole()[..., None]).save(
        tmp_path / "a_tool.png"
    )  # exact in the hole, black outside
    arguments = ["evaluate", "--data", tmp_path, "--outputs", tmp_path, "--size", 0, "--no-fid"]
    arguments += ["--output", tmp_path / ".r"]
    assert run_inpaint(*arguments, "--suffix", "_other") == 1
    assert "no result named a_other" in capsys.readouterr().err
    assert run_inpaint(*arguments, "--suffix", "_tool") == 0
    assert read_scores(tmp_path / ".r")["tool"]["all"]["lpips"] == 0


def test_mask_set_is_used_in_order(photos, tmp_path):
    for i, rows in enumerate((16, 32)):
        save_mask(np.arange(64)[:, None].repeat(64, 1) < rows, tmp_path / f"set/{i}.png")
    arguments = [
        "--data",
        photos,
        "--masks",
        tmp_path / "set",
        "--count",
        3,
        "--size",
        32,
        "--no-fid",
        "--peer",
        "telea",
    ]
    assert run_inpaint("evaluate", *arguments, "--output", tmp_path / "r") == 0
    assert {name: part["count"] for name, part in read_scores(tmp_path / "r")["Telea"].items()} == {
        "all": 3,
        "20-30%": 2,
        "50-60%": 1,
    }


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        (["--model", "cf-cgan-faces"], True),
        (["--model", "cf-cgan-faces", "--no-portrait"], False),
        (["--model", "cf-cgan-faces", "--size", 0], False),
        (["--model", "cf-cgan-scenes"], False),
        (["--model", "auto", "--portrait"], True),
        (["--model", "auto"], False),
    ],
)
def test_portrait_option_reaches_the_pipeline(photos, tmp_path, monkeypatch, flags, expected):
    calls, fill = [], InpaintPipeline.fill
    monkeypatch.setattr(InpaintPipeline, "fill", lambda *args, **kwargs: calls.append(kwargs) or fill(*args, **kwargs))
    assert (
        run_inpaint("evaluate", "--data", photos, "--count", 1, "--size", 64, "--no-fid", "--output", tmp_path, *flags)
        == 0
    )
    assert [kwargs["portrait"] for kwargs in calls] == [expected]
