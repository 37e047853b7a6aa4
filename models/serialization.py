"""Saving and loading a model as a directory of JSON and safetensors files.

An ensemble's directory contains one subdirectory per member. A directory is self-contained unless
it was saved with `adapters_only`.
"""

import json
import shutil
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from threatweave.models.adapter_export import get_adapter_state, read_frozen_state
from threatweave.models.base.predictor import Predictor
from threatweave.models.base.trainable_model import TrainableModel
from threatweave.models.classifiers.vote import BertVote
from threatweave.models.common.errors import UserError
from threatweave.models.encoders.encoder import (
    ENCODER_FILE_NAMES,
    REVISION_KEY,
    Encoder,
    EncoderFiles,
)
from threatweave.models.encoders.hub import fetch_encoder_file
from threatweave.models.ensemble import EnsembleExtractor
from threatweave.models.metadata import METADATA_FILE, DataProvenance, ModelMetadata, read_metadata
from threatweave.models.nn.device import get_default_device
from threatweave.models.nn.quantization import (
    find_fused_layers,
    get_activation_ranges,
    get_weight_bits,
    has_fixed_scales,
    set_activation_ranges,
)
from threatweave.models.registry import UNUSED_FUSED_LAYERS, get_family_class

WEIGHTS_FILE = "weights.safetensors"
INT8_RANGES_FILE = "int8-ranges.safetensors"
_ENCODER_DIRECTORY = "encoder"
# The key in `model.json` for `EnsembleExtractor.confidence_threshold`.
_CONFIDENCE_THRESHOLD_KEY = "certain"


def save_model(
    model: Predictor, directory: Path, provenance: DataProvenance, *, adapters_only: bool = False
) -> None:
    """Write `model` to `directory`, recording `provenance` as its training data.

    With `adapters_only`, write only the trained tensors, in float16, and no tokenizer.
    """
    directory.mkdir(parents=True, exist_ok=True)
    members: tuple[Predictor, ...] = ()
    settings: dict[str, Any]
    if isinstance(model, EnsembleExtractor):
        members = (model.joint, model.vote) if model.vote else (model.joint,)
        settings = {"weight": model.weight, _CONFIDENCE_THRESHOLD_KEY: model.confidence_threshold}
    elif isinstance(model, BertVote):
        members = model.members
        settings = {"alpha": model.alpha, "rule": model.rule}
    else:
        assert isinstance(model, TrainableModel)
        settings = model.settings.model_dump()
        _save_trainable_model(model, directory, adapters_only)
    for member in members:
        save_model(member, directory / member.family, provenance, adapters_only=adapters_only)
    metadata = ModelMetadata(
        family=model.family,
        trained_on=provenance,
        settings=settings,
        labels=model.schema,
        members=tuple(member.family for member in members),
        int8=isinstance(model, TrainableModel) and bool(get_activation_ranges(model)),
        fixed_scales=isinstance(model, TrainableModel) and has_fixed_scales(model),
        int8_weight_bits=get_weight_bits(model) if isinstance(model, TrainableModel) else 7,
        calibration=model.calibration,
        adapters_only=adapters_only,
    )
    # The metadata is written last, so that its presence marks the directory as complete.
    (directory / METADATA_FILE).write_text(metadata.model_dump_json(indent=1), encoding="utf-8")


def _save_trainable_model(
    model: TrainableModel[Any, Any], directory: Path, adapters_only: bool
) -> None:
    encoder_directory = directory / _ENCODER_DIRECTORY
    encoder_directory.mkdir(exist_ok=True)
    encoder_files = model.encoder.export_config_files()
    if adapters_only:
        del encoder_files["tokenizer.json"]
        safetensors.torch.save_file(get_adapter_state(model), directory / WEIGHTS_FILE)
    else:
        safetensors.torch.save_model(model, str(directory / WEIGHTS_FILE))
    for name, content in encoder_files.items():
        (encoder_directory / name).write_bytes(content)
    if ranges := get_activation_ranges(model):
        safetensors.torch.save_file(ranges, directory / INT8_RANGES_FILE)
    # safetensors creates its files with mode 0600; the encoder's files follow the umask.
    for tensor_file in directory.glob("*.safetensors"):
        shutil.copymode(encoder_directory / ENCODER_FILE_NAMES[0], tensor_file)


