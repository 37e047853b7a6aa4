"""The interface between a model family and the trainer."""

import random
from abc import abstractmethod
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar, Protocol, final

import torch
from torch import Tensor, nn

from threatweave.models.base.predictor import Predictor
from threatweave.models.common.config import ModelSettings
from threatweave.models.common.preemption import run_pending_requests
from threatweave.models.data.records import Record
from threatweave.models.data.schema import Schema
from threatweave.models.encoders.encoder import Encoder
from threatweave.models.nn.batching import batch_by_length
from threatweave.models.text.tokenization import Tokens

# Tokens per inference batch, by device type. A CPU is fastest while activations fit in its cache.
PREDICTION_BATCH_TOKENS = {"cpu": 2048, "cuda": 32768}


class Example(Protocol):
    """One tokenized model input."""

    @property
    def tokens(self) -> Tokens:
        """The encoder's input sequence."""


class TrainableModel[ExampleT: Example, PredictionT](nn.Module, Predictor):
    """A neural network on an `Encoder` that maps each `ExampleT` to a `PredictionT`."""

    settings_type: ClassVar[type[ModelSettings]]

    def __init__(self, settings: ModelSettings, schema: Schema, encoder: Encoder) -> None:
        super().__init__()
        self.settings = settings
        self.schema = schema
        self.encoder = encoder

    @classmethod
    def from_settings(
        cls, settings: Any, schema: Schema, encoder: Encoder
    ) -> TrainableModel[Any, Any]:
        """Build the model. A family whose `settings` select a subclass overrides this method."""
        return cls(settings, schema, encoder)

    @abstractmethod
    def get_label_rows(self) -> dict[str, Sequence[Hashable]]:
        """Map the name of each layer that has one row per label to the labels of its rows."""

    @abstractmethod
    def build_examples(self, records: Sequence[Record], rng: random.Random) -> list[ExampleT]:
        """Build the labelled training examples for one epoch."""

    def get_trained_state(self) -> dict[str, Tensor]:
        """Return the state dict without the frozen parameters, which training does not change."""
        frozen_names = {
            name
            for name, parameter in self.named_parameters(remove_duplicate=False)
            if not parameter.requires_grad
        }
        state_dict = self.state_dict()
        return {name: state_dict[name] for name in state_dict if name not in frozen_names}

    def count_loss_terms(self, batch: Sequence[ExampleT]) -> int:
        """Return the number of terms that `compute_loss` averages over for `batch`."""
        return len(batch)

    @abstractmethod
    def compute_loss_components(self, batch: Sequence[ExampleT]) -> dict[str, Tensor]:
        """Return the terms of the mean training loss of `batch`, as scalars by name."""

    @final
    def compute_loss(self, batch: Sequence[ExampleT]) -> Tensor:
        """Return the mean training loss of `batch`: the sum of its components."""
        return torch.stack(list(self.compute_loss_components(batch).values())).sum()

    @abstractmethod
    def predict_batch(self, batch: Sequence[ExampleT]) -> Sequence[PredictionT]:
        """Return one prediction for each example in `batch`."""

    def predict_examples(self, examples: Sequence[ExampleT]) -> list[PredictionT]:
        """Run inference in length-sorted batches, and return the predictions in input order."""
        if self.training:
            self.eval()
        lengths = [len(example.tokens.ids) for example in examples]
        max_tokens = PREDICTION_BATCH_TOKENS[self.encoder.device.type]
        predictions: dict[int, PredictionT] = {}
        with torch.inference_mode():
            for indices in batch_by_length(lengths, max_tokens):
                run_pending_requests()
                batch = [examples[index] for index in indices]
                predictions.update(zip(indices, self.predict_batch(batch), strict=True))
        return [predictions[index] for index in range(len(examples))]
