"""The wrapper that gives every pretrained encoder one interface, from tokens to hidden states."""

import json
from collections.abc import Sequence
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

import torch
from tokenizers import Tokenizer
from torch import Tensor, nn
from torch.nn.attention import SDPBackend, sdpa_kernel

from threatweave.models.common.config import ModelSettings
from threatweave.models.common.errors import UserError
from threatweave.models.encoders.adaptation import add_adapters, merge_adapters
from threatweave.models.encoders.bert import Bert, is_bert_config
from threatweave.models.encoders.hub import find_cached_revision
from threatweave.models.encoders.static_embeddings import (
    STATIC_MODEL_TYPE,
    StaticEmbeddings,
    build_static_embeddings,
    read_word_vectors,
)
from threatweave.models.nn.batching import pad_sequences
from threatweave.models.nn.cuda_graphs import InferenceGraphCache
from threatweave.models.nn.device import autocast_bf16, is_simulating_cpu
from threatweave.models.nn.training_graphs import TrainingGraphCache
from threatweave.models.text.tokenization import TOKEN_SHAPE_COUNT, Tokens

# The contents of the files that define an encoder's architecture and tokenizer, by file name.
type EncoderFiles = dict[str, bytes]
ENCODER_FILE_NAMES = ("config.json", "tokenizer.json")
# The key in `config.json` for the hub commit that the pretrained weights came from.
REVISION_KEY = "pretrained_revision"
# Not cuDNN's attention, which compiles a kernel for every new batch shape.
_ATTENTION_BACKENDS = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH]


