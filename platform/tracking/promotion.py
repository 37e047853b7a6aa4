"""Champion selection, and the extractor that is assembled from the champions."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from filelock import FileLock

from threatweave.models.base.predictor import Predictor
from threatweave.models.common.errors import UserError
from threatweave.models.common.paths import get_home_directory
from threatweave.models.ensemble import EnsembleExtractor
from threatweave.models.serialization import load_model
from threatweave.platform.datasets.corpus import Corpus
from threatweave.platform.tracking.default_model import (
    DefaultModel,
    find_bundled_rejection_reason,
    find_rejection_reason,
)
from threatweave.platform.tracking.ensembles import (
    EXTRACTOR_MEMBERS,
)
from threatweave.platform.tracking.registry import (
    PROMOTED_MANUALLY_TAG,
    TrainedModel,
    register_model,
    set_champion,
    set_default_model,
)
from threatweave.platform.tracking.runs import TrackedRun
from threatweave.serve.registry.client import (
    CHAMPION_ALIAS,
    fetch_model_directory,
    find_version,
    get_mlflow_client,
)
from threatweave.serve.registry.connection import ServerUnreachableError
from threatweave.serve.registry.resolver import list_default_candidates

if TYPE_CHECKING:
    from mlflow.entities.model_registry import ModelVersion

log = logging.getLogger(__name__)

# Builds an extractor from its members' directories, and logs its dev result to the run.
type ExtractorAssembler = Callable[[Sequence[Path], TrackedRun], TrainedModel]


@dataclass(frozen=True)
class _Champion:
    """A champion version and its loaded model."""

    version: ModelVersion
    model: Predictor


def promote_best(
    candidates: Sequence[TrainedModel], parent_run: TrackedRun, assemble: ExtractorAssembler
) -> list[str]:
    """Register `candidates`, promote those that beat their champions, and return report lines."""
    lines, members_changed = [], False
    # Concurrent commands must not both compare with the same previous champion.
    with FileLock(get_home_directory("mlflow") / "champions.lock"):
        for candidate in candidates:
            version = register_model(candidate)
            is_champion, decision = _promote_if_better(version, candidate)
            members_changed |= is_champion and candidate.family in EXTRACTOR_MEMBERS
            lines.append(_format_result(version, candidate, decision))
        if members_changed or not _load_champion(
            f"{parent_run.corpus.name}-{EnsembleExtractor.family}"
        ):
            lines += _register_extractor(parent_run, assemble)
    return lines


def _load_champion(name: str) -> _Champion | None:
    """Load the champion of the registered model `name`, removing the alias if that fails."""
    version = find_version(name)
    if version is None:
        return None
    try:
        return _Champion(version, load_model(fetch_model_directory(version)))
    except ServerUnreachableError:
        raise
    except UserError as error:
        log.warning("%s cannot be loaded and is no longer champion. %s", _get_uri(version), error)
        get_mlflow_client().delete_registered_model_alias(name, CHAMPION_ALIAS)
        return None


def _promote_if_better(version: ModelVersion, candidate: TrainedModel) -> tuple[bool, str]:
    """Return whether `version` is champion after the comparison on dev, and a description."""
    champion = _load_champion(version.name)
    if champion and str(champion.version.version) != str(version.version):
        champion_f1 = _compute_dev_f1(champion, candidate.run.corpus)
        if candidate.selection_metric <= champion_f1:
            champion_version = champion.version.version
            return False, f"version {champion_version} stays champion with {champion_f1:.1f}"
    set_champion(version)
    return True, "the new champion"


def _register_extractor(parent_run: TrackedRun, assemble: ExtractorAssembler) -> list[str]:
    """Assemble the corpus's champions into an extractor, register it, and return report lines."""
    corpus = parent_run.corpus
    joint_name, vote_name = (f"{corpus.name}-{family}" for family in EXTRACTOR_MEMBERS)
    joint = _load_champion(joint_name)
    if joint is None:
        return []
    vote = _load_champion(vote_name)
    if vote and vote.model.schema.classes != joint.model.schema.classes:
        log.warning("Skipping the champion Bert-Vote: its labels differ from HDIM-JER's.")
        vote = None
    members = [member.version for member in (joint, vote) if member]
    # The name includes the versions, because an extended sweep may assemble a second extractor.
    name = f"extractor of versions {' and '.join(str(member.version) for member in members)}"
    with parent_run.open_child(name, "extractor") as run:
        run.log_params({member.name: member.version for member in members})
        extractor = assemble([fetch_model_directory(member) for member in members], run)
        version = register_model(extractor)
        is_champion, decision = _promote_if_better(version, extractor)
        if is_champion:
            decision += _update_default_model(version, load_model(extractor.directory), extractor)
    return [_format_result(version, extractor, decision)]


def _update_default_model(version: ModelVersion, model: Predictor, extractor: TrainedModel) -> str:
    """Make the new champion `version` the default if the rule allows; return a report suffix."""
    dev_f1, corpus = extractor.selection_metric, extractor.run.corpus
    for registered in list_default_candidates():
        if registered.name == version.name:  # the default follows its champion alias
            return ", and the default model"
        if champion := _load_champion(registered.name):
            default_name = _get_uri(champion.version)
            default = DefaultModel(
                default_name,
                champion.model,
                champion.version.tags["corpus"],
                registered.tags.get(PROMOTED_MANUALLY_TAG) == str(True),
            )
            reason = find_rejection_reason(model, dev_f1, corpus, default)
            break
    else:
        default_name = "The bundled model"
        reason = find_bundled_rejection_reason(model, dev_f1, corpus)
    if reason:
        return (
            f". {default_name} stays the default model: {reason}. To replace it, run "
            f"`threatweave models promote {_get_uri(version)}`."
        )
    set_default_model(version.name, is_manual=False)
    return ", and the default model"


def _compute_dev_f1(champion: _Champion, corpus: Corpus) -> float:
    """Return the champion's selection metric on the current dev split of `corpus`."""
    if champion.version.tags.get("dev_hash") == corpus.hashes["dev"]:
        return float(champion.version.tags["dev_f1"])
    return champion.model.get_selection_metric(champion.model.evaluate(corpus.get_split("dev")))


def _get_uri(version: ModelVersion) -> str:
    return f"models:/{version.name}/{version.version}"


def _format_result(version: ModelVersion, model: TrainedModel, decision: str) -> str:
    test_summary = (
        f", test F1 {model.run.metrics['test']:.1f}" if "test" in model.run.metrics else ""
    )
    return f"{_get_uri(version)}  dev F1 {model.selection_metric:.1f}{test_summary}: {decision}"
