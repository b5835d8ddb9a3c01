"""Face detection, landmarks and alignment."""

from .detector import FaceDetector

__all__ = ["FaceDetector"]
