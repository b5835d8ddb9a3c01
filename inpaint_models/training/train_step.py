"""One training step of the generator and its discriminators, with their optimizers and the EMA."""

import copy
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import torch
from accelerate import Accelerator
from torch import Tensor, nn
from torch.optim import Optimizer

from ..errors import InputError
from ..models import InpaintModel
from ..utils.device import has_native_bf16
from .batches import Batch
from .losses import LossTerms
from .muon import Muon
from .recipes import Recipe
from .settings import OptimizerSettings, Stage


def _create_optimizers(network: nn.Module, settings: OptimizerSettings, use_muon: bool) -> list[Optimizer]:
    """Muon gets the hidden convolutions, and AdamW the input and output layers and all vectors."""
    hidden = [p for p in network.parameters() if use_muon and p.ndim == 4 and min(p.shape[0], p.shape[1] - 1) > 7]
    hidden_set = set(hidden)
    others = [p for p in network.parameters() if p not in hidden_set]
    adam = torch.optim.AdamW(others, betas=settings.betas, weight_decay=0.0 if use_muon else settings.weight_decay)
    return [adam, Muon(hidden, settings.learning_rate, settings.weight_decay)] if hidden else [adam]


def _get_float_tensors(network: nn.Module) -> list[Tensor]:
    return [tensor.detach() for tensor in (*network.parameters(), *network.buffers()) if tensor.is_floating_point()]


