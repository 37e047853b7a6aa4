"""Terminal output of the corpus statistics that `data inspect` computes."""

from collections.abc import Iterator
from typing import Any

from threatweave.platform.reports.table import print_table

type TableRow = list[str]

_MAX_PRINTED_LOCATIONS = 3


def print_corpus_statistics(statistics: dict[str, Any]) -> None:
    """Print the result of `compute_corpus_statistics`, with one column per split."""
    title = statistics["corpus"]
    if statistics["formats"]:
        title += f", read as {', '.join(statistics['formats'])}"
    print(title, end="\n\n")
    print_table(list(_build_rows(statistics["splits"], statistics["symmetric"])))
    if statistics["duplicates"]:
        print("\nDuplicates between splits, ignoring case and whitespace")
    for duplicates in statistics["duplicates"]:
        earlier, later = duplicates["splits"]
        counts = f"{duplicates['records']:,} records, {duplicates['sentences']:,} sentences"
        print(f"  {later} also in {earlier}: {counts}")
    for warning in statistics["notes"]:
        locations = warning["places"][:_MAX_PRINTED_LOCATIONS]
        print(f"\n{warning['kind']}: {warning['count']:,}", *locations, sep="\n  ")


def _build_rows(splits: dict[str, Any], symmetric_labels: list[str]) -> Iterator[TableRow]:
    def build_heading(title: str) -> list[TableRow]:
        blank_row = [""] * (1 + len(splits))
        return [blank_row, [title, *splits]]

    def build_count_rows(split_counts: list[dict[str, int]], indent: str) -> Iterator[TableRow]:
        for key in sorted({key for counts in split_counts for key in counts}):
            name = f"{key} (symmetric)" if key in symmetric_labels else key
            yield [indent + name, *(f"{counts.get(key, 0):,}" for counts in split_counts)]

    columns = list(splits.values())
    yield ["", *splits]
    for key, value in columns[0].items():
        name = key.replace("_", " ")
        if isinstance(value, int):
            yield [name, *(f"{column[key]:,}" for column in columns)]
        elif key.startswith("words"):
            cells = ("/".join(map(str, column[key].values())) for column in columns)
            yield [f"{name}: median/p99/max", *cells]
    for key in ("entity_labels", "relation_labels"):
        yield from build_heading(key.replace("_", " ").capitalize())
        yield from build_count_rows([column[key] for column in columns], "  ")
    yield from build_heading("Recall ceiling and unrepresentable annotations")
    for families in columns[0]["reach"]:
        for kind in ("entities", "relations"):
            coverages = [column["reach"][families][kind] for column in columns]
            if any(coverages):
                cells = (
                    f"{coverage['recall']:.1f}%" if coverage else "-" for coverage in coverages
                )
                yield [f"  {families}: {kind}", *cells]
                lost_counts: list[dict[str, int]] = [
                    coverage["lost"] if coverage else {} for coverage in coverages
                ]
                yield from build_count_rows(lost_counts, "    ")
