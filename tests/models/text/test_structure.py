"""Blocks, headings and lead-ins of plain text."""

from hypothesis import given
from hypothesis import strategies as st

from threatweave.models.text.structure import Outline, infer_blocks

TEXT = "Wren notes\n\nIt hit these countries:\n- Spain\n- Peru\n\nHashes\n\nName | Value\n\na | b"


def test_kinds_are_inferred_from_markers_and_length():
    assert [(TEXT[block.start : block.end], block.kind) for block in infer_blocks(TEXT)] == [
        ("Wren notes", "title"),
        ("- Spain", "list_item"),
        ("- Peru", "list_item"),
        ("Hashes", "heading"),
        ("Name | Value", "table_row"),
        ("a | b", "table_row"),
    ]


def test_items_and_rows_have_their_heading_and_lead_in():
    outline = Outline(TEXT)
    contexts = [
        [TEXT[span.start : span.end] for span in (outline.get_heading(at), outline.get_lead_in(at))]
        for at in (TEXT.index("Peru"), TEXT.index("a | b"))
    ]
    assert contexts == [["Wren notes", "It hit these countries:"], ["Hashes", "Name | Value"]]


@given(st.lists(st.sampled_from(["\n", "\n\n", "- ", "# ", " | ", "Title", "word ", ". ", ":"])))
def test_blocks_are_ordered_and_lead_ins_precede_their_items(parts):
    text = "".join(parts)
    offsets = [offset for block in infer_blocks(text) for offset in (block.start, block.end)]
    assert offsets == sorted(offsets)
    outline = Outline(text)
    for sentence in outline.sentences:
        lead_in = outline.get_lead_in(sentence.start)
        assert lead_in is None or lead_in.end <= sentence.start