class GANTrainStep:
    """A step is `compute_gradients` and then `apply_gradients`. Neither synchronizes with the device."""

    def __init__(
        self, model: InpaintModel, recipe: Recipe, settings: OptimizerSettings, accelerator: Accelerator
    ) -> None:
        self.recipe, self.settings, self.accelerator = recipe, settings, accelerator
        self.model, self.discriminators = model, recipe.create_discriminators()
        self.networks, device = {"model": model, **self.discriminators}, accelerator.device
        for network in self.networks.values():
            nn.Module.to(network, device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.prepared = {name: accelerator.prepare(network) for name, network in self.networks.items()}
        for wrapper in self.prepared.values():
            if isinstance(wrapper, nn.parallel.DistributedDataParallel):
                # The discriminator runs twice before one backward pass. The constructor's argument is deprecated.
                wrapper.broadcast_buffers = False
        self.ema = copy.deepcopy(model).eval().requires_grad_(False)
        self.model_optimizers = _create_optimizers(model, settings, use_muon=settings.optimizer == "muon")
        self.discriminator_optimizers = _create_optimizers(self.discriminators, settings, use_muon=False)
        self.buffers = [b for network in self.networks.values() for b in network.buffers() if b.is_floating_point()]
        self.buffer_snapshot = self._flatten_buffers()  # as of the last completed step
        prefers_bf16 = device.type == "cuda" and has_native_bf16(device)
        self.use_bf16 = settings.precision == "bf16" or (settings.precision == "auto" and prefers_bf16)

    def set_stage(self, stage: Stage) -> None:
        self.stage, self.loss_weights = stage, self.recipe.select_loss_weights(stage.only)
        self.model.train().requires_grad_(True)
        for name in stage.frozen:
            try:
                self.model.get_submodule(name).eval().requires_grad_(False)
            except AttributeError as error:
                raise InputError(f"cannot freeze {name!r}: {error}") from error

    def compute_gradients(self, get_batch: Callable[[], Batch], step: int) -> LossTerms:
        """Accumulate the gradients of the batches of one step, and return the means of their weighted losses."""
        accelerator, recipe, weights = self.accelerator, self.recipe, self.loss_weights
        batch_count = accelerator.gradient_accumulation_steps
        means: LossTerms = defaultdict(lambda: torch.zeros((), device=accelerator.device))

        def backpropagate(terms: LossTerms) -> None:
            if not terms:
                raise InputError("a stage has no active loss; check `losses` and the stage's `only`")
            accelerator.backward(sum(terms.values()))
            for name, term in terms.items():
                means[name] += term.detach() / batch_count

        for _ in range(batch_count):
            image, mask, *conditioning = get_batch()
            with accelerator.accumulate(*self.prepared.values()):
                self.discriminators.requires_grad_(False)
                with self._autocast():
                    output = self.prepared["model"](image, mask, self.stage.depth, *conditioning)
                    terms, samples = recipe.compute_generator_losses(output, image, mask, weights, self.discriminators)
                backpropagate({name: weights[name] * term for name, term in terms.items() if name in weights})
                self.discriminators.requires_grad_(True)
                with self._autocast():
                    terms = recipe.compute_discriminator_losses(samples, weights, self.prepared, step)
                if terms:
                    backpropagate(terms)
        return means

    def apply_gradients(self, terms: LossTerms, step: int, progress: float) -> LossTerms:
        """Update the networks and the EMA. Return `terms` and `skipped`, which is 1 if a gradient was not finite."""
        settings, discriminators = self.settings, self.discriminators
        factor = settings.get_rate_factor(progress)
        is_finite = self._update_network(self.model, self.model_optimizers, factor * settings.learning_rate)
        if any(parameter.grad is not None for parameter in discriminators.parameters()):
            learning_rate = factor * settings.discriminator_rate
            is_finite &= self._update_network(discriminators, self.discriminator_optimizers, learning_rate)
        self._commit_or_restore_buffers(is_finite)
        ema_decay = min(settings.ema, step / (step + 20))
        torch._foreach_lerp_(_get_float_tensors(self.ema), _get_float_tensors(self.model), 1 - ema_decay)
        return {name: term.where(is_finite, 0) for name, term in terms.items()} | {"skipped": (~is_finite).float()}

    @torch.no_grad()
    def _update_network(self, network: nn.Module, optimizers: list[Optimizer], learning_rate: float) -> Tensor:
        """Step `optimizers` on the clipped gradients, and return whether those were finite.

        To avoid a host-device synchronization, non-finite gradients are zeroed, `optimizer.step()` always runs, and
        the previous parameters are restored.
        """
        parameters: list[Any] = [p for p in network.parameters() if p.grad is not None]
        max_norm = self.settings.clip or torch.finfo(torch.float32).max  # torch skips clipping to infinity
        is_finite = self.accelerator.clip_grad_norm_(parameters, max_norm).isfinite()
        for parameter in parameters:  # clipping by a non-finite norm leaves only zeros and NaNs
            parameter.grad.nan_to_num_(0, 0, 0)
        previous_values = torch._foreach_mul(parameters, 1)
        for optimizer in optimizers:
            optimizer.param_groups[0]["lr"] = learning_rate
            with self._autocast():  # for Muon's matrix products
                optimizer.step()
            optimizer.zero_grad()
        torch._foreach_lerp_(parameters, previous_values, [(~is_finite).float()] * len(parameters))
        return is_finite

    def _autocast(self) -> torch.autocast:
        return torch.autocast(self.accelerator.device.type, torch.bfloat16, self.use_bf16)

    def _flatten_buffers(self) -> Tensor:
        return torch.cat([buffer.flatten() for buffer in self.buffers])

    def _split_buffer_snapshot(self) -> list[Tensor]:
        parts = self.buffer_snapshot.split([buffer.numel() for buffer in self.buffers])
        return [part.view_as(buffer) for part, buffer in zip(parts, self.buffers, strict=True)]

    def _commit_or_restore_buffers(self, is_finite: Tensor) -> None:
        """BatchNorm and spectral norm update their buffers in the forward pass, so a skipped step must undo that."""
        values = self._flatten_buffers()
        self.buffer_snapshot = torch.where(is_finite & values.isfinite().all(), values, self.buffer_snapshot)
        torch._foreach_copy_(self.buffers, self._split_buffer_snapshot())

    def _get_stateful_parts(self) -> dict[str, Any]:
        optimizers = enumerate(self.model_optimizers + self.discriminator_optimizers)
        return {**self.networks, "ema": self.ema, **{f"optimizer_{i}": optimizer for i, optimizer in optimizers}}

    def state_dict(self) -> dict[str, Any]:
        """Return the state after the last completed step. Another thread may call this during `compute_gradients`."""
        snapshots = dict(zip(self.buffers, self._split_buffer_snapshot(), strict=True))
        state = {name: part.state_dict() for name, part in self._get_stateful_parts().items()}
        for name, network in self.networks.items():
            buffers = ((key, buffer) for key, buffer in network.named_buffers() if key in state[name])
            state[name].update({key: snapshots.get(buffer, buffer).clone() for key, buffer in buffers})
        return state

    def load_state_dict(self, state: dict[str, Any]) -> None:
        try:
            for name, part in self._get_stateful_parts().items():
                part.load_state_dict(state[name])
        except (KeyError, ValueError, RuntimeError) as error:
            raise InputError(f"the checkpoint's tensors do not match its settings: {error}") from error
        self.buffer_snapshot = self._flatten_buffers()
