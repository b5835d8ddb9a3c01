"""A pipeline that stays on the CPU, and sends its first call of a large network to ZeroGPU."""

import copy
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from ..models import InpaintModel, MAEPrior
from ..pipeline import InpaintPipeline
from ..pipeline.generator import Conditioner, Generator, GeneratorPrediction
from .zero_gpu import wrap_gpu_function


@dataclass(frozen=True, kw_only=True)
class _OffloadingGenerator(Generator):
    try_on_gpu: Callable[[np.ndarray, np.ndarray], GeneratorPrediction | None]

    def predict(
        self, pixels: np.ndarray, hole: np.ndarray, conditioner: Conditioner | None = None
    ) -> GeneratorPrediction:
        # A compact generator finishes on the CPU in less time than it takes to acquire a GPU.
        needs_prior = self.prior and self.prior.is_needed(torch.tensor(hole[None, None], dtype=torch.float32))
        is_large = needs_prior or not self.model.config.get("compact")
        # A `conditioner` has state in this process, and cannot be sent to the worker.
        prediction = self.try_on_gpu(pixels, hole) if is_large and not conditioner else None
        return prediction or super().predict(pixels, hole, conditioner)


class ZeroGpuPipeline(InpaintPipeline):
    offloading_generators: dict[InpaintModel, Generator] | None = None  # set by `enable_offloading`

    def get_generator(self, model: InpaintModel) -> Generator:
        return (self.offloading_generators or {}).get(model) or super().get_generator(model)


def enable_offloading(pipelines: Iterable[InpaintPipeline], device: torch.device) -> None:
    """Copy the large networks of `pipelines` to `device`. ZeroGPU supports that only before the server starts."""

    @cache
    def copy_prior(prior: MAEPrior) -> MAEPrior:
        return MAEPrior(prior.source, prior.revision).to(device).load()

    @cache
    def create_offloading_generator(generator: Generator) -> Generator:
        model, prior = generator.model, generator.prior
        can_offload = prior.is_loaded if prior else not model.config.get("compact")
        if not can_offload:
            return generator
        gpu_generator = Generator(torch.nn.Module.to(copy.deepcopy(model), device), prior and copy_prior(prior))
        return _OffloadingGenerator(model, prior, try_on_gpu=wrap_gpu_function(lambda *x: gpu_generator.predict(*x)))

    for pipeline in pipelines:
        assert isinstance(pipeline, ZeroGpuPipeline)
        generators = map(pipeline.get_generator, pipeline.generators.values())
        pipeline.offloading_generators = {each.model: create_offloading_generator(each) for each in generators}