class Encoder(nn.Module):
    """A pretrained model with its tokenizer and optional word shape embeddings."""

    def __init__(
        self, model: Any, config: dict[str, Any], tokenizer: Tokenizer, word_shapes: bool
    ) -> None:
        """Wrap `model`, which is a `Bert`, a `StaticEmbeddings` or a `transformers` model."""
        super().__init__()
        self.model = model
        self.config = config
        self.tokenizer = tokenizer
        tokenizer.no_truncation()
        tokenizer.no_padding()
        tokenizer.encode_special_tokens = True  # tokenize "[SEP]" in a report as ordinary text
        self.prefix_ids, self.suffix_ids = _find_special_token_ids(tokenizer)
        # A `transformers` config resolves aliases, such as DistilBERT's `dim` for `hidden_size`.
        model_config = getattr(model, "config", None) or SimpleNamespace(**config)
        self.hidden_size: int = model_config.hidden_size
        self.embedding_size = self.token_embeddings.embedding_dim
        position_count: int = getattr(model_config, "max_position_embeddings", 512)
        # RoBERTa cannot use its first two positions. `max_tokens` reserves them in every model.
        self.max_positions: int = position_count - getattr(model, "position_offset", 0)
        self.max_tokens = position_count - 2 - len(self.prefix_ids) - len(self.suffix_ids)
        # Shape embeddings restore the case and spacing that an uncased tokenizer discards.
        self.shapes = self.create_input_embedding(TOKEN_SHAPE_COUNT) if word_shapes else None
        self.adapter_rank = 0
        self.uses_training_graphs = False  # the trainer enables them, on a GPU only
        self._training_graphs = TrainingGraphCache(self.max_positions)
        self._inference_graphs = InferenceGraphCache(self.max_positions)

    @classmethod
    def from_pretrained(cls, settings: ModelSettings) -> Self:
        """Load `settings.encoder`: a word vector file, a directory or a Hugging Face model name."""
        model: Any
        if Path(settings.encoder).is_file():
            vectors, tokenizer = read_word_vectors(Path(settings.encoder))
            model, config = build_static_embeddings(vectors)
            return cls(model, config, tokenizer, settings.word_shapes)
        from threatweave.models.encoders.huggingface import load_pretrained_encoder

        model, config, tokenizer = load_pretrained_encoder(settings.encoder)
        config[REVISION_KEY] = find_cached_revision(settings.encoder)
        if not settings.contextual:
            model, config = build_static_embeddings(model.get_input_embeddings().weight)
        elif is_bert_config(config):
            state_dict = model.state_dict()
            model = Bert(config)
            model.load_state_dict(state_dict)
        return cls(model, config, tokenizer, settings.word_shapes)

    @classmethod
    def from_config(cls, files: EncoderFiles, settings: ModelSettings) -> Self:
        """Build an encoder from the result of `export_config_files`, without loading weights."""
        model: nn.Module
        config = json.loads(files["config.json"])
        if config["model_type"] == STATIC_MODEL_TYPE:
            model = StaticEmbeddings(config)
        elif is_bert_config(config):
            model = Bert(config)
        else:
            from threatweave.models.encoders.huggingface import build_encoder_from_config

            model = build_encoder_from_config(config)
        tokenizer = Tokenizer.from_buffer(files["tokenizer.json"])
        encoder = cls(model, config, tokenizer, settings.word_shapes)
        encoder.set_adapter_rank(settings.adapter_rank)
        return encoder

    def set_adapter_rank(self, rank: int) -> None:
        """Train adapters of `rank`, or all weights if it is 0. Existing adapters are merged."""
        if rank == self.adapter_rank:
            return
        if self.adapter_rank:
            merge_adapters(self.model)
        if rank:
            add_adapters(self.model, rank)
        self.adapter_rank = rank

    def export_config_files(self) -> EncoderFiles:
        """Serialize the architecture and the tokenizer."""
        return {
            "config.json": json.dumps(self.config, indent=1).encode(),
            "tokenizer.json": self.tokenizer.to_str().encode(),
        }

    @property
    def token_embeddings(self) -> nn.Embedding:
        """The pretrained token embedding table."""
        embedding: nn.Embedding = self.model.get_input_embeddings()
        return embedding

    @property
    def device(self) -> torch.device:
        """The device that holds the weights."""
        return self.token_embeddings.weight.device

    def create_input_embedding(self, embedding_count: int) -> nn.Embedding:
        """Return embeddings to add to the input, zero-initialized to keep the pretrained output."""
        weight = torch.zeros(embedding_count, self.embedding_size)
        return nn.Embedding(embedding_count, self.embedding_size, padding_idx=0, _weight=weight)

    def pad_token_features(self, sequences: Sequence[list[int]]) -> Tensor:
        """Align per-token values with the output [batch, length], with zeros at added tokens."""
        prefix, suffix = [0] * len(self.prefix_ids), [0] * len(self.suffix_ids)
        return pad_sequences([prefix + values + suffix for values in sequences], self.device)

    def forward(
        self,
        sequences: Sequence[Tokens],
        extra_embeddings: Tensor | None = None,
        padded_length: int = 0,
    ) -> Tensor:
        """Encode a batch of token sequences.

        Args:
            sequences: The tokens of each sequence, without special tokens.
            extra_embeddings: [batch, length, embedding_size], added to the token embeddings.
            padded_length: If positive, the layers run on sequences padded to at least this length.

        Returns:
            Float32 [batch, length, hidden_size]. Each sequence starts at `len(self.prefix_ids)`.
        """
        if padded_length > self.max_positions:
            raise UserError(
                f"padding={padded_length} exceeds the encoder's limit of "
                f"{self.max_positions} tokens."
            )
        token_ids = [self.prefix_ids + tokens.ids + self.suffix_ids for tokens in sequences]
        input_ids = pad_sequences(token_ids, self.device, padding_value=-1)
        inputs: Tensor = self.token_embeddings(input_ids.clamp(min=0))  # [batch, length, embedding]
        if self.shapes is not None:
            shape_ids = self.pad_token_features([tokens.shape_ids for tokens in sequences])
            inputs = inputs + self.shapes(shape_ids)
        if extra_embeddings is not None:
            inputs = inputs + extra_embeddings
        if isinstance(self.model, StaticEmbeddings):
            return inputs
        uses_cpu_layout = self.device.type == "cpu" or is_simulating_cpu()
        if isinstance(self.model, Bert) and uses_cpu_layout and not padded_length:
            return self.model.forward_unpadded(inputs, [len(ids) for ids in token_ids])
        length = input_ids.shape[1]
        attention_mask = input_ids >= 0
        if padded_length > length:
            inputs = nn.functional.pad(inputs, (0, 0, 0, padded_length - length))
            attention_mask = nn.functional.pad(attention_mask, (0, padded_length - length))
        with sdpa_kernel(_ATTENTION_BACKENDS):
            return self._forward_padded(inputs, attention_mask)[:, :length]

    def _forward_padded(self, inputs: Tensor, attention_mask: Tensor) -> Tensor:
        hidden_states: Tensor
        model = self.model
        if not isinstance(model, Bert):
            with autocast_bf16(self.device):
                output = model(inputs_embeds=inputs, attention_mask=attention_mask.long())
            hidden_states = output.last_hidden_state.float()
        elif self.training and self.uses_training_graphs:
            version = sum(layer.parameter_version for layer in model.fused_layers)
            hidden_states = self._training_graphs.run_forward(
                model, inputs, attention_mask, version
            )
        elif self.training or is_simulating_cpu():
            hidden_states = model(inputs, attention_mask)
        else:
            version = sum(layer.kernel_version for layer in model.fused_layers)
            hidden_states = self._inference_graphs.run_forward(
                model, inputs, attention_mask, version
            )
        return hidden_states


def _find_special_token_ids(tokenizer: Tokenizer) -> tuple[list[int], list[int]]:
    """Return the ids that `tokenizer` adds before and after a sequence, such as [CLS] and [SEP]."""
    encoding = tokenizer.encode("a")
    text_indices = [
        index for index, is_special in enumerate(encoding.special_tokens_mask) if not is_special
    ]
    return encoding.ids[: text_indices[0]], encoding.ids[text_indices[-1] + 1 :]
