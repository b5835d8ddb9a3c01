"""The training loop. Everything that is specific to a generator is in its `Recipe`."""

import dataclasses
import json
import logging
import platform
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from accelerate import Accelerator
from accelerate.utils import DistributedDataParallelKwargs, GradientAccumulationPlugin
from tqdm import tqdm

from ..errors import InputError
from ..models import InpaintModel, MAEPrior, create_model
from ..utils.atomic_write import remove_stale_temporaries
from . import settings as groups
from .batches import Batch, BatchLoader, create_validation_batch
from .checkpoint import Counters, write_checkpoint, write_model
from .conditioning import BatchSource, add_conditioning
from .dataset import ImageDataset
from .losses import LossTerms
from .mask_sampler import MaskSampler
from .recipes import get_recipe_class
from .redaction import find_local_paths, redact_paths
from .run_log import RunLog
from .settings import Settings
from .signals import catch_stop_signals
from .train_step import GANTrainStep
from .validation import validate_model

logger = logging.getLogger(__name__)


def _create_generator(paper: str, arguments: dict[str, Any], initial_model: InpaintModel | None) -> InpaintModel:
    """Return a new generator, or a copy of `initial_model` to which `arguments` may add layers."""
    if initial_model is not None and initial_model.paper.name.lower() != paper:
        raise InputError(f"init_from is a {initial_model.paper.name} model, but the preset is for {paper}")
    config = {} if initial_model is None else dict(initial_model.config)
    try:
        model = create_model(paper, **{key: value for key, value in config.items() if key[0] != "_"} | arguments)
        weights = {} if initial_model is None else initial_model.state_dict()
        if keys := weights and model.load_state_dict(weights, strict=False).unexpected_keys:
            raise InputError(f"init_from has {len(keys)} tensors that model={arguments} lacks, such as {keys[0]!r}")
    except (TypeError, RuntimeError) as error:
        raise InputError(f"bad model setting: {error}") from error
    if arguments.get("sketch"):
        model.load_released_mesh()
    if "_converted_from" in config:
        model.register_to_config(_converted_from=config["_converted_from"])
    return model


