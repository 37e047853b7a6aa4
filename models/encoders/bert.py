"""A BERT implementation, also for RoBERTa and MiniLM, that can skip padding tokens.

It does not import `transformers`, but has the same parameter names and outputs. Attribute names
are keys in `weights.safetensors` and `int8-ranges.safetensors`, so they must not change.
"""

from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import layer_norm, pad, scaled_dot_product_attention

from threatweave.models.common.preemption import run_pending_requests
from threatweave.models.nn.device import get_compute_dtype, to_device
from threatweave.models.nn.dropout import Dropout
from threatweave.models.nn.fused_linear import FusedLinear
from threatweave.models.nn.quantization import find_fused_layers

# These model types start their position ids at `pad_token_id + 1`.
_ROBERTA_MODEL_TYPES = ("roberta", "xlm-roberta")

# Maps queries, keys and values [..., 3 * hidden] to the attention output [..., hidden].
type _AttentionFunction = Callable[[Tensor], Tensor]


def is_bert_config(config: dict[str, Any]) -> bool:
    """Return whether `Bert` implements the architecture of a Hugging Face `config`."""
    return (
        config["model_type"] in ("bert", *_ROBERTA_MODEL_TYPES)
        and config["hidden_act"] == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
    )


class Bert(nn.Module):
    """A BERT encoder whose weights are uninitialized until a state dict is loaded."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        hidden_size = config["hidden_size"]
        self.head_count: int = config["num_attention_heads"]
        is_roberta = config["model_type"] in _ROBERTA_MODEL_TYPES
        self.position_offset: int = config["pad_token_id"] + 1 if is_roberta else 0
        max_positions = config["max_position_embeddings"]
        self.embeddings = _group_modules(
            word_embeddings=create_empty_embedding(config["vocab_size"], hidden_size),
            position_embeddings=create_empty_embedding(max_positions, hidden_size),
            token_type_embeddings=create_empty_embedding(config["type_vocab_size"], hidden_size),
            LayerNorm=_MixedPrecisionLayerNorm(hidden_size, config["layer_norm_eps"]),
        )
        self.dropout = Dropout(config["hidden_dropout_prob"])
        self.attention_dropout = Dropout(config["attention_probs_dropout_prob"])
        layers = nn.ModuleList(_BertLayer(config) for _ in range(config["num_hidden_layers"]))
        self.encoder = _group_modules(layer=layers)
        self.fused_layers = tuple(find_fused_layers(self).values())

    def get_input_embeddings(self) -> nn.Embedding:
        """Return the token embedding table."""
        embedding: nn.Embedding = self.embeddings.word_embeddings
        return embedding

    def forward(self, inputs: Tensor, attention_mask: Tensor) -> Tensor:
        """Encode a padded batch, which is the faster layout on a GPU.

        Args:
            inputs: Token embeddings [batch, length, hidden].
            attention_mask: [batch, length], false at padding tokens.

        Returns:
            Float32 hidden states [batch, length, hidden].
        """
        key_mask = _build_key_mask(attention_mask)
        embeddings = self._add_position_embeddings(inputs)
        return self._run_layers(embeddings, lambda qkv: self._compute_attention(qkv, key_mask))

    def forward_unpadded(self, inputs: Tensor, lengths: Sequence[int]) -> Tensor:
        """Encode like `forward`, but skip the padding beyond `lengths`, which is faster on a CPU.

        Tokens are packed into one matrix, and sequences of equal length share an attention call.
        """
        batch_size, max_length, hidden_size = inputs.shape
        sorted_rows = sorted(range(batch_size), key=lambda row: lengths[row])
        token_indices = to_device(
            np.concatenate([row * max_length + np.arange(lengths[row]) for row in sorted_rows]),
            inputs.device,
        )
        group_shapes = [(len(list(group)), length) for length, group in groupby(sorted(lengths))]
        group_token_counts = [row_count * length for row_count, length in group_shapes]

        def compute_grouped_attention(qkv: Tensor) -> Tensor:
            outputs = [
                self._compute_attention(group.view(*shape, -1)).flatten(0, 1)
                for group, shape in zip(qkv.split(group_token_counts), group_shapes, strict=True)
            ]
            return torch.cat(outputs)

        embeddings = self._add_position_embeddings(inputs)
        packed = embeddings.flatten(0, 1).index_select(0, token_indices)  # [tokens, hidden]
        hidden_states = self._run_layers(packed, compute_grouped_attention)
        padded = hidden_states.new_zeros(batch_size * max_length, hidden_size)
        return padded.index_copy_(0, token_indices, hidden_states).view_as(inputs)

    def _add_position_embeddings(self, inputs: Tensor) -> Tensor:
        """Add the position embeddings and the embedding of token type 0 to `inputs`."""
        start, end = self.position_offset, self.position_offset + inputs.shape[1]
        positions = self.embeddings.position_embeddings.weight[start:end]
        embeddings: Tensor = inputs + (positions + self.embeddings.token_type_embeddings.weight[0])
        return embeddings

    def _run_layers(self, embeddings: Tensor, compute_attention: _AttentionFunction) -> Tensor:
        normalized = self.embeddings.LayerNorm(embeddings).to(get_compute_dtype(embeddings.device))
        hidden_states = self.dropout(normalized)
        for layer in self.encoder.layer:
            if hidden_states.is_cpu:  # where one batch can take seconds
                run_pending_requests()
            hidden_states = layer(hidden_states, compute_attention)
        output: Tensor = hidden_states.float()
        return output

    def _compute_attention(self, qkv: Tensor, key_mask: Tensor | None = None) -> Tensor:
        """Map `qkv` [batch, length, 3 * hidden] to the attention output [batch, length, hidden]."""
        # [3, batch, heads, length, head_size]
        qkv = qkv.unflatten(-1, (3, self.head_count, -1)).permute(2, 0, 3, 1, 4)
        if key_mask is None:  # the CPU path, where explicit matmuls outperform the fused kernel
            dtype = torch.float32 if qkv.requires_grad else get_compute_dtype(qkv.device)
            query, key, value = qkv.to(dtype, copy=True, memory_format=torch.contiguous_format)
            scores = (query @ key.mT).float().mul_(key.shape[-1] ** -0.5)  # bf16 softmax is slow
            attention_output = self.attention_dropout(scores.softmax(-1).to(dtype)) @ value
        else:
            query, key, value = qkv
            dropout_p = self.attention_dropout.p if self.training else 0.0
            key_mask = key_mask.to(query.dtype)
            attention_output = scaled_dot_product_attention(query, key, value, key_mask, dropout_p)
        return torch.transpose(attention_output, 1, 2).flatten(2)


class _BertLayer(nn.Module):
    """A transformer layer: self-attention, then a feed-forward block."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        hidden_size, intermediate_size = config["hidden_size"], config["intermediate_size"]
        projections = {
            name: _UninitializedLinear(hidden_size, hidden_size)
            for name in ("query", "key", "value")
        }
        self.attention = _group_modules(
            self=_group_modules(**projections), output=_ResidualOutput(hidden_size, config)
        )
        self.intermediate = _group_modules(
            dense=_UninitializedLinear(hidden_size, intermediate_size)
        )
        self.output = _ResidualOutput(intermediate_size, config)
        self.qkv = FusedLinear(*projections.values())
        self.widen = FusedLinear(self.intermediate.dense)  # the feed-forward up-projection

    def forward(self, hidden_states: Tensor, compute_attention: _AttentionFunction) -> Tensor:
        """Transform `hidden_states` [..., hidden] into a tensor of the same shape."""
        attention_output = self.attention.output.product(compute_attention(self.qkv(hidden_states)))
        hidden_states = self.attention.output(attention_output, hidden_states)
        feed_forward_output = self.widen(hidden_states, self.output.product)
        output: Tensor = self.output(feed_forward_output, hidden_states)
        return output


