"""The `threatweave evaluate` and `threatweave score` commands."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from threatweave.models.common.errors import UserError
from threatweave.platform.cli.options import (
    MODEL_HELP,
    CodeOption,
    DataOption,
    SchemaOption,
    check_output_path,
)
from threatweave.platform.reports.scores import build_confusion_table, build_label_table

if TYPE_CHECKING:
    from threatweave.platform.workflows.evaluate import EvaluationResult

_LabelsOption = Annotated[
    bool, Option("--labels", help="Add per-label scores, error counts and the confusion matrix.")
]
_JsonOption = Annotated[bool, Option("--json", help="Print JSON, including per-label scores.")]


def evaluate(
    model: Annotated[str, Argument(help=MODEL_HELP)],
    data: DataOption,
    split: Annotated[
        Literal["train", "dev", "test"],
        Option(help="Split to evaluate. Data without splits is evaluated in full."),
    ] = "test",
    schema_path: SchemaOption = None,
    gold_entities: Annotated[
        bool, Option("--gold-entities", help="Use the gold entities and score only relations.")
    ] = False,
    predictions_path: Annotated[
        Path | None,
        Option(
            "--predictions",
            metavar="FILE",
            help="Write the predicted records as JSON Lines, each with its gold annotations.",
            callback=check_output_path,
        ),
    ] = None,
    code: CodeOption = None,
    show_labels: _LabelsOption = False,
    as_json: _JsonOption = False,
) -> None:
    """Evaluate a model on a corpus."""
    from threatweave.platform import api

    result = api.evaluate(
        model,
        data=data,
        split=split,
        schema=schema_path,
        gold_entities=gold_entities,
        predictions=predictions_path,
        code=code,
    )
    _print_result(result, as_json=as_json, show_labels=show_labels)


def score(
    gold_path: Annotated[
        Path, Argument(metavar="GOLD", help="Labelled data, in any format that --data reads.")
    ],
    predicted_path: Annotated[
        Path, Argument(metavar="PREDICTED", help="Predictions for the same texts, in that order.")
    ],
    metric: Annotated[
        Literal["f1", "semeval"], Option(help="With semeval, both files are official answer keys.")
    ] = "f1",
    schema_path: SchemaOption = None,
    show_labels: _LabelsOption = False,
    as_json: _JsonOption = False,
) -> None:
    """Score a file of predictions against gold annotations."""
    from threatweave.models.evaluation.metrics import score_records
    from threatweave.platform.datasets.catalog import (
        log_diagnostics,
        prepare_for_scoring,
        read_corpus,
    )
    from threatweave.platform.datasets.formats.semeval import score_answer_keys
    from threatweave.platform.workflows.evaluate import EvaluationResult

    if metric == "semeval":
        official = score_answer_keys(gold_path, predicted_path)
        print(json.dumps(asdict(official)) if as_json else f"macro F1 {official.macro_f1:.2f}")
        return
    gold_corpus = prepare_for_scoring(read_corpus(str(gold_path), schema_path), "test")
    log_diagnostics(gold_corpus)
    predicted_corpus = prepare_for_scoring(read_corpus(str(predicted_path), schema_path), "test")
    log_diagnostics(predicted_corpus)
    gold_records, predictions = gold_corpus.get_split("test"), predicted_corpus.get_split("test")
    if len(gold_records) != len(predictions):
        raise UserError(
            f"{gold_path} has {len(gold_records)} records, "
            f"but {predicted_path} has {len(predictions)}."
        )
    for position, (gold, predicted) in enumerate(zip(gold_records, predictions, strict=True), 1):
        if gold.text != predicted.text:
            raise UserError(
                f"The text of record {position} differs between {gold_path} and {predicted_path}."
            )
    scores = score_records(gold_records, predictions, gold_corpus.symmetric)
    result = EvaluationResult(scores, gold_records, predictions)
    _print_result(result, as_json=as_json, show_labels=show_labels)


def _print_result(result: EvaluationResult, *, as_json: bool, show_labels: bool) -> None:
    scores, scores_json, entities_given = result.scores, result.to_json(), result.entities_given
    if as_json:
        print(json.dumps(scores_json))
        return
    if report_scores := scores.techniques:
        low, high = report_scores.f1_interval
        print(
            f"Techniques per report, mean of {report_scores.report_count}: "
            f"precision {report_scores.precision:.1f}, recall {report_scores.recall:.1f}, "
            f"F1 {report_scores.f1:.1f} (95% bootstrap interval {low:.1f} to {high:.1f})"
        )
        if show_labels:
            print("", *build_label_table([scores_json], "entity").format_lines(), sep="\n")
        return
    summary = result.get_summary()
    width = max(16, *(len(kind) + 1 for kind in summary))
    print(f"{'':{width}}{'precision':>10}{'recall':>10}{'F1':>10}{'macro F1':>10}")
    for kind, metrics in summary.items():
        print(kind.ljust(width), *(f"{value:10.1f}" for value in metrics.values()), sep="")
    if entities_given:
        print("The gold entities were given.", end=" ")
    print("Symmetric relations count once.")
    if show_labels:
        kinds = ["relation", "relation_by_direction"]
        if not entities_given:
            kinds.insert(0, "entity")
        tables = [build_label_table([scores_json], kind) for kind in kinds]
        for table in [*tables, build_confusion_table([scores_json])]:
            print("", *table.format_lines(), sep="\n")
        error_counts = ", ".join(f"{count} {kind}" for kind, count in scores.errors.items())
        print("\nWrong relations:", error_counts)