class Trainer:
    """A run in `output_directory`: a new one, or with `state` from `read_checkpoint` a resumed one."""

    def __init__(self, settings: Settings, output_directory: Path, state: dict[str, Any] | None = None) -> None:
        if settings.max_steps is None and settings.max_minutes is None:
            raise InputError("the setting max_steps or max_minutes is required")
        self.output_directory, self.saved_settings = output_directory, settings.model_dump()
        self.settings = settings = settings.round_crop_sizes()
        self.counters = counters = Counters(**state["counters"]) if state else Counters()
        counters.local_paths = sorted({*counters.local_paths, *find_local_paths(self.saved_settings)})
        self.state_lock = threading.RLock()  # held to change or write the state, because a signal saves in a thread
        self.has_unsaved_step = True
        self.is_best_score_current = state is None  # a resumed run may have other validation data

        self.accelerator = accelerator = Accelerator(
            mixed_precision="no",  # `GANTrainStep` autocasts by itself; Accelerate's wrapper would also cover R1
            gradient_accumulation_plugin=GradientAccumulationPlugin(num_steps=settings.accumulate),
            kwargs_handlers=[DistributedDataParallelKwargs(find_unused_parameters=True)],  # unused by some stages
        )
        self.device, self.rank, self.process_count = (
            accelerator.device,
            accelerator.process_index,
            accelerator.num_processes,
        )
        self.cpu_group: Any = dist.new_group(backend="gloo") if self.process_count > 1 else None
        torch.backends.cudnn.benchmark = not settings.sizes
        torch.manual_seed(settings.seed)

        self.dataset = ImageDataset(settings.select(groups.DatasetSettings), self.rank, self.process_count)
        self.mask_sampler = MaskSampler(settings.select(groups.MaskSettings), settings.size)
        self.validation_batch = create_validation_batch(self.dataset, self.mask_sampler)
        recipe = get_recipe_class(settings.paper)(settings.select(groups.LossSettings), self.device)
        if state:
            model = InpaintModel.from_config(state["config"])
        else:
            initial_model = InpaintModel.from_pretrained(settings.init_from) if settings.init_from else None
            counters.earlier_runs = initial_model.config.get("_training", []) if initial_model else []
            model = _create_generator(settings.paper, settings.model, initial_model)
        self.train_step = GANTrainStep(model, recipe, settings.select(groups.OptimizerSettings), accelerator)
        if state:
            self.train_step.load_state_dict(state["learner"])
        for stage in settings.stages:  # report an invalid stage before training starts
            if stage.share:
                self.train_step.set_stage(stage)
        self.prior = MAEPrior.for_model(model)
        self.data_wait_seconds = 0.0  # since the last log line

    @property
    def progress(self) -> float:
        """From 0 to 1: the larger of the fractions of `max_steps` and of `max_minutes`."""
        max_steps, max_minutes = self.settings.max_steps, self.settings.max_minutes
        time_fraction = self.counters.seconds / 60 / max_minutes if max_minutes else 0.0
        return min(1.0, max(self.counters.step / max_steps if max_steps else 0.0, time_fraction))

    def train(self) -> int:
        """Run to the end and return 0, or run until SIGINT or SIGTERM and return the signal's number."""
        settings, counters, is_main_process = self.settings, self.counters, self.accelerator.is_main_process
        augmentation = settings.select(groups.AugmentationSettings)
        loader = BatchLoader(self.dataset, self.mask_sampler, augmentation, self.device, settings.seed, counters.step)
        conditioning = settings.select(groups.ConditioningSettings)
        source = add_conditioning(loader, conditioning, self.train_step.model, self.prior)
        self.accelerator.wait_for_everyone()
        progress_bar = tqdm(
            total=1.0,
            initial=self.progress,
            bar_format="{percentage:3.0f}%|{bar}| {remaining} left{postfix}",
            smoothing=0,
            mininterval=1,
            disable=not is_main_process,
        )
        # MPS crashes if two threads use it at once, so there a signal is handled only after the step.
        on_signal = self._save_state if self.device.type != "mps" else lambda: None
        with catch_stop_signals(on_signal) as signals, loader, self._save_on_failure(), progress_bar:
            remove_stale_temporaries(self.output_directory)
            self._save_state()
            self.log = RunLog(self.output_directory, counters.step) if is_main_process else None
            start_time, last_save_seconds = time.monotonic() - counters.seconds, counters.seconds
            last_logged, unlogged_terms, stop_signal = dataclasses.replace(counters), [], 0
            while self.progress < 1 and not stop_signal:
                unlogged_terms.append(self._run_step(source))
                counters.seconds, stop_signal = self._synchronize_stop_state(time.monotonic() - start_time, signals)
                is_last_step = self.progress >= 1 or stop_signal
                if len(unlogged_terms) >= settings.log_every or is_last_step:
                    progress_bar.set_postfix_str(self._log_losses(unlogged_terms, last_logged), refresh=False)
                    last_logged, unlogged_terms = dataclasses.replace(counters), []
                progress_bar.update(self.progress - progress_bar.n)
                if is_last_step or counters.seconds - last_save_seconds >= 60 * settings.save_minutes:
                    last_save_seconds = counters.seconds
                    if self.log and not stop_signal:  # the sender of a signal may kill the process soon
                        self._run_validation(self.log)
                    self._save_state()
        if self.dataset.skipped_ids:
            logger.warning("Skipped %d unreadable files.", len(self.dataset.skipped_ids))
        self.accelerator.wait_for_everyone()
        self.accelerator.end_training()
        return stop_signal

    def _run_step(self, source: BatchSource) -> LossTerms:
        settings, counters = self.settings, self.counters
        counters.stage = max(counters.stage, settings.get_stage_index(self.progress))  # an extended run never goes back
        if (stage := settings.stages[counters.stage]) is not self.train_step.stage:
            self.train_step.set_stage(stage)
        batch_size = stage.batch_size or settings.batch_size
        torch.manual_seed(settings.seed + counters.step * self.process_count + self.rank)
        get_batch = partial(self._wait_for_batch, source, batch_size, stage.size or settings.size)
        terms = self.train_step.compute_gradients(get_batch, counters.step)
        with self.state_lock:
            self.has_unsaved_step = False  # if the update fails, its partial result must not be saved
            terms = self.train_step.apply_gradients(terms, counters.step, self.progress)
            counters.step += 1
            counters.images += batch_size * settings.accumulate * self.process_count
            self.has_unsaved_step = True
        return terms

    def _wait_for_batch(self, source: BatchSource, batch_size: int, size: int) -> Batch:
        start_time = time.monotonic()
        batch = source.get_batch(batch_size, size)
        self.data_wait_seconds += time.monotonic() - start_time
        return batch

    def _synchronize_stop_state(self, seconds: float, signals: list[int]) -> tuple[float, int]:
        """Return the maximum of `seconds` and of `signals` over all processes, without a device synchronization."""
        values = torch.tensor([seconds, max(signals, default=0)], dtype=torch.float64)
        if self.cpu_group is not None:
            dist.all_reduce(values, dist.ReduceOp.MAX, self.cpu_group)
        return float(values[0]), int(values[1])

    def _log_losses(self, step_terms: list[LossTerms], last_logged: Counters) -> str:
        """Log the means of `step_terms` and the speed since `last_logged`, and return a status line."""
        counters = self.counters
        names = dict.fromkeys(name for terms in step_terms for name in terms)  # lazy R1 is absent from most steps
        means = {name: torch.stack([t[name] for t in step_terms if name in t]).mean().item() for name in names}
        skipped_count = round(means.pop("skipped") * len(step_terms))
        counters.skipped_steps += skipped_count
        if skipped_count == len(step_terms) >= 10:
            raise InputError(
                f"the loss was not finite in {skipped_count} steps in a row. Resume with a lower learning_rate"
            )
        seconds = counters.seconds - last_logged.seconds
        speed = (counters.images - last_logged.images) / seconds
        values = {f"loss/{name}": mean for name, mean in means.items()}
        values |= {"images_per_second": speed, "data_wait": self.data_wait_seconds / seconds}
        self.data_wait_seconds = 0.0
        if self.log:
            self.log.write_scalars(values | {"skipped_steps": skipped_count}, counters.step, counters.stage)
        return f"step {counters.step}, stage {counters.stage + 1}, {speed:.1f} images/s"

    def _run_validation(self, log: RunLog) -> None:
        """Log the scores of the EMA, and save it as `best` if they are the best so far."""
        counters, ema = self.counters, self.train_step.ema
        depth = self.settings.stages[counters.stage].depth
        validate = partial(validate_model, batch=self.validation_batch, recipe=self.train_step.recipe, prior=self.prior)
        scores, sample_grid = validate(ema, depth)
        log.write_scalars(
            {f"validation/{name}": score for name, score in scores.items()}, counters.step, counters.stage
        )
        log.write_samples(sample_grid, counters.step)
        if depth is not None:  # the generator's later stages may be untrained
            return
        best_directory = self.output_directory.absolute() / "best"  # a relative path could be taken for a Hub id
        if not self.is_best_score_current:
            self.is_best_score_current, counters.best_score = True, float("inf")
            with suppress(InputError):  # `best` is missing or corrupt
                best_model = torch.nn.Module.to(InpaintModel.from_pretrained(best_directory), self.device)
                counters.best_score = validate(best_model, None)[0]["score"]
        if scores["score"] < counters.best_score:
            with self.state_lock:
                write_model(best_directory, ema, self._create_training_records())
                counters.best_score, self.has_unsaved_step = scores["score"], True

    def _create_training_records(self) -> list[dict[str, Any]]:
        device, counters = self.device, self.counters
        cpu_name = f"{platform.machine()} {device.type.upper()}, {torch.get_num_threads()} thread(s)"
        hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else cpu_name
        record = {
            "steps": counters.step,
            "images_seen": counters.images,
            "minutes": round(counters.seconds / 60, 1),
            "hardware": f"{self.process_count} × {hardware}",
            "skipped_files": len(self.dataset.skipped_ids),
            "settings": self.saved_settings,
        }
        records = [*counters.earlier_runs, record]
        return [{**each, "settings": redact_paths(each["settings"], counters.local_paths)} for each in records]

    def _save_state(self) -> None:
        """Save the last completed step. Any thread may call this at any time."""
        with self.state_lock:
            if not (self.has_unsaved_step and self.accelerator.is_main_process):
                return
            state = {
                "settings": self.saved_settings,
                "config": json.loads(self.train_step.model.to_json_string()),
                "counters": dataclasses.asdict(self.counters),
                "learner": self.train_step.state_dict(),
            }
            write_checkpoint(self.output_directory, state)
            write_model(self.output_directory / "model", self.train_step.ema, self._create_training_records())
            self.has_unsaved_step = False

    @contextmanager
    def _save_on_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            with suppress(InputError, OSError):  # report the first failure
                self._save_state()
            if isinstance(error, RuntimeError):  # from torch: out of memory, or a crop too small for a network
                advice = " Resume with a lower batch_size." if "memory" in str(error) else ""
                raise InputError(f"step {self.counters.step + 1} failed: {error}{advice}") from error
            raise
