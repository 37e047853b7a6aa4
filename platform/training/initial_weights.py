"""Model initialization from pretrained weights, which the driver loads once for all workers."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from numpy.typing import NDArray

from threatweave.models.base.trainable_model import TrainableModel
from threatweave.models.common.errors import UserError
from threatweave.models.data.schema import Schema
from threatweave.models.encoders.encoder import Encoder, EncoderFiles
from threatweave.models.nn.device import get_default_device
from threatweave.models.registry import TRAINABLE_FAMILIES
from threatweave.models.serialization import load_model
from threatweave.platform.training.config import RunConfig


@dataclass(frozen=True)
class InitialWeights:
    """The weights of a pretrained encoder, or of a full model for a warm start."""

    encoder_files: EncoderFiles
    # Keyed as in the model's state dict. Workers share NumPy arrays in Ray's object store.
    weights: dict[str, NDArray[Any]]
    # The source model's `get_label_rows()`. Empty if `weights` cover only the encoder.
    label_rows: dict[str, Sequence[Hashable]] = field(default_factory=dict)
    adapter_rank: int = 0  # of the adapters among `weights`

    @classmethod
    def load(cls, config: RunConfig) -> Self:
        """Load the model at `config.training.start_from`, or else the pretrained encoder."""
        if not config.training.start_from:
            encoder = Encoder.from_pretrained(config.model)
            weights = _export_weights(encoder.model, "encoder.model.")
            return cls(encoder.export_config_files(), weights)
        source = load_model(Path(config.training.start_from), torch.device("cpu"))
        assert isinstance(source, TrainableModel)
        files, rank = source.encoder.export_config_files(), source.encoder.adapter_rank
        if source.family == config.family:
            return cls(files, _export_weights(source, ""), source.get_label_rows(), rank)
        return cls(files, _export_weights(source.encoder, "encoder."), adapter_rank=rank)

    def build_model(self, config: RunConfig, schema: Schema) -> TrainableModel[Any, Any]:
        """Build a seeded model and copy these weights into it.

        Rows of label layers are matched by label. New labels keep their random initialization.
        """
        source_settings = config.model.model_copy(update={"adapter_rank": self.adapter_rank})
        encoder = Encoder.from_config(self.encoder_files, source_settings)
        torch.manual_seed(config.training.seed)
        model = TRAINABLE_FAMILIES[config.family].from_settings(config.model, schema, encoder)
        state_dict, target_label_rows = model.state_dict(), model.get_label_rows()
        required_names = set(self.weights)
        if self.label_rows:  # a full model must provide every parameter
            required_names.update(state_dict)
        for name in required_names:
            layer = name.removesuffix(".weight").removesuffix(".bias")
            is_label_layer = layer in target_label_rows
            first_fixed_axis = 1 if is_label_layer else 0
            if (
                name not in self.weights
                or name not in state_dict
                or self.weights[name].shape[first_fixed_axis:]
                != state_dict[name].shape[first_fixed_axis:]
            ):
                raise UserError(
                    f"The {config.family} weights from --from do not match these settings "
                    f"(parameter {name}). Do not override its layer sizes or layer counts."
                )
            source, target = self.weights[name], state_dict[name].numpy()
            if is_label_layer:
                source_rows = {label: row for row, label in enumerate(self.label_rows[layer])}
                for row, label in enumerate(target_label_rows[layer]):
                    if label in source_rows:
                        target[row] = source[source_rows[label]]
            else:
                target[...] = source
        encoder.set_adapter_rank(config.model.adapter_rank)
        return model


def build_model(config: RunConfig, schema: Schema) -> TrainableModel[Any, Any]:
    """Build an initialized model on the default device, for training in this process."""
    return InitialWeights.load(config).build_model(config, schema).to(get_default_device())


def _export_weights(module: torch.nn.Module, prefix: str) -> dict[str, NDArray[Any]]:
    return {name: tensor.numpy() for name, tensor in module.state_dict(prefix=prefix).items()}
