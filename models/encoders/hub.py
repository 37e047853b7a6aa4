"""The pretrained files of an encoder, from the Hugging Face Hub or a local directory."""

from pathlib import Path

import safetensors.torch
from huggingface_hub import constants
from torch import Tensor

from threatweave.models.common.errors import UserError

_WEIGHTS_FILE = "model.safetensors"
_MAX_TIMEOUT_SECONDS = 86_400
# Early BERT checkpoints use TensorFlow's names for the layer normalization parameters.
_LEGACY_SUFFIXES = {"LayerNorm.gamma": "LayerNorm.weight", "LayerNorm.beta": "LayerNorm.bias"}


def fetch_encoder_file(name: str, revision: str | None, file_name: str) -> Path:
    """Return the path of one file of the encoder `name`, downloading it unless it is cached."""
    if revision is None:
        path = Path(name, file_name)
        if not path.is_file():
            raise UserError(f"Cannot load the encoder '{name}': {path} does not exist.")
        return path
    cached_path = _get_cache_directory(name) / "snapshots" / revision / file_name
    if cached_path.is_file():
        return cached_path
    from huggingface_hub import hf_hub_download

    limit_hub_timeout()
    try:
        return Path(hf_hub_download(name, file_name, revision=revision))
    except Exception as error:  # the hub client also propagates its HTTP library's exceptions
        raise UserError(
            f"Cannot download {file_name} of the encoder {name} (revision {revision}) from the "
            f"Hugging Face Hub: {type(error).__name__}. Connect to the internet for one run, or "
            "run `threatweave models export MODEL --out DIRECTORY` on a connected machine and "
            "pass that self-contained directory as --model."
        ) from error


def limit_hub_timeout() -> None:
    """Cap `HF_HUB_ETAG_TIMEOUT`: above 2**31 ms, waiting for a connection raises OverflowError."""
    constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, _MAX_TIMEOUT_SECONDS)


def find_cached_revision(name: str) -> str | None:
    """Return the commit of the cached hub model `name`, or None if `name` is a local path."""
    if Path(name).exists():
        return None
    reference_path = _get_cache_directory(name) / "refs" / "main"
    return reference_path.read_text("ascii").strip() if reference_path.is_file() else None


def read_pretrained_weights(
    name: str, revision: str | None, expected_keys: set[str]
) -> dict[str, Tensor]:
    """Return the float32 tensors `expected_keys` of a pretrained encoder, memory-mapped.

    A checkpoint with a pretraining head prefixes its keys, for example with `roberta.`.
    """
    path = fetch_encoder_file(name, revision, _WEIGHTS_FILE)
    weights = {}
    for key, tensor in safetensors.torch.load_file(path).items():
        for legacy_suffix, suffix in _LEGACY_SUFFIXES.items():
            key = key.replace(legacy_suffix, suffix)
        for candidate in (key, key.partition(".")[2]):
            if candidate in expected_keys:
                weights[candidate] = tensor.float()
    if missing_keys := expected_keys - weights.keys():
        raise UserError(f"{path} has no tensor {min(missing_keys)}.")
    return weights


def _get_cache_directory(name: str) -> Path:
    """Locate `name` in the hub's documented cache layout. Importing its client takes 0.4 s."""
    return Path(constants.HF_HUB_CACHE, "models--" + name.replace("/", "--"))
