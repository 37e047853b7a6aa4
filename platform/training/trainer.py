"""The training loop that every model family uses."""

import math
import random
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from itertools import batched
from typing import Any

import torch
from torch import Tensor, distributed, nn

from threatweave.models.base.trainable_model import TrainableModel
from threatweave.models.common.errors import UserError
from threatweave.models.data.records import Record
from threatweave.models.nn.batching import batch_by_length
from threatweave.platform.datasets.builtin.synthetic import select_synthetic_records
from threatweave.platform.datasets.corpus import Corpus, group_by_document
from threatweave.platform.training.augmentation import replace_entities
from threatweave.platform.training.config import TrainingSettings
from threatweave.platform.training.optimizer import (
    build_optimizer,
    get_learning_rates,
    set_learning_rates,
)
from threatweave.platform.training.results import EpochResult, StepMetrics

_MAX_GRADIENT_NORM = 1.0
_STEP_METRICS_INTERVAL_SECONDS = 1.0  # reading a loss synchronizes the GPU

type StepCallback = Callable[[StepMetrics], None]


class Trainer:
    """Trains `model` in place. In a process group, every batch is sharded across the workers."""

    def __init__(
        self, model: TrainableModel[Any, Any], settings: TrainingSettings, corpus: Corpus
    ) -> None:
        self.model = model
        self.settings = settings
        self.corpus = corpus
        # The subset does not depend on `settings.seed`, so that trials are comparable.
        self.train_records = _sample_documents(
            corpus.get_split("train"), settings.train_share, random.Random(0)
        )
        uses_synthetic = settings.written_share or settings.synthetic_reports
        synthetic = select_synthetic_records(corpus) if uses_synthetic else []
        self._synthetic_records = [record for record in synthetic if record.blocks is None]
        if settings.synthetic_reports:
            reports = [record for record in synthetic if record.blocks is not None]
            self.train_records += _sample_documents(reports, settings.train_share, random.Random(0))
        trains_vocabulary = settings.train_vocabulary and not model.settings.adapter_rank
        model.encoder.token_embeddings.requires_grad_(trains_vocabulary)
        is_gpu = model.encoder.device.type == "cuda"
        model.encoder.uses_training_graphs = settings.cuda_graphs and is_gpu
        self.optimizer = build_optimizer(model, settings)
        self.history: list[EpochResult] = []
        self.best_epoch: EpochResult | None = None
        self.step = 0  # completed optimizer steps
        self._best_weights: dict[str, Tensor] = {}
        self._cached_examples: list[Any] = []
        is_distributed = distributed.is_initialized()
        self.rank = distributed.get_rank() if is_distributed else 0
        self.world_size = distributed.get_world_size() if is_distributed else 1
        self._loss_module: Any = _LossModule(model)
        if is_distributed:
            self._loss_module = nn.parallel.DistributedDataParallel(self._loss_module)
        elif trains_vocabulary and model.encoder.device.type == "cpu":
            # Accumulate sparse embedding gradients in one persistent dense buffer. Allocating a
            # dense gradient on every step would take a third of a small encoder's step time.
            embeddings = model.encoder.token_embeddings
            embeddings.sparse = True
            embeddings.weight.grad = torch.zeros_like(embeddings.weight)

    def run_epochs(self, on_step: StepCallback = lambda metrics: None) -> Iterator[EpochResult]:
        """Train the remaining epochs, and yield each result after evaluation on dev.

        `on_step` is called about once per second, and after the last step of each epoch.
        """
        for epoch in range(len(self.history) + 1, self.settings.epochs + 1):
            if self._should_stop_early():
                return
            start_time = time.perf_counter()
            loss = self._train_epoch(epoch, on_step)
            if not math.isfinite(loss):
                raise UserError(
                    f"The loss became {loss} in epoch {epoch}. Lower the learning rates "
                    f"(encoder_rate={self.settings.encoder_rate:g}, "
                    f"head_rate={self.settings.head_rate:g})."
                )
            seconds = time.perf_counter() - start_time
            scores = self.model.validate(self.corpus.get_split("dev"))
            selection_metric = self.model.get_selection_metric(scores)
            result = EpochResult(epoch, loss, scores, selection_metric, seconds)
            self.history.append(result)
            if self.best_epoch is None or selection_metric >= self.best_epoch.selection_metric:
                self.best_epoch = result
                self._best_weights = {
                    name: tensor.to("cpu", copy=True)
                    for name, tensor in self.model.get_trained_state().items()
                }
            yield result

    def load_best_weights(self) -> EpochResult:
        """Restore the weights of the best epoch on dev, set eval mode, and return that epoch."""
        assert self.best_epoch
        self._load_trainable_state(self._best_weights)
        self.model.eval()
        return self.best_epoch

    def state_dict(self) -> dict[str, Any]:
        """Return a checkpoint, without frozen parameters or RNG state (derived from the epoch)."""
        assert self.best_epoch
        is_latest_best = self.best_epoch is self.history[-1]
        return {
            "best_weights": self._best_weights,
            # torch.save stores shared tensors once.
            "weights": self._best_weights if is_latest_best else self.model.get_trained_state(),
            "optimiser": self.optimizer.state_dict(),
            "finished": [result.to_json() for result in self.history],
            "best": self.best_epoch.epoch,
            "step": self.step,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Resume from a checkpoint that `state_dict` returned."""
        self._load_trainable_state(state["weights"])
        self.optimizer.load_state_dict(state["optimiser"])
        self.history = [EpochResult.from_json(result) for result in state["finished"]]
        self.best_epoch = self.history[state["best"] - 1]
        self._best_weights = state["best_weights"]
        self.step = state.get("step", 0)  # absent from the checkpoints of release 0.3.0

    def train_step(self, batches: Sequence[Sequence[Any]]) -> dict[str, Tensor]:
        """Accumulate the gradients of `batches` and run one optimizer step.

        Return the detached loss components, without synchronizing the GPU.
        """
        model = self.model
        term_count = sum(model.count_loss_terms(batch) for batch in batches)
        step_losses: dict[str, Tensor] = {}
        for index, batch in enumerate(batches):
            shard = batch[self.rank :: self.world_size]
            # DDP averages over workers. Scaling makes the result the gradient of all `batches`.
            loss_scale = self.world_size * model.count_loss_terms(shard) / term_count
            defers_all_reduce = self.world_size > 1 and index < len(batches) - 1
            with self._loss_module.no_sync() if defers_all_reduce else nullcontext():
                # A worker with an empty shard must still join the all-reduce. Its scale is 0.
                components: dict[str, Tensor] = self._loss_module(shard or batch[:1])
                losses = torch.stack(list(components.values())) * loss_scale  # [components]
                losses.sum().backward()
            _add_losses(step_losses, dict(zip(components, losses.detach(), strict=True)))
        nn.utils.clip_grad_norm_(model.parameters(), _MAX_GRADIENT_NORM, foreach=True)
        self.optimizer.step()
        self.optimizer.zero_grad(set_to_none=False)  # reusing the buffers avoids page faults
        self.step += 1
        return step_losses

    def _train_epoch(self, epoch: int, on_step: StepCallback) -> float:
        """Train one epoch and return its mean loss."""
        model, settings = self.model, self.settings
        rng = random.Random(f"{settings.seed}/{epoch}")
        torch.manual_seed(rng.getrandbits(32) + self.rank)
        steps = self._build_epoch_steps(rng)
        total_steps = self.step + len(steps) * (settings.epochs - epoch + 1)
        epoch_loss = torch.zeros((), device=model.encoder.device)
        # The loss components are summed on the device between calls of `on_step`.
        interval_losses: dict[str, Tensor] = {}
        interval_start_step, interval_start_time = self.step, time.monotonic()
        model.train()
        for index, batches in enumerate(steps):
            progress = (epoch - 1 + (index + 0.5) / len(steps)) / settings.epochs
            set_learning_rates(self.optimizer, settings, progress)
            step_losses = self.train_step(batches)
            epoch_loss += sum(step_losses.values())
            _add_losses(interval_losses, step_losses)
            is_due = time.monotonic() - interval_start_time >= _STEP_METRICS_INTERVAL_SECONDS
            if is_due or index == len(steps) - 1:
                step_count = self.step - interval_start_step
                means = {name: loss.item() / step_count for name, loss in interval_losses.items()}
                on_step(
                    StepMetrics(self.step, total_steps, means, get_learning_rates(self.optimizer))
                )
                interval_losses = {}
                interval_start_step, interval_start_time = self.step, time.monotonic()
        if self.world_size > 1:
            distributed.all_reduce(epoch_loss)
        return epoch_loss.item() / self.world_size / len(steps)

    def _should_stop_early(self) -> bool:
        """Return whether the last `early_stopping_epochs` epochs failed to improve on dev."""
        max_stale_epochs = self.settings.early_stopping_epochs
        if not max_stale_epochs or not self.history:
            return False
        scores = [result.selection_metric for result in self.history]
        stale_epochs = len(scores) - 1 - scores.index(max(scores))
        # F1 can stay at 0 for several epochs while the loss is still decreasing.
        decision = [max(scores) > 0 and stale_epochs >= max_stale_epochs]
        if self.world_size > 1:  # dev scores can differ between devices
            distributed.broadcast_object_list(decision, src=0)
        return decision[0]

    def _load_trainable_state(self, weights: dict[str, Tensor]) -> None:
        """Load `weights`, from which only frozen parameters may be missing."""
        state = self.model.state_dict()
        frozen_names = state.keys() - self.model.get_trained_state().keys()
        self.model.load_state_dict({name: state[name] for name in frozen_names} | weights)

    def _build_epoch_steps(self, rng: random.Random) -> list[tuple[list[Any], ...]]:
        """Return the batches of each optimizer step of one epoch."""
        examples = self._build_epoch_examples(rng)
        if not examples:
            raise UserError(f"{self.corpus.name} has no training examples for {self.model.family}.")
        lengths = [len(example.tokens.ids) for example in examples]
        batches = [
            [examples[index] for index in indices]
            for indices in batch_by_length(lengths, self.settings.batch_pieces, rng)
        ]
        return list(batched(batches, self.settings.gradient_accumulation_steps))  # noqa: B911

    def _build_epoch_examples(self, rng: random.Random) -> list[Any]:
        """Return one epoch's examples, which are cached unless they involve sampling."""
        model, settings = self.model, self.settings
        if settings.swap_names or self._synthetic_records or not model.predicts_entities:
            synthetic_fraction = settings.written_share * settings.train_share
            synthetic_records = _sample_documents(self._synthetic_records, synthetic_fraction, rng)
            records = self.train_records + synthetic_records
            return model.build_examples(replace_entities(records, settings.swap_names, rng), rng)
        if not self._cached_examples:
            self._cached_examples = model.build_examples(self.train_records, random.Random(0))
        return self._cached_examples


class _LossModule(nn.Module):
    """Exposes `model.compute_loss_components` as `forward`, the only method that DDP hooks."""

    def __init__(self, model: TrainableModel[Any, Any]) -> None:
        super().__init__()
        self.model = model

    def forward(self, batch: Sequence[Any]) -> dict[str, Tensor]:
        """Return the loss components of `batch`."""
        return self.model.compute_loss_components(batch)


def _add_losses(totals: dict[str, Tensor], losses: dict[str, Tensor]) -> None:
    """Add each of `losses` to the entry of the same name in `totals`."""
    for name, loss in losses.items():
        totals[name] = totals[name] + loss if name in totals else loss


def _sample_documents(records: list[Record], fraction: float, rng: random.Random) -> list[Record]:
    """Return the records of a random `fraction` of the documents, in their original order."""
    documents = group_by_document(records)
    indices = rng.sample(range(len(documents)), math.ceil(fraction * len(documents)))
    return [record for index in sorted(indices) for record in documents[index]]
