"""CUDA graphs for small inference batches, whose time is dominated by kernel launches."""

from collections.abc import Callable, Iterable
from functools import cache
from threading import RLock
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

# Larger batches saturate the GPU without CUDA graphs.
_MAX_BATCH_TOKENS = 2048
_MIN_BUCKET_LENGTH = 16
_WARMUP_ITERATIONS = 2

# Held for every capture and replay: a process can capture only one graph at a time, and all
# callers of a graph share its static tensors.
GRAPH_LOCK = RLock()

# Maps inputs [batch, length, hidden] and an attention mask [batch, length] to hidden states.
type ForwardFunction = Callable[[Tensor, Tensor], Tensor]


class _InferenceGraph(NamedTuple):
    """A CUDA graph with the static tensors that it reads and writes."""

    graph: torch.cuda.CUDAGraph
    inputs: Tensor
    attention_mask: Tensor
    output: Tensor


class InferenceGraphCache:
    """CUDA graphs of a forward function by batch shape."""

    def __init__(self, max_length: int) -> None:
        """Create an empty cache for a function that accepts up to `max_length` tokens."""
        self._max_length = max_length
        self._graphs: dict[torch.Size, _InferenceGraph] = {}
        self._weights_version = -1

    def run_forward(
        self, forward: ForwardFunction, inputs: Tensor, attention_mask: Tensor, weights_version: int
    ) -> Tensor:
        """Return `forward(inputs, attention_mask)`, replaying a graph for a small GPU batch.

        A graph stores the addresses of the weights, so `weights_version` must change whenever
        they are moved or freed. All graphs of other versions are then discarded.
        """
        batch_size, length = attention_mask.shape
        if not inputs.is_cuda or torch.is_grad_enabled() or batch_size * length > _MAX_BATCH_TOKENS:
            return forward(inputs, attention_mask)
        # Static tensors that are created in inference mode can be written only in that mode.
        with GRAPH_LOCK, torch.inference_mode():
            if weights_version != self._weights_version:
                self._graphs.clear()
                self._weights_version = weights_version
            inputs, attention_mask = pad_to_bucket(inputs, attention_mask, self._max_length)
            shape = attention_mask.shape
            if shape not in self._graphs:
                self._graphs[shape] = self._capture_graph(
                    forward, inputs.clone(), attention_mask.clone()
                )
            captured = self._graphs[shape]
            captured.inputs.copy_(inputs)
            captured.attention_mask.copy_(attention_mask)
            captured.graph.replay()
            return captured.output[:batch_size, :length].clone()

    def _capture_graph(
        self, forward: ForwardFunction, inputs: Tensor, attention_mask: Tensor
    ) -> _InferenceGraph:
        warm_up_kernels(lambda: forward(inputs, attention_mask))
        others = (captured.graph for captured in self._graphs.values())
        graph, output = capture_graph(lambda: forward(inputs, attention_mask), others)
        return _InferenceGraph(graph, inputs, attention_mask, output)


def warm_up_kernels(function: Callable[[], object]) -> None:
    """Run `function` on the capture stream, because lazy initialization cannot be captured."""
    stream = _get_capture_stream(torch.cuda.current_device())
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(_WARMUP_ITERATIONS):
            function()
    torch.cuda.current_stream().wait_stream(stream)


def capture_graph(
    function: Callable[[], Tensor], other_graphs: Iterable[torch.cuda.CUDAGraph]
) -> tuple[torch.cuda.CUDAGraph, Tensor]:
    """Return a graph of `function` and its static output. The caller must hold `GRAPH_LOCK`.

    The graph shares a memory pool with `other_graphs`, so replaying one of them may overwrite
    the output.
    """
    pool = next((other.pool() for other in other_graphs), None)
    graph, stream = torch.cuda.CUDAGraph(), _get_capture_stream(torch.cuda.current_device())
    with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):
        output = function()
    return graph, output


def pad_to_bucket(inputs: Tensor, attention_mask: Tensor, max_length: int) -> tuple[Tensor, Tensor]:
    """Round the batch size and the length up, so that few graphs cover all shapes."""
    batch_size, length = attention_mask.shape
    batch_padding = _round_up_to_bucket(batch_size) - batch_size
    length_padding = min(_round_up_to_bucket(max(length, _MIN_BUCKET_LENGTH)), max_length) - length
    attention_mask = pad(attention_mask, (0, length_padding))
    # Padding sequences are unmasked, because a fully masked attention row would produce NaN.
    attention_mask = pad(attention_mask, (0, 0, 0, batch_padding), value=True)
    return pad(inputs, (0, 0, 0, length_padding, 0, batch_padding)), attention_mask


def _round_up_to_bucket(value: int) -> int:
    """Return the first of 1, 2, 3, 4, 6, 8, 12, 16, ... that is at least `value`."""
    step = 1 << max((value - 1).bit_length() - 2, 0)
    return value + -value % step


@cache
def _get_capture_stream(device_index: int) -> torch.cuda.Stream:
    """Return one stream per device, since cuBLAS allocates a workspace for each stream."""
    return torch.cuda.Stream(device_index)
