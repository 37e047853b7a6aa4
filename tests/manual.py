"""Access to the code examples in the manual."""

import re
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"


def read_example(page, keyword, language="python"):
    """Return the only code block of `language` in `page` that contains `keyword`."""
    blocks = re.findall(rf"```{language}\n(.*?)```", (DOCS / page).read_text("utf-8"), re.DOTALL)
    (block,) = (block for block in blocks if keyword in block)
    return block