class _ResidualOutput(nn.Module):
    """A sublayer's output projection, dropout, residual connection and layer normalization."""

    def __init__(self, in_features: int, config: dict[str, Any]) -> None:
        super().__init__()
        self.dense = _UninitializedLinear(in_features, config["hidden_size"])
        self.LayerNorm = _MixedPrecisionLayerNorm(config["hidden_size"], config["layer_norm_eps"])
        self.product = FusedLinear(self.dense)  # applied by the caller, so that int8 can fuse it
        self.dropout = Dropout(config["hidden_dropout_prob"])

    def forward(self, projected: Tensor, residual: Tensor) -> Tensor:
        """Apply dropout to `projected`, add `residual`, and normalize the sum."""
        output: Tensor = self.LayerNorm(self.dropout(projected) + residual)
        return output


class _MixedPrecisionLayerNorm(nn.LayerNorm):
    """Layer normalization with float32 parameters that accepts bfloat16 inputs."""

    def forward(self, input: Tensor) -> Tensor:
        """Normalize `input` over its last dimension."""
        # Only the CPU kernel accepts float32 weights with a bfloat16 input.
        dtype = self.weight.dtype if input.device.type == "cpu" else input.dtype
        weight, bias = self.weight.to(dtype), self.bias.to(dtype)
        return layer_norm(input, self.normalized_shape, weight, bias, self.eps)


class _UninitializedLinear(nn.Linear):
    """A linear layer whose parameters are about to be loaded."""

    def reset_parameters(self) -> None:
        """Skip random initialization, which would take half a second per encoder."""


def _build_key_mask(attention_mask: Tensor) -> Tensor:
    """Return an additive mask [batch, 1, 1, length], which no layer has to convert again."""
    length = attention_mask.shape[1]
    aligned = pad(attention_mask, (0, -length % 16))  # the CUDA kernel requires aligned rows
    key_mask = torch.zeros_like(aligned, dtype=get_compute_dtype(aligned.device))
    return key_mask.masked_fill_(~aligned, -torch.inf)[:, None, None, :length]


def create_empty_embedding(embedding_count: int, embedding_size: int) -> nn.Embedding:
    """Return an embedding table with uninitialized weights."""
    weight = torch.empty(embedding_count, embedding_size)
    return nn.Embedding(embedding_count, embedding_size, _weight=weight)


def _group_modules(**modules: nn.Module) -> Any:
    """Return a `ModuleDict`, typed as `Any` to allow attribute access to its entries."""
    return nn.ModuleDict(modules)
