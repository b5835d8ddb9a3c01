"""Measures face detection and alignment on ordinary photos, and writes contact sheets.

python -m benchmarks.faces --photos DATA/faces-in-photos --removals DATA/peer-results/removal --output DIR
"""

import argparse
import json
import time
from pathlib import Path

import cv2
import numpy as np
import skimage.data

from inpaint_models import InpaintPipeline
from inpaint_models.evaluation.cases import load_cases
from inpaint_models.faces.alignment import SimilarityTransform, create_portrait_grid, sample_image
from inpaint_models.faces.pyramid import ImagePyramid
from inpaint_models.image_io import load_image
from inpaint_models.utils.boxes import get_bounding_box

ALIGNED_KEYPOINTS = np.array([-0.122 - 0.023j, 0.122 - 0.023j, 0.23j])  # the eyes and the mouth of an aligned portrait
ASTRONAUT_KEYPOINTS = (204, 101), (247, 103), (224, 146)
BRUSH_SIZES = 10, 11, 15, 20, 25, 32, 40, 53


def _get_mask_variants(mask: np.ndarray) -> dict[str, np.ndarray]:
    """Return `mask`, and its union with a copy that is scaled by 4/3 about its center."""
    y, x = ((span.start + span.stop - 1) / 2 for span in get_bounding_box(mask))
    scaled = cv2.warpAffine(mask.view(np.uint8), cv2.getRotationMatrix2D((x, y), 0, 4 / 3), mask.shape[::-1])
    return {"tight": mask, "wider": mask | (scaled > 0)}


def _compute_reference_pose(keypoints: np.ndarray) -> SimilarityTransform:
    """Return the CelebA-HQ alignment of two eyes and a mouth, with the constants of Karras et al. 2018."""
    eye_center, eye_axis = keypoints[:2].mean(), keypoints[1] - keypoints[0]
    mouth_axis = keypoints[2] - eye_center
    axis = eye_axis - 1j * mouth_axis
    return SimilarityTransform(
        eye_center + 0.1 * mouth_axis, axis / abs(axis) * max(4 * abs(eye_axis), 3.6 * abs(mouth_axis))
    )


def _crop_face(image: np.ndarray, pose: SimilarityTransform) -> np.ndarray:
    return sample_image(image, pose.compose(0.05j, 0.75).to_image(create_portrait_grid(160)))


def _detect_faces(
    pipeline: InpaintPipeline, image: np.ndarray, mask: np.ndarray
) -> tuple[list[SimilarityTransform], float]:
    """Return the faces that `mask` partly hides, and the CPU seconds of their detection."""
    assert pipeline.face_detector
    masked_image, start_time = image * ~mask[..., None], time.process_time()
    poses = pipeline.face_detector.detect_faces(ImagePyramid(masked_image, mask), get_bounding_box(mask))
    return poses, time.process_time() - start_time


def _save_sheet(rows: list[list[np.ndarray]], path: Path) -> None:
    load_image(np.vstack([np.hstack(row) for row in rows])).save(path)


def measure_brush_sizes(pipeline: InpaintPipeline, output_directory: Path) -> None:
    image, pose = skimage.data.astronaut(), _compute_reference_pose(np.array(ASTRONAUT_KEYPOINTS) @ (1, 1j))
    rows, miss_count = [], 0
    for x, y in ASTRONAUT_KEYPOINTS:
        masks = [cv2.line(np.zeros((512, 512), np.uint8), (x - 6, y), (x + 6, y), 255, size) for size in BRUSH_SIZES]
        results = [pipeline.fill(image, mask, grow=0) for mask in masks]
        miss_count += sum(getattr(note, "code", "") == "no_face_found" for result in results for note in result.notes)
        rows.append([_crop_face(result.photo.pixels, pose) for result in results])
    _save_sheet(rows, output_directory / "astronaut.png")
    print(f"astronaut, brushes of {BRUSH_SIZES}: no face found {miss_count} times in {3 * len(BRUSH_SIZES)}")


def measure_alignment(pipeline: InpaintPipeline, directory: Path, output_directory: Path) -> None:
    """The error is the mean keypoint distance, divided by the face's width, which is half of its portrait's."""
    labels = json.loads((directory / "faces.json").read_text("utf-8"))
    columns, times, errors = [], [], {"tight": list[float](), "wider": list[float]()}
    for case in load_cases(str(directory), "test", None, 0, 0):
        keypoints = np.array([*labels[case.name]["eyes"], labels[case.name]["mouth"]]) @ (1, 1j) + (0.5 + 0.5j)
        expected_pose, images = _compute_reference_pose(keypoints), [case.image]
        for name, mask in _get_mask_variants(case.mask).items():
            poses, seconds = _detect_faces(pipeline, case.image, mask)
            distance = min((abs(pose.to_image(ALIGNED_KEYPOINTS) - keypoints).mean() for pose in poses), default=np.inf)
            errors[name].append(distance * 2 / expected_pose.side)
            times.append(seconds)
            images.append(pipeline.fill(case.image, mask, grow=0).photo.pixels)
        columns.append(np.vstack([_crop_face(image, expected_pose) for image in images]))
    _save_sheet([columns[: len(columns) // 2], columns[len(columns) // 2 :]], output_directory / "photos.png")
    for name, values in errors.items():
        found_count, aligned_count = (sum(value < limit for value in values) for limit in (np.inf, 0.1))
        print(
            f"{name} masks: {found_count} of {len(values)} found, {aligned_count} within a tenth", np.round(values, 2)
        )
    print(f"CPU seconds to find a face: median {np.median(times):.3f}, maximum {max(times):.3f}")


def measure_false_positives(pipeline: InpaintPipeline, directory: Path) -> None:
    detections, times = [], []
    for size in (0, 512):
        for case in load_cases(str(directory), "test", None, size, 0):
            for name, mask in _get_mask_variants(case.mask).items():
                poses, seconds = _detect_faces(pipeline, case.image, mask)
                detections += [f"{case.name} {'square' if size else 'whole'} {name} {pose}" for pose in poses]
                times.append(seconds)
    print(f"removals: {len(detections)} faces in {len(times)} cases", *detections, sep="\n  ")
    print(f"CPU seconds to find none: median {np.median(times):.3f}, maximum {max(times):.3f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=Path, help="photos with their masks, and faces.json")
    parser.add_argument("--removals", type=Path, help="photos with masks that are on no face")
    parser.add_argument("--output", type=Path, required=True)
    arguments, pipeline = parser.parse_args(), InpaintPipeline.from_pretrained("cf-cgan-faces", device="cpu")
    measure_brush_sizes(pipeline, arguments.output)
    if arguments.photos:
        measure_alignment(pipeline, arguments.photos, arguments.output)
    if arguments.removals:
        measure_false_positives(pipeline, arguments.removals)


if __name__ == "__main__":
    main()
