"""The pipeline component that finds people and animals around a hole."""

import logging
from pathlib import Path

import cv2
import numpy as np
import torch

from ..errors import InputError
from ..hub import released
from ..image_io import Photo
from ..models.onnx_graph import NetworkBundle
from ..utils.image_ops import max_pool_mask
from .preprocessing import View
from .subjects import detect_subjects, load_networks, segment_subjects

logger = logging.getLogger(__name__)
STRIDE = 4
MIN_PEAK_LOGIT = 2.8  # a connected region that stays below this is not a subject


class SubjectDetector(NetworkBundle):
    """The small segmenter in `directory`, and DETR and SAM, which are downloaded by the first call that needs them.

    With `segments_instances` false, as it is after a failed download, only the small segmenter runs.
    """

    network_names = (released.SEGMENTER,)

    def __init__(self, directory: Path = released.DIRECTORY, segments_instances: bool = True) -> None:
        super().__init__(directory)
        self.segments_instances, self.device = segments_instances, torch.device("cpu")

    def segment_view(self, view: View) -> np.ndarray:
        """Return the mask of the people and animals outside the hole of `view`, at a quarter of its resolution."""
        ((logits,),) = self.get_network(released.SEGMENTER)(view.rgb / np.float32(255), view.hole)
        logits[max_pool_mask(view.hole, STRIDE)] = -1
        _, labels = cv2.connectedComponents((logits > 0).view(np.uint8))
        return np.isin(labels, labels[logits > MIN_PEAK_LOGIT])

    def segment_instances(self, photo: Photo) -> list[np.ndarray] | None:
        """Return the logits of each person and animal, as `segment_subjects` does, or None without the networks."""
        if not self.segments_instances:
            return None
        try:
            load_networks(self.device)
        except InputError as error:
            logger.warning("Subjects are protected by their rough outlines only: %s", error)
            self.segments_instances = False
            return None
        return segment_subjects(photo, detect_subjects(photo, self.device), self.device)
