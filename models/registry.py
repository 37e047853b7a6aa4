"""The registry of model families by name."""

import re
from typing import Any

from threatweave.models.atgcn.model import Atgcn
from threatweave.models.base.trainable_model import TrainableModel
from threatweave.models.classifiers.bert_gat import BertGat
from threatweave.models.classifiers.r_bert import RBert
from threatweave.models.common.errors import UserError
from threatweave.models.common.user_code import CODE_VARIABLE, import_modules_from_environment
from threatweave.models.hdim_jer.model import HdimJer
from threatweave.models.techniques.model import TechniqueClassifier

TRAINABLE_FAMILIES: dict[str, type[TrainableModel[Any, Any]]] = {
    HdimJer.family: HdimJer,  # type: ignore[type-abstract]  # `from_settings` selects a subclass
    Atgcn.family: Atgcn,
    RBert.family: RBert,
    BertGat.family: BertGat,
    TechniqueClassifier.family: TechniqueClassifier,
}

# The trainable families that each ensemble combines.
ENSEMBLE_FAMILIES = {
    "bert-vote": ("r-bert", "bert-gat"),
    "extractor": ("hdim-jer", "r-bert", "bert-gat"),
}

# `FusedLinear` layers that a family constructs but never calls, so they have no int8 ranges.
UNUSED_FUSED_LAYERS = {
    HdimJer.family: {"nodes.all_roles", "document_head.spans.all_roles"},
    Atgcn.family: {"spans.all_roles", "document_head.spans.all_roles"},
}

_BUILTIN_NAMES = {*TRAINABLE_FAMILIES, *ENSEMBLE_FAMILIES}


def register_family[T: type[TrainableModel[Any, Any]]](model_class: T) -> T:
    """Make a user's model class available under its `family` name. Use it as a decorator."""
    name = getattr(model_class, "family", "")
    # The name is part of registry URIs and MLflow filters, and "." separates it from a setting.
    if name in _BUILTIN_NAMES or not re.fullmatch(r"[A-Za-z0-9_-]+", name):
        raise UserError(
            f"{model_class.__name__}.family must be a new name of letters, digits, '-' and '_', "
            f"got '{name}'."
        )
    if model_class.__module__ == "__main__":
        raise UserError(f"Define {model_class.__name__} in a module, which workers can import.")
    TRAINABLE_FAMILIES[name] = model_class
    base_family = find_builtin_base(name)
    UNUSED_FUSED_LAYERS[name] = UNUSED_FUSED_LAYERS.get(base_family or "", set())
    return model_class


def list_user_modules() -> list[str]:
    """Return the names of the modules that define the registered families of users."""
    user_families = sorted(TRAINABLE_FAMILIES.keys() - _BUILTIN_NAMES)
    return [TRAINABLE_FAMILIES[name].__module__ for name in user_families]


def find_builtin_base(family: str) -> str | None:
    """Return the built-in family that the trainable `family` is or inherits from, if any."""
    names = (vars(base).get("family") for base in TRAINABLE_FAMILIES[family].__mro__)
    return next((name for name in names if name in _BUILTIN_NAMES), None)


def get_family_class(family: str) -> type[TrainableModel[Any, Any]]:
    """Return the class of a saved model's `family`, importing `THREATWEAVE_CODE` if necessary."""
    if family not in TRAINABLE_FAMILIES:
        import_modules_from_environment()
    if family not in TRAINABLE_FAMILIES:
        raise UserError(
            f"The model family '{family}' is not built in. Set {CODE_VARIABLE} to the module that "
            "registers it."
        )
    return TRAINABLE_FAMILIES[family]