def copy_model(source: Path, target: Path) -> None:
    """Copy the model directory `source` to `target`, with modes that follow the umask."""
    target.mkdir()
    for path in source.iterdir():
        if path.is_dir():
            copy_model(path, target / path.name)
        else:
            shutil.copyfile(path, target / path.name)


def load_model(directory: Path, device: torch.device | None = None) -> Predictor:
    """Load the model in `directory` for inference on `device`, by default a GPU if there is one."""
    metadata = read_metadata(directory)
    model: Predictor
    if metadata.members:
        model = _load_ensemble(directory, metadata, device)
    else:
        model = _load_trainable_model(directory, metadata).to(device or get_default_device()).eval()
    model.calibration = metadata.calibration
    return model


def _load_ensemble(
    directory: Path, metadata: ModelMetadata, device: torch.device | None
) -> Predictor:
    members: list[Any] = [load_model(directory / name, device) for name in metadata.members]
    settings = dict(metadata.settings)
    if metadata.family == BertVote.family:
        return BertVote(*members, **settings)
    if _CONFIDENCE_THRESHOLD_KEY in settings:
        settings["confidence_threshold"] = settings.pop(_CONFIDENCE_THRESHOLD_KEY)
    return EnsembleExtractor(*members, **settings)


def _load_trainable_model(directory: Path, metadata: ModelMetadata) -> TrainableModel[Any, Any]:
    model_class = get_family_class(metadata.family)
    settings = model_class.settings_type.parse(metadata.settings)
    try:
        files = _read_encoder_files(directory, settings.encoder, metadata.adapters_only)
        encoder = Encoder.from_config(files, settings)
        model = model_class.from_settings(settings, metadata.labels, encoder)
        if metadata.adapters_only:
            trained_state = safetensors.torch.load_file(directory / WEIGHTS_FILE)
            state = {name: tensor.float() for name, tensor in trained_state.items()}
            model.load_state_dict(read_frozen_state(model) | state, assign=True)
        else:
            safetensors.torch.load_model(model, directory / WEIGHTS_FILE)
        if metadata.int8:
            _load_activation_ranges(model, directory / INT8_RANGES_FILE, metadata)
    except UserError:
        raise
    except Exception as error:  # tokenizers raises plain Exception for a corrupt file
        raise UserError(f"The model in {directory} is incomplete or corrupt: {error}") from None
    return model


def _read_encoder_files(directory: Path, encoder_name: str, adapters_only: bool) -> EncoderFiles:
    config = (directory / _ENCODER_DIRECTORY / "config.json").read_bytes()
    tokenizer_path = directory / _ENCODER_DIRECTORY / "tokenizer.json"
    if adapters_only:
        revision = json.loads(config)[REVISION_KEY]
        tokenizer_path = fetch_encoder_file(encoder_name, revision, tokenizer_path.name)
    return {"config.json": config, "tokenizer.json": tokenizer_path.read_bytes()}


def _load_activation_ranges(
    model: TrainableModel[Any, Any], path: Path, metadata: ModelMetadata
) -> None:
    """Enable int8 with the ranges in `path`, which must have one key per used `FusedLinear`."""
    ranges = safetensors.torch.load(path.read_bytes())
    expected_keys = find_fused_layers(model).keys() - UNUSED_FUSED_LAYERS.get(model.family, set())
    missing_keys = sorted(expected_keys - ranges.keys())
    unexpected_keys = sorted(ranges.keys() - expected_keys)
    if missing_keys or unexpected_keys:
        raise ValueError(
            f"{path.name} has missing keys {missing_keys} and unexpected keys {unexpected_keys}."
        )
    set_activation_ranges(model, ranges, metadata.fixed_scales, metadata.int8_weight_bits)
