"""The Gradio app."""

from . import zero_gpu  # noqa: F401 (first, because `spaces` must be imported before anything queries CUDA)
from .server import launch

__all__ = ["launch"]
