"""CUDA graphs of an encoder's forward and backward passes, for launch-bound training steps."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.func import functional_call

from threatweave.models.nn.cuda_graphs import (
    GRAPH_LOCK,
    capture_graph,
    pad_to_bucket,
    warm_up_kernels,
)

_MAX_BATCH_TOKENS = 8192


@dataclass(frozen=True)
class _TrainingGraphs:
    """The two graphs for one batch shape, with the static tensors that they read and write."""

    forward_graph: torch.cuda.CUDAGraph
    backward_graph: torch.cuda.CUDAGraph
    inputs: Tensor
    attention_mask: Tensor
    output: Tensor
    output_gradient: Tensor
    input_gradient: Tensor


class TrainingGraphCache:
    """Forward and backward graphs of a module by batch shape.

    All shapes share one memory pool, so each backward pass must precede the next forward pass.
    """

    def __init__(self, max_length: int) -> None:
        """Create an empty cache for a module that accepts up to `max_length` tokens."""
        self._max_length = max_length
        self._graphs: dict[torch.Size, _TrainingGraphs] = {}
        self._weights_version = -1
        self._parameters: dict[str, Tensor] = {}
        self._flat_gradient = torch.empty(0)  # the gradients of `_parameters`, concatenated
        self._forward_count = 0

    def run_forward(
        self, module: nn.Module, inputs: Tensor, attention_mask: Tensor, weights_version: int
    ) -> Tensor:
        """Return a differentiable `module(inputs, attention_mask)`: see `InferenceGraphCache`."""
        batch_size, length = attention_mask.shape
        if not torch.is_grad_enabled() or batch_size * length > _MAX_BATCH_TOKENS:
            eager_output: Tensor = module(inputs, attention_mask)
            return eager_output
        inputs, attention_mask = pad_to_bucket(inputs, attention_mask, self._max_length)
        with GRAPH_LOCK:
            if weights_version != self._weights_version:
                self._reset_graphs(module, inputs.device)
                self._weights_version = weights_version
            shape = attention_mask.shape
            if shape not in self._graphs:
                self._graphs[shape] = self._capture_graphs(
                    module, inputs.detach().clone(), attention_mask.clone()
                )
            parameters = self._parameters.values()
            output: Tensor = _GraphReplay.apply(self, attention_mask, inputs, *parameters)
        return output[:batch_size, :length]

    def replay_forward(self, inputs: Tensor, attention_mask: Tensor) -> tuple[Tensor, int]:
        """Return the output, and an index of this pass for `replay_backward`."""
        graphs = self._graphs[attention_mask.shape]
        graphs.inputs.copy_(inputs)
        graphs.attention_mask.copy_(attention_mask)
        graphs.forward_graph.replay()
        self._forward_count += 1
        return graphs.output.clone(), self._forward_count

    def replay_backward(self, output_gradient: Tensor, pass_index: int) -> list[Tensor]:
        """Return the gradients of the inputs and of each parameter."""
        if pass_index != self._forward_count:
            raise RuntimeError(
                "A later forward pass overwrote the activations of this one. "
                "Set cuda_graphs=false to call the encoder twice before the backward pass."
            )
        graphs = self._graphs[output_gradient.shape[:2]]
        graphs.output_gradient.copy_(output_gradient)
        graphs.backward_graph.replay()
        parameters = self._parameters.values()
        # Autograd may keep a returned tensor as `.grad`, so none may alias a static tensor.
        chunks = self._flat_gradient.clone().split([parameter.numel() for parameter in parameters])
        gradients = (chunk.view_as(p) for chunk, p in zip(chunks, parameters, strict=True))
        return [graphs.input_gradient.clone(), *gradients]

    def _reset_graphs(self, module: nn.Module, device: torch.device) -> None:
        self._graphs.clear()
        token_embeddings = module.get_input_embeddings().weight  # type: ignore[operator]
        self._parameters = {
            name: parameter
            for name, parameter in module.named_parameters()
            if parameter.requires_grad and parameter is not token_embeddings  # applied earlier
        }
        element_count = sum(parameter.numel() for parameter in self._parameters.values())
        self._flat_gradient = torch.empty(element_count, device=device)

    def _capture_graphs(
        self, module: nn.Module, inputs: Tensor, attention_mask: Tensor
    ) -> _TrainingGraphs:
        output_gradient = torch.zeros_like(inputs)
        # Differentiate with respect to aliases. The parameters' own autograd nodes may belong to
        # the default stream, and synchronizing with it would invalidate the capture.
        input_alias = inputs.detach().requires_grad_()
        aliases = {
            name: parameter.detach().requires_grad_()
            for name, parameter in self._parameters.items()
        }

        def run_forward() -> Tensor:
            output: Tensor = functional_call(module, aliases, (input_alias, attention_mask))
            return output

        def run_backward(output: Tensor) -> Tensor:
            leaves = [input_alias, *aliases.values()]
            input_gradient, *gradients = torch.autograd.grad(output, leaves, output_gradient)
            torch.cat([gradient.flatten() for gradient in gradients], out=self._flat_gradient)
            return input_gradient

        warm_up_kernels(lambda: run_backward(run_forward()))
        others = (graphs.forward_graph for graphs in self._graphs.values())
        forward_graph, output = capture_graph(run_forward, others)
        backward_graph, input_gradient = capture_graph(
            lambda: run_backward(output), [forward_graph]
        )
        return _TrainingGraphs(
            forward_graph=forward_graph,
            backward_graph=backward_graph,
            inputs=inputs,
            attention_mask=attention_mask,
            output=output.detach(),
            output_gradient=output_gradient,
            input_gradient=input_gradient,
        )


class _GraphReplay(torch.autograd.Function):
    """Connects the graphs of a `TrainingGraphCache` to autograd."""

    @staticmethod
    def forward(
        context: Any, cache: TrainingGraphCache, attention_mask: Tensor, inputs: Tensor, *_: Tensor
    ) -> Tensor:
        """Replay the forward graph. The remaining arguments are the parameters."""
        output, context.pass_index = cache.replay_forward(inputs, attention_mask)
        context.cache = cache
        return output

    @staticmethod
    def backward(context: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        """Replay the backward graph."""
        return None, None, *context.cache.replay_backward(*output_gradients, context.pass_index)
