"""`threatweave models export`: copying, assembling and converting model directories."""

from collections.abc import Iterator
from pathlib import Path

from threatweave.models.base.predictor import Predictor
from threatweave.models.classifiers.vote import BertVote
from threatweave.models.common.atomic_write import atomic_write, prepare_output_directory
from threatweave.models.common.errors import UserError
from threatweave.models.ensemble import EnsembleExtractor
from threatweave.models.hdim_jer.model import HdimJer
from threatweave.models.metadata import read_metadata
from threatweave.models.serialization import copy_model, load_model, save_model
from threatweave.models.techniques.model import TechniqueClassifier
from threatweave.platform.datasets.catalog import load_corpus
from threatweave.platform.training.post_training import calibrate_and_evaluate, reselect_precision
from threatweave.serve.registry.resolver import resolve_model
from threatweave.serve.registry.techniques import find_default_classifier


def export_model_directory(
    model_name: str,
    output_directory: Path,
    data: str | None,
    vote_name: str | None,
    adapters_only: bool,
) -> Iterator[str]:
    """Write the model `model_name` to `output_directory`, and yield the command's output lines.

    The technique classifier that comes with the model, if any, becomes a subdirectory.

    Args:
        model_name: A model directory, `bundled` or a `models:/` URI.
        output_directory: A new or empty directory.
        data: The corpus on whose dev split to revalidate int8 and recalibrate, if any.
        vote_name: A Bert-Vote to combine with the HDIM-JER `model_name`, if any.
        adapters_only: Whether to omit the tokenizers and the frozen weights.
    """
    if vote_name and data is None:
        raise UserError("--vote requires --data, whose dev split determines the ensemble weight.")
    source = resolve_model(model_name)
    with atomic_write(prepare_output_directory(output_directory)) as temporary_directory:
        if data is not None:
            model = load_model(source.directory)
            vote = _load_matching_vote(vote_name, model) if vote_name else None
            dev_records = load_corpus(data).get_split("dev")
            reselect_precision(model, dev_records)
            if vote:
                reselect_precision(vote, dev_records)
                model = EnsembleExtractor.fit_weight(model, vote, dev_records)
            yield f"Dev F1 {calibrate_and_evaluate(model, dev_records).selection_metric:.1f}"
            trained_on = read_metadata(source.directory).trained_on
            save_model(model, temporary_directory, trained_on, adapters_only=adapters_only)
        else:
            _convert_model(source.directory, temporary_directory, adapters_only)
        classifier_directory = temporary_directory / TechniqueClassifier.family
        classifier_source = find_default_classifier(source.directory)
        if classifier_source and not classifier_directory.exists():
            _convert_model(classifier_source, classifier_directory, adapters_only)
    summary = read_metadata(output_directory).format_summary(source.name)
    yield f"Saved in {output_directory}: {summary}"


def _convert_model(source: Path, target: Path, adapters_only: bool) -> None:
    model = load_model(source)  # raises UserError if it is corrupt
    metadata = read_metadata(source)
    if adapters_only == metadata.adapters_only:
        copy_model(source, target)
    else:
        save_model(model, target, metadata.trained_on, adapters_only=adapters_only)


def _load_matching_vote(vote_name: str, joint: Predictor) -> BertVote:
    vote = load_model(resolve_model(vote_name).directory)
    if joint.family != HdimJer.family or not isinstance(vote, BertVote):
        raise UserError(
            f"--vote combines an hdim-jer with a bert-vote, not {joint.family} with {vote.family}."
        )
    if vote.schema.classes != joint.schema.classes:
        raise UserError(f"The relation labels of {vote_name} differ from those of the HDIM-JER.")
    return vote
