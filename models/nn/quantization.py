"""Post-training int8 quantization of a model's `FusedLinear` layers."""

from collections.abc import Mapping

from torch import Tensor, nn

from threatweave.models.nn.fused_linear import FusedLinear

# The `activation_max` of each `FusedLinear`, by module name. An empty mapping disables int8.
type ActivationRanges = Mapping[str, Tensor]


def get_activation_ranges(model: nn.Module) -> dict[str, Tensor]:
    """Return the activation ranges of `model`, which are empty if int8 is disabled."""
    return {
        name: layer.activation_max
        for name, layer in find_fused_layers(model).items()
        if layer.activation_max is not None
    }


def has_fixed_scales(model: nn.Module) -> bool:
    """Return whether `model` uses static activation scales instead of one scale per token."""
    return any(layer.fixed_scales for layer in find_fused_layers(model).values())


def get_weight_bits(model: nn.Module) -> int:
    """Return the number of bits of the quantized weights of `model`."""
    return max((layer.weight_bits for layer in find_fused_layers(model).values()), default=7)


def set_activation_ranges(
    model: nn.Module, ranges: ActivationRanges, fixed_scales: bool = False, weight_bits: int = 7
) -> None:
    """Enable int8 inference in the layers that `ranges` names, and disable it in the others."""
    for name, layer in find_fused_layers(model).items():
        layer.activation_max = ranges.get(name)
        layer.fixed_scales = fixed_scales
        layer.weight_bits = weight_bits
        layer.clear_cache()


def find_fused_layers(model: nn.Module) -> dict[str, FusedLinear]:
    """Return the `FusedLinear` layers of `model` by module name."""
    return {
        name: module for name, module in model.named_modules() if isinstance(module, FusedLinear)
    }
