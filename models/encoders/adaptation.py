"""Adding low-rank adapters to all linear layers of an encoder, and merging them back."""

from torch import nn

from threatweave.models.common.errors import UserError
from threatweave.models.nn.adapters import AdaptedLinear
from threatweave.models.nn.quantization import find_fused_layers


def add_adapters(model: nn.Module, rank: int) -> None:
    """Freeze `model`, and add a trainable adapter of `rank` to each of its linear layers."""
    linear_layers = {
        name: module for name, module in model.named_modules() if isinstance(module, nn.Linear)
    }
    if not linear_layers:
        raise UserError(
            f"adapter_rank={rank} requires an encoder with linear layers. Set adapter_rank=0 "
            "for word vectors or contextual=false."
        )
    model.requires_grad_(False)
    if fused_layers := find_fused_layers(model):
        for fused_layer in fused_layers.values():
            fused_layer.add_adapter(rank)
    else:
        for name, layer in linear_layers.items():
            model.set_submodule(name, AdaptedLinear(layer, rank))


def merge_adapters(model: nn.Module) -> None:
    """Fold the adapters of `model` into its weights, and unfreeze it. Its output is unchanged."""
    for fused_layer in find_fused_layers(model).values():
        fused_layer.merge_adapter()
    for name, module in list(model.named_modules()):
        if isinstance(module, AdaptedLinear):
            model.set_submodule(name, module.to_merged_linear())
    model.requires_grad_(True)
