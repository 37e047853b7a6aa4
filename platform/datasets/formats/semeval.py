"""Readers of SemEval-2010 Task 8 data files and answer keys, and its official metric."""

import re
from pathlib import Path

from threatweave.models.common.errors import UserError
from threatweave.models.common.text_io import read_text
from threatweave.models.data.records import Record, Relation
from threatweave.models.evaluation.metrics import LabeledItem, LabelScores, compute_label_scores
from threatweave.platform.datasets.diagnostics import Diagnostics, SourceLocation
from threatweave.platform.datasets.formats.marked import MARKER_PATTERN, parse_marked_pair

# The relation of each sentence id. None stands for the label `Other`.
type AnswerKey = dict[int, Relation | None]

_ANSWER_PATTERN = re.compile(r"(?P<id>\d+)\s+(?:Other|(?P<label>[\w-]+)\((?P<order>e1,e2|e2,e1)\))")
# Before unquoted text, an id must be followed by a tab, since a sentence may start with a number.
_ID_PATTERN = re.compile(r'(\d+)(?: *\t\s*| +(?="))')
_QUOTED_PATTERN = re.compile(r'"(?P<sentence>.*)"(?:\s+(?P<label>[^\s"<>]*\w[^\s"<>]*(?<![.!?])))?')


def read_semeval(text: str, path: Path, diagnostics: Diagnostics) -> list[Record]:
    """Read marked sentences, each followed by its label. Ids, quotes and comments are optional."""
    examples: list[tuple[str, list[str], SourceLocation]] = []
    for line_number, line in enumerate(map(str.strip, re.split(r"\r\n?|\n", text)), 1):
        location = SourceLocation(diagnostics, path, line_number)
        if not line or line.startswith("Comment:"):
            continue
        if MARKER_PATTERN.search(line):
            examples.append((line, [], location))
        elif examples:
            _, label_lines, _ = examples[-1]
            label_lines.append(line)
        else:
            location.add_warning("Ignored, lines above the data")
    return [_parse_example(*example) for example in examples]


def _parse_example(sentence: str, label_lines: list[str], location: SourceLocation) -> Record:
    record_id = None
    if id_match := _ID_PATTERN.match(sentence):
        record_id, sentence = id_match[1], sentence[id_match.end() :]
    if quoted := _QUOTED_PATTERN.fullmatch(sentence):
        if not quoted["label"]:
            sentence = quoted["sentence"]
        elif not label_lines:
            sentence, label_lines = quoted["sentence"], [quoted["label"]]
    if len(label_lines) != 1:
        raise location.make_error(
            f"expected one label line after the sentence, found {len(label_lines)}. "
            "A table of sentences and labels must have the suffix .csv or .tsv."
        )
    return parse_marked_pair(sentence, label_lines[0], location, record_id)


def score_answer_keys(gold_path: Path, predicted_path: Path) -> LabelScores:
    """Score two answer keys. `macro_f1` is the official metric: directed, excluding `Other`."""
    gold, predicted = _read_answer_key(gold_path), _read_answer_key(predicted_path)
    if not gold:
        raise UserError(f"{gold_path} has no answers.")
    if unknown_ids := predicted.keys() - gold.keys():
        raise UserError(f"{predicted_path} has id {min(unknown_ids)}, which is not in {gold_path}.")
    return compute_label_scores(_collect_labeled_items(gold), _collect_labeled_items(predicted))


def _collect_labeled_items(answer_key: AnswerKey) -> set[LabeledItem]:
    return {
        (relation.type, (sentence_id, relation.head))
        for sentence_id, relation in answer_key.items()
        if relation is not None
    }


def _read_answer_key(path: Path) -> AnswerKey:
    answer_key: AnswerKey = {}
    for line_number, line in enumerate(read_text(path).splitlines(), 1):
        if not line.strip():
            continue
        match = _ANSWER_PATTERN.fullmatch(line.strip())
        if not match:
            raise UserError(
                f"{path}, line {line_number}: expected an id, a tab, then Label(e1,e2) or Other."
            )
        sentence_id = int(match["id"])
        if sentence_id in answer_key:
            raise UserError(f"{path}, line {line_number}: duplicate id {sentence_id}.")
        head, tail = (1, 0) if match["order"] == "e2,e1" else (0, 1)
        answer_key[sentence_id] = Relation(head, tail, match["label"]) if match["label"] else None
    return answer_key
