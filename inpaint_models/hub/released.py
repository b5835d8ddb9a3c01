"""The models that ship in the package."""

from pathlib import Path

DIRECTORY = Path(__file__).parent.parent / "pretrained"
DEFAULT = "cf-cgan-scenes"
AUTO = "auto"  # a pipeline of the next two
FACES, BEST = "cf-cgan-faces", "cf-cgan-mae"
UNTRAINED = "patches"  # a generator whose output is its smooth fill
LOCATOR, MESH = "face-locator", "face-mesh"  # the networks of the face detector
SEGMENTER = "subject-segmenter"  # the network of the subject detector
VGG16 = "timm/vgg16.tv_in1k"  # of the perceptual losses and LPIPS
SAM = "facebook/sam2.1-hiera-tiny", "de431c4043854a71d8101e17995dfe596bf101a5"  # of object selection, with its commit
DETR = "facebook/detr-resnet-50", "1d5f47bd3bdd2c4bbfa585418ffe6da5028b4c0b"  # detects people and animals
PURPOSES = {
    BEST: "The best for removing objects: it continues lines and outlines. Downloads 448 MB once.",
    DEFAULT: "Removes objects from any photo. Faster, and needs no download.",
    "pa-deepfill-scenes": "A second opinion on scenes, from a different network.",
    FACES: "Redraws a covered eye, nose or mouth in a face that looks at the camera.",
    UNTRAINED: "The photo's own patches, with no trained weights. The only one for commercial use.",
}
AUTO_PURPOSE = f"Removes objects as {BEST} does, and redraws what the mask hides of a face."
PIPELINES = {  # in the form that `layout.read_index` returns
    AUTO: {"components": {"scene_model": BEST, "face_model": FACES}, "expect_faces": False},
}
