"""The `starter` corpus: model-written sentences in the threat schema, not a source of facts."""

from pathlib import Path

from threatweave.platform.datasets.corpus import Splits
from threatweave.platform.datasets.diagnostics import Diagnostics
from threatweave.platform.datasets.formats.inline import read_inline_directory
from threatweave.platform.datasets.splitting import hold_out_documents


def build_starter(diagnostics: Diagnostics) -> Splits:
    """Read the bundled sentences and split them by document."""
    records = read_inline_directory(Path(__file__).parent)
    return hold_out_documents(records, {"dev": 0.08, "test": 0.04}, diagnostics)
